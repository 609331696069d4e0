"""The stranding check: could an evicted pod end up without a node, since the scheduler does not follow the plan?

The plan packs pods tightly. kube-scheduler puts each on the least allocated node, and meets them in no fixed order,
so small pods can use up the only room that a large one fits in. The check plays the two orders that are hardest on
large pods, and a third for pods that few devices would do for. It is a precaution and no proof: if a pod is stranded
anyway, the next plan cancels its node's deletion.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain

from ebbtide.cluster.objects import Pod
from ebbtide.planner.context import PodSizes
from ebbtide.planner.simulation.cluster import Simulation
from ebbtide.planner.simulation.nodes import NodeSet

# How many of the least allocated nodes are tried for a pod before any node that fits will do.
MOST_NODES_TRIED = 32


class _LeastAllocatedScheduler:
    def __init__(self, simulation: Simulation, nodes: NodeSet) -> None:
        self._simulation, self._nodes = simulation, nodes
        self._scores: dict[str, float] = {}
        self._queues: dict[NodeSet, list[tuple[float, str]]] = {}

    def schedule(self, pod: Pod) -> bool:
        simulation = self._simulation
        chosen = simulation.find(pod, self._nodes)
        if chosen is None:
            return False
        queue = self._queue(simulation.eligible_nodes(pod) & self._nodes)
        tried: list[tuple[float, str]] = []
        while queue and len(tried) < MOST_NODES_TRIED:
            score, name = heapq.heappop(queue)
            if score != self._score(name):
                heapq.heappush(queue, (self._score(name), name))
                continue
            tried.append((score, name))
            if simulation.fits(pod, name):
                chosen = name
                break
        simulation.place(pod, chosen)
        self._scores.pop(chosen, None)
        for entry in tried:
            heapq.heappush(queue, entry)
        return True

    def _queue(self, nodes: NodeSet) -> list[tuple[float, str]]:
        if nodes not in self._queues:
            self._queues[nodes] = sorted((self._score(name), name) for name in self._simulation.names(nodes))
        return self._queues[nodes]

    def _score(self, name: str) -> float:
        """Lowest for the node with the largest share of its CPU and memory free."""
        if name not in self._scores:
            offered, free = self._simulation.node(name).allocatable, self._simulation.free
            self._scores[name] = -sum(free(name, kind) / (offered.get(kind) or 1) for kind in ("cpu", "memory"))
        return self._scores[name]


@dataclass(frozen=True)
class StrandingCheck:
    """Schedules evicted pods onto the nodes that stay, in the worst orders. It leaves the simulation as it was."""

    simulation: Simulation
    sizes: PodSizes
    staying: NodeSet

    def stranded(self, *rounds: Sequence[Pod]) -> list[Pod]:
        """The pods that could find no room, if each round of evictions were scheduled before the next began.

        Until its round, a pod is on its own node, where it can keep others out of a zone.
        """
        checkpoint = self.simulation.checkpoint()
        self.simulation.lift_buffer_pods()
        ascending = [sorted(pods, key=self.sizes.of) for pods in rounds]
        for pod in ascending[0]:
            self.simulation.unplace(pod)
        for pod in chain(*ascending[1:]):
            self.simulation.place(pod, pod.node_name)
        stranded = self._play(ascending) or self._play([self._descending_but_largest_last(pods) for pods in ascending])
        if not stranded and any(pod.shape.resource_claims for pod in chain(*rounds)):
            choice = cache(self.simulation.device_counts.choice)
            stranded = self._play([sorted(pods, key=lambda pod: -choice(pod.shape)) for pods in ascending])
        self.simulation.rollback(checkpoint)
        return stranded

    def crowded_out(self, pods: Sequence[Pod]) -> list[Pod]:
        """The buffer pods that would have no room once these pods were scheduled.

        The scheduler prefers the emptiest node, which is often a buffer's. The buffer would buy another, and the next
        drain would fill that one.
        """
        simulation = self.simulation
        names = set(simulation.names(self.staying)) if simulation.buffer_pods else set()
        held = {id(pod.wanted): pod for pod in simulation.buffer_pods if simulation.where(pod) in names}
        if not held or not pods:
            return []
        checkpoint, scheduler = simulation.checkpoint(), _LeastAllocatedScheduler(simulation, self.staying)
        simulation.lift_buffer_pods()
        for pod in pods:
            simulation.unplace(pod)
        for pod in sorted(pods, key=self.sizes.of, reverse=True):
            scheduler.schedule(pod)
        _, left = simulation.move([pod.wanted for pod in held.values()], self.staying)
        simulation.rollback(checkpoint)
        return [held[id(pod)] for pod in left]

    def _descending_but_largest_last(self, ascending: list[Pod]) -> list[Pod]:
        """Falling size spreads the load most evenly, and so leaves the least room on any one node for the largest."""
        largest: dict[tuple[NodeSet, str], Pod] = {}
        for pod in {pod.shape: pod for pod in ascending}.values():
            nodes = self.simulation.eligible_nodes(pod)
            for resource, amount in pod.shape.requests.items():
                if amount >= largest.get((nodes, resource), pod).shape.requests[resource]:
                    largest[nodes, resource] = pod
        last = set(map(id, largest.values()))
        return [pod for pod in reversed(ascending) if id(pod) not in last] + [p for p in ascending if id(p) in last]

    def _play(self, rounds: list[list[Pod]]) -> list[Pod]:
        checkpoint = self.simulation.checkpoint()
        scheduler = _LeastAllocatedScheduler(self.simulation, self.staying)
        stranded = []
        for queue in rounds:
            for pod in queue:
                self.simulation.unplace(pod)
            # As in the real queue, a pod gets another try after others are placed: it may have been waiting for them.
            while len(left := [pod for pod in queue if not scheduler.schedule(pod)]) < len(queue):
                queue = left
            stranded += queue
        self.simulation.rollback(checkpoint)
        return stranded
