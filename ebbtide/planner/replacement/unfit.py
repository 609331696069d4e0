"""Successors that are Ready but not as their template promised. Their group would add one such node after another."""

from dataclasses import dataclass, field

from ebbtide.cluster.objects import Node, Pod
from ebbtide.planner.accelerators import accelerator_slices, accelerators_in, lacks_gpus
from ebbtide.planner.context import PlanContext
from ebbtide.planner.expected_pools import ExpectedPools
from ebbtide.planner.reasons import Code, Reason, about_group
from ebbtide.planner.replacement.supply import Supply
from ebbtide.planner.scale_up.templates import comes_with_node
from ebbtide.planner.simulation.cluster import Simulation
from ebbtide.planner.simulation.nodes import NodeSet


@dataclass
class Unfit:
    """Both are by group, each with why."""

    # Those that the replacement may not ask again.
    barred: dict[str, Reason] = field(default_factory=dict)
    # Those that back off, for all pods.
    failed: dict[str, str] = field(default_factory=dict)


def is_empty(node: Node, simulation: Simulation) -> bool:
    return all(comes_with_node(pod.shape) for pod in simulation.pods_on(node.name))


def find_unfit(
    successors: list[Node],
    pods: list[Pod],
    among: NodeSet,
    context: PlanContext,
    supply: Supply,
    simulation: Simulation,
) -> Unfit:
    """Judges the empty successors by those of the old nodes' `pods` that have no room `among` the Ready nodes."""
    found = Unfit()
    empty = [node for node in successors if is_empty(node, simulation)]
    if not empty or not pods:
        return found
    checkpoint = simulation.checkpoint()
    _, homeless = simulation.move(pods, among)
    simulation.rollback(checkpoint)
    # On its old node, a pod could keep itself out of the zone.
    for pod in pods:
        simulation.unplace(pod)
    pools = ExpectedPools(context)
    for node in empty:
        group = context.group_id(node.name)
        slices = context.devices.slices(node.name)
        promised = {} if accelerator_slices(slices) else accelerators_in(supply.template_resources(group))
        if lacks_gpus(node, context.node_groups, slices) or promised.keys() - accelerators_in(node.allocatable).keys():
            found.failed[group] = f"successor {node.name} came without its GPUs"
        elif drivers := pools.lacking(node):
            found.failed[group] = f"successor {node.name} came without its devices of {', '.join(drivers)}"
        for pod in homeless:
            zone = context.nodes[pod.node_name].zone
            # The group's next node may be in the right zone.
            is_in_other_zone = node.zone != zone and supply.zones.spans(group, zone)
            if not is_in_other_zone and not simulation.fits(pod, node.name):
                what = f"added {node.name}, which pod {pod.key} does not fit on: {simulation.why_not(pod, node.name)}"
                found.barred[group] = about_group(group, Code.SUCCESSOR_UNFIT, what)
                break
    simulation.rollback(checkpoint)
    return found
