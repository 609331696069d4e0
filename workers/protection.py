"""Holds back the evictions that a workload can't afford yet. The Eviction API enforces PDBs; this enforces the rest.

A workload's pods are read first. Its open evictions are read in the transaction that records the next one, and write
transactions take turns, so two workers never spend the same allowance. A pod that was evicted after the first read
is known by its UID, and counts as gone.
"""

from collections.abc import Container, Iterable, Sequence
from typing import TypeVar

from ebbtide.cluster.objects import Deployment, Pod
from ebbtide.planner.pdb import PdbTracker
from ebbtide.planner.reasons import Code, Reason, about, workload_of
from ebbtide.planner.surge import choose_surge, find_deployment, wants_surge
from ebbtide.planner.workloads import Workloads, has_default_budget, has_replicas
from models import evictions
from models.database import Transaction
from models.states import EvictionState
from models.tables import Deletion, Eviction
from workers.engine.claims import Claim
from workers.workload_reads import read_workloads

C = TypeVar("C", Deletion, Eviction)


class Protection:
    """The workloads of the pods that one step is about to evict or surge."""

    def __init__(self, claim: Claim[C], pods: Sequence[Pod], *, without_surge: Container[str] = ()) -> None:
        """`without_surge` has the UIDs of the pods that can't wait for a surge, whether or not one has begun."""
        self._without_surge = without_surge
        self._settings = settings = claim.settings
        is_on = has_default_budget(settings)
        guarded = [
            p for p in pods if has_replicas(p.shape) and (is_on or p.shape.detached_from or wants_surge(p, settings))
        ]
        self._pods = {pod.uid: pod for pod in guarded}
        self.snapshot = read_workloads(claim, guarded)
        self._pdbs = PdbTracker(pdb for pdb in self.snapshot.pdbs if not pdb.unreadable)
        # By pod UID: why this step did not send its eviction.
        self.held: dict[str, Reason] = {}

    def workloads(self, tx: Transaction, *, resending: Iterable[str] = ()) -> Workloads:
        """`resending` has the UIDs of pods that still run although their eviction was requested."""
        names, again = {workload_of(pod.shape) for pod in self._pods.values()}, set(resending)
        known = [each for each in evictions.open_evictions(tx, names) if each.is_surge or each.pod_uid not in again]
        return Workloads(self.snapshot, known, self._settings, tx.now)

    def surge_of(self, pod: Pod, workloads: Workloads) -> Deployment | Reason | None:
        if not (availability := workloads.of(pod.shape)):
            return None
        return choose_surge(pod, availability, self._pdbs.covering(pod.shape), self.snapshot, self._settings)

    def has_replacement_pod(self, pod: Pod, workloads: Workloads) -> bool:
        """Whether a detached pod's Deployment is available without it."""
        deployment = find_deployment(pod, self.snapshot)
        availability = workloads.assess(workload_of(pod.shape), deployment.min_ready_seconds if deployment else 0)
        return not availability.unavailable and availability.ready >= min(availability.replicas, 1)

    def admit(self, tx: Transaction, rows: Sequence[Eviction]) -> None:
        """Counts each eviction against its workload, or else puts it in `held`."""
        if not (guarded := [row for row in rows if row.pod_uid in self._pods]):
            return
        workloads = self.workloads(tx, resending=(row.pod_uid for row in guarded))
        # One that may have taken effect keeps its place. An unready pod goes next, as that costs no Ready replica.
        guarded.sort(key=lambda row: (row.state is not EvictionState.REQUESTED, self._pods[row.pod_uid].ready))
        for row in guarded:
            pod = self._pods[row.pod_uid]
            if reason := self._objection(row, pod, workloads):
                self.held[pod.uid] = reason
                evictions.hold(tx, row, reason)
            elif row.surged_at is None and (availability := workloads.of(pod.shape)):
                availability.charge(pod, evictions.begin_waiting(tx, row, availability))

    def _objection(self, row: Eviction, pod: Pod, workloads: Workloads) -> Reason | None:
        if row.surged_at is not None:
            return None if self.has_replacement_pod(pod, workloads) else self._unfinished_surge(pod, workloads)
        surge = self.surge_of(pod, workloads)
        if surge and pod.uid in self._without_surge:
            surge = about(pod, Code.SURGE_IMPOSSIBLE, "has no time left to surge")
        if isinstance(surge, Deployment):
            return about(pod, Code.SURGE, "waits for its turn to surge")
        if surge and surge.code is not Code.SURGE_IMPOSSIBLE:
            return surge
        availability = workloads.of(pod.shape)
        if availability is None or (surge and not has_default_budget(self._settings)):
            return None
        is_paced = has_default_budget(self._settings) and not self._pdbs.covering(pod.shape)
        return availability.objection(pod, by_default_budget=is_paced)

    def _unfinished_surge(self, pod: Pod, workloads: Workloads) -> Reason | None:
        if pod.uid not in self._without_surge:
            return about(pod, Code.SURGE, "waits for its new pod to be available")
        # Its surge has been charged to the default budget already, and it no longer counts among the Ready pods.
        found = workloads.of(pod.shape)
        if found and found.replicas > 1 and not found.ready and pod.ready and has_default_budget(self._settings):
            return about(pod, Code.LAST_READY, f"is the only Ready one of the replicas of {found.name}")
        return None
