"""Moves the pods of one node in the simulation, under every rule that a drain has to meet."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ebbtide.cluster.objects import Pod
from ebbtide.planner.context import PlanContext
from ebbtide.planner.pdb import PdbTracker
from ebbtide.planner.reasons import Code, Reason, about, about_workload
from ebbtide.planner.reservations import Reservations
from ebbtide.planner.scale_down.candidates import Candidate
from ebbtide.planner.scale_down.pdb_exhaustion import deadlocks
from ebbtide.planner.simulation.cluster import Homes, Simulation
from ebbtide.planner.simulation.nodes import NodeSet
from ebbtide.planner.zones import ZoneSpread

# Saying which resource each node lacks takes a pass over the nodes, so a plan does it only this much.
MOST_NODES_ITEMIZED = 50_000


@dataclass(slots=True)
class Moves:
    """Where the pods went. If there is a shortfall, the caller should roll back."""

    placed: list[tuple[Pod, str]]
    unplaced: list[Pod] = field(default_factory=list)
    # What is wrong although every pod has a place, or None. It may be empty, if it concerns only other nodes' pods.
    objections: list[Reason] | None = None

    @property
    def shortfall(self) -> int:
        """0 if the node can be emptied like this. More room never makes it larger."""
        return len(self.unplaced) + (bool(self.unplaced) or self.objections is not None)


def unmodelled(pods: Iterable[Pod], simulation: Simulation) -> Iterator[Reason]:
    for pod in pods:
        for what in simulation.unmodelled(pod):
            yield about(pod, Code.UNMODELLED, f"can't be simulated, because it uses {what}")


class PodMover:
    """Finds room for pods while keeping their zones, leaving room for their surges, and deadlocking no PDB."""

    def __init__(
        self,
        context: PlanContext,
        candidates: Iterable[Candidate],
        reserved: Reservations,
        simulation: Simulation,
        pdbs: PdbTracker,
        *,
        together: bool = False,
    ) -> None:
        self._context, self._simulation, self._pdbs, self._together = context, simulation, pdbs, together
        self._zones = ZoneSpread(context, simulation, reserved.evicting)
        self._surging = {id(pod) for candidate in candidates for pod in candidate.pods.surges}
        self._itemized = 0

    def move(
        self,
        pods: list[Pod],
        name: str,
        among: NodeSet,
        *,
        thorough: bool,
        homes: Homes | None = None,
        other_zones: NodeSet = 0,
    ) -> Moves:
        """Moves pods off a tainted node. Unless `thorough`, it stops at the first that has no place.

        `other_zones` are for the pods that a spread or an affinity keeps out of the node's own zone.
        """
        simulation, zone_counts = self._simulation, self._zones.counts_to_keep(pods)
        # In a surge the old pod still runs while the new one is scheduled.
        surging = [pod for pod in pods if id(pod) in self._surging] if self._surging else []
        old = [Pod(name=pod.name, shape=pod.shape, generated_claims=pod.generated_claims) for pod in surging]
        for twin, pod in zip(old, surging, strict=True):
            simulation.place(twin, pod.node_name)
        checkpoint = simulation.checkpoint()
        placed, unplaced = simulation.move(pods, among, give_up=not thorough, together=self._together, homes=homes)
        if other_zones and (barred := [pod for pod in unplaced if simulation.bars_copies(pod, name, ())]):
            placed += simulation.move(barred, among | other_zones)[0]
            unplaced = [pod for pod in unplaced if simulation.where(pod) in (None, name, pod.node_name)]
        if unplaced:
            return Moves(placed, unplaced)
        if short := self._zones.short_of(zone_counts):
            simulation.rollback(checkpoint)
            placed, rest = self._zones.place_apart(pods, among, zone_counts)
            others, unplaced = simulation.move(rest, among)
            placed += others
            if short := (short if unplaced else self._zones.short_of(zone_counts)):
                what = "is spread over {} zones, and would have room in fewer"
                reasons = [about_workload(each, Code.ZONE_SPREAD, what.format(zone_counts[each])) for each in short]
                return Moves(placed, objections=reasons)
        for twin in old:
            simulation.unplace(twin)
        if stuck := deadlocks(pods, among, simulation, self._pdbs):
            return Moves(placed, objections=[reason for pod, reason in stuck if pod.node_name == name])
        return Moves(placed)

    def why_not(self, moves: Moves, name: str, among: NodeSet) -> Iterator[Reason]:
        """The reasons that concern the node's own pods. Ask before rolling back."""
        yield from (self._no_place(pod, name, among) for pod in moves.unplaced if pod.node_name == name)
        yield from moves.objections or ()

    def _no_place(self, pod: Pod, name: str, among: NodeSet) -> Reason:
        self._itemized += len(self._context.nodes)
        others = among & ~self._simulation.node_set((name,))
        itemize = self._itemized <= MOST_NODES_ITEMIZED or name == self._context.explain
        refusals = self._simulation.refusals(pod, others, itemize=itemize)
        details = "; ".join(f"{complaint} ({count} node{'s' * (count > 1)})" for complaint, count in refusals.items())
        when = " while it still runs, as its surge needs" if id(pod) in self._surging else ""
        return about(pod, Code.NO_PLACE, f"fits on no other node{when}: {details or 'there is none in service'}")
