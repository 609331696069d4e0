"""Adds nodes for the buffer pods that have no room, out of what pending pods and replacements have left."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from ebbtide.cluster.objects import Pod
from ebbtide.name_lists import few
from ebbtide.planner.context import PlanContext
from ebbtide.planner.memory import BufferMemory
from ebbtide.planner.node_status import NodeStatus
from ebbtide.planner.reasons import Code, Reason, about_group
from ebbtide.planner.replacement.orchestrator import Replacing
from ebbtide.planner.replacement.state import PlanState
from ebbtide.planner.results import ScaleUpPlan
from ebbtide.planner.scale_up import expanders
from ebbtide.planner.scale_up.new_nodes import NewNodes
from ebbtide.planner.scale_up.orchestrator import ScaleUps
from ebbtide.planner.scale_up.runs import runs_of
from ebbtide.planner.scale_up.templates import SETTLE_SECONDS, comes_with_node
from ebbtide.planner.scale_up.upcoming import Upcoming
from ebbtide.planner.simulation.buffer_pods import BufferPod
from ebbtide.planner.simulation.nodes import NodeSet

_STILL_TO_BUY = (Code.GROUP_RESIZING, Code.BINPACKING_TIMED_OUT)
_PODS_FIRST = Reason(Code.WAITING_FOR_PODS, "it waits until the pending pods have had their nodes ordered")
_EVICTIONS_FIRST = Reason(Code.WAITING_FOR_PODS, "its room is checked again once the pods of drains have landed")
_OUT_OF_TIME = Reason(Code.BINPACKING_TIMED_OUT, "--max-binpacking-time ran out, so it waits for a later loop")


@dataclass
class Purchase:
    """Its dictionaries are by buffer, but for `added`."""

    # By group.
    added: Counter[str] = field(default_factory=Counter)
    # The group of the new node of each pod that gets one.
    groups: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    reasons: dict[str, dict[Reason, None]] = field(default_factory=lambda: defaultdict(dict))
    unfit_until: dict[str, dict[str, float]] = field(default_factory=dict)

    def refuse(self, pod: BufferPod, *reasons: Reason) -> None:
        self.reasons[pod.buffer] |= dict.fromkeys(reasons)

    def merged_with(self, others: list[ScaleUpPlan], upcoming: Upcoming) -> list[ScaleUpPlan]:
        """One for each group. No buffer pod is among its pods, which get Events and are stored."""
        plans = {each.group: each for each in others}
        for group, delta in self.added.items():
            names = [key for key, groups in self.groups.items() if group in groups]
            why = f"to keep the headroom of CapacityBuffer {few(names or list(self.groups))}"
            before = plans.get(group) or ScaleUpPlan(group, 0, upcoming.sizes[group], [], "")
            plans[group] = replace(before, delta=before.delta + delta, why="; ".join(filter(None, (before.why, why))))
        return [plans[group] for group in sorted(plans)]


def buy(
    pods: list[BufferPod], among: NodeSet, state: PlanState, upcoming: Upcoming, up: ScaleUps, replacing: Replacing
) -> Purchase:
    """The caller rolls the simulation back. The state's limits keep the new nodes."""
    context, simulation, limits, result = state.context, state.simulation, state.supply.limits, Purchase()
    by_id = {id(pod.wanted): pod for pod in pods}
    if any(reason.code in _STILL_TO_BUY for reasons in up.unhelped.values() for reason in reasons.values()):
        for pod in pods:
            result.refuse(pod, _PODS_FIRST)
        return result
    # The room that is reserved for evicted pods is a guess, and must not buy a node.
    for evicted in state.reserved.evicting:
        simulation.unplace(evicted)
    waiting, left = simulation.move([pod.wanted for pod in pods], among)
    for wanted, _ in waiting:
        result.refuse(by_id[id(wanted)], _EVICTIONS_FIRST)

    samples = {by_id[id(wanted)].buffer: wanted for wanted in left}
    result.unfit_until = {key: _unfit_groups(key, wanted, state) for key, wanted in samples.items()}
    bars = {key: _as_reasons(groups) for key, groups in result.unfit_until.items()}
    for name in simulation.names(~among):
        simulation.taint(name)
    runs = runs_of(left, {wanted.key: bars[by_id[id(wanted)].buffer] for wanted in left}, context)
    new, (chain, priorities, _) = NewNodes(runs, context, limits, upcoming, simulation), expanders.configured(context)
    deadline = math.inf if context.preview else context.stopwatch() + context.settings.max_binpacking_time
    is_complete = new.add_for_pods(chain, priorities, lambda: context.stopwatch() > deadline)
    unhelped = new.explain_the_rest() if is_complete else {}
    for wanted in new.left():
        result.refuse(by_id[id(wanted)], *unhelped.get(wanted.key, {"": _OUT_OF_TIME}).values())

    busy = _busy_groups(context, replacing)
    for group in new.nodes.values():
        if group in busy:
            # A later phase would otherwise order from a size that the group is not going to have.
            limits.add(group, -1)
        else:
            result.added[group] += 1
    for wanted, name in new.placements:
        if (group := new.nodes.get(name, "")) in busy:
            what = "grows for the buffer as soon as the cloud has answered its last increase"
            result.refuse(by_id[id(wanted)], about_group(group, Code.GROUP_RESIZING, what))
        else:
            result.groups[by_id[id(wanted)].buffer].append(group)
    return result


def _busy_groups(context: PlanContext, replacing: Replacing) -> set[str]:
    """A replacement's scale-up is sent after the others of its plan, and has counted on the size that they leave."""
    ordering = {each.group for plan in replacing.replacements for each in plan.scale_ups if not context.preview}
    return ordering.union(context.in_flight.resizing)


def _unfit_groups(key: str, pod: Pod, state: PlanState) -> dict[str, float]:
    """Those that delivered a node for the buffer which stays empty. Nothing else would stop it from buying more."""
    context, simulation = state.context, state.simulation
    known, pause = context.previous.buffers.get(key, BufferMemory()), context.settings.max_node_group_backoff_duration
    found = dict(known.unfit_until)
    for group, at in known.bought_at.items():
        for node in context.members.get(group, ()):
            if node.created < at - SETTLE_SECONDS or state.reserved.statuses[node.name] is not NodeStatus.READY:
                continue
            is_empty = all(comes_with_node(each.shape) for each in simulation.pods_on(node.name))
            if is_empty and not simulation.fits(pod, node.name):
                found[group] = max(found.get(group, 0.0), node.created + pause)
    return {group: until for group, until in found.items() if until > context.now}


def _as_reasons(unfit_until: dict[str, float]) -> dict[str, Reason]:
    what = "delivered a node that the buffer's pod does not fit on, so it buys no other there yet"
    return {group: about_group(group, Code.TEMPLATE_MISMATCH, what) for group in unfit_until}
