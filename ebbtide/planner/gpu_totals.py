"""How many GPUs each node adds to the cluster's total of its type, for --gpu-total."""

from functools import cached_property

from ebbtide.cluster.objects import Node, Resources
from ebbtide.planner.accelerators import gpu_count, gpu_type
from ebbtide.planner.context import PlanContext
from ebbtide.planner.memory import Template
from ebbtide.planner.node_devices import Slices
from ebbtide.settings.spellings import gpu_bounds


def resource_of(kind: str) -> str:
    """The name under which a type is counted beside cpu and memory. No real resource has a space in its name."""
    return f"{kind} GPUs"


class GpuTotals:
    """Only the types that the flag names are counted."""

    def __init__(self, context: PlanContext) -> None:
        self._context = context
        self.bounds = {kind: (least, most) for kind, least, most in map(gpu_bounds, context.settings.gpu_total)}

    def offered(self, node: Node) -> Resources:
        """What a minimum may count on. A node of a type whose driver has not reported has an entry of 0."""
        if not (kind := self._type(node)):
            return {}
        return {resource_of(kind): gpu_count(node, self._context.devices.slices(node.name))}

    def paid_for(self, node: Node) -> Resources:
        """What a maximum must count, which includes the GPUs that no driver has reported yet."""
        return self._at_most(node, self._context.devices.slices(node.name), self._context.group_id(node.name))

    def of_new_node(self, group: str, template: Template) -> Resources:
        return self._at_most(template.node, template.slices, group)

    def warnings(self, templates: dict[str, Template]) -> list[str]:
        if not self.bounds:
            return []
        nodes = (*self._context.nodes.values(), *(each.node for each in templates.values()))
        present = {gpu_type(node, self._context.node_groups) for node in nodes} - {""}
        label = self._context.node_groups.gpu_label or "a cloud's accelerator label"
        others = f"; the types are {', '.join(sorted(present))}" if present else ""
        return [
            f"--gpu-total limits {kind}, but no node or template has that as the value of {label}{others}"
            for kind in self.bounds
            if kind not in present
        ]

    def _type(self, node: Node) -> str:
        kind = gpu_type(node, self._context.node_groups) if self.bounds else ""
        return kind if kind in self.bounds else ""

    def _at_most(self, node: Node, slices: Slices, group: str) -> Resources:
        if not (kind := self._type(node)):
            return {}
        count = gpu_count(node, slices) or self._usual.get((kind, group)) or self._usual.get((kind, None), 1)
        return {resource_of(kind): count}

    @cached_property
    def _usual(self) -> dict[tuple[str, str | None], int]:
        """The most GPUs that a node of each type is known to have: in each group, and under None in any."""
        context = self._context
        samples = [(context.group_id(name), node, context.devices.slices(name)) for name, node in context.nodes.items()]
        samples += [(group, each.node, each.slices) for group, each in context.previous.templates.items()]
        samples += [(group, node, ()) for group, node in context.node_groups.templates.items()]
        found: dict[tuple[str, str | None], int] = {}
        for group, node, slices in samples:
            if (kind := self._type(node)) and (count := gpu_count(node, slices)):
                for key in ((kind, group), (kind, None)):
                    found[key] = max(found.get(key, 0), count)
        return found
