"""When room is short, the pods of all drains take turns, largest first. The others stay where they are for now.

The scheduler levels the nodes, so every pod that lands narrows the widest gap. A large pod that moves early finds
room that it would not find late.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

from ebbtide.cluster.objects import Pod
from ebbtide.planner.draft import Draft
from ebbtide.planner.filters.nodes import NodeSet
from ebbtide.planner.leaving import eviction_rank
from ebbtide.planner.rehearsal import stranded_in
from ebbtide.planner.standing import Standing

# Each turn waits for a loop. Drains that would need more of them leave too little slack to be started together.
MOST_TURNS = 4


def stranded_in_turns(moving: Sequence[Pod], unsent: Sequence[Pod], staying: NodeSet, draft: Draft) -> list[Pod]:
    """The pods that could find no room, even if those that are not yet `moving` took turns."""
    if not stranded_in([[*moving, *unsent]], staying, draft):
        return []
    turns: dict[int, list[Pod]] = defaultdict(list)
    before = 0
    for peers in _by_precedence(unsent, draft):
        turns[MOST_TURNS * before // len(unsent)] += peers
        before += len(peers)
    return stranded_in([moving, *turns.values()], staying, draft)


def held_back(moving: Sequence[Pod], unsent: Sequence[Pod], staying: NodeSet, draft: Draft) -> list[Pod]:
    """The `unsent` pods whose turn has not come."""
    simulation = draft.simulation
    stranded = stranded_in([[*moving, *unsent]], staying, draft) if unsent else []
    contested = simulation.reach_of_any(stranded) & staying
    homes = {pod.node_name for pod in unsent if simulation.reach(pod) & contested}
    queue = _by_precedence([pod for pod in unsent if pod.node_name in homes], draft)
    if not queue:
        return []
    others = [*moving, *(pod for pod in unsent if pod.node_name not in homes)]

    def strands(count: int) -> bool:
        return bool(stranded_in([[*others, *(pod for peers in queue[:count] for pod in peers)]], staying, draft))

    free = bisect_left(range(1, len(queue)), True, key=strands)
    held = [pod for peers in queue[free:] for pod in peers]
    if free or where_landing(moving, draft) & contested:
        return held
    # No landing is left to wait for. One node goes on, and the next plan sees what came of it.
    first = {id(pod): pod for pod in queue[0] if pod.node_name == queue[0][0].node_name}
    if any(id(pod) in first for pod in stranded_in([list(first.values())], staying, draft)):
        # It is kept out by a pod that would wait for it.
        return []
    return [pod for pod in held if id(pod) not in first]


def where_landing(pods: Sequence[Pod], draft: Draft) -> NodeSet:
    """The nodes that these pods may soon land on. One on a node that somebody else has closed may never move."""
    return draft.simulation.reach_of_any(
        [pod for pod in pods if pod.deleted is not None or draft.standing.get(pod.node_name) is not Standing.LEAVING]
    )


def _by_precedence(pods: Sequence[Pod], draft: Draft) -> list[list[Pod]]:
    """Pods of one size, largest first. A pod goes no later than one that its node's drain evicts after it."""
    precedence: dict[int, float] = {}
    largest_above: dict[str, float] = defaultdict(float)
    for _, rank in groupby(sorted(pods, key=eviction_rank, reverse=True), key=eviction_rank):
        peers = list(rank)
        for pod in peers:
            # A pod with an affinity goes last, since it may have no place until another has moved.
            own = 0.0 if pod.shape.affinity else draft.sizes.of(pod)
            precedence[id(pod)] = max(own, largest_above[pod.node_name])
        for pod in peers:
            largest_above[pod.node_name] = max(largest_above[pod.node_name], precedence[id(pod)])
    ordered = sorted(pods, key=lambda pod: -precedence[id(pod)])
    return [list(peers) for _, peers in groupby(ordered, key=lambda pod: precedence[id(pod)])]
