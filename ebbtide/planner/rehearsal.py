"""Rehearses drains against a scheduler that does not follow the plan.

The plan packs pods tightly. kube-scheduler puts each on the least allocated node, and meets them in no fixed order,
so small pods can use up the only gaps that a large one fits in. A rehearsal plays the two orders that are hardest
on large pods. It is no proof: giving a node back covers what it misses.
"""

import heapq
from collections.abc import Sequence
from itertools import chain

from ebbtide.cluster.objects import Pod
from ebbtide.planner.draft import Draft
from ebbtide.planner.filters.nodes import NodeSet

# How many of the least allocated nodes are tried for a pod before any node that fits will do.
MOST_NODES_TRIED = 32


class _Scheduler:
    def __init__(self, draft: Draft, nodes: NodeSet) -> None:
        self._simulation, self._nodes = draft.simulation, nodes
        self._scores: dict[str, float] = {}
        self._queues: dict[NodeSet, list[tuple[float, str]]] = {}

    def schedule(self, pod: Pod) -> bool:
        simulation = self._simulation
        chosen = simulation.find(pod, self._nodes)
        if chosen is None:
            return False
        queue = self._queue(simulation.reach(pod) & self._nodes)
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


def stranded_in(turns: Sequence[Sequence[Pod]], staying: NodeSet, draft: Draft) -> list[Pod]:
    """The pods that could find no room on the nodes that stay, if each turn landed before the next. Changes nothing.

    Until its turn, a pod is on its own node, where it can keep others out of a zone.
    """
    simulation = draft.simulation
    checkpoint = simulation.checkpoint()
    ascending = [sorted(pods, key=draft.sizes.of) for pods in turns]
    for pod in ascending[0]:
        simulation.unplace(pod)
    for pod in chain(*ascending[1:]):
        simulation.place(pod, pod.node_name)
    stranded = _play(ascending, staying, draft) or _play(
        [_levelling(pods, draft) for pods in ascending], staying, draft
    )
    simulation.rollback(checkpoint)
    return stranded


def _levelling(ascending: list[Pod], draft: Draft) -> list[Pod]:
    """Largest first leaves the most even gaps, and so the smallest widest one. The very largest pods then come last."""
    largest: dict[tuple[NodeSet, str], Pod] = {}
    for pod in {pod.shape: pod for pod in ascending}.values():
        reach = draft.simulation.reach(pod)
        for resource, amount in pod.shape.requests.items():
            if amount >= largest.get((reach, resource), pod).shape.requests[resource]:
                largest[reach, resource] = pod
    last = set(map(id, largest.values()))
    return [pod for pod in reversed(ascending) if id(pod) not in last] + [pod for pod in ascending if id(pod) in last]


def _play(turns: list[list[Pod]], staying: NodeSet, draft: Draft) -> list[Pod]:
    checkpoint = draft.simulation.checkpoint()
    scheduler = _Scheduler(draft, staying)
    stranded = []
    for turn in turns:
        for pod in turn:
            draft.simulation.unplace(pod)
        queue = turn
        # As in the real queue, a pod gets another try after others have landed: it may have been waiting for them.
        while len(left := [pod for pod in queue if not scheduler.schedule(pod)]) < len(queue):
            queue = left
        stranded += queue
    draft.simulation.rollback(checkpoint)
    return stranded
