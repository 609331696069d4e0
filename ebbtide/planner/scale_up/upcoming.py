"""Upcoming nodes: those that are paid for and can't take pods yet. Each is counted once, in whichever form it has.

First it is only a target size that no listed instance fills, then an instance without a node, then a starting node.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from msgspec.structs import replace

from ebbtide.cluster import keys, kinds
from ebbtide.cluster.objects import Node
from ebbtide.planner.accelerators import accelerator_slices, is_accelerator
from ebbtide.planner.context import PlanContext
from ebbtide.planner.gpu_totals import GpuTotals
from ebbtide.planner.group_options import option, startup_ends
from ebbtide.planner.inputs import GroupHistory
from ebbtide.planner.memory import Template
from ebbtide.planner.node_devices import pools_by_driver
from ebbtide.planner.node_status import NodeStatus, NodeStatuses
from ebbtide.planner.reasons import Code, Reason, about
from ebbtide.planner.results import PhaseResult
from ebbtide.planner.scale_up import templates
from ebbtide.planner.scale_up.templates import SETTLE_SECONDS, comes_with_node, is_young
from ebbtide.planner.simulation.cluster import Simulation
from ebbtide.prices.lookup import Price
from ebbtide.prices.machines import capacity_type_of
from ebbtide.providers.base import Group, instance_key


@dataclass
class Upcoming(PhaseResult):
    """What each group has on its way."""

    # In these, a new node that is Ready but not finished is still starting.
    statuses: NodeStatuses
    templates: dict[str, Template]
    remembered_templates: dict[str, Template]
    # What a new node costs, for each group that has a template.
    prices: dict[str, Price] = field(default_factory=dict)
    # Its target size, counting scale-ups that the cloud may not show yet.
    sizes: dict[str, int] = field(default_factory=dict)
    # Its upcoming nodes that have no Node object.
    unregistered: Counter[str] = field(default_factory=Counter)
    unlisted_since: dict[str, list[float]] = field(default_factory=dict)
    # The group of each node in the simulation that is upcoming, or has only just come.
    arrivals: dict[str, str] = field(default_factory=dict)
    # By pod key: the one of those nodes that a pending pod was placed on.
    expected: dict[str, str] = field(default_factory=dict)


def add_upcoming(
    context: PlanContext, statuses: NodeStatuses, unregistered_since: dict[str, float], simulation: Simulation
) -> Upcoming:
    """Puts the upcoming nodes in the simulation, with the pods that they were added for."""
    result = Upcoming(NodeStatuses(statuses), *templates.choose_templates(context, statuses))
    result.prices = {group: new_node_price(group, each.node, context) for group, each in result.templates.items()}
    result.warnings += GpuTotals(context).warnings(result.templates)
    finder = _UpcomingNodes(context, simulation, result)
    ungrouped = [node for node in context.members[""] if statuses[node.name] in (NodeStatus.READY, NodeStatus.STARTING)]
    for group in sorted(context.node_groups.by_id.values(), key=lambda group: group.id):
        template, nodes = result.templates.get(group.id), context.members[group.id]
        if group.unreadable:
            result.unregistered[group.id] = finder.still_expected(group)
        else:
            result.sizes[group.id] = max(group.target_size, context.in_flight.promised.get(group.id, 0))
            unlisted = finder.unlisted(group, result.sizes[group.id])
            early = _take_early_nodes(ungrouped, unlisted, template) if template else []
            nodes = nodes + early
            result.unregistered[group.id] = len(unlisted) - len(early) + finder.booting(group, unregistered_since)
        if template and (context.unbound or context.in_flight.replacements or context.snapshot.buffers):
            finder.add_arrivals(group.id, template, nodes)
    finder.restore_placements()
    return result


def new_node_price(group: str, template: Node, context: PlanContext) -> Price:
    """The cloud chooses among a group's zones and capacity types, so this is the dearest that it is known to launch."""
    alike = (node for node in context.members[group] if node.capacity.get("cpu") == template.capacity.get("cpu"))
    by_type = defaultdict(list, {capacity_type_of(template): [context.prices.of(template, group)]})
    for node in alike:
        by_type[capacity_type_of(node)].append(context.node_prices[node.name])
    # A new node may lack its price label for a moment. A capacity type with no price at all could cost anything.
    dearest = (max(prices, key=lambda price: price.hourly or 0.0) for prices in by_type.values())
    return max(dearest, key=lambda price: price.hourly or math.inf)


def postpone_upcoming(upcoming: Upcoming, simulation: Simulation) -> None:
    """Until their nodes come, the pods that wait for them even out no spread and satisfy no affinity."""
    for name in upcoming.arrivals:
        if name not in upcoming.statuses:
            simulation.postpone(name)


def _take_early_nodes(ungrouped: list[Node], unlisted: list[float], template: Template) -> list[Node]:
    """Take out of `ungrouped` the nodes that registered before the cloud listed their instances."""
    early = [
        node
        for node in (ungrouped if unlisted else ())
        if node.created >= unlisted[0] - SETTLE_SECONDS
        and node.capacity.get("cpu") == template.node.capacity.get("cpu")
        and template.node.labels.items() <= node.labels.items()
    ][: len(unlisted)]
    for node in early:
        ungrouped.remove(node)
    return early


class _UpcomingNodes:
    def __init__(self, context: PlanContext, simulation: Simulation, result: Upcoming) -> None:
        self._context, self._simulation, self._result = context, simulation, result

    def unlisted(self, group: Group, size: int) -> list[float]:
        """Since when each instance that the size calls for, and that may still come, has been missing from the list."""
        context, now, dying = self._context, self._context.now, self._context.node_groups.dying
        nodes = context.members[group.id]
        known = group.live + sum(node.name not in dying and group.find(node.provider_id) is None for node in nodes)
        limit = option(group, context.settings, "max_node_provision_time")

        def may_come(since: float) -> bool:
            return now <= since + limit and not (group.launch_error and group.launch_error_at >= since)

        before = context.previous.unlisted_since.get(group.id, [])
        hopeful, hopeless = [t for t in before if may_come(t)], [t for t in before if not may_come(t)]
        # Instances are listed in the order in which they were asked for, and before any that was given up on.
        missing = max(size - known, 0)
        kept = (hopeful + hopeless)[max(len(before) - missing, 0) :]
        since_now = [now] * (missing - len(kept))
        # The provision time runs from the call, and a scale-up may wait for the group's lock before that.
        if remembered := sorted(kept if group.id in context.in_flight.resizing else kept + since_now):
            self._result.unlisted_since[group.id] = remembered
        coming = [] if self._is_backed_off(group) else sorted(filter(may_come, kept + since_now))
        self._result.recheck_at += [since + limit + 1 for since in coming[:1]]
        return coming

    def booting(self, group: Group, since: dict[str, float]) -> int:
        """How many of its instances have no node yet, and still have time to become one."""
        context, waiting = self._context, group.instances.keys() & since.keys()
        if waiting:
            waiting -= {instance_key(deletion.instance_id) for deletion in context.in_flight.deletions}
        limit = option(group, context.settings, "max_node_provision_time")
        sound = (key for key in waiting if not group.instances[key].error and not group.instances[key].stopped)
        deadlines = [since[key] + limit for key in sound]
        deadlines = [deadline for deadline in deadlines if context.now <= deadline]
        self._result.recheck_at += [deadline + 1 for deadline in deadlines]
        return len(deadlines)

    def still_expected(self, group: Group) -> int:
        """A failed read says nothing about what is on its way, so its pods go on waiting for their nodes."""
        context = self._context
        history = context.in_flight.history.get(group.id, GroupHistory())
        is_awaited = context.now <= (history.scaled_up or 0) + context.settings.max_node_provision_time
        if self._is_backed_off(group) or not (is_awaited or group.id in context.in_flight.promised):
            return 0
        return len({placement.node for placement in context.previous.placements if placement.group == group.id})

    def add_arrivals(self, group: str, template: Template, nodes: list[Node]) -> None:
        result, starting = self._result, []
        for node in nodes:
            if result.statuses[node.name] is NodeStatus.READY and self._is_unfinished(node, template):
                result.statuses[node.name] = NodeStatus.STARTING
                result.kept.append((node.name, Reason(Code.STARTING, "it is still starting")))
                self._simulation.taint(node.name)
            if result.statuses[node.name] is NodeStatus.STARTING and not node.unschedulable and not node.unreadable:
                starting.append(node)
                result.recheck_at.append(startup_ends(node, self._context.group(node.name), self._context.settings))
            elif result.statuses[node.name] is NodeStatus.READY and is_young(node, self._context.now):
                result.arrivals[node.name] = group
        for node in starting:
            result.arrivals[self._add_stand_in(node, template)] = group
        for number in range(1, result.unregistered[group] + 1):
            name = f"{group} (upcoming node {number})"
            templates.add_copy(template, name, self._simulation)
            result.arrivals[name] = group

    def restore_placements(self) -> None:
        """Pack pods as the last plan did. In another order they could need more nodes than were added for them."""
        context, simulation, result = self._context, self._simulation, self._result
        if not context.previous.placements:
            return
        vacant: dict[str, list[str]] = defaultdict(list)
        for name, group in reversed(result.arrivals.items()):
            if all(comes_with_node(pod.shape) for pod in simulation.pods_on(name)):
                vacant[group].append(name)
        waiting = {pod.uid: pod for pod in context.unbound if not pod.nominated_node}
        # A nominated pod has the first claim to its node, and is placed later.
        existing = context.nodes.keys() - {pod.nominated_node for pod in context.unbound}
        given: dict[tuple[str, int], str] = {}
        for placement in context.previous.placements:
            pod, spare = waiting.pop(placement.pod_uid, None), vacant[placement.group]
            name = given.get(planned := (placement.group, placement.node), spare[-1] if spare else "")
            if is_existing := placement.existing_node in existing:
                name = placement.existing_node
            if pod is None or not name or not simulation.fits(pod, name):
                continue
            if planned not in given:
                result.kept.append((name, about(pod, Code.PENDING_POD, "is pending, and fits on this node")))
                given |= {} if is_existing else {planned: spare.pop()}
            simulation.place(pod, name)
            result.expected[pod.key] = name

    def _is_backed_off(self, group: Group) -> bool:
        return self._context.in_flight.is_backed_off(group.id, self._context.now)

    def _is_unfinished(self, node: Node, template: Template) -> bool:
        """Whether a node that calls itself Ready is new, and still lacks what the others of its group have."""
        context = self._context
        if context.now >= startup_ends(node, context.group(node.name), context.settings):
            return False
        if any(taint.key in keys.NEW_NODE_TAINTS for taint in node.taints):
            return True
        lacking = [name for name, n in template.node.allocatable.items() if n and not node.allocatable.get(name)]
        slices = context.devices.slices(node.name)
        # `classify_nodes` has judged the pools of those whose group was known.
        is_early = not context.group_id(node.name) and kinds.RESOURCE_SLICE in context.snapshot.known
        if is_early and pools_by_driver(template.slices) - pools_by_driver(slices):
            return True
        if accelerator_slices(slices) and not accelerator_slices(template.slices):
            # The group has gone over from a device plugin to slices.
            lacking = [name for name in lacking if not is_accelerator(name)]
        # Device plugins report within a minute. A GPU's driver is often installed first, and takes several.
        return any(is_accelerator(name) or ("/" in name and is_young(node, context.now)) for name in lacking)

    def _add_stand_in(self, node: Node, template: Template) -> str:
        """Adds a starting node as it will be once it is finished, and returns that copy's name."""
        name, own = f"{node.name} (starting)", templates.sanitized(node, self._context.settings)
        allocatable = template.node.allocatable | {resource: n for resource, n in own.allocatable.items() if n}
        finished = replace(template.node, labels=template.node.labels | own.labels, allocatable=allocatable)
        # With a hostname of its own it would be a second, empty domain for topology spread.
        templates.add_copy(replace(template, node=finished), name, self._simulation, node.labels.get(keys.HOSTNAME, ""))
        for pod in self._simulation.pods_on(node.name):
            if not comes_with_node(pod.shape):
                self._simulation.unplace(pod)
                self._simulation.place(pod, name)
        return name
