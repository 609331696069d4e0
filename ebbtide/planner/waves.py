"""Which of the nodes that are due start now: within the parallelism limits, the budgets, and the room that is safe.

Nodes with large pods go first, while the nodes that stay still have large gaps. Small pods fit in what is left,
so among nodes that have no others, the quickest to drain goes first.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from ebbtide.cluster.objects import Budget, Pod
from ebbtide.planner.candidates import Candidate
from ebbtide.planner.draft import Draft
from ebbtide.planner.drainability import about
from ebbtide.planner.filters.nodes import NodeSet
from ebbtide.planner.model import Cause, Stage
from ebbtide.planner.reasons import Code, Reason
from ebbtide.planner.standing import Standing
from ebbtide.planner.turns import held_back, stranded_in_turns, where_landing

# As a sum of shares of the average node: about 5% of both its CPU and its memory.
SMALL_POD = 0.1
# The most refills of a budget that the evictions of one wave may queue for.
MOST_REFILLS = 2
# What a refill takes besides the replacement's start: the controllers, the scheduler and our own retry.
REFILL_SLACK_SECONDS = 10.0

_NO_SLOT = Reason(Code.NO_SLOT, "it waits for one of the deletions in flight to finish")
_NO_ROOM_YET = Reason(Code.PODS_LANDING, "it waits until the pods of other drains have landed")


def hold_tight_fits(candidates: list[Candidate], draft: Draft) -> None:
    """Keep a node whose rehearsal failed out of the set until it passes, or it would rejoin at every plan."""
    suspects = [c for c in candidates if c.verdict.node.uid in draft.previous.tight_fits and not c.verdict.reasons]
    if not suspects:
        return
    unneeded = draft.previous.unneeded_since
    staying = [name for name in draft.named(Standing.SERVING) if draft.verdicts[name].node.uid not in unneeded]
    nodes = draft.simulation.node_set(staying)
    for candidate in suspects:
        if stranded := _stranded_by([candidate], nodes, draft):
            _keep_as_tight(candidate, stranded[0], draft)


def start_wave(due: list[Candidate], draft: Draft, unmoved: int) -> bool:
    """Fill the plan's `start`, `waiting` and `held`. Returns whether the simulation was rolled back to `unmoved`."""
    settings, departures = draft.settings, draft.flight.departures
    holding = [d for d in departures if d.stage in (Stage.DRAINING, Stage.DRAINED, Stage.DELETING)]
    slots = max(settings.max_scale_down_parallelism - len(holding), 0)
    drain_slots = settings.max_drain_parallelism - sum(d.stage is Stage.DRAINING and d.needs_drain for d in holding)
    empty = [candidate for candidate in due if not candidate.verdict.needs_drain][:slots]
    occupied = sorted((c for c in due if c.verdict.needs_drain), key=lambda candidate: _place_in_line(candidate, draft))
    wave = _within_budgets(occupied, min(slots - len(empty), drain_slots), draft)
    rehearsed = bool(wave or draft.previous.held_pods)
    if rehearsed:
        draft.simulation.rollback(unmoved)
        for candidate in empty:
            draft.simulation.close(candidate.name)
        wave = _rehearse(wave, draft)
    for candidate in wave:
        for pod in candidate.movers:
            draft.budgets.claim(pod)
    started = dict.fromkeys(empty + wave)
    draft.plan.start = [candidate.verdict for candidate in started]
    draft.plan.waiting = [c.verdict for c in due if c not in started and c.verdict.unneeded]
    for verdict in draft.plan.waiting:
        verdict.reasons = verdict.reasons or [_NO_SLOT]
    return rehearsed


def _place_in_line(candidate: Candidate, draft: Draft) -> tuple[bool, float, int]:
    largest = draft.sizes.of(candidate.movers[0]) if candidate.movers else 0.0
    return candidate.verdict.cause is not Cause.REQUESTED, -max(largest, SMALL_POD), len(candidate.movers)


def _within_budgets(occupied: list[Candidate], slots: int, draft: Draft) -> list[Candidate]:
    """First the nodes whose evictions are all allowed now, then those that would have to wait only briefly."""
    chosen: set[Candidate] = set()
    spent: Counter[str] = Counter()
    for patient in (False, True):
        for candidate in occupied:
            if len(chosen) >= slots:
                break
            if candidate not in chosen:
                asked: Counter[str] = Counter()
                candidate.verdict.reasons = list(_shortfalls(candidate, asked, spent, draft, patient=patient))[:1]
                if not candidate.verdict.reasons:
                    chosen.add(candidate)
                    spent += asked
    return [candidate for candidate in occupied if candidate in chosen]


def _shortfalls(
    candidate: Candidate, asked: Counter[str], spent: Counter[str], draft: Draft, *, patient: bool
) -> Iterator[Reason]:
    for pod in candidate.movers:
        budget = draft.budgets.payer(pod)
        if budget is None:
            continue
        asked[budget.key] += 1
        left = draft.budgets.left(budget) - spent[budget.key]
        # A node with more such pods than the budget ever allows goes when it has the budget to itself.
        if patient and left == budget.allowed > 0:
            continue
        if asked[budget.key] > left + (_refilled_in_time(budget, pod, draft) if patient else 0):
            subject = f"PodDisruptionBudget {budget.key}"
            yield Reason(Code.BUDGET_REFILLING, f"pod {pod.key} waits for {subject} to refill", subject)


def _refilled_in_time(budget: Budget, pod: Pod, draft: Draft) -> int:
    """What a budget regains in half the time that an eviction is retried, going by how fast this pod started."""
    owner = pod.shape.owner
    if owner is None or not pod.created or pod.ready_since < pod.created:
        return 0
    stopping = 0 if owner.kind in ("ReplicaSet", "ReplicationController") else pod.shape.grace_seconds
    refill = stopping + pod.ready_since - pod.created + REFILL_SLACK_SECONDS
    refills = min(int(draft.settings.max_pod_eviction_time / 2 / refill), MOST_REFILLS)
    # A replacement that is overdue may never get ready, so it is not counted on.
    return refills * (budget.allowed + draft.budgets.awaited(budget, since=draft.now - refill))


def _rehearse(wave: list[Candidate], draft: Draft) -> list[Candidate]:
    """The part of the wave that can start. Also decides which pods, of these and earlier drains, wait their turn."""
    simulation, were_held = draft.simulation, set(draft.previous.held_pods)
    names = draft.named(Standing.SERVING, Standing.RETURNING)
    staying = simulation.node_set(name for name in names if name not in draft.going)
    held = [pod for pod in draft.in_flight if pod.uid in were_held and pod.deleted is None]
    moving = [pod for pod in draft.in_flight if pod.uid not in were_held or pod.deleted is not None]
    moving += draft.replacements
    wave = _safe_part(wave, moving, held, staying, draft)
    checkpoint = simulation.checkpoint()
    for candidate in wave:
        simulation.close(candidate.name)
    unsent = [*held, *(pod for candidate in wave for pod in candidate.movers)]
    # The room that is reserved for a pod that waits is not taken yet.
    for pod in held:
        simulation.place(pod, pod.node_name)
    draft.plan.held = held_back(moving, unsent, staying, draft)
    draft.memory.held_pods = sorted(pod.uid for pod in draft.plan.held)
    simulation.rollback(checkpoint)
    return wave


def _stranded_by(
    wave: list[Candidate], staying: NodeSet, draft: Draft, moving: Sequence[Pod] = (), held: Sequence[Pod] = ()
) -> list[Pod]:
    checkpoint = draft.simulation.checkpoint()
    for candidate in wave:
        draft.simulation.close(candidate.name)
    stranded = stranded_in_turns(moving, [*held, *(pod for each in wave for pod in each.movers)], staying, draft)
    draft.simulation.rollback(checkpoint)
    return stranded


def _safe_part(
    wave: list[Candidate], moving: list[Pod], held: list[Pod], staying: NodeSet, draft: Draft
) -> list[Candidate]:
    """Put off the last of the nodes that compete for the same room, ever more at once, until no pod is stranded."""
    simulation, step = draft.simulation, 1
    reach = {candidate: simulation.reach_of_any(candidate.movers) & staying for candidate in wave}
    landing = where_landing([*moving, *held], draft) & staying
    while wave and (stranded := _stranded_by(wave, staying, draft, moving, held)):
        put_off: set[Candidate] = set()
        for pod in stranded:
            contested = simulation.reach(pod) & staying
            rivals = [
                candidate for candidate in wave if reach[candidate] & contested or candidate.name == pod.node_name
            ]
            if put_off.isdisjoint(rivals):
                put_off.update(_put_off(rivals, step, staying, draft, settled=not landing & contested))
        if not put_off:
            break
        wave, step = [candidate for candidate in wave if candidate not in put_off], 2 * step
    return wave


def _put_off(rivals: list[Candidate], most: int, staying: NodeSet, draft: Draft, *, settled: bool) -> list[Candidate]:
    """No more than the last half waits. A node that fails alone, with no pod about to land, has nothing to wait for."""
    last = rivals[max(len(rivals) - most, len(rivals) // 2) :]
    for candidate in last:
        candidate.verdict.reasons = [_NO_ROOM_YET]
    if settled and len(rivals) == 1 and (stranded := _stranded_by(rivals, staying, draft)):
        _keep_as_tight(rivals[0], stranded[0], draft)
        # Its room changes what the other nodes can do.
        draft.wake_at(draft.now + 0.1)
    return last


def _keep_as_tight(candidate: Candidate, pod: Pod, draft: Draft) -> None:
    verdict = candidate.verdict
    what = "could be left without room, since the scheduler spreads pods and does not pack them"
    verdict.unneeded, verdict.cause, verdict.moves = False, None, []
    verdict.reasons = [about(pod, Code.TIGHT_FIT, what)]
    draft.going.discard(candidate.name)
    draft.memory.unneeded_since.pop(verdict.node.uid, None)
    draft.memory.tight_fits.append(verdict.node.uid)
