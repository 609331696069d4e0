"""Pods that stay pending after their node came. Only one whose node was taken by other pods may simply buy again.

Both kinds of evidence against that are remembered for as long as the pod is pending. The node that gave them may fill
up or be scaled down, and the pod would then buy it anew for ever.
"""

from collections import defaultdict

from ebbtide.cluster.objects import Node, Pod, Shape
from ebbtide.planner.draft import Draft
from ebbtide.planner.drainability import about
from ebbtide.planner.growth.limits import about_group
from ebbtide.planner.growth.templates import BIRTH_TAINTS, SETTLE_SECONDS, comes_with_node
from ebbtide.planner.model import Misfit
from ebbtide.planner.reasons import Code, Reason
from ebbtide.planner.standing import Standing

# Twice the scheduler's longest backoff.
SCHEDULER_PATIENCE_SECONDS = 20.0


def review_served(draft: Draft) -> dict[str, dict[str, Reason]]:
    """Report the pods that may buy nothing. For the others, by key, return the groups that they may not buy in."""
    if draft.preview:
        return {}
    review, barred = _Review(draft), {}
    homeless = {pod.key for pod in draft.pending}
    for pod in draft.unbound:
        if not pod.unschedulable or draft.plan.expected.get(pod.key) == pod.nominated_node:
            continue
        reason = review.passed_over(pod)
        misfits = review.misfits(pod, is_homeless=pod.key in homeless)
        if pod.key in homeless and misfits:
            barred[pod.key] = {m.group: about_group(m.group, Code.TEMPLATE_MISLED, _told(m)) for m in misfits}
            # The node may yet get the label or device that the pod needs.
            if not reason and draft.now < (until := misfits[-1].at + SETTLE_SECONDS):
                draft.wake_at(until)
                reason = barred[pod.key][misfits[-1].group]
        if reason:
            draft.plan.expected.pop(pod.key, None)
            draft.plan.unhelped[pod.key] = {"": reason}
    return barred


def _told(misfit: Misfit) -> str:
    return f"delivered node {misfit.node} for the pod, which can't run there: {misfit.why}"


class _Review:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        # An increase is marked as delivered only after the first plan that sees its nodes.
        self._served = draft.flight.served | {seat.pod_uid: seat.group for seat in draft.previous.seats}
        self._newest: dict[str, Node] = {}
        self._accepted: dict[tuple[str, Shape], float] = defaultdict(float)
        groups = set(self._served.values())
        for name in draft.named(Standing.SERVING) if groups else ():
            verdict = draft.verdicts[name]
            if verdict.group in groups and not any(taint.key in BIRTH_TAINTS for taint in verdict.node.taints):
                node, group = verdict.node, verdict.group
                self._newest[group] = max(self._newest.get(group, node), node, key=lambda node: node.created)
                for pod in draft.pods_on[name]:
                    self._accepted[group, pod.shape] = max(self._accepted[group, pod.shape], node.created)
        self._complaints: dict[tuple[str, Shape, tuple[str, ...]], str] = {}

    def passed_over(self, pod: Pod) -> Reason | None:
        """Says so if the simulation has long had a real node for the pod, and the scheduler has not."""
        draft, where = self._draft, self._draft.plan.expected.get(pod.key, "")
        since = draft.previous.fitting_since.get(pod.uid, draft.now)
        if where in draft.verdicts:
            draft.memory.fitting_since[pod.uid] = since
            draft.wake_at(since + SCHEDULER_PATIENCE_SECONDS)
            if draft.now < since + SCHEDULER_PATIENCE_SECONDS:
                return None
            unknown = " and ".join(draft.simulation.unmodelled(pod))
            hint = f"; it uses {unknown}, which is not simulated" if unknown else ""
            return about(pod, Code.PASSED_OVER, f"seems to fit on node {where}, yet stays unschedulable{hint}")
        group = draft.flight.served.get(pod.uid)
        was_passed_over = draft.previous.planned_at >= since + SCHEDULER_PATIENCE_SECONDS
        # If a pod just like it runs on a new node, the scheduler was only slow.
        if group is None or not was_passed_over or self._accepted.get((group, pod.shape), -1) >= pod.created:
            return None
        draft.memory.fitting_since[pod.uid] = since
        what = f"got a node from node group {group} and stayed unschedulable while it had room, so it buys no other"
        return about(pod, Code.PASSED_OVER, what)

    def misfits(self, pod: Pod, *, is_homeless: bool) -> list[Misfit]:
        """The nodes that came for the pod, and that it would not fit on even if it had them to itself."""
        draft = self._draft
        found = [
            misfit
            for misfit in draft.previous.misfits.get(pod.uid, ())
            if draft.standing.get(misfit.node) is not Standing.SERVING or self._complaint(pod, misfit.node)
        ]
        group = self._served.get(pod.uid, "")
        node = self._newest.get(group)
        is_news = is_homeless and all(misfit.group != group for misfit in found)
        if is_news and node and node.created >= pod.created and (why := self._complaint(pod, node.name)):
            found.append(Misfit(group, node.name, why, draft.now))
        if found:
            draft.memory.misfits[pod.uid] = found
        return found

    def _complaint(self, pod: Pod, name: str) -> str:
        key, simulation, shape = (name, pod.shape, pod.claims), self._draft.simulation, pod.shape
        if key not in self._complaints:
            checkpoint = simulation.checkpoint()
            for other in (pod, *simulation.pods_on(name)):
                if not comes_with_node(other.shape):
                    simulation.unplace(other)
            is_suitable = simulation.reach(pod) & simulation.node_set((name,)) and all(
                simulation.free(name, resource) >= amount for resource, amount in shape.requests.items() if amount
            )
            # Rules about other pods change their answer as those pods move, which is no fault of the node.
            is_relative = shape.spread or shape.affinity or shape.anti_affinity
            self._complaints[key] = "" if is_suitable and is_relative else simulation.why_not(pod, name)
            simulation.rollback(checkpoint)
        return self._complaints[key]
