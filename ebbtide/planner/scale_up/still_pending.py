"""Pods that are still pending after their node came. Such a pod gets another at once only if other pods took the first.

Two things suggest that another would not help: the scheduler passed the pod over although it had room, or the node is
not what its template promised. Either may have a passing cause, so each only starts a backoff for the pod. That
outlasts the node, which may fill up or be scaled down, and doubles each time, so a hopeless pod buys ever more rarely.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from msgspec.structs import replace

from ebbtide.backoff import doubling
from ebbtide.cluster import keys
from ebbtide.cluster.objects import Node, Pod, Shape
from ebbtide.planner.context import PlanContext
from ebbtide.planner.interruptions import is_incident_taint
from ebbtide.planner.memory import PassedOver, TemplateMismatch
from ebbtide.planner.node_status import NodeStatus
from ebbtide.planner.reasons import Code, Reason, about, about_group
from ebbtide.planner.reservations import Reservations
from ebbtide.planner.results import PhaseResult
from ebbtide.planner.scale_up.templates import SETTLE_SECONDS, comes_with_node
from ebbtide.planner.simulation.cluster import Simulation
from ebbtide.planner.simulation.nodes import barring_taints, tolerates

# Twice the scheduler's longest backoff.
SCHEDULER_PATIENCE_SECONDS = 20.0
LONGEST_BACKOFF_SECONDS = 24 * 3600.0


@dataclass
class StillPending(PhaseResult):
    """What earlier scale-ups say against another."""

    # By pod key: why the pod causes no scale-up at all, or none of certain groups.
    refused: dict[str, Reason] = field(default_factory=dict)
    barred: dict[str, dict[str, Reason]] = field(default_factory=dict)
    # For `Memory`.
    fitting_since: dict[str, float] = field(default_factory=dict)
    passed_over: dict[str, PassedOver] = field(default_factory=dict)
    mismatches: dict[str, list[TemplateMismatch]] = field(default_factory=dict)


def review_still_pending(context: PlanContext, reserved: Reservations, simulation: Simulation) -> StillPending:
    result = StillPending()
    review, unplaced = _Review(context, reserved, simulation, result), {pod.key for pod in reserved.unplaced}
    for pod in context.unbound if context.has_history else ():
        if not pod.unschedulable or reserved.expected.get(pod.key) == pod.nominated_node:
            continue
        reason = review.passed_over(pod)
        if mismatches := review.mismatches(pod, is_unplaced=pod.key in unplaced):
            result.mismatches[pod.uid] = mismatches
        ends = [(each, _backoff_ends(each, context)) for each in mismatches if pod.key in unplaced]
        if running := [(each, end) for each, end in ends if context.now < end]:
            barred = result.barred[pod.key] = {each.group: _as_reason(each, end) for each, end in running}
            result.recheck_at += [end for _, end in running]
            latest = running[-1][0]
            # The node may yet get the label or device that the pod needs.
            if not reason and context.now < (until := latest.at + SETTLE_SECONDS):
                result.recheck_at.append(until)
                reason = barred[latest.group]
        if reason:
            result.refused[pod.key] = reason
    return result


def _backoff_ends(mismatch: TemplateMismatch, context: PlanContext) -> float:
    if mismatch.is_incident and mismatch.count == 1:
        # One cordon or spot notice says nothing about the group. The pod only waits for that node to come back.
        return mismatch.at + SETTLE_SECONDS if mismatch.node in context.nodes else mismatch.at
    first = max(context.settings.initial_node_group_backoff_duration, SETTLE_SECONDS)
    return mismatch.at + doubling(first, mismatch.count - mismatch.is_incident, LONGEST_BACKOFF_SECONDS)


def _as_reason(mismatch: TemplateMismatch, until: float) -> Reason:
    what = f"delivered node {mismatch.node} for the pod, which can't run there: {mismatch.why}"
    return replace(about_group(mismatch.group, Code.TEMPLATE_MISMATCH, what), until=until)


def _replicas_like(pod: Pod) -> Hashable:
    """Equal for the pods of one workload. Those of a StatefulSet or an indexed Job have labels of their own."""
    shape = pod.shape
    return (shape.namespace, shape.owner) if shape.owner else shape


class _Review:
    def __init__(self, context: PlanContext, reserved: Reservations, simulation: Simulation, result: StillPending):
        self._context, self._reserved, self._simulation, self._result = context, reserved, simulation, result
        # A scale-up is marked as fulfilled only after the first plan that sees its nodes.
        planned = {each.pod_uid: each.group for each in context.previous.placements if not each.existing_node}
        self._scaled_up_for = context.in_flight.scaled_up_for | planned
        self._newest: dict[str, Node] = {}
        # When the newest node of a group that runs a pod of a workload was created.
        self._accepted: dict[tuple[str, Hashable], float] = defaultdict(float)
        for group in set(self._scaled_up_for.values()):
            for node in context.members.get(group, ()):
                is_new = any(taint.key in keys.NEW_NODE_TAINTS for taint in node.taints)
                if reserved.statuses[node.name] is NodeStatus.READY and not is_new:
                    self._newest[group] = max(self._newest.get(group, node), node, key=lambda node: node.created)
                    for key in ((group, _replicas_like(pod)) for pod in context.pods_on[node.name]):
                        self._accepted[key] = max(self._accepted[key], node.created)
        previous = context.previous
        overdue = {
            uid for uid, at in previous.fitting_since.items() if previous.planned_at >= at + SCHEDULER_PATIENCE_SECONDS
        }
        self._was_passed_over = overdue
        # It has placed a pod that it seemed to pass over, so it was only slow, or away.
        self._scheduler_caught_up = bool(overdue) and any(
            pod.node_name and pod.uid in overdue for pod in context.snapshot.pods
        )
        self._complaints: dict[tuple[str, Shape, tuple[str, ...]], str] = {}
        self._incidents: dict[str, bool] = {}

    def passed_over(self, pod: Pod) -> Reason | None:
        """Says so if the simulation has long had a real node for the pod, and the scheduler has not."""
        context, where, result = self._context, self._reserved.expected.get(pod.key, ""), self._result
        if before := context.previous.passed_over.get(pod.uid):
            result.passed_over[pod.uid] = before
        if where in context.nodes:
            since = result.fitting_since[pod.uid] = context.previous.fitting_since.get(pod.uid, context.now)
            result.recheck_at.append(since + SCHEDULER_PATIENCE_SECONDS)
            if context.now < since + SCHEDULER_PATIENCE_SECONDS:
                return None
            unknown = " and ".join(self._simulation.unmodelled(pod))
            hint = f"; it uses {unknown}, which is not simulated" if unknown else ""
            return about(pod, Code.PASSED_OVER, f"seems to fit on node {where}, yet stays unschedulable{hint}")
        group = context.in_flight.scaled_up_for.get(pod.uid)
        # If another replica runs on a new node, the scheduler was only slow.
        if group is None or self._accepted.get((group, _replicas_like(pod)), -1) >= pod.created:
            return None
        if pod.uid in self._was_passed_over and not self._scheduler_caught_up:
            before = result.passed_over[pod.uid] = PassedOver(context.now, before.count + 1 if before else 1)
        if not before:
            return None
        if context.now >= (until := before.at + doubling(SETTLE_SECONDS, before.count, LONGEST_BACKOFF_SECONDS)):
            return None
        result.recheck_at.append(until)
        what = f"got a node from node group {group} and stayed unschedulable while it had room, so it buys no other yet"
        return about(pod, Code.PASSED_OVER, what, until)

    def mismatches(self, pod: Pod, *, is_unplaced: bool) -> list[TemplateMismatch]:
        """For each group, the last node that came for the pod and that it would not fit on even alone."""
        found = {
            mismatch.group: mismatch
            for mismatch in self._context.previous.mismatches.get(pod.uid, ())
            if self._reserved.statuses.get(mismatch.node) is not NodeStatus.READY or self._complaint(pod, mismatch.node)
        }
        group = self._scaled_up_for.get(pod.uid, "")
        node, before = self._newest.get(group), found.get(group)
        if is_unplaced and node and node.created >= pod.created and (not before or node.created > before.at):
            found.pop(group, None)
            if why := self._complaint(pod, node.name):
                count, now = before.count + 1 if before else 1, self._context.now
                found[group] = TemplateMismatch(group, node.name, why, now, count, self._had_an_incident(node))
        return list(found.values())

    def _had_an_incident(self, node: Node) -> bool:
        """Whether the node has a cordon or a taint that it got after it came, and that the next one will not have."""
        if node.name not in self._incidents:
            pods = [pod for pod in self._context.pods_on[node.name] if not comes_with_node(pod.shape)]
            self._incidents[node.name] = any(
                is_incident_taint(taint, self._context.settings)
                or any(not tolerates(pod.shape.tolerations, taint) for pod in pods)
                for taint in barring_taints(node)
            )
        return self._incidents[node.name]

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
            is_suitable = is_suitable and (not shape.resource_claims or simulation.has_devices(pod, name))
            # Rules about other pods change their answer as those pods move, which is no fault of the node.
            is_relative = shape.spread or shape.affinity or shape.anti_affinity
            self._complaints[key] = "" if is_suitable and is_relative else simulation.why_not(pod, name)
            simulation.rollback(checkpoint)
        return self._complaints[key]
