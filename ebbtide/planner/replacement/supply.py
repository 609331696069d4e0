"""The successors that the groups can add, as nodes in the simulation. Pending pods have had their share first."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator
from functools import cached_property

from ebbtide.cluster.objects import Node, Pod
from ebbtide.planner.context import PlanContext
from ebbtide.planner.memory import Source, Template
from ebbtide.planner.node_status import Health
from ebbtide.planner.reasons import Code, Reason, about_group
from ebbtide.planner.replacement.launch_zones import LaunchZones
from ebbtide.planner.results import ScaleUpPlan, Successor
from ebbtide.planner.scale_up import expanders, templates
from ebbtide.planner.scale_up.limits import Limits
from ebbtide.planner.scale_up.new_nodes import NewNodes
from ebbtide.planner.scale_up.runs import runs_of
from ebbtide.planner.scale_up.upcoming import Upcoming
from ebbtide.planner.simulation.cluster import Simulation

_MOST_BACKOFFS_NAMED = 3
_BARRED = Reason(Code.SUCCESSOR_UNFIT, "it may not add a successor")


class Supply:
    """Adds successors within the groups' maximums, the cluster's totals and the groups' backoffs."""

    def __init__(
        self,
        context: PlanContext,
        health: Health,
        upcoming: Upcoming,
        others: list[ScaleUpPlan],
        simulation: Simulation,
    ) -> None:
        """`others` are this plan's scale-ups for pending pods."""
        self._context, self._health, self._upcoming, self._simulation = context, health, upcoming, simulation
        self._others = others
        self._ordered: Counter[str] = Counter()
        self._hopeless: set[Hashable] = set()

    @cached_property
    def limits(self) -> Limits:
        limits = Limits(self._context, self._health, self._upcoming)
        for scale_up in self._others:
            limits.add(scale_up.group, scale_up.delta)
        return limits

    @cached_property
    def _growable(self) -> set[str]:
        """The groups that have room before this plan adds any node. Thousands of old nodes may each ask in vain."""
        limits = Limits(self._context, self._health, self._upcoming)
        return {group for group in self._upcoming.templates if limits.room(group) and not limits.is_atomic(group)}

    @cached_property
    def zones(self) -> LaunchZones:
        return LaunchZones(self._context)

    @cached_property
    def backoffs(self) -> list[Reason]:
        """Of the first few groups that back off, any of which might otherwise have helped."""
        context = self._context
        groups = [group for group in self._upcoming.templates if context.in_flight.is_backed_off(group, context.now)]
        return list(filter(None, map(self.objection, groups[:_MOST_BACKOFFS_NAMED])))

    def objection(self, group: str) -> Reason | None:
        """Why the group can add no successor."""
        if not self.limits.room(group):
            return self.limits.objection(group)
        if group not in self._upcoming.templates:
            return about_group(group, Code.NO_TEMPLATE, "has no node to copy, and the cloud gives no template for it")
        return None

    def offered(self) -> Iterator[tuple[str, Template, float]]:
        """The groups that can grow, each with its template and the price of a new node, if that is known."""
        for group, template in self._upcoming.templates.items():
            price, is_sound = self._upcoming.prices[group].hourly, template.source < Source.UNREADY_NODE
            if price and is_sound and group in self._growable and self.limits.room(group):
                yield group, template, price

    def template_resources(self, group: str) -> dict[str, int]:
        template = self._upcoming.templates.get(group)
        return template.node.allocatable if template else {}

    def add(self, group: str, zone: str = "") -> Successor:
        """`zone` is where it is wanted."""
        self.limits.add(group, 1)
        return self._copy(group, f"{group} (new node {self.limits.added[group]})", zone, is_ordered=False)

    def add_ordered(self, group: str, zone: str) -> Successor | None:
        """Stands for a successor that is on its way, and that the limits count already."""
        if group not in self._upcoming.templates:
            return None
        self._ordered[group] += 1
        return self._copy(group, f"{group} (ordered node {self._ordered[group]})", zone, is_ordered=True)

    def give_back(self, successor: Successor) -> None:
        """For one that a rollback has taken out of the simulation."""
        self.limits.add(successor.group, -1)
        self.zones.count(successor.group, successor.zone, -1)

    def release(self, node: Node, group: str) -> None:
        """Counts an old node as gone."""
        self.limits.release(node, group)
        self.zones.count(group, node.zone, -1)

    def groups_for(self, pods: list[Pod], barred: Collection[str]) -> list[str]:
        """The group of each node that the expanders would add for these pods, which are on no node."""
        context, limits, simulation = self._context, self.limits, self._simulation
        usable = {group for group in self._growable if group not in barred and limits.room(group)}
        kinds = frozenset(map(context.likeness.of, pods)), frozenset(usable)
        if not usable or kinds in self._hopeless:
            return []
        bars = dict.fromkeys(self._upcoming.templates.keys() - usable, _BARRED)
        checkpoint = simulation.checkpoint()
        runs = runs_of(pods, dict.fromkeys((pod.key for pod in pods), bars), context)
        new = NewNodes(runs, context, limits, self._upcoming, simulation)
        chain, priorities, _ = expanders.configured(context)
        new.add_for_pods(chain, priorities, lambda: False)
        simulation.rollback(checkpoint)
        for group in new.nodes.values():
            limits.add(group, -1)
        if not new.nodes:
            self._hopeless.add(kinds)
        return list(new.nodes.values())

    def order(self, successors: list[Successor], why: str) -> list[ScaleUpPlan]:
        """Each starts from the size that the group's earlier scale-ups will leave, and is sent after those."""
        counts = Counter(each.group for each in successors if not each.is_ordered)
        return [ScaleUpPlan(group, n, self.limits.size(group) - n, [], why) for group, n in sorted(counts.items())]

    def _copy(self, group: str, name: str, zone: str, *, is_ordered: bool) -> Successor:
        template = self.zones.next_template(self._upcoming.templates[group], group, zone)
        templates.add_copy(template, name, self._simulation)
        self.zones.count(group, template.node.zone, 1)
        node = template.node
        capacity = (node.capacity or node.allocatable) | self.limits.gpus_of(group)
        return Successor(name, group, node.zone, is_ordered, capacity)
