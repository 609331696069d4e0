"""The planner: one pure function from the state of the cluster and of the work in flight to what should happen next."""

from msgspec.structs import replace

from ebbtide.cluster import keys, marks
from ebbtide.cluster.objects import Node
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.planner import pacing, waves
from ebbtide.planner.candidates import Candidate, survey
from ebbtide.planner.draft import Draft
from ebbtide.planner.filters.nodes import CORDON
from ebbtide.planner.growth.increases import plan_growth
from ebbtide.planner.growth.upcoming import add_upcoming, postpone_upcoming
from ebbtide.planner.leaving import is_expendable
from ebbtide.planner.model import Fleet, Flight, Memory, Plan
from ebbtide.planner.rebalance.policy import Policy
from ebbtide.planner.rebalance.rounds import plan_rebalancing
from ebbtide.planner.removal import Minimums, choose_unneeded
from ebbtide.planner.reservations import reserve
from ebbtide.planner.simulation import Simulation
from ebbtide.planner.standing import Standing, is_ready
from ebbtide.settings import Settings


def make_plan(
    snapshot: Snapshot,
    fleet: Fleet,
    flight: Flight,
    memory: Memory,
    settings: Settings,
    now: float,
    *,
    rebalancing: Policy | None = None,
    preview: bool = False,
    explain: str = "",
) -> tuple[Plan, Memory]:
    """The plan, and the memory to give to the next call. No input is changed.

    A preview shows all that could go. It ignores dwell, cooldowns, parallelism and time-outs, starts nothing, and lists
    every reason that a node stays. In a large cluster, the pods of a node that stays anyway are tried elsewhere only
    for the node named by `explain`.
    """
    draft = Draft(snapshot, fleet, flight, memory, settings, now, preview)
    candidates = survey(draft)
    draft.simulation = _simulate(draft, candidates)
    supply = add_upcoming(draft)
    reserve(draft)
    plan_growth(draft, supply)
    postpone_upcoming(supply, draft)
    _scale_down(draft, candidates, explain, keep_moves=rebalancing is not None)
    if rebalancing:
        plan_rebalancing(draft, rebalancing)
    return draft.plan, draft.memory


def _simulate(draft: Draft, candidates: list[Candidate]) -> Simulation:
    """Nodes that stay anyway are the first to be given pods, then those that the last plan kept, dearest first."""
    minimums = Minimums(draft)
    removable = [c.verdict.node for c in reversed(candidates) if not c.verdict.reasons]
    removable = [node for node in removable if not any(minimums.objections(node))]
    removable.sort(key=lambda node: node.uid in draft.previous.unneeded_since)
    last = dict.fromkeys(node.name for node in removable)
    order = [*(name for name in draft.verdicts if name not in last), *last]
    nodes = [_as_simulated(draft.verdicts[name].node, draft) for name in order]
    simulation = Simulation(draft.snapshot, nodes, lambda pod: is_expendable(pod, draft.settings))
    for name in draft.named(Standing.DEPARTING, Standing.LEAVING):
        simulation.close(name)
    return simulation


def _as_simulated(node: Node, draft: Draft) -> Node:
    standing = draft.standing[node.name]
    if standing in (Standing.STARTING, Standing.UNREADY):
        return replace(node, ready=False)
    if standing not in (Standing.DEPARTING, Standing.RETURNING):
        return node
    # The node as it would be if it were given back. Until then it is closed.
    cordoned = node.unschedulable and marks.Mark.CORDON not in marks.claimed(node)
    taints = tuple(taint for taint in node.taints if taint.key not in (keys.HARD_TAINT, CORDON.key))
    return replace(node, taints=taints, unschedulable=cordoned, ready=is_ready(node, draft.settings))


def _scale_down(draft: Draft, candidates: list[Candidate], explain: str, *, keep_moves: bool) -> None:
    simulation = draft.simulation
    if not draft.preview:
        waves.hold_tight_fits(candidates, draft)
    unmoved = simulation.checkpoint()
    unneeded = choose_unneeded(candidates, draft, explain)
    draft.going = {candidate.name for candidate in unneeded}
    if draft.preview:
        return
    pacing.note_cooldowns(draft)
    rolled_back = waves.start_wave(pacing.due_now(unneeded, draft), draft, unmoved)
    if rolled_back and keep_moves:
        for verdict in (candidate.verdict for candidate in unneeded if candidate.verdict.unneeded):
            simulation.close(verdict.node.name)
            for pod, destination in verdict.moves:
                simulation.unplace(pod)
                simulation.place(pod, destination)
