"""Keeps room in each zone for the workloads that ask to be spread over zones.

The simulation enforces only required rules. Left to itself, it would pack such a workload into one zone, and free the
nodes of the others.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from ebbtide.cluster.objects import Pod
from ebbtide.planner.context import PlanContext
from ebbtide.planner.reasons import workload_of
from ebbtide.planner.simulation.cluster import Simulation
from ebbtide.planner.simulation.nodes import NodeSet


class ZoneSpread:
    """Says which zones a workload is in, going by where the simulation has its pods."""

    def __init__(self, context: PlanContext, simulation: Simulation, stand_ins: Iterable[Pod] = ()) -> None:
        self._context, self._simulation = context, simulation
        self._stand_ins: dict[str, list[Pod]] = defaultdict(list)
        for pod in (pod for pod in stand_ins if pod.shape.prefers_zones and not pod.node_name):
            self._stand_ins[workload_of(pod.shape)].append(pod)
        self._pods: dict[str, list[Pod]] = {}
        self._first_counts: dict[str, int] = {}

    def counts_to_keep(self, pods: Sequence[Pod]) -> dict[str, int]:
        """For the workloads of these pods: the zones that each was in when first asked about, if several."""
        names = {workload_of(pod.shape) for pod in pods if pod.shape.prefers_zones} - {""}
        for name in names.difference(self._first_counts):
            self._first_counts[name] = len(self._zones_of(name, len(self._simulation.zones())))
        return {name: count for name in sorted(names) if (count := self._first_counts[name]) > 1}

    def short_of(self, counts: dict[str, int]) -> list[str]:
        return [name for name, count in counts.items() if len(self._zones_of(name, count)) < count]

    def place_apart(
        self, pods: Sequence[Pod], among: NodeSet, counts: dict[str, int] | None = None
    ) -> tuple[list[tuple[Pod, str]], list[Pod]]:
        """Places a pod in each zone that its workload is not in, up to its count. Returns those, and the other pods."""
        simulation, zones = self._simulation, self._simulation.zones()
        spread = [(pod, workload_of(pod.shape)) for pod in pods if pod.shape.prefers_zones and pod.shape.owner]
        for pod, _ in spread:
            simulation.unplace(pod)
        placed: list[tuple[Pod, str]] = []
        used = {name: self._zones_of(name, len(zones)) for name in {name for _, name in spread}}
        for pod, name in spread:
            if len(used[name]) < (len(zones) if counts is None else counts.get(name, 0)):
                others = sum(nodes for zone, nodes in zones.items() if zone not in used[name])
                if destination := simulation.find(pod, among & others):
                    simulation.place(pod, destination)
                    placed.append((pod, destination))
                    used[name].add(simulation.node(destination).zone)
        done = {id(pod) for pod, _ in placed}
        return placed, [pod for pod in pods if id(pod) not in done]

    def _zones_of(self, name: str, enough: int) -> set[str]:
        if name not in self._pods:
            own = self._context.workloads.pods_of(name)
            self._pods[name] = [p for p in own if p.deleted is None and not p.shape.detached_from] + self._stand_ins[
                name
            ]
        zones: set[str] = set()
        for pod in self._pods[name]:
            if len(zones) >= enough:
                break
            if (node := self._simulation.where(pod)) and (zone := self._simulation.node(node).zone):
                zones.add(zone)
        return zones
