"""Gives the pods that no PDB paces a budget of the same form, so that the planner treats them all alike."""

from ebbtide.cluster.objects import Deployment, Pdb, Pod, Shape
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.planner.inputs import EvictedPod
from ebbtide.planner.pdb import PdbTracker
from ebbtide.planner.reasons import Code, Reason, about_workload
from ebbtide.planner.surge import choose_surge, wants_surge
from ebbtide.planner.workloads import Availability, Workloads, has_default_budget
from ebbtide.settings import Settings
from ebbtide.settings.spellings import format_duration


class DefaultBudget(Pdb, kw_only=True):
    """What --default-max-unavailable allows a workload, or maxSurge one that surges. It has the workload's name."""

    @property
    def title(self) -> str:
        return f"the budget of {self.name}"


class Budgets(PdbTracker):
    """The PDBs, the default budgets and the surges of one plan."""

    def __init__(
        self, snapshot: Snapshot, evicted: list[EvictedPod], workloads: Workloads, settings: Settings, now: float
    ) -> None:
        super().__init__(snapshot.pdbs, evicted)
        self._snapshot, self._workloads, self._settings, self._now = snapshot, workloads, settings, now
        self._is_on = has_default_budget(settings)
        self._defaults: dict[Shape, DefaultBudget | None] = {}

    def surge_of(self, pod: Pod) -> Deployment | Reason | None:
        """See `choose_surge`."""
        if not wants_surge(pod, self._settings) or not (availability := self._workloads.of(pod.shape)):
            return None
        return choose_surge(pod, availability, self.covering(pod.shape), self._snapshot, self._settings)

    def pdb_for(self, pod: Pod) -> Pdb | None:
        if isinstance(surge := self.surge_of(pod), Deployment) and (availability := self._workloads.of(pod.shape)):
            return self._budget(availability, surge.max_surge, max(surge.max_surge - availability.surging, 0))
        if self.covering(pod.shape):
            return super().pdb_for(pod)
        return self._default(pod.shape) if pod.ready and pod.deleted is None else None

    def blocker(self, pod: Pod) -> Reason | None:
        surge = self.surge_of(pod)
        if isinstance(surge, Deployment):
            return None
        if surge and surge.code is not Code.SURGE_IMPOSSIBLE:
            return surge
        return (super().blocker(pod) if self.covering(pod.shape) else None) or self._replicas_blocker(pod)

    def can_evict_now(self, pod: Pod) -> bool:
        """For rebalancing, which never surges. Its worker keeps to the pace of a default budget."""
        if isinstance(self.surge_of(pod), Deployment):
            return False
        return super().can_evict_now(pod) if self.covering(pod.shape) else self.blocker(pod) is None

    def _replicas_blocker(self, pod: Pod) -> Reason | None:
        if not self._is_on or pod.deleted is not None or not (availability := self._workloads.of(pod.shape)):
            return None
        objection = availability.objection(pod, by_default_budget=not self.covering(pod.shape))
        if objection is None or objection.code is not Code.WAITING_FOR_REPLICAS:
            return objection
        limit = self._settings.max_pod_startup_time
        if self._now < availability.open_evictions[-1].at + limit:
            return None
        what = f"has {availability.unavailable} replacement pod(s) not Ready {format_duration(limit)} after an eviction"
        return about_workload(availability.name, Code.REPLACEMENT_NOT_READY, what)

    def _default(self, shape: Shape) -> DefaultBudget | None:
        if shape not in self._defaults:
            self._defaults[shape] = None
            if self._is_on and (availability := self._workloads.of(shape)) and availability.replicas > 1:
                most = min(availability.max_unavailable, availability.ready + availability.unavailable - 1)
                self._defaults[shape] = self._budget(availability, most, availability.allowed(by_default_budget=True))
        return self._defaults[shape]

    def _budget(self, availability: Availability, most: int, allowed: int) -> DefaultBudget:
        """`most` is what it allows once every replacement pod is Ready."""
        expected = availability.ready + availability.unavailable
        self._evicted_at[availability.name] = [each.at for each in availability.open_evictions]
        return DefaultBudget(
            name=availability.name,
            allowed=allowed,
            healthy=availability.ready,
            desired=expected - most,
            expected=expected,
            disrupted=frozenset(each.pod_name for each in availability.open_evictions),
        )
