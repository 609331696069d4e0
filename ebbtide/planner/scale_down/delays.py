"""What an unneeded node waits for before it is due: its unneeded time, cooldowns and the pause switch."""

from collections.abc import Iterator

from ebbtide.planner.context import PlanContext
from ebbtide.planner.group_options import option
from ebbtide.planner.inputs import InFlight
from ebbtide.planner.memory import Memory
from ebbtide.planner.reasons import Code, Reason, about
from ebbtide.planner.results import ScaleUpPlan
from ebbtide.planner.scale_down.candidates import Candidate
from ebbtide.settings import Settings

# What each running cooldown follows and when it ends, by group; "" is the whole cluster.
Cooldowns = dict[str, tuple[str, float]]

# Unneeded time lasts across a restart, but not across a gap between plans in which a node could have been needed.
# The gap may be as long as the unneeded time itself, within these bounds, or a few scans.
LEAST_GAP_SECONDS, LONGEST_GAP_SECONDS = 30.0, 180.0
LONGEST_GAP_SCANS = 5


def find_cooldowns(in_flight: InFlight, new: list[ScaleUpPlan], settings: Settings, now: float) -> Cooldowns:
    events = [(scale_up.group, "a scale-up", now + settings.scale_down_delay_after_add) for scale_up in new]
    for group, last in in_flight.history.items():
        for what, at, delay in (
            ("a scale-up", last.scaled_up, settings.scale_down_delay_after_add),
            ("a deletion", last.scaled_down, settings.scale_down_delay_after_delete),
            ("a failed deletion", last.failed, settings.scale_down_delay_after_failure),
        ):
            if at is not None and delay > 0:
                events.append((group, what, at + delay))
    running = sorted((event for event in events if event[2] > now), key=lambda event: event[2])
    return {group if settings.scale_down_delay_type_local else "": (what, until) for group, what, until in running}


def is_unbroken(previous: Memory, settings: Settings, now: float) -> bool:
    """Whether the last plan is recent enough for its timers to run on."""
    allowed = min(max(settings.scale_down_unneeded_time, LEAST_GAP_SECONDS), LONGEST_GAP_SECONDS)
    return now - previous.planned_at <= max(allowed, LONGEST_GAP_SCANS * settings.scan_interval)


def unneeded_since(unneeded: list[Candidate], previous: Memory, settings: Settings, now: float) -> dict[str, float]:
    """By node UID."""
    since = previous.unneeded_since if is_unbroken(previous, settings, now) else {}
    return {uid: min(since.get(uid, now), now) for uid in (candidate.verdict.node.uid for candidate in unneeded)}


def delays_of(
    candidate: Candidate, since: float, cooldowns: Cooldowns, context: PlanContext
) -> Iterator[tuple[Reason, float | None]]:
    """Each thing that the node still waits for, with its end if that is known."""
    yield from ((reason, None) for reason in candidate.waits)
    if candidate.is_tainted and (jobs := candidate.pods.jobs):
        yield about(jobs[0], Code.WAITING_FOR_JOBS, f"is left to finish, as one of {len(jobs)} on the node"), None
    if context.in_flight.paused:
        yield Reason(Code.PAUSED, "scale-down is paused"), None
    if candidate.policy.unneeded_time is None:
        return
    setting, code = candidate.policy.unneeded_time
    seconds = option(context.group(candidate.name), context.settings, setting)
    if context.now < since + seconds:
        yield Reason(code, f"it has been unneeded for less than {seconds:g} s"), since + seconds
    if cooldown := cooldowns.get(candidate.verdict.group) or cooldowns.get(""):
        yield Reason(Code.COOLDOWN, f"scale-down is cooling down after {cooldown[0]}"), cooldown[1]
