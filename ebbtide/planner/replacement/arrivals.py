"""What has become of the successors that an open replacement has ordered."""

from dataclasses import dataclass, field

from ebbtide.cluster.objects import Node
from ebbtide.planner.context import PlanContext
from ebbtide.planner.inputs import OpenReplacement
from ebbtide.planner.node_status import NodeStatus, NodeStatuses
from ebbtide.providers.base import instance_key


@dataclass
class Arrivals:
    """The successors of one replacement. Those that have failed are in neither list."""

    ready: list[Node] = field(default_factory=list)
    # The group of each that is on its way.
    coming: list[str] = field(default_factory=list)
    # A scale-up that is still open may yet bring more, or fail.
    is_complete: bool = True
    # False while a group that has added one can't be read, since its nodes are then in neither list.
    is_known: bool = True

    @property
    def is_final(self) -> bool:
        """Whether room that is lacking now would stay so without a further order."""
        return self.is_complete and self.is_known


def find_arrivals(replacement: OpenReplacement, context: PlanContext, statuses: NodeStatuses) -> Arrivals:
    found = Arrivals()
    for order in replacement.orders:
        nodes = {instance_key(node.provider_id): node for node in context.members.get(order.group, ())}
        if order.instances and (group := context.node_groups.by_id.get(order.group)) and group.unreadable:
            found.is_known = False
        found.coming += [order.group] * order.unlisted
        for node in map(nodes.get, sorted(order.instances)):
            if node and statuses[node.name] is NodeStatus.READY:
                found.ready.append(node)
            elif statuses[node.name] is NodeStatus.STARTING if node else order.is_open:
                found.coming.append(order.group)
    found.is_complete = not found.coming and not any(order.is_open for order in replacement.orders)
    return found
