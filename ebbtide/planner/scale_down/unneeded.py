"""Chooses the whole set of unneeded nodes, before anything is moved.

Candidates are tried in order, and their pods go to the first node with room in the opposite order. So pods gather on
the nodes that stay anyway, and then on those least likely to go. Should a node that has received pods go after all,
those pods get another node along with its own: in the finished plan each pod moves once, to a node that stays.
"""

import math
from collections import defaultdict
from collections.abc import Iterable

from ebbtide.cluster.objects import Pod
from ebbtide.name_lists import few
from ebbtide.planner.context import PlanContext
from ebbtide.planner.due_nodes import DueNodes
from ebbtide.planner.node_status import NodeStatus, NodeStatuses
from ebbtide.planner.pdb import PdbTracker
from ebbtide.planner.reasons import Code, Reason, about
from ebbtide.planner.reservations import Reservations
from ebbtide.planner.results import Verdict
from ebbtide.planner.scale_down.candidates import Candidate, Eligibility
from ebbtide.planner.scale_down.minimums import Minimums
from ebbtide.planner.scale_down.moves import Moves, PodMover, unmodelled
from ebbtide.planner.scale_down.pdb_exhaustion import PermanentDisruptions
from ebbtide.planner.simulation.cluster import Simulation

# With more pods to move than this, a plan trades a little tightness for speed, and a preview no longer looks for
# further reasons on every node that stays anyway.
MANY_PODS = 5_000
# In such a plan, once this many nodes in a row could not pass on the pods that they received, the cluster is full.
MOST_FAILED_RECEIVERS = 20


def destination_order(
    context: PlanContext, statuses: NodeStatuses, due: DueNodes, candidates: list[Candidate]
) -> list[str]:
    """The order in which nodes are given pods.

    Those that stay anyway, those that the last plan kept, the other candidates, successors, and last those that are
    next in line for replacement. Successors had that place when ordered, and in another the pods might not fit.
    """
    minimums = Minimums(context, statuses)
    removable = [c.verdict.node for c in reversed(candidates) if not c.verdict.reasons]
    removable = [node for node in removable if not any(minimums.objections(node))]
    removable.sort(key=lambda node: node.uid in context.previous.unneeded_since)
    last = dict.fromkeys(node.name for node in removable)
    names = [*(name for name in context.nodes if name not in last), *last]
    return sorted(names, key=lambda name: (name in due.next_in_line, name in due.successors))


def _takes_pods(verdict: Verdict) -> bool:
    """Pods move once, and a successor's room is for the pods of its own replacement."""
    is_going = verdict.next_in_line or verdict.unneeded
    return not is_going and not any(reason.code is Code.SUCCESSOR for reason in verdict.reasons)


class UnneededNodes:
    """Tries to empty the candidates one after another, and writes the result in each one's verdict."""

    def __init__(
        self,
        context: PlanContext,
        found: Eligibility,
        reserved: Reservations,
        minimums: Minimums,
        simulation: Simulation,
        pdbs: PdbTracker,
    ) -> None:
        self._context, self._simulation, self._minimums, candidates = context, simulation, minimums, found.candidates
        self._candidates = {candidate.name: candidate for candidate in candidates}
        self._is_large = sum(len(candidate.reschedulable) for candidate in candidates) > MANY_PODS
        covered = (pod for candidate in candidates if candidate.pods.pdbs for pod in candidate.reschedulable)
        self._permanent = PermanentDisruptions(covered, reserved.evicting, pdbs)
        ready = (found.verdicts[name] for name in reserved.statuses.named(NodeStatus.READY))
        self._destinations = simulation.node_set(each.node.name for each in ready if _takes_pods(each))
        self._only_headroom = simulation.node_set(each.name for each in candidates if each.is_only_headroom)
        self._destinations &= ~self._only_headroom
        self._verdicts = found.verdicts
        self._received: dict[str, list[Pod]] = defaultdict(list)
        # In a preview, the search for a cheaper fleet has moved the pods of some nodes that need no replacement.
        for verdict in (each for each in found.verdicts.values() if each.unneeded and not each.due):
            for pod, destination in verdict.moves:
                self._received[destination].append(pod)
        self._mover = PodMover(context, candidates, reserved, simulation, pdbs, together=self._is_large)
        self._failed_receivers = 0

    def choose(self) -> list[Candidate]:
        """The candidates that can all go together. They are left tainted in the simulation, with their pods moved."""
        context, candidates, stopwatch = self._context, self._candidates.values(), self._context.stopwatch
        for candidate in candidates:
            candidate.verdict.reasons += unmodelled(candidate.reschedulable, self._simulation)
        kept = [candidate for candidate in candidates if candidate.verdict.reasons]
        for candidate in kept:
            self._explain_kept(candidate)
        deadline = math.inf if context.preview else stopwatch() + context.settings.scale_down_simulation_timeout
        for candidate in [candidate for candidate in candidates if not candidate.verdict.reasons]:
            verdict = candidate.verdict
            verdict.reasons += self._minimums.objections(verdict.node)
            if verdict.reasons:
                self._explain_kept(candidate)
            elif candidate.reschedulable and stopwatch() > deadline:
                verdict.reasons.append(Reason(Code.OUT_OF_TIME, "the simulation ran out of time before it got here"))
            else:
                self._try_removing(candidate)
        for candidate in kept if context.preview else ():
            candidate.verdict.reasons += self._minimums.objections(candidate.verdict.node)
        return [candidate for candidate in candidates if candidate.verdict.unneeded]

    def _wants_every_reason(self, candidate: Candidate) -> bool:
        is_affordable = not self._is_large or candidate.name == self._context.explain
        return self._context.preview and is_affordable and bool(candidate.verdict.group)

    def _explain_kept(self, candidate: Candidate) -> None:
        """Add what else would keep a node that stays anyway, and where its pods would go."""
        if self._wants_every_reason(candidate):
            checkpoint = self._simulation.checkpoint()
            self._simulation.taint(candidate.name)
            moves = self._mover.move(candidate.reschedulable, candidate.name, self._destinations, thorough=True)
            candidate.verdict.moves = moves.placed
            candidate.verdict.reasons += self._why_not(moves, candidate.name)
            self._simulation.rollback(checkpoint)

    def _why_not(self, moves: Moves, name: str) -> Iterable[Reason]:
        for pod in (pod for pod in moves.unplaced if pod.node_name == name) if self._only_headroom else ():
            if spare := self._simulation.find(pod, self._only_headroom):
                what = f"would need node {spare}, which only a CapacityBuffer keeps, and a buffer causes no eviction"
                return [about(pod, Code.NO_PLACE, what)]
        return self._mover.why_not(moves, name, self._destinations)

    def _try_removing(self, candidate: Candidate) -> None:
        verdict, received = candidate.verdict, self._received[candidate.name]
        verdict.reasons += self._permanent.objections(candidate.reschedulable)
        is_hopeless = received and self._is_large and self._failed_receivers >= MOST_FAILED_RECEIVERS
        if not verdict.reasons and not is_hopeless and self._empty(candidate, received):
            self._minimums.remove(verdict.node)
            self._permanent.add(candidate.reschedulable)
            verdict.unneeded = True
        elif received:
            origins = sorted({pod.node_name for pod in received})
            verdict.reasons.append(Reason(Code.RECEIVES_PODS, f"it takes pods from {few(origins)}"))
        if received:
            self._failed_receivers = 0 if verdict.unneeded else self._failed_receivers + 1

    def _empty(self, candidate: Candidate, received: list[Pod]) -> bool:
        simulation, verdict, name, pods = self._simulation, candidate.verdict, candidate.name, candidate.reschedulable
        checkpoint, thorough = simulation.checkpoint(), self._wants_every_reason(candidate)
        simulation.taint(name)
        if received:
            pods = sorted(pods + received, key=self._context.sizes.of, reverse=True)
        moves = self._mover.move(pods, name, self._destinations, thorough=thorough)
        placed = moves.placed
        if moves.shortfall:
            verdict.reasons += self._why_not(moves, name)
            verdict.moves = [move for move in placed if thorough and move[0].node_name == name]
            simulation.rollback(checkpoint)
            return False
        for pod, destination in placed:
            self._received[destination].append(pod)
        verdict.moves = [move for move in placed if move[0].node_name == name] if received else placed
        for origin in (self._verdicts[other] for other in {pod.node_name for pod in received}):
            origin.moves = [(pod, simulation.where(pod) or "") for pod, _ in origin.moves]
        return True
