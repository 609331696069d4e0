"""Whether each group may be scaled up, and by how much."""

from collections import Counter
from collections.abc import Iterator

from ebbtide.cluster.objects import Node, Resources
from ebbtide.cluster.quantity import GIB
from ebbtide.planner.context import PlanContext
from ebbtide.planner.gpu_totals import GpuTotals, resource_of
from ebbtide.planner.node_status import Health
from ebbtide.planner.reasons import Code, Reason, about_group
from ebbtide.planner.scale_up.upcoming import Upcoming
from ebbtide.providers.base import Group


class Limits:
    """How many nodes each group may still add. Upcoming nodes count, and so do draining ones until they have gone."""

    def __init__(self, context: PlanContext, health: Health, upcoming: Upcoming) -> None:
        self._groups, self._settings, self._upcoming = context.node_groups.by_id, context.settings, upcoming
        self.added: Counter[str] = Counter()
        self._released: Counter[str] = Counter()
        # When the backoffs that block a group end.
        self.recheck_at: list[float] = []
        nodes = [node for node in context.snapshot.nodes if not node.is_virtual]
        self._nodes = len(nodes) + upcoming.unregistered.total()
        self._gpus = GpuTotals(context)
        self._new_gpus = {group: self._gpus.of_new_node(group, each) for group, each in upcoming.templates.items()}
        # Each with its maximum, the unit of that, and its words.
        self._totals = [
            ("cpu", self._settings.cores_total[1], 1000, "cores of --cores-total"),
            ("memory", self._settings.memory_total[1], GIB, "GiB of --memory-total"),
        ]
        for kind, (_, most) in self._gpus.bounds.items():
            self._totals.append((resource_of(kind), most, 1, f"{resource_of(kind)} of --gpu-total"))
        amounts = list(map(self._amounts, nodes))
        self._used = {
            resource: sum(each.get(resource, 0) for each in amounts)
            + sum(self._capacity(group, resource) * count for group, count in upcoming.unregistered.items())
            for resource, *_ in self._totals
        }
        self._blocked = {group.id: self._blocker(group, health, context) for group in self._groups.values()}

    def size(self, group: str) -> int:
        return self._upcoming.sizes[group] + self.added[group]

    def is_atomic(self, group: str) -> bool:
        return self._groups[group].options.zero_or_max

    def room(self, group: str) -> int:
        if self._blocked[group]:
            return 0
        to_maximum, *others = (room for room, _, _ in self._ceilings(group))
        least = max(min([to_maximum, *others]), 0)
        return 0 if self.is_atomic(group) and least < to_maximum else least

    def objection(self, group: str) -> Reason | None:
        """Why the group has no room."""
        if blocker := self._blocked[group]:
            return blocker
        ceilings = list(self._ceilings(group))
        needed = max(ceilings[0][0], 1) if self.is_atomic(group) else 1
        return next((about_group(group, code, what) for room, code, what in ceilings if room < needed), None)

    def add(self, group: str, nodes: int) -> None:
        """A negative number undoes that."""
        self.added[group] += nodes
        self._nodes += nodes
        for resource in self._used:
            self._used[resource] += self._capacity(group, resource) * nodes

    def release(self, node: Node, group: str) -> None:
        """Counts a node as gone, so that a later increase can have its place."""
        self._released[group] += 1
        self._nodes -= 1
        for resource in self._used:
            self._used[resource] -= self._amounts(node).get(resource, 0)

    def gpus_of(self, group: str) -> Resources:
        """What a new node adds to the totals of --gpu-total."""
        return self._new_gpus.get(group, {})

    def _amounts(self, node: Node) -> Resources:
        return node.capacity | self._gpus.paid_for(node) if self._gpus.bounds else node.capacity

    def _capacity(self, group: str, resource: str) -> int:
        template = self._upcoming.templates.get(group)
        return (template.node.capacity.get(resource) or self._new_gpus[group].get(resource, 0)) if template else 0

    def _ceilings(self, group: str) -> Iterator[tuple[int, Code, str]]:
        settings, most = self._settings, self._groups[group].max_size
        released = self._released[group]
        yield most - self.size(group) + released, Code.GROUP_MAXIMUM, f"is at its maximum of {most}"
        if settings.max_nodes_per_scaleup and not self.is_atomic(group):
            room = settings.max_nodes_per_scaleup - self.added[group] + released
            yield room, Code.GROUP_RESIZING, "already grows by --max-nodes-per-scaleup, and can grow again after that"
        if settings.max_nodes_total:
            room = settings.max_nodes_total - self._nodes
            yield room, Code.CLUSTER_MAXIMUM, f"can't grow within --max-nodes-total={settings.max_nodes_total}"
        for resource, limit, unit, words in self._totals:
            if each := self._capacity(group, resource):
                room = (limit * unit - self._used[resource]) // each
                yield room, Code.CLUSTER_MAXIMUM, f"can't grow within the {limit} {words}"

    def _blocker(self, group: Group, health: Health, context: PlanContext) -> Reason | None:
        cluster = health.cluster
        if context.in_flight.scale_up_paused:
            return Reason(Code.SCALE_UP_PAUSED, "scale-up is paused")
        if not cluster.healthy:
            return Reason(Code.CLUSTER_UNHEALTHY, f"{cluster.unready} of the cluster's nodes are unready")
        if group.unreadable:
            return about_group(group.id, Code.UNREADABLE, f"can't be read: {group.unreadable}")
        if not (own := health.groups[group.id]).healthy:
            broken = own.unready + own.long_unregistered
            whole = broken + own.ready + own.starting + own.leaving + own.unregistered
            return about_group(group.id, Code.GROUP_UNHEALTHY, f"has {broken} unready or unregistered of {whole} nodes")
        if context.in_flight.is_backed_off(group.id, context.now):
            self.recheck_at.append(context.in_flight.history[group.id].backoff_until or 0)
            return about_group(group.id, Code.GROUP_BACKOFF, "is backing off after a failed scale-up")
        return None
