"""Finds room for the pods of expensive nodes. It buys what the target fleet has, and not the old nodes' own groups."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import islice

from ebbtide.cluster.objects import Pod, Resources
from ebbtide.planner.cost.fleet import margin
from ebbtide.planner.expensive.offers import Offer
from ebbtide.planner.expensive.target import Market, TargetFleet
from ebbtide.planner.reasons import Reason
from ebbtide.planner.replacement.like_for_like import Standing, Unlike
from ebbtide.planner.replacement.room import Choice, Mark, Room
from ebbtide.planner.results import Successor
from ebbtide.planner.scale_down.candidates import Candidate
from ebbtide.planner.scale_down.moves import Moves, PodMover
from ebbtide.planner.scale_down.pdb_exhaustion import PermanentDisruptions
from ebbtide.planner.scale_down.stranding import StrandingCheck
from ebbtide.planner.simulation.buffer_pods import BufferPod
from ebbtide.planner.simulation.cluster import Homes

_MOST_OFFERS_TRIED = 4
# After so many nodes have found no room, nothing more is bought for another. Each such attempt is slow.
MOST_FAILURES = 20


@dataclass(frozen=True)
class Wave:
    """Old nodes whose pods have room."""

    moves: dict[Candidate, list[tuple[Pod, str]]]
    successors: list[Successor]
    # The real nodes that are to stay although no pod is planned onto them.
    slack: list[str]
    old_price: float
    new_price: float

    def saves(self, least_saving: float) -> bool:
        return margin(self.old_price, self.new_price, least_saving) >= 0


class CheaperRoom(Room):
    """One trial of some of a target's old nodes. It changes no verdict, so that it can be abandoned."""

    def __init__(self, market: Market, target: TargetFleet, *, buys_extras: bool) -> None:
        """With `buys_extras` it may add the cheapest nodes that help, where the target's are not enough."""
        state, old_nodes = market.state._replace(minimums=market.state.minimums.copy()), target.old_nodes
        going = state.simulation.node_set(each.name for each in old_nodes)
        mover = PodMover(state.context, old_nodes, state.reserved, state.simulation, state.pdbs)
        super().__init__(state, market.hosts & ~going, mover)
        self._market, self._like = market, market.like_for_like
        self._wanted, self._buys_extras = target.bought, buys_extras
        self._offers = {(offer.group, offer.zone): offer for offer in market.offers}
        covered = (pod for each in old_nodes if each.pods.pdbs for pod in each.reschedulable)
        self._permanent = PermanentDisruptions(covered, state.reserved.evicting, state.pdbs)
        # The successors by name, counted by offer, and as sets of nodes by their standing.
        self._bought: dict[str, Offer] = {}
        self._counts: Counter[Offer] = Counter()
        self._by_standing: Counter[Standing] = Counter()
        self._uncounted: dict[str, Resources] = {}
        self._homes: Homes = {}
        # The old nodes that have room, each with its moves, and why the others that were tried have none.
        self.moves: dict[Candidate, list[tuple[Pod, str]]] = {}
        self.lacks: dict[Candidate, list[Reason]] = {}
        for each in old_nodes:
            self._simulation.taint(each.name)

    def buy_all(self, target: TargetFleet) -> None:
        """Adds all of the target's new nodes, and from then on puts each pod where the target has it, if it fits."""
        for zone in target.zones:
            names = ["" if self._objection(each.group) else self._add(each.group, each.zone) for each in zone.bought]
            self._homes |= zone.homes(names, self._context.pods_on)

    def try_node(self, candidate: Candidate) -> None:
        pods = candidate.reschedulable
        lack = [*self._permanent.objections(pods), *self._minimums.objections(candidate.verdict.node)]
        if not lack:
            found = self.find(candidate, may_buy=True, keeps_part=False, avoiding=self._like.unlike(candidate.name))
            if not (lack := found.lack):
                self._permanent.add(pods)
                self.moves[candidate] = found.moves
                return
        self.lacks[candidate] = lack

    def keeps_headroom(self) -> bool:
        """Whether the buffers would still have room, wherever the scheduler put the evicted pods."""
        pods = [pod for each in self.moves for pod in each.reschedulable if not isinstance(pod, BufferPod)]
        return not StrandingCheck(self._simulation, self._context.sizes, self._among).crowded_out(pods)

    def used(self) -> list[Successor]:
        """The successors that get a pod."""
        names = {name for moves in self.moves.values() for _, name in moves}
        return [each for each in self.successors if each.name in names]

    def wave(self, successors: list[Successor]) -> Wave:
        removed = sum(each.verdict.price.hourly or 0.0 for each in self.moves)
        return Wave(self.moves, successors, self.slack, removed, sum(self._bought[s.name].price for s in successors))

    def _count_as_gone(self, candidate: Candidate, moves: Moves, *, needs_successor: bool) -> None:
        """A successor counts towards the cluster's minimums once it has a pod, since a preview buys no other."""
        self._minimums.remove(candidate.verdict.node)
        for name in {name for _, name in moves.placed} if needs_successor else ():
            self._minimums.add(self._uncounted.pop(name, {}))

    def _move(self, pods: list[Pod], candidate: Candidate, avoiding: Unlike, homes: Homes | None = None) -> Moves:
        avoiding = avoiding.union(self._like.unlike_in(candidate.name, self._by_standing))
        # The target knows nothing of affinities, and would part the pods that have them.
        return super()._move(
            pods, candidate, avoiding, None if any(pod.shape.affinity for pod in pods) else self._homes
        )

    def _choices(self, candidate: Candidate, unplaced: list[Pod]) -> Iterable[Choice]:
        wanted, extras = self._menu(unplaced[0]) if len(self.lacks) < MOST_FAILURES else ([], [])
        return [*(partial(self._if_wanted, each) for each in wanted), *(partial(self._extra, each) for each in extras)]

    def _groups_for_slack(self, pod: Pod) -> list[str]:
        wanted, extras = self._menu(pod)
        return [offer.group for offer in dict.fromkeys(wanted + extras)]

    def _menu(self, pod: Pod) -> tuple[list[Offer], list[Offer]]:
        """The target's offers, so ordered that they are bought in its proportions; and others that could help."""
        own, asked = self._like.of_node(pod.node_name), pod.shape.requests.items()
        usable = [each for each in self._market.offers if self._like.allows(own, each.standing)]
        usable = [each for each in usable if all(each.template.node.allocatable.get(r, 0) >= n for r, n in asked)]
        wanted = [each for each in usable if self._counts[each] < self._wanted[each]]
        wanted.sort(key=lambda each: ((self._counts[each] + 0.5) / self._wanted[each], -each.price))
        if not self._buys_extras:
            return self._available(wanted), []
        cheapest = self._available(sorted(usable, key=lambda each: -each.standing.rank))
        more = self._available(each for each in usable if self._wanted[each] and each not in cheapest)
        return self._available(wanted), cheapest + more

    def _available(self, offers: Iterable[Offer]) -> list[Offer]:
        return list(islice((each for each in offers if not self._objection(each.group)), _MOST_OFFERS_TRIED))

    def _if_wanted(self, offer: Offer, moves: Moves) -> list[str]:
        return self._extra(offer, moves) if self._counts[offer] < self._wanted[offer] else []

    def _extra(self, offer: Offer, _moves: Moves) -> list[str]:
        return self._in_group(offer.group, 1)

    def _add(self, group: str, zone: str) -> str:
        name = super()._add(group, zone)
        self._uncounted[name] = self.successors[-1].capacity
        offer = self._bought[name] = self._offers[group, zone]
        self._counts[offer] += 1
        self._by_standing[offer.standing] += self._simulation.node_set((name,))
        return name

    def _undo(self, mark: Mark) -> None:
        for name in (each.name for each in self.successors[mark.successors :]):
            self._counts[offer := self._bought.pop(name)] -= 1
            self._by_standing[offer.standing] -= self._simulation.node_set((name,))
        super()._undo(mark)
