"""Reserves room and PDB disruptions for the pods that are already on their way, before anything else is planned.

Where such a pod fits only on a node that is being drained, that node's deletion is cancelled.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, field

from msgspec.structs import replace

from ebbtide.cluster.objects import Owner, Pod, StandIn
from ebbtide.planner.context import PlanContext
from ebbtide.planner.disruption import POLICIES
from ebbtide.planner.evicted_pods import RESERVATION_SECONDS, find_unreplaced
from ebbtide.planner.eviction_times import CLOCK_SLACK_SECONDS
from ebbtide.planner.node_status import CANCELLABLE, NodeStatus, NodeStatuses, backoff_seconds
from ebbtide.planner.pdb import PdbTracker
from ebbtide.planner.reasons import Code, Reason, about
from ebbtide.planner.results import PhaseResult
from ebbtide.planner.simulation.cluster import Simulation
from ebbtide.planner.simulation.filters.device_claims import own_claims
from ebbtide.planner.simulation.nodes import NodeSet
from ebbtide.planner.zones import ZoneSpread


@dataclass
class Reservations(PhaseResult):
    """Which pods were given room, and which deletions had to be cancelled for that."""

    # In these, the nodes whose deletion is cancelled are rolling back.
    statuses: NodeStatuses
    # The node, existing or upcoming, that each pending pod was placed on, by its key.
    expected: dict[str, str]
    # By node UID: why its deletion is cancelled, and the end of its backoff.
    cancellations: dict[str, str] = field(default_factory=dict)
    cancelled_until: dict[str, float] = field(default_factory=dict)
    # The unschedulable pods that fit nowhere, by falling priority.
    unplaced: list[Pod] = field(default_factory=list)
    # The pods, real or stand-ins, that have room reserved because they are being evicted.
    evicting: list[Pod] = field(default_factory=list)
    # The pending pods that replace evicted ones, and have room on a real node.
    replacement_pods: list[Pod] = field(default_factory=list)

    def cancel(self, context: PlanContext, name: str, why: str) -> None:
        uid = context.nodes[name].uid
        self.statuses[name], self.cancellations[uid] = NodeStatus.ROLLING_BACK, why
        self.cancelled_until[uid] = context.now + backoff_seconds(context.settings)


def reserve(
    context: PlanContext, statuses: NodeStatuses, expected: dict[str, str], simulation: Simulation, pdbs: PdbTracker
) -> Reservations:
    """Places the pods in the simulation, and charges their PDBs. Those in `expected` have been placed already."""
    result = Reservations(NodeStatuses(statuses), dict(expected))
    result.cancelled_until = {uid: end for uid, end in context.previous.cancelled_until.items() if end > context.now}
    reserver = _Reserver(context, simulation, result)
    # Until it has gone, an evicted pod can keep its own replacement pod out of a zone. That is no cause to act.
    for name in statuses.named(NodeStatus.DRAINING, NodeStatus.DELETING):
        reserver.clear_terminating(name)
    waiting = sorted(context.unbound, key=lambda pod: (-(pod.shape.priority or 0), -context.sizes.of(pod), pod.key))
    for pod in waiting:
        reserver.keep_for_volumes(pod)
        if pod.nominated_node in context.nodes:
            reserver.place_nominated(pod)
    unplaced = reserver.place_pending([pod for pod in waiting if pod.key not in result.expected])
    stuck = reserver.without_those_awaiting_claims([pod for pod in unplaced if pod.unschedulable])
    result.unplaced = reserver.cancel_deletions_for(stuck)
    unreplaced = find_unreplaced(context, result.statuses.named(NodeStatus.DRAINING, NodeStatus.DELETING))
    result.recheck_at += unreplaced.expire_at
    for pod in (*unreplaced.unsent, *reserver.place_evicted(unreplaced.pods)):
        pdbs.charge(pod)
    result.replacement_pods = reserver.replacement_pods()
    return result


class _Reserver:
    def __init__(self, context: PlanContext, simulation: Simulation, result: Reservations) -> None:
        self._context, self._simulation, self._result = context, simulation, result

    def clear_terminating(self, name: str) -> None:
        for pod in self._context.pods_on[name]:
            if pod.deleted is not None:
                self._simulation.unplace(pod)

    def keep_for_volumes(self, pod: Pod) -> None:
        for name in pod.pvcs:
            pvc = self._context.snapshot.pvcs.get(f"{pod.shape.namespace}/{name}")
            # The annotation stays on a PVC for good, but says nothing once the volume exists.
            if pvc and pvc.selected_node and not pvc.bound:
                what = f"waits for the volume of claim {pvc.key}, which is being made for this node"
                reason = about(pod, Code.VOLUME_PENDING, what)
                self._cancel(pvc.selected_node, reason.message)
                self._result.kept.append((pvc.selected_node, reason))

    def place_nominated(self, pod: Pod) -> None:
        simulation, name = self._simulation, pod.nominated_node
        reason = about(pod, Code.NOMINATED, "is nominated to this node")
        self._cancel(name, reason.message)
        checkpoint = simulation.checkpoint()
        # The pods that it preempted are still terminating.
        self.clear_terminating(name)
        fits = pod.key not in self._result.expected and simulation.fits(pod, name)
        if fits:
            simulation.place(pod, name)
            self._result.expected[pod.key] = name
        else:
            simulation.rollback(checkpoint)
        # A worker refuses to delete a node that any pod is nominated to, so even a stale nomination keeps it.
        if fits or self._context.has_history:
            self._result.kept.append((name, reason))

    def place_pending(self, pods: list[Pod]) -> list[Pod]:
        """Returns those that fit nowhere."""
        placed, unplaced = self._simulation.move(pods)
        for pod, name in placed:
            self._result.expected[pod.key] = name
            if not pod.shape.is_daemon:
                self._result.kept.append((name, about(pod, Code.PENDING_POD, "is pending, and fits on this node")))
        return unplaced

    def without_those_awaiting_claims(self, pods: list[Pod]) -> list[Pod]:
        """A pod that shares a resource claim with one that is yet to be evicted only has to wait for that eviction."""
        if not any(pod.shape.has_named_claim for pod in pods):
            return pods
        context = self._context
        held = {
            key
            for name in self._result.statuses.named(NodeStatus.DRAINING)
            for pod in context.pods_on[name]
            if pod.deleted is None and not pod.shape.is_daemon and not pod.finished
            for key in own_claims(pod)
        }
        return [pod for pod in pods if held.isdisjoint(own_claims(pod))]

    def cancel_deletions_for(self, pods: list[Pod]) -> list[Pod]:
        """Keeps draining nodes for pods that would otherwise cause a scale-up. Returns those that none would help."""
        simulation = self._simulation
        kinds: Collection[Pod] = ()
        for name in self._result.statuses.named(*CANCELLABLE):
            if not pods or not POLICIES[self._context.deletions[name].reason].cancellable_for_pods:
                continue
            checkpoint = simulation.checkpoint()
            simulation.untaint(name)
            # Pods alike have the same answer, and there may be thousands.
            kinds = kinds or {self._context.likeness.of(pod): pod for pod in pods if not pod.shape.is_daemon}.values()
            pod = next((pod for pod in kinds if not simulation.unmodelled(pod) and simulation.fits(pod, name)), None)
            if pod:
                self._cancel(name, f"pending pod {pod.key} fits nowhere else")
                pods, kinds = self.place_pending(pods), ()
            else:
                simulation.rollback(checkpoint)
        return pods

    def place_evicted(self, evicted: list[tuple[Pod, str]]) -> list[Pod]:
        """Returns the pods that are still to leave their nodes, now that some deletions may have been cancelled."""
        simulation, result = self._simulation, self._result
        origin = {id(pod): name for pod, name in evicted}
        pods = sorted((pod for pod, _ in evicted), key=self._context.sizes.of, reverse=True)
        while True:
            checkpoint = simulation.checkpoint()
            among = simulation.node_set(result.statuses.named(NodeStatus.READY, NodeStatus.ROLLING_BACK))
            placed, unplaced = self._move_keeping_zones(pods, among)
            if needy := [pod for pod in unplaced if isinstance(pod, StandIn) and pod.pvcs != pod.lasting_pvcs]:
                # The storage for a new ephemeral volume may be free only once the old one has gone.
                simulation.rollback(checkpoint)
                lighter = {id(pod): replace(pod, pvcs=pod.lasting_pvcs) for pod in needy}
                origin |= {id(pod): origin[key] for key, pod in lighter.items()}
                pods = [lighter.get(id(pod), pod) for pod in pods]
                continue
            stranded = next((pod for pod in unplaced if self._could_stay(pod, origin[id(pod)])), None)
            if stranded is None:
                break
            simulation.rollback(checkpoint)
            name = origin[id(stranded)]
            self._cancel(name, f"pod {stranded.key} no longer fits on any other node")
            pods = [pod for pod in pods if simulation.where(pod) != name]
        for pod, name in placed:
            why = f"it holds room for pods that are leaving {origin[id(pod)]}"
            result.kept.append((name, Reason(Code.RECEIVES_PODS, why)))
            result.evicting.append(pod)
        return pods

    def _move_keeping_zones(self, pods: list[Pod], among: NodeSet) -> tuple[list[tuple[Pod, str]], list[Pod]]:
        """Uses the room that earlier plans kept for these pods in each zone, or that room would look unneeded."""
        context, simulation = self._context, self._simulation
        if any(pod.shape.prefers_zones for pod in pods):
            checkpoint = simulation.checkpoint()
            kept = (name for name, node in context.nodes.items() if node.uid not in context.previous.unneeded_since)
            apart, rest = ZoneSpread(context, simulation).place_apart(pods, among & simulation.node_set(kept))
            placed, unplaced = simulation.move(rest, among)
            if not unplaced:
                return apart + placed, []
            simulation.rollback(checkpoint)
        return simulation.move(pods, among)

    def replacement_pods(self) -> list[Pod]:
        """They have room as pending pods, but the scheduler has yet to say where."""
        context = self._context
        evicted_since: dict[tuple[str, Owner | None], float] = {}
        for entry in context.in_flight.evicted:
            if entry.shape.owner and context.now < entry.at + RESERVATION_SECONDS:
                owner = entry.shape.namespace, entry.shape.owner
                evicted_since[owner] = min(entry.at, evicted_since.get(owner, entry.at))
        return [
            pod
            for pod in context.unbound
            if self._result.expected.get(pod.key) in context.nodes
            and not pod.nominated_node
            and pod.created >= evicted_since.get((pod.shape.namespace, pod.shape.owner), math.inf) - CLOCK_SLACK_SECONDS
        ]

    def _cancel(self, name: str, why: str) -> None:
        if self._result.statuses.get(name) in CANCELLABLE:
            self._simulation.untaint(name)
            self._result.cancel(self._context, name, why)

    def _could_stay(self, pod: Pod, name: str) -> bool:
        """Whether cancelling its node's deletion would help a pod that has no other place."""
        if self._result.statuses.get(name) is not NodeStatus.DRAINING or self._context.is_doomed(name):
            return False
        node = self._simulation.node(name)
        is_still_there = bool(pod.node_name) and pod.deleted is None
        return is_still_there or (node.ready and not node.unschedulable)
