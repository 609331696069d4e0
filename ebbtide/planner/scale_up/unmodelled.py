"""Pending pods that cause no scale-up, because the simulation can't tell whether a new node would suit them."""

from collections.abc import Iterable

from ebbtide.cluster.objects import Pod
from ebbtide.planner.reasons import Code, Reason, about
from ebbtide.planner.simulation.cluster import Simulation


def refuse_unmodelled(pods: Iterable[Pod], simulation: Simulation) -> dict[str, dict[str, Reason]]:
    """By pod key, in the form of `Plan.unhelped`. That such a pod seems to fit on a present node means nothing."""
    refused = {}
    for pod in (pod for pod in pods if pod.unschedulable):
        # A shape's own list holds its inline disks too. They clash only with a node's pods, and a new node has none.
        unknown = [what for what in simulation.unmodelled(pod) if what not in pod.shape.unmodelled]
        if unknown:
            what = f"causes no scale-up, because it uses {'; and '.join(unknown)}"
            refused[pod.key] = {"": about(pod, Code.UNMODELLED, what)}
    return refused
