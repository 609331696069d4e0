"""When an unneeded node is due: dwell, cooldowns and the pause switch."""

from collections.abc import Iterator

from ebbtide.planner.candidates import Candidate
from ebbtide.planner.draft import Draft
from ebbtide.planner.model import Cause
from ebbtide.planner.reasons import Code, Reason
from ebbtide.planner.standing import option

# Dwell lasts across a restart, but not across a gap in which a node could have been needed unseen.
# The gap may be as long as the dwell itself, within these bounds, or a few scans.
LEAST_GAP_SECONDS, LONGEST_GAP_SECONDS = 30.0, 180.0
LONGEST_GAP_SCANS = 5


def note_cooldowns(draft: Draft) -> None:
    settings, now = draft.settings, draft.now
    events = [
        (increase.group, "a scale-up", now + settings.scale_down_delay_after_add) for increase in draft.plan.increases
    ]
    for group, history in draft.flight.history.items():
        for what, at, delay in (
            ("a scale-up", history.grown, settings.scale_down_delay_after_add),
            ("a deletion", history.shrunk, settings.scale_down_delay_after_delete),
            ("a failed deletion", history.failed, settings.scale_down_delay_after_failure),
        ):
            if at is not None and delay > 0:
                events.append((group, what, at + delay))
    for group, what, until in sorted(events, key=lambda event: event[2]):
        if until > now:
            draft.plan.cooldowns[group if settings.scale_down_delay_type_local else ""] = what, until


def due_now(unneeded: list[Candidate], draft: Draft) -> list[Candidate]:
    """Carry each node's dwell forward, and give those that must still wait their reasons."""
    gap, settings = draft.now - draft.previous.planned_at, draft.settings
    allowed = min(max(settings.scale_down_unneeded_time, LEAST_GAP_SECONDS), LONGEST_GAP_SECONDS)
    watched = gap <= max(allowed, LONGEST_GAP_SCANS * settings.scan_interval)
    since = draft.previous.unneeded_since if watched else {}
    for candidate in unneeded:
        uid = candidate.verdict.node.uid
        draft.memory.unneeded_since[uid] = min(since.get(uid, draft.now), draft.now)
        candidate.verdict.reasons += [*candidate.waits, *_delays(candidate, draft)]
    return [candidate for candidate in unneeded if not candidate.verdict.reasons]


def _delays(candidate: Candidate, draft: Draft) -> Iterator[Reason]:
    verdict = candidate.verdict
    if draft.flight.paused:
        yield Reason(Code.PAUSED, "scale-down is paused")
    if verdict.cause is Cause.REQUESTED:
        return
    setting = "scale_down_unready_time" if verdict.cause is Cause.UNREADY else "scale_down_unneeded_time"
    dwell = option(draft.group(candidate.name), draft.settings, setting)
    ripe = draft.memory.unneeded_since[verdict.node.uid] + dwell
    if draft.now < ripe:
        draft.wake_at(ripe)
        code = Code.NOT_UNREADY_LONG_ENOUGH if verdict.cause is Cause.UNREADY else Code.NOT_UNNEEDED_LONG_ENOUGH
        yield Reason(code, f"it has been unneeded for less than {dwell:g} s")
    if cooldown := draft.plan.cooldowns.get(verdict.group) or draft.plan.cooldowns.get(""):
        draft.wake_at(cooldown[1])
        yield Reason(Code.COOLDOWN, f"scale-down is cooling down after {cooldown[0]}")
