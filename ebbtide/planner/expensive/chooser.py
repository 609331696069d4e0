"""What the loop and a preview share: which nodes may go for their price, and how old nodes become a replacement."""

import math
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from ebbtide.name_lists import few
from ebbtide.planner.context import PlanContext
from ebbtide.planner.disruption import DisruptionReason, Due
from ebbtide.planner.due_nodes import EXPENSIVE
from ebbtide.planner.expensive.cheaper_room import Wave
from ebbtide.planner.expensive.offers import find_offers
from ebbtide.planner.expensive.target import Market
from ebbtide.planner.memory import ExpensiveNodes
from ebbtide.planner.node_status import NodeStatus
from ebbtide.planner.ranking import often_passes
from ebbtide.planner.reasons import Code, Reason, about, price_unknown
from ebbtide.planner.replacement.held_room import hold_room, holds_room_for
from ebbtide.planner.replacement.like_for_like import LikeForLike
from ebbtide.planner.replacement.orchestrator import WAITING, Replacing
from ebbtide.planner.replacement.state import PlanState
from ebbtide.planner.results import PhaseResult, ReplacementPlan, Verdict
from ebbtide.planner.scale_down import delays
from ebbtide.planner.scale_down.candidates import Candidate, Eligibility
from ebbtide.planner.scale_down.moves import unmodelled

IN_SERVICE = (DisruptionReason.EMPTY, DisruptionReason.UNDERUTILIZED)


@dataclass
class Expensive(PhaseResult):
    replacements: list[ReplacementPlan] = field(default_factory=list)
    memory: ExpensiveNodes = field(default_factory=ExpensiveNodes)
    # By name: what each expensive node waits for, and why each of the others is not one.
    waits: dict[str, list[Reason]] = field(default_factory=dict)
    passed_over: dict[str, list[Reason]] = field(default_factory=dict)
    # The nodes that are next in line whatever their price.
    expiring: set[str] = field(default_factory=set)

    def explain(self, verdicts: dict[str, Verdict]) -> None:
        """Call it after scale-down, which takes any node that has no reason to stay."""
        for name, reasons in self.passed_over.items():
            if not verdicts[name].unneeded:
                verdicts[name].reasons += [each for each in reasons if each not in verdicts[name].reasons]
        for name, reasons in self.waits.items():
            if (verdict := verdicts[name]).unneeded:
                verdict.next_in_line = name in self.expiring
            else:
                verdict.due, verdict.disruption, verdict.reasons = EXPENSIVE, EXPENSIVE.reason, reasons


def carried_over(context: PlanContext, replacing: Replacing) -> ExpensiveNodes:
    """One unused successor may be a tie between zones that the cloud broke otherwise. A second bars its group."""
    previous, settings, now = context.previous.expensive, context.settings, context.now
    has_room = any(each.verdict.disruption is DisruptionReason.EXPENSIVE for each in replacing.ready)
    wasted = set() if has_room else set(previous.wasted)
    barred = replacing.unfit_groups | (wasted & replacing.wasted_groups)
    unfit = {group: until for group, until in previous.unfit_until.items() if until > now}
    unfit |= dict.fromkeys(barred, now + settings.node_group_backoff_reset_timeout)
    is_unbroken = delays.is_unbroken(context.previous, settings, now)
    kept = previous if is_unbroken else ExpensiveNodes(advanced=previous.advanced)
    return replace(kept, unfit_until=unfit, wasted=sorted(wasted | replacing.wasted_groups))


def blockers(candidate: Candidate) -> list[Reason]:
    return [reason for reason in candidate.verdict.reasons if reason.code is not Code.UTILIZED]


class Chooser:
    """Writes what it decides in `result`, and in the verdicts."""

    def __init__(self, state: PlanState, eligibility: Eligibility, replacing: Replacing) -> None:
        self._state, self._eligibility = state, eligibility
        self._context = context = state.context
        settings = context.settings
        self.result = Expensive(memory=carried_over(context, replacing))
        self._deadline = math.inf if context.preview else context.stopwatch() + settings.scale_down_simulation_timeout
        self._movable = list(filter(self._is_movable, eligibility.candidates))
        self.result.expiring = state.due.next_in_line - state.due.were_expensive
        for name in state.due.were_expensive:
            eligibility.verdicts[name].next_in_line = False

    def _begin(self, wave: Wave) -> None:
        state, context, result = self._state, self._context, self.result
        change = f"adding {len(wave.successors)} node(s) for {wave.new_price / wave.old_price:.0%} of what is removed"
        due = Due(EXPENSIVE.reason, f"{EXPENSIVE.why}, {change if wave.successors else 'with no new node'}")
        for candidate, moves in wave.moves.items():
            verdict = candidate.verdict
            # The loop would leave it to scale-down.
            is_unneeded = context.preview and not verdict.reasons and all(name in context.nodes for _, name in moves)
            if not is_unneeded:
                verdict.due, verdict.disruption, verdict.next_in_line = due, due.reason, True
            verdict.unneeded, verdict.moves = True, moves
            verdict.reasons = [] if context.preview else [WAITING]
            state.minimums.remove(verdict.node)
        self._eligibility.candidates = [each for each in self._eligibility.candidates if each not in wave.moves]
        for successor in wave.successors:
            state.supply.limits.add(successor.group, 1)
            state.minimums.add(successor.capacity if context.preview else {})
        moved = {each.name for each in wave.moves if context.preview}
        names = [each.name for each in wave.moves if each.verdict.due]
        if names:
            scale_ups = state.supply.order(wave.successors, f"to replace {few(names)} ({due.reason})")
            old_nodes = [self._eligibility.verdicts[name] for name in names]
            result.replacements.append(
                ReplacementPlan(None, old_nodes, wave.successors, scale_ups, awaits_successors=bool(scale_ups))
            )
        replaced = (each.verdict for each in wave.moves if each.verdict.due)
        result.kept += hold_room(replaced, moved, context, state.simulation)
        result.kept += [(name, holds_room_for(names)) for name in wave.slack]

    def _is_movable(self, candidate: Candidate) -> bool:
        """One that was chosen keeps its timer through a passing obstacle, such as a PDB that a wave has used up."""
        verdict, state = candidate.verdict, self._state
        if verdict.disruption not in IN_SERVICE or state.reserved.statuses[candidate.name] is not NodeStatus.READY:
            return False
        if not verdict.group:
            return False
        if verdict.price.hourly is None:
            self.result.passed_over[candidate.name] = [price_unknown(verdict.price)]
            return False
        # Chosen now, it would repel pods and keep the nodes that it fills, perhaps for days.
        soon = self._context.now + self._context.settings.scale_down_unneeded_time
        if distant := [each for each in candidate.waits if each.until is None or each.until > soon]:
            self.result.passed_over[candidate.name] = distant
            return False
        was_chosen = verdict.node.uid in self.result.memory.since and not self._context.preview
        if any(not was_chosen or not often_passes(reason.code) for reason in blockers(candidate)):
            return False
        lack = [*state.minimums.objections(verdict.node), *unmodelled(candidate.reschedulable, state.simulation)]
        lack += [about(pod, Code.WAITING_FOR_JOBS, "is left to finish first") for pod in candidate.pods.jobs[:1]]
        self.result.passed_over[candidate.name] = lack or [self._too_small]
        return not lack

    @cached_property
    def _too_small(self) -> Reason:
        share = f"{self._context.settings.min_replacement_saving * 100:.4g}%"
        return Reason(
            Code.SAVING_TOO_SMALL, f"no replacement was found that would save {share} of the old nodes' price"
        )

    def _market(self) -> Market:
        state, context = self._state, self._context
        like_for_like = LikeForLike(context, (), state.simulation)
        offers = find_offers(state.supply, like_for_like, self.result.memory.unfit_until)
        others = self.result.expiring | state.due.successors.keys() | context.in_flight.forced.keys()
        others |= {each.name for each in self._eligibility.candidates if each.is_only_headroom}
        ready = (name for name in state.reserved.statuses.named(NodeStatus.READY) if name not in others)
        # Scale-down is planned later, and a wave must not use up what the cluster's minimums can spare for it.
        state = state._replace(minimums=state.minimums.copy())
        for each in () if context.preview else filter(self._is_unneeded, self._eligibility.candidates):
            state.minimums.subtract(each.verdict.node)
        return Market(state, like_for_like, offers, state.simulation.node_set(ready), self._is_late)

    def _is_late(self) -> bool:
        return self._context.is_hurried() or self._context.stopwatch() > self._deadline

    def _is_unneeded(self, candidate: Candidate) -> bool:
        """Then scale-down removes it, and needs no replacement slot."""
        return candidate.verdict.node.uid in self._context.previous.unneeded_since
