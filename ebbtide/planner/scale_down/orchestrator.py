"""Scale-down's phase of a plan: which candidates are unneeded, which of those are due, and which of those start."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from ebbtide.cluster.objects import Pod
from ebbtide.planner.context import PlanContext
from ebbtide.planner.memory import Memory
from ebbtide.planner.node_status import NodeStatus
from ebbtide.planner.pdb import PdbTracker
from ebbtide.planner.reasons import PROTECTIONS, Code, Reason
from ebbtide.planner.reservations import Reservations
from ebbtide.planner.results import PhaseResult, ScaleUpPlan, Verdict
from ebbtide.planner.scale_down import admission, delays
from ebbtide.planner.scale_down.candidates import Candidate, Eligibility
from ebbtide.planner.scale_down.minimums import Minimums
from ebbtide.planner.scale_down.stranding import StrandingCheck
from ebbtide.planner.scale_down.unneeded import UnneededNodes
from ebbtide.planner.simulation.cluster import Simulation

_NO_SLOT = Reason(Code.NO_SLOT, "it waits for one of the deletions in flight to finish")


@dataclass
class ScaleDown(PhaseResult):
    """Every node's verdict. `Plan` and `Memory` describe the fields that they take over."""

    verdicts: dict[str, Verdict]
    start: list[Verdict] = field(default_factory=list)
    waiting: list[Verdict] = field(default_factory=list)
    deferred: list[Pod] = field(default_factory=list)
    cooldowns: delays.Cooldowns = field(default_factory=dict)
    unneeded_since: dict[str, float] = field(default_factory=dict)
    tight_fits: list[str] = field(default_factory=list)
    undone: list[Verdict] = field(default_factory=list)

    def redo_moves(self, simulation: Simulation) -> None:
        """Puts the planned moves back in the simulation, if the stranding check has `undone` them."""
        _play_moves((each for each in self.undone if each.unneeded), simulation)


def plan_scale_down(
    context: PlanContext,
    eligibility: Eligibility,
    reserved: Reservations,
    scale_ups: list[ScaleUpPlan],
    replaced: list[Candidate],
    minimums: Minimums,
    simulation: Simulation,
    pdbs: PdbTracker,
) -> ScaleDown:
    """Completes the verdicts of `eligibility`, and charges the PDBs of the drains that start.

    `replaced` are the old nodes whose room is Ready. They have their moves, and `minimums` counts them as gone.
    A node that waits for its Jobs and is no longer unneeded is added to the cancellations of `reserved`.
    """
    result, candidates, previous = ScaleDown(eligibility.verdicts), eligibility.candidates, context.previous
    for verdict in (each.verdict for each in candidates if each.verdict.node.uid in reserved.cancellations):
        verdict.reasons.append(Reason(Code.ROLLING_BACK, reserved.cancellations[verdict.node.uid]))
    if context.has_history:
        _recheck_tight_fits(candidates, reserved, context, simulation)
    unmoved = simulation.checkpoint()
    _play_moves((each.verdict for each in replaced), simulation)
    unneeded = replaced + UnneededNodes(context, eligibility, reserved, minimums, simulation, pdbs).choose()
    if context.preview:
        return result

    result.cooldowns = delays.find_cooldowns(context.in_flight, scale_ups, context.settings, context.now)
    since = delays.unneeded_since(unneeded, previous, context.settings, context.now)
    for candidate in unneeded:
        for reason, until in delays.delays_of(candidate, since[candidate.verdict.node.uid], result.cooldowns, context):
            candidate.verdict.reasons.append(reason)
            result.recheck_at += [until] if until else []
    due = [candidate for candidate in unneeded if not candidate.verdict.reasons]

    with_jobs = [candidate for candidate in due if candidate.pods.jobs]
    empty, drains = admission.within_limits([each for each in due if not each.pods.jobs], context, pdbs)
    if drains or previous.deferred_pods:
        simulation.rollback(unmoved)
        result.undone = [candidate.verdict for candidate in unneeded]
        for candidate in empty:
            simulation.taint(candidate.name)
        names = reserved.statuses.named(NodeStatus.READY, NodeStatus.ROLLING_BACK)
        staying = simulation.node_set(name for name in names if not result.verdicts[name].unneeded)
        check = StrandingCheck(simulation, context.sizes, staying)
        drains, result.deferred = admission.without_stranding(drains, reserved, set(previous.deferred_pods), check)
    for pod in (pod for candidate in drains for pod in candidate.reschedulable):
        pdbs.charge(pod)

    started = dict.fromkeys(empty + drains + with_jobs)
    result.start = [candidate.verdict for candidate in started]
    result.waiting = [c.verdict for c in due if c not in started and c.verdict.unneeded]
    for verdict in result.waiting:
        verdict.reasons = verdict.reasons or [_NO_SLOT]
    tight = [c.verdict.node.uid for c in candidates if any(each.code is Code.TIGHT_FIT for each in c.verdict.reasons)]
    result.tight_fits, result.unneeded_since = tight, {uid: at for uid, at in since.items() if uid not in tight}
    if len(result.unneeded_since) < len(since):
        # A node that turned out to stay has room, which changes what the other nodes can do.
        result.recheck_at.append(context.now + 0.1)
    _cancel_needed_nodes(result.verdicts, reserved, context)
    _note_protections(candidates + eligibility.to_replace, previous)
    return result


def _play_moves(verdicts: Iterable[Verdict], simulation: Simulation) -> None:
    for verdict in verdicts:
        simulation.taint(verdict.node.name)
        for pod, destination in verdict.moves:
            simulation.unplace(pod)
            if destination:
                simulation.place(pod, destination)


def _cancel_needed_nodes(verdicts: dict[str, Verdict], reserved: Reservations, context: PlanContext) -> None:
    for name in reserved.statuses.named(NodeStatus.AWAITING_JOBS):
        if not verdicts[name].unneeded:
            reserved.cancel(context, name, "; ".join(reason.with_code for reason in verdicts[name].reasons))


def _note_protections(candidates: list[Candidate], previous: Memory) -> None:
    for verdict in (candidate.verdict for candidate in candidates):
        codes = {*previous.held_by.get(verdict.node.uid, ()), *(reason.code for reason in verdict.reasons)}
        verdict.held_by = sorted(code for code in PROTECTIONS if code in codes) if codes else []


def _recheck_tight_fits(
    candidates: list[Candidate], reserved: Reservations, context: PlanContext, simulation: Simulation
) -> None:
    """A node that failed the stranding check stays until it passes, or it would be unneeded again in every plan."""
    previous = context.previous
    if suspects := [c for c in candidates if c.verdict.node.uid in previous.tight_fits and not c.verdict.reasons]:
        ready = reserved.statuses.named(NodeStatus.READY)
        staying = simulation.node_set(name for name in ready if context.nodes[name].uid not in previous.unneeded_since)
        for candidate in suspects:
            admission.keep_if_tight(candidate, StrandingCheck(simulation, context.sizes, staying))
