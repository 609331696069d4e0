"""Finds room for the pods of one replacement's old nodes, and adds successors where there is none.

The same search orders a replacement, holds its room while it waits, and checks it again before its drains start. So a
cluster that has not changed meanwhile passes the check.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from ebbtide.cluster.objects import Node, Pod
from ebbtide.planner.disruption import DisruptionReason
from ebbtide.planner.reasons import Code, Reason
from ebbtide.planner.replacement.like_for_like import Unlike
from ebbtide.planner.replacement.state import PlanState
from ebbtide.planner.results import Successor
from ebbtide.planner.scale_down.candidates import Candidate
from ebbtide.planner.scale_down.eviction_order import stranded_even_in_rounds
from ebbtide.planner.scale_down.moves import Moves, PodMover
from ebbtide.planner.scale_down.stranding import StrandingCheck
from ebbtide.planner.simulation.cluster import Homes, Simulation
from ebbtide.planner.simulation.nodes import NodeSet

_MOST_PODS_EXPLAINED = 3
# Each takes a stranding check of all the replacement's pods.
_MOST_NODES_FOR_SLACK = 5

# Gives the groups of the nodes to add next for one old node. It is asked for as long as that helps.
Choice = Callable[[Moves], list[str]]


@dataclass
class Found:
    """The room that one old node has."""

    # The pods to evict, each with its destination, which is empty if it has none.
    moves: list[tuple[Pod, str]]
    # Why not all have one, or why a minimum would be broken.
    lack: list[Reason] = field(default_factory=list)
    # Whether it counts on a successor that is not Ready, for a pod or for a minimum.
    needs_successor: bool = False


class Mark(NamedTuple):
    checkpoint: int
    successors: int
    among: NodeSet


class Room:
    """The nodes that one replacement may use. What it finds stays in the simulation."""

    def __init__(self, state: PlanState, among: NodeSet, mover: PodMover) -> None:
        self._context, self._supply, self._minimums = state.context, state.supply, state.minimums
        self._among, self._mover, self._simulation = among, mover, state.simulation
        self.successors: list[Successor] = []
        # The groups that may not add one, each with why.
        self.barred: dict[str, Reason] = {}
        # The real nodes that are to stay although no pod is planned onto them.
        self.slack: list[str] = []
        # By group: its successors, less the old nodes whose place in its size they take.
        self._gain: Counter[str] = Counter()
        self._start = self._mark()

    def expect(self, group: str, zone: str) -> None:
        """Counts on a successor that has been ordered, and is wanted in this zone."""
        if successor := self._supply.add_ordered(group, zone):
            self._take(successor)

    def find(self, candidate: Candidate, *, may_buy: bool, keeps_part: bool, avoiding: Unlike) -> Found:
        """If there is a lack, everything is undone, unless `keeps_part`."""
        node, group, start = candidate.verdict.node, candidate.verdict.group, self._mark()
        lacking = self._cover_minimum(candidate, may_buy=may_buy)
        lack = list(self._minimums.objections(node)) if self._gain[group] < lacking else []
        moves = self._place(candidate, avoiding, may_buy=may_buy and (keeps_part or not lack))
        moves.unplaced = candidate.evicted_among(moves.unplaced)
        lack += islice(self._mover.why_not(moves, node.name, self._among & ~avoiding.nodes), _MOST_PODS_EXPLAINED)
        if lack and may_buy and (objection := self._objection(group)):
            # A backoff passes, and would otherwise be ranked behind a lack of room that nobody need act on.
            lack = [] if objection.code is Code.GROUP_BACKOFF else lack
            lack = [objection, *lack, *(each for each in self._supply.backoffs if each != objection)]
        if lack and not keeps_part:
            self._undo(start)
            return Found([], lack)
        needs_successor = bool(lacking) or any(name not in self._context.nodes for _, name in moves.placed)
        self._count_as_gone(candidate, moves, needs_successor=needs_successor)
        return Found(_evictions(candidate, moves.placed), lack, needs_successor)

    def add_slack(self, moves: list[tuple[Pod, str]], certain: NodeSet, *, at_once: bool = False) -> bool:
        """Keeps or adds nodes until the pods would find room although the scheduler does not pack them.

        `certain` are the nodes that stay anyway. Returns whether that has worked.
        """
        simulation, pods = self._simulation, [pod for pod, _ in moves]
        planned = [*(name for _, name in moves), *(each.name for each in self.successors)]
        staying = (certain & self._among) | simulation.node_set(planned)
        # For any other pod, one more node is better than a fit that works in only one order.
        fills_a_node = any(_needs_most_of(simulation.node(name), pod) for pod, name in moves)

        def stranded_on(nodes: NodeSet) -> list[Pod]:
            check = StrandingCheck(simulation, self._context.sizes, nodes)
            return (
                check.stranded(pods)
                if at_once
                else stranded_even_in_rounds([], pods, check, largest_alone=fills_a_node)
            )

        stranded = stranded_on(staying) if pods else []
        for _ in range(_MOST_NODES_FOR_SLACK):
            if not stranded:
                break
            mark = self._mark()
            for name in self._slack_for(stranded[0], staying):
                if len(fewer := stranded_on(staying | simulation.node_set((name,)))) < len(stranded):
                    staying, stranded = staying | simulation.node_set((name,)), fewer
                    break
                self._undo(mark)
            else:
                break
        return not stranded

    def abandon(self) -> None:
        """Takes all that it has found out of the simulation, and gives its successors back."""
        self._undo(self._start)

    def _count_as_gone(self, candidate: Candidate, _moves: Moves, *, needs_successor: bool) -> None:
        group = candidate.verdict.group
        if self._gain[group] and (needs_successor or self._context.preview):
            self._gain[group] -= 1
        else:
            self._minimums.remove(candidate.verdict.node)

    def _slack_for(self, pod: Pod, staying: NodeSet) -> Iterator[str]:
        """Nodes to try in turn. A new one is added as it is yielded."""
        if name := self._simulation.find(pod, self._among & ~staying):
            self.slack.append(name)
            yield name
        else:
            for group in self._groups_for_slack(pod):
                yield self._add(group, self._context.nodes[pod.node_name].zone)

    def _groups_for_slack(self, pod: Pod) -> list[str]:
        groups = self._context.group_id(pod.node_name), *(each.group for each in self.successors)
        return [group for group in groups if not self._objection(group)][:1]

    def _cover_minimum(self, candidate: Candidate, *, may_buy: bool) -> int:
        """Returns how many nodes its group has to gain before the node can go, having added those that it could."""
        node, group = candidate.verdict.node, candidate.verdict.group
        lacking, can_gain = self._minimums.lacking(node), may_buy and not self._minimums.holds(node)
        while can_gain and self._gain[group] < lacking and not self._objection(group):
            self._add(group, node.zone)
        if self._gain[group] < lacking and candidate.policy.is_inevitable and _evictions(candidate, []):
            # Its pods still get their warning. The worker will refuse the deletion, and leave that to the cloud.
            return 0
        return lacking

    def _place(self, candidate: Candidate, avoiding: Unlike, *, may_buy: bool) -> Moves:
        simulation, zone = self._simulation, candidate.verdict.node.zone
        pods = pods_needing_room(candidate, simulation)

        def attempt() -> tuple[int, Moves]:
            return simulation.checkpoint(), self._move(pods, candidate, avoiding)

        if candidate.policy.is_inevitable:
            # Its pods have no time to wait for a successor while there is headroom.
            simulation.lift_buffer_pods()
        unmoved, moves = attempt()
        for choose in self._choices(candidate, moves.unplaced or pods) if may_buy and moves.shortfall else ():
            while moves.shortfall and (groups := choose(moves)):
                simulation.rollback(unmoved)
                mark, shortfall = self._mark(), moves.shortfall
                for each in groups:
                    self._add(each, zone)
                unmoved, moves = attempt()
                if moves.shortfall >= shortfall:
                    self._undo(mark)
                    unmoved, moves = attempt()
                    break
        due = candidate.verdict.due
        if moves.shortfall and simulation.buffer_pods and due and due.reason is not DisruptionReason.EXPENSIVE:
            simulation.rollback(unmoved)
            simulation.lift_buffer_pods()
            _, moves = attempt()
        return moves

    def _move(self, pods: list[Pod], candidate: Candidate, avoiding: Unlike, homes: Homes | None = None) -> Moves:
        among, elsewhere = self._among & ~avoiding.nodes, self._among & avoiding.by_zone
        return self._mover.move(pods, candidate.name, among, thorough=True, homes=homes, other_zones=elsewhere)

    def _choices(self, candidate: Candidate, unplaced: list[Pod]) -> Iterable[Choice]:
        """The node's own group comes first, since that is the machine that its owner chose for these pods."""
        own, zone = candidate.verdict.group, candidate.verdict.node.zone
        return (
            lambda _: self._in_group(own, 1),
            lambda _: self._in_group(own, self._supply.zones.launches_until(own, zone)),
            lambda moves: self._in_other_groups(own, moves.unplaced or pods_needing_room(candidate, self._simulation)),
        )

    def _in_group(self, group: str, count: int) -> list[str]:
        return [] if self._objection(group) or self._supply.limits.room(group) < count else [group] * count

    def _in_other_groups(self, own: str, pods: list[Pod]) -> list[str]:
        checkpoint = self._simulation.checkpoint()
        for pod in pods:
            self._simulation.unplace(pod)
        groups = self._supply.groups_for(pods, {own, *self.barred})
        self._simulation.rollback(checkpoint)
        return groups

    def _add(self, group: str, zone: str) -> str:
        self._take(successor := self._supply.add(group, zone))
        return successor.name

    def _objection(self, group: str) -> Reason | None:
        return self.barred.get(group) or self._supply.objection(group)

    def _take(self, successor: Successor) -> None:
        self.successors.append(successor)
        self._among |= self._simulation.node_set((successor.name,))
        self._gain[successor.group] += 1

    def _mark(self) -> Mark:
        return Mark(self._simulation.checkpoint(), len(self.successors), self._among)

    def _undo(self, mark: Mark) -> None:
        self._simulation.rollback(mark.checkpoint)
        for successor in self.successors[mark.successors :]:
            self._supply.give_back(successor)
            self._gain[successor.group] -= 1
        del self.successors[mark.successors :]
        self._among = mark.among


def pods_needing_room(candidate: Candidate, simulation: Simulation) -> list[Pod]:
    """A pod that stays to the end is created again afterwards, unless it has no controller."""
    staying = set(map(id, candidate.verdict.staying))
    return [
        pod
        for pod in candidate.reschedulable
        if id(pod) not in staying or (pod.shape.owner and not simulation.unmodelled(pod))
    ]


def _needs_most_of(node: Node, pod: Pod) -> bool:
    return any(2 * amount > node.allocatable.get(name, 0) for name, amount in pod.shape.requests.items() if amount)


def _evictions(candidate: Candidate, placed: list[tuple[Pod, str]]) -> list[tuple[Pod, str]]:
    destinations = {id(pod): name for pod, name in placed}
    return [(pod, destinations.get(id(pod), "")) for pod in candidate.evicted_among(candidate.reschedulable)]
