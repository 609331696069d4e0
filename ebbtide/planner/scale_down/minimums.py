"""The minimum size of each group, and of the cluster in cores, memory and GPUs."""

import copy
from collections import Counter
from collections.abc import Container, Iterator

from ebbtide.cluster.objects import Node, Resources
from ebbtide.cluster.quantity import GIB
from ebbtide.planner.context import PlanContext
from ebbtide.planner.gpu_totals import GpuTotals, resource_of
from ebbtide.planner.inputs import DeletionStage
from ebbtide.planner.node_status import NodeStatus, NodeStatuses
from ebbtide.planner.reasons import Code, Reason, about_group


class Minimums:
    """Counts down how much may still go. Nodes that are being drained or deleted count as gone."""

    def __init__(self, context: PlanContext, statuses: NodeStatuses, successors: Container[str] = ()) -> None:
        """`successors` count only once they are Ready."""
        self._context = context
        staying = statuses.named(*set(NodeStatus) - {NodeStatus.DRAINING, NodeStatus.DELETING})
        staying = [name for name in staying if name not in successors or statuses[name] is NodeStatus.READY]
        nodes = Counter(map(context.group_id, staying))
        # Once the cloud has been called, its target size may or may not show it. The count of nodes always does.
        stages = (DeletionStage.DRAINING, DeletionStage.DRAINING_EMPTY, DeletionStage.DRAINED)
        uncalled = Counter(each.group for each in context.in_flight.deletions if each.stage in stages)
        self._spare_nodes = {
            group.id: min(nodes[group.id], group.target_size - uncalled[group.id]) - group.min_size
            for group in context.node_groups.by_id.values()
            if not group.unreadable
        }
        least = {"cpu": context.settings.cores_total[0] * 1000, "memory": context.settings.memory_total[0] * GIB}
        machines = [node for name in staying if not (node := context.nodes[name]).is_virtual]
        self._spare = {
            resource: sum(node.capacity.get(resource, 0) for node in machines) - amount
            for resource, amount in least.items()
        }
        self._gpus = GpuTotals(context)
        self._least_gpus = {resource_of(kind): low for kind, (low, _) in self._gpus.bounds.items()}
        for resource, amount in self._least_gpus.items():
            self._spare[resource] = sum(self._gpus.offered(node).get(resource, 0) for node in machines) - amount

    def objections(self, node: Node) -> Iterator[Reason]:
        group, settings = self._context.group(node.name), self._context.settings
        if group and group.hold:
            yield Reason(Code.GROUP_HELD, f"its group can't shrink for now: {group.hold}", f"node group {group.id}")
        elif group and self._spare_nodes.get(group.id, 1) <= 0:
            yield about_group(group.id, Code.GROUP_MINIMUM, f"would fall below its minimum of {group.min_size}")
        for name, least in (("cpu", f"{settings.cores_total[0]} cores"), ("memory", f"{settings.memory_total[0]} GiB")):
            if node.capacity.get(name, 0) > self._spare[name]:
                yield Reason(Code.CLUSTER_MINIMUM, f"the cluster would fall below its minimum of {least}")
        for name, count in self._gpus.offered(node).items():
            if self._least_gpus[name] and count > self._spare[name]:
                least = f"{self._least_gpus[name]} {name}"
                yield Reason(Code.CLUSTER_MINIMUM, f"the cluster would fall below its minimum of {least}")

    def holds(self, node: Node) -> list[Reason]:
        """The objections that more nodes would not end."""
        return [each for each in self.objections(node) if each.code is Code.GROUP_HELD]

    def lacking(self, node: Node) -> int:
        """How many nodes its group would have to gain before this one could go."""
        if not any(self.objections(node)):
            return 0
        return max(1 - self._spare_nodes.get(self._context.group_id(node.name), 1), 1)

    def spare(self, group: str) -> int:
        """How many of its nodes may still go."""
        known = self._context.node_groups.by_id.get(group)
        return max(self._spare_nodes.get(group, 0), 0) if known and not known.hold else 0

    def copy(self) -> "Minimums":
        other = copy.copy(self)
        other._spare_nodes, other._spare = dict(self._spare_nodes), dict(self._spare)
        return other

    def add(self, capacity: Resources) -> None:
        """Counts a successor towards the cluster's minimums."""
        for name in self._spare:
            self._spare[name] += capacity.get(name, 0)

    def remove(self, node: Node) -> None:
        self._spare_nodes[self._context.group_id(node.name)] -= 1
        self.subtract(node)

    def subtract(self, node: Node) -> None:
        """Counts it as gone from the cluster's totals, but not from its group."""
        gpus = self._gpus.offered(node)
        for name in self._spare:
            self._spare[name] -= gpus.get(name) or node.capacity.get(name, 0)
