"""Whether each group may grow, and by how much."""

from collections import Counter
from collections.abc import Iterator

from ebbtide.planner.draft import Draft
from ebbtide.planner.growth.upcoming import Supply
from ebbtide.planner.reasons import Code, Reason
from ebbtide.planner.removal import GIB
from ebbtide.providers.base import Group


def about_group(group: str, code: Code, what: str) -> Reason:
    return Reason(code, f"node group {group} {what}", f"node group {group}")


class Limits:
    """The room that is left under every maximum. Upcoming nodes take room, and so do departing ones until they go."""

    def __init__(self, draft: Draft, supply: Supply) -> None:
        self._draft, self._supply = draft, supply
        self.added: Counter[str] = Counter()
        nodes = draft.snapshot.nodes
        self._nodes = len(nodes) + supply.unregistered.total()
        self._used = {
            resource: sum(node.capacity.get(resource, 0) for node in nodes)
            + sum(self._capacity(group, resource) * count for group, count in supply.unregistered.items())
            for resource in ("cpu", "memory")
        }
        self._barred = {group.id: _bar(group, draft) for group in draft.fleet.groups.values()}

    def size(self, group: str) -> int:
        return self._supply.sizes[group] + self.added[group]

    def is_atomic(self, group: str) -> bool:
        return self._draft.fleet.groups[group].options.zero_or_max

    def room(self, group: str) -> int:
        if self._barred[group]:
            return 0
        to_maximum, *others = (room for room, _, _ in self._ceilings(group))
        least = max(min([to_maximum, *others]), 0)
        return 0 if self.is_atomic(group) and least < to_maximum else least

    def objection(self, group: str) -> Reason | None:
        """Why the group has no room."""
        if barred := self._barred[group]:
            return barred
        ceilings = list(self._ceilings(group))
        needed = max(ceilings[0][0], 1) if self.is_atomic(group) else 1
        return next((about_group(group, code, what) for room, code, what in ceilings if room < needed), None)

    def spend(self, group: str, nodes: int) -> None:
        """A negative number gives room back."""
        self.added[group] += nodes
        self._nodes += nodes
        for resource in self._used:
            self._used[resource] += self._capacity(group, resource) * nodes

    def _capacity(self, group: str, resource: str) -> int:
        template = self._supply.templates.get(group)
        return template.node.capacity.get(resource, 0) if template else 0

    def _ceilings(self, group: str) -> Iterator[tuple[int, Code, str]]:
        settings, most = self._draft.settings, self._draft.fleet.groups[group].max_size
        yield most - self.size(group), Code.GROUP_MAXIMUM, f"is at its maximum of {most}"
        if settings.max_nodes_per_scaleup and not self.is_atomic(group):
            room = settings.max_nodes_per_scaleup - self.added[group]
            yield room, Code.GROUP_RESIZING, "already grows by --max-nodes-per-scaleup, and can grow again after that"
        if settings.max_nodes_total:
            room = settings.max_nodes_total - self._nodes
            yield room, Code.CLUSTER_MAXIMUM, f"can't grow within --max-nodes-total={settings.max_nodes_total}"
        for resource, limit, unit, words in (
            ("cpu", settings.cores_total[1], 1000, "cores of --cores-total"),
            ("memory", settings.memory_total[1], GIB, "GiB of --memory-total"),
        ):
            if each := self._capacity(group, resource):
                room = (limit * unit - self._used[resource]) // each
                yield room, Code.CLUSTER_MAXIMUM, f"can't grow within the {limit} {words}"


def _bar(group: Group, draft: Draft) -> Reason | None:
    settings, cluster = draft.settings, draft.plan.cluster_health
    if draft.flight.growth_paused:
        return Reason(Code.GROWTH_PAUSED, "scale-up is paused")
    if not cluster.healthy:
        return Reason(Code.CLUSTER_UNHEALTHY, f"{cluster.unready} of the cluster's nodes are unready")
    if group.unreadable:
        return about_group(group.id, Code.UNREADABLE, f"can't be read: {group.unreadable}")
    health = draft.plan.group_health[group.id]
    # Instances that never became nodes count too, or a group with a broken image would grow to its maximum.
    broken = health.unready + health.long_unregistered
    whole = broken + health.ready + health.starting + health.leaving + health.unregistered
    if not health.healthy or (
        broken > settings.ok_total_unready_count and broken * 100 > settings.max_total_unready_percentage * whole
    ):
        return about_group(group.id, Code.GROUP_UNHEALTHY, f"has {broken} unready or unregistered of {whole} nodes")
    history = draft.flight.history.get(group.id)
    if history and history.backoff_until and draft.now < history.backoff_until:
        draft.wake_at(history.backoff_until)
        return about_group(group.id, Code.GROUP_BACKOFF, "is backing off after a failed scale-up")
    return None
