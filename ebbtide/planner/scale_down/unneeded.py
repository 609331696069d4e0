"""Chooses the whole set of unneeded nodes, before anything is moved.

Candidates are tried in order, and their pods go to the first node with room in the opposite order. So pods gather on
the nodes that stay anyway, and then on those least likely to go. Should a node that has received pods go after all,
those pods get another node along with its own: in the finished plan each pod moves once, to a node that stays.
"""

import math
from collections import defaultdict

from ebbtide.cluster.objects import Pod
from ebbtide.name_lists import few
from ebbtide.planner.context import PlanContext
from ebbtide.planner.node_status import NodeStatus, NodeStatuses
from ebbtide.planner.pdb import PdbTracker
from ebbtide.planner.reasons import Code, Reason, about, about_workload
from ebbtide.planner.reservations import Reservations
from ebbtide.planner.scale_down.candidates import Candidate, Eligibility
from ebbtide.planner.scale_down.minimums import Minimums
from ebbtide.planner.scale_down.pdb_exhaustion import PermanentDisruptions, deadlocks
from ebbtide.planner.simulation.cluster import Simulation
from ebbtide.planner.zones import ZoneSpread

# Saying which resource each node lacks takes a pass over the nodes, so a plan does it only this much.
MOST_NODES_ITEMIZED = 50_000
# With more pods to move than this, a plan trades a little tightness for speed, and a preview no longer looks for
# further reasons on every node that stays anyway.
MANY_PODS = 5_000
# In such a plan, once this many nodes in a row could not pass on the pods that they received, the cluster is full.
MOST_FAILED_RECEIVERS = 20


def destination_order(context: PlanContext, statuses: NodeStatuses, candidates: list[Candidate]) -> list[str]:
    """The order in which nodes are given pods: those that stay anyway, those that the last plan kept, the others."""
    minimums = Minimums(context, statuses)
    removable = [c.verdict.node for c in reversed(candidates) if not c.verdict.reasons]
    removable = [node for node in removable if not any(minimums.objections(node))]
    removable.sort(key=lambda node: node.uid in context.previous.unneeded_since)
    last = dict.fromkeys(node.name for node in removable)
    return [*(name for name in context.nodes if name not in last), *last]


class UnneededNodes:
    """Tries to empty the candidates one after another, and writes the result in each one's verdict."""

    def __init__(
        self, context: PlanContext, found: Eligibility, reserved: Reservations, simulation: Simulation, pdbs: PdbTracker
    ) -> None:
        self._context, self._simulation, self._pdbs, candidates = context, simulation, pdbs, found.candidates
        self._candidates = {candidate.name: candidate for candidate in candidates}
        self._is_large = sum(len(candidate.reschedulable) for candidate in candidates) > MANY_PODS
        self._minimums = Minimums(context, reserved.statuses)
        covered = (pod for candidate in candidates if candidate.pods.pdbs for pod in candidate.reschedulable)
        self._permanent = PermanentDisruptions(covered, reserved.evicting, pdbs)
        self._destinations = simulation.node_set(reserved.statuses.named(NodeStatus.READY))
        self._received: dict[str, list[Pod]] = defaultdict(list)
        self._zones = ZoneSpread(context, simulation, reserved.evicting)
        self._surging = {id(pod) for candidate in candidates for pod in candidate.pods.surges}
        self._itemized = self._failed_receivers = 0

    def choose(self) -> list[Candidate]:
        """The candidates that can all go together. They are left tainted in the simulation, with their pods moved."""
        context, candidates, stopwatch = self._context, self._candidates.values(), self._context.stopwatch
        self._keep_unmodelled()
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

    def _keep_unmodelled(self) -> None:
        for candidate in self._candidates.values():
            for pod in candidate.reschedulable:
                for what in self._simulation.unmodelled(pod):
                    reason = about(pod, Code.UNMODELLED, f"can't be simulated, because it uses {what}")
                    candidate.verdict.reasons.append(reason)

    def _wants_every_reason(self, candidate: Candidate) -> bool:
        is_affordable = not self._is_large or candidate.name == self._context.explain
        return self._context.preview and is_affordable and bool(candidate.verdict.group)

    def _explain_kept(self, candidate: Candidate) -> None:
        """Add what else would keep a node that stays anyway, and where its pods would go."""
        if self._wants_every_reason(candidate):
            checkpoint = self._simulation.checkpoint()
            self._simulation.taint(candidate.name)
            candidate.verdict.moves, objections = self._move(candidate.reschedulable, candidate.name, thorough=True)
            candidate.verdict.reasons += objections or []
            self._simulation.rollback(checkpoint)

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
        placed, objections = self._move(pods, name, thorough=thorough)
        if objections is None and (stuck := deadlocks(pods, self._destinations, simulation, self._pdbs)):
            objections = [reason for pod, reason in stuck if pod.node_name == name]
        if objections is not None:
            verdict.reasons += objections
            verdict.moves = [move for move in placed if thorough and move[0].node_name == name]
            simulation.rollback(checkpoint)
            return False
        for pod, destination in placed:
            self._received[destination].append(pod)
        verdict.moves = [move for move in placed if move[0].node_name == name] if received else placed
        for origin in (self._candidates[other].verdict for other in {pod.node_name for pod in received}):
            origin.moves = [(pod, simulation.where(pod) or "") for pod, _ in origin.moves]
        return True

    def _move(self, pods: list[Pod], name: str, *, thorough: bool) -> tuple[list[tuple[Pod, str]], list[Reason] | None]:
        """Moves pods off a node. Returns where to and, if it fails, the reasons that concern the node's own pods."""
        simulation, among = self._simulation, self._destinations
        zone_counts = self._zones.counts_to_keep(pods)
        # In a surge the old pod still runs while the new one is scheduled.
        surging = [pod for pod in pods if id(pod) in self._surging] if self._surging else []
        old = [Pod(name=pod.name, shape=pod.shape) for pod in surging]
        for twin, pod in zip(old, surging, strict=True):
            simulation.place(twin, pod.node_name)
        checkpoint = simulation.checkpoint()
        placed, unplaced = simulation.move(pods, among, give_up=not thorough, together=self._is_large)
        if unplaced:
            return placed, [self._no_place(pod, name) for pod in unplaced if pod.node_name == name]
        if short := self._zones.short_of(zone_counts):
            simulation.rollback(checkpoint)
            placed, rest = self._zones.place_apart(pods, among, zone_counts)
            others, unplaced = simulation.move(rest, among)
            placed += others
            if short := (short if unplaced else self._zones.short_of(zone_counts)):
                what = "is spread over {} zones, and would have room in fewer"
                return placed, [
                    about_workload(each, Code.ZONE_SPREAD, what.format(zone_counts[each])) for each in short
                ]
        for twin in old:
            simulation.unplace(twin)
        return placed, None

    def _no_place(self, pod: Pod, name: str) -> Reason:
        self._itemized += len(self._context.nodes)
        others = self._destinations & ~self._simulation.node_set((name,))
        itemize = self._itemized <= MOST_NODES_ITEMIZED or name == self._context.explain
        refusals = self._simulation.refusals(pod, others, itemize=itemize)
        details = "; ".join(f"{complaint} ({count} node{'s' * (count > 1)})" for complaint, count in refusals.items())
        when = " while it still runs, as its surge needs" if id(pod) in self._surging else ""
        return about(pod, Code.NO_PLACE, f"fits on no other node{when}: {details or 'there is none in service'}")
