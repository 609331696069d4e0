"""Which pools of devices a node should have, going by the others of its group. A driver publishes them late."""

from collections import Counter

from ebbtide.cluster import kinds
from ebbtide.cluster.objects import Node
from ebbtide.planner.context import PlanContext
from ebbtide.planner.node_devices import pools_by_driver
from ebbtide.prices.machines import instance_type_of

# One node may have a broken driver. If this many lack a pool after their start-up, the group no longer has it.
_WITNESSES = 2


def may_be_same_type(one: Node, other: Node) -> bool:
    types = instance_type_of(one), instance_type_of(other)
    return one.capacity.get("cpu") == other.capacity.get("cpu") and (types[0] == types[1] or not all(types))


class ExpectedPools:
    """Pools are compared by their number for each driver, since their names differ from node to node."""

    def __init__(self, context: PlanContext) -> None:
        self._context = context
        self._found: dict[tuple[str, int | None, str | None], Counter[str]] = {}
        self._is_needed = kinds.RESOURCE_SLICE in context.snapshot.known and bool(
            context.snapshot.slices
            or any(each.slices for each in context.previous.templates.values())
            or any(each.declared_devices for each in context.node_groups.templates.values())
        )

    def lacking(self, node: Node) -> list[str]:
        """The drivers that have yet to publish a pool on it. Empty while slices can't be read."""
        if not self._is_needed or not (group := self._context.group_id(node.name)):
            return []
        # A group may mix instance types, so a new node is given its time whichever it has.
        key = group, node.capacity.get("cpu"), None if self._context.is_new(node) else instance_type_of(node)
        if key not in self._found:
            self._found[key] = self._expected(node, group)
        return sorted(self._found[key] - pools_by_driver(self._context.devices.slices(node.name)))

    def is_awaited(self, node: Node) -> bool:
        """Whether any of its devices are still to come."""
        return self._is_needed and (node.name in self._context.devices.incomplete or bool(self.lacking(node)))

    def _expected(self, node: Node, group: str) -> Counter[str]:
        context, is_new = self._context, self._context.is_new(node)

        def is_alike(other: Node) -> bool:
            return other.capacity.get("cpu") == node.capacity.get("cpu") if is_new else may_be_same_type(node, other)

        alike, expected = list(filter(is_alike, context.members[group])), Counter[str]()
        for other in alike:
            expected |= pools_by_driver(context.devices.slices(other.name))
        started = (other for other in alike if other.ready and not context.is_new(other))
        if sum(not context.devices.doubt(other.name) for other in started) >= _WITNESSES:
            return expected
        if (old := context.previous.templates.get(group)) and is_alike(old.node):
            expected |= pools_by_driver(old.slices)
        if (offered := context.node_groups.templates.get(group)) and is_alike(offered):
            expected |= Counter(driver for driver, _ in offered.declared_devices)
        return expected
