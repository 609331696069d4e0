"""Pods that are still pending after their node came. Such a pod gets another only if other pods took the first.

Two things show that another would not help: the scheduler passed the pod over although it had room, or the node is
not what its template promised. Both are remembered for as long as the pod is pending, since the node that showed them
may fill up or be scaled down, and the pod would then cause scale-ups for ever.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from ebbtide.cluster.objects import Node, Pod, Shape
from ebbtide.planner.context import PlanContext
from ebbtide.planner.memory import TemplateMismatch
from ebbtide.planner.node_status import NodeStatus
from ebbtide.planner.reasons import Code, Reason, about, about_group
from ebbtide.planner.reservations import Reservations
from ebbtide.planner.results import PhaseResult
from ebbtide.planner.scale_up.templates import NEW_NODE_TAINTS, SETTLE_SECONDS, comes_with_node
from ebbtide.planner.simulation.cluster import Simulation

# Twice the scheduler's longest backoff.
SCHEDULER_PATIENCE_SECONDS = 20.0


@dataclass
class StillPending(PhaseResult):
    """What earlier scale-ups say against another."""

    # By pod key: why the pod causes no scale-up at all, or none of certain groups.
    refused: dict[str, Reason] = field(default_factory=dict)
    barred: dict[str, dict[str, Reason]] = field(default_factory=dict)
    # For `Memory`.
    fitting_since: dict[str, float] = field(default_factory=dict)
    mismatches: dict[str, list[TemplateMismatch]] = field(default_factory=dict)


def review_still_pending(context: PlanContext, reserved: Reservations, simulation: Simulation) -> StillPending:
    result = StillPending()
    review, unplaced = _Review(context, reserved, simulation, result), {pod.key for pod in reserved.unplaced}
    for pod in () if context.preview else context.unbound:
        if not pod.unschedulable or reserved.expected.get(pod.key) == pod.nominated_node:
            continue
        reason = review.passed_over(pod)
        if mismatches := review.mismatches(pod, is_unplaced=pod.key in unplaced):
            result.mismatches[pod.uid] = mismatches
        if pod.key in unplaced and mismatches:
            barred = result.barred[pod.key] = {each.group: _as_reason(each) for each in mismatches}
            # The node may yet get the label or device that the pod needs.
            if not reason and context.now < (until := mismatches[-1].at + SETTLE_SECONDS):
                result.recheck_at.append(until)
                reason = barred[mismatches[-1].group]
        if reason:
            result.refused[pod.key] = reason
    return result


def _as_reason(mismatch: TemplateMismatch) -> Reason:
    what = f"delivered node {mismatch.node} for the pod, which can't run there: {mismatch.why}"
    return about_group(mismatch.group, Code.TEMPLATE_MISMATCH, what)


class _Review:
    def __init__(self, context: PlanContext, reserved: Reservations, simulation: Simulation, result: StillPending):
        self._context, self._reserved, self._simulation, self._result = context, reserved, simulation, result
        # A scale-up is marked as fulfilled only after the first plan that sees its nodes.
        planned = {placement.pod_uid: placement.group for placement in context.previous.placements}
        self._scaled_up_for = context.in_flight.scaled_up_for | planned
        self._newest: dict[str, Node] = {}
        # When the newest node of a group that runs a pod of a shape was created.
        self._accepted: dict[tuple[str, Shape], float] = defaultdict(float)
        for group in set(self._scaled_up_for.values()):
            for node in context.members.get(group, ()):
                is_new = any(taint.key in NEW_NODE_TAINTS for taint in node.taints)
                if reserved.statuses[node.name] is NodeStatus.READY and not is_new:
                    self._newest[group] = max(self._newest.get(group, node), node, key=lambda node: node.created)
                    for pod in context.pods_on[node.name]:
                        self._accepted[group, pod.shape] = max(self._accepted[group, pod.shape], node.created)
        self._complaints: dict[tuple[str, Shape, tuple[str, ...]], str] = {}

    def passed_over(self, pod: Pod) -> Reason | None:
        """Says so if the simulation has long had a real node for the pod, and the scheduler has not."""
        context, where = self._context, self._reserved.expected.get(pod.key, "")
        since = context.previous.fitting_since.get(pod.uid, context.now)
        if where in context.nodes:
            self._result.fitting_since[pod.uid] = since
            self._result.recheck_at.append(since + SCHEDULER_PATIENCE_SECONDS)
            if context.now < since + SCHEDULER_PATIENCE_SECONDS:
                return None
            unknown = " and ".join(self._simulation.unmodelled(pod))
            hint = f"; it uses {unknown}, which is not simulated" if unknown else ""
            return about(pod, Code.PASSED_OVER, f"seems to fit on node {where}, yet stays unschedulable{hint}")
        group = context.in_flight.scaled_up_for.get(pod.uid)
        was_passed_over = context.previous.planned_at >= since + SCHEDULER_PATIENCE_SECONDS
        # If a pod just like it runs on a new node, the scheduler was only slow.
        if group is None or not was_passed_over or self._accepted.get((group, pod.shape), -1) >= pod.created:
            return None
        self._result.fitting_since[pod.uid] = since
        what = f"got a node from node group {group} and stayed unschedulable while it had room, so it buys no other"
        return about(pod, Code.PASSED_OVER, what)

    def mismatches(self, pod: Pod, *, is_unplaced: bool) -> list[TemplateMismatch]:
        """The nodes that came for the pod, and that it would not fit on even if it had them to itself."""
        found = [
            mismatch
            for mismatch in self._context.previous.mismatches.get(pod.uid, ())
            if self._reserved.statuses.get(mismatch.node) is not NodeStatus.READY or self._complaint(pod, mismatch.node)
        ]
        group = self._scaled_up_for.get(pod.uid, "")
        node = self._newest.get(group)
        is_unknown = is_unplaced and all(mismatch.group != group for mismatch in found)
        if is_unknown and node and node.created >= pod.created and (why := self._complaint(pod, node.name)):
            found.append(TemplateMismatch(group, node.name, why, self._context.now))
        return found

    def _complaint(self, pod: Pod, name: str) -> str:
        key, simulation, shape = (name, pod.shape, pod.pvcs), self._simulation, pod.shape
        if key not in self._complaints:
            checkpoint = simulation.checkpoint()
            for other in (pod, *simulation.pods_on(name)):
                if not comes_with_node(other.shape):
                    simulation.unplace(other)
            is_suitable = simulation.is_eligible(pod, name) and all(
                simulation.free(name, resource) >= amount for resource, amount in shape.requests.items() if amount
            )
            # Rules about other pods change their answer as those pods move, which is no fault of the node.
            is_relative = shape.spread or shape.affinity or shape.anti_affinity
            self._complaints[key] = "" if is_suitable and is_relative else simulation.why_not(pod, name)
            simulation.rollback(checkpoint)
        return self._complaints[key]
