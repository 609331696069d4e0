"""`ebbtide status`: the last loop, the groups, the work in flight and what it waits for, and recent trouble."""

import argparse
from collections import Counter

from cli import headroom, money, output
from cli.operators import due_nodes, options, progress, replacement_views, steering, views
from cli.operators.opening import open_database
from cli.operators.times import exact, span, stamp
from cli.operators.views import scale_up_waits_for, state
from cli.output import Cell, Screen, Styled, counted
from ebbtide.planner.reasons import PROTECTIONS
from ebbtide.settings import Settings
from ebbtide.windows import next_opening, parse_windows
from models import overview
from models.node_requests import DONE, GIVEN_UP, Stage, verb_of
from models.overview import Overview
from models.report import GroupReport
from models.set_progress import SetProgress
from models.states import Mode, State
from models.tables import Loop

add_arguments = options.add_output


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    with open_database(settings) as database, database.read() as tx:
        seen = overview.read(tx)
    if arguments.output == "json":
        output.write_json(_as_json(seen))
    else:
        screen = Screen()
        _show_loops(screen, seen)
        _show_groups(screen, seen)
        _show_replacements(screen, seen)
        _show_work(screen, seen)
        due_nodes.show(screen, seen)
        headroom.show(screen, seen.report.buffers)
        screen.short_section("Nodes held back for their workloads", ["node", "reason", "why"], _held(seen))
        strays = [(each.id, each.group, each.why) for each in seen.report.unregistered]
        screen.short_section("Instances that have no node", ["instance", "group", "why it stays"], strays)
        _show_recent(screen, seen)
    return 0


def _cooldowns(seen: Overview) -> list[tuple[str, str, float]]:
    return [(group, cause, ends) for group, (cause, ends) in seen.report.cooldowns.items() if ends > seen.now]


def _window_opens(seen: Overview) -> float | None:
    """The next opening of --disruption-window, or None while it is open."""
    windows = [window for text in seen.windows for window in parse_windows(text)]
    opens = next_opening([windows], seen.now) if windows else None
    return None if opens == seen.now else opens


def _held(seen: Overview) -> list[tuple[str, str, str]]:
    nodes = seen.report.nodes.items()
    return [(name, code, message) for name, node in nodes for code, message in node.reasons if code in PROTECTIONS]


def _bill(seen: Overview) -> tuple[float | None, int]:
    """The hourly price of the nodes that have one, or None if none has; and how many have none."""
    prices = [node.hourly_price for node in seen.report.nodes.values() if node.hourly_price is not None]
    return round(sum(prices), 6) if prices else None, len(seen.report.nodes) - len(prices)


def _as_json(seen: Overview) -> dict[str, object]:
    return {
        "time": exact(seen.now),
        "loops": [
            {
                "dry_run": loop.mode is Mode.DRY_RUN,
                "running": loop.lease_expires_at > seen.now,
                "holder": loop.holder,
                "planned_at": exact(loop.planned_at),
                "age_seconds": None if loop.planned_at is None else round(seen.now - loop.planned_at, 3),
                "error": loop.error,
                "nodes": loop.node_count,
                "pods": loop.pod_count,
            }
            for loop in seen.loops
        ],
        "paused": seen.paused,
        "growth_paused": seen.scale_up_paused,
        "pause": steering.as_json(seen.pause) if seen.pause else None,
        "paused_until": exact(seen.pause_ends),
        "disruption_windows": seen.windows,
        "next_opening": exact(_window_opens(seen)),
        "held": [{"node": node, "code": code, "message": message} for node, code, message in _held(seen)],
        "unregistered": [
            {"instance": each.id, "group": each.group, "message": each.why} for each in seen.report.unregistered
        ],
        "healthy": seen.report.health.healthy,
        "pending_pods": seen.report.pending_pods,
        "bill": dict(zip(("hourly", "unpriced_nodes"), _bill(seen), strict=True)),
        "groups": [
            {
                "id": group.id,
                "min": group.min_size,
                "max": group.max_size,
                "target": group.target_size,
                "ready": group.health.ready,
                "unready": group.health.unready,
                "unregistered": group.health.unregistered,
                "long_unregistered": group.health.long_unregistered,
                "unneeded": group.unneeded,
                "healthy": group.health.healthy,
                "backoff_until": exact(seen.backoffs.get(group.id)),
                "error": group.unreadable,
                "drift_stopped": group.drift_stopped,
            }
            for group in seen.report.groups
        ],
        "buffers": headroom.as_json(seen.report.buffers),
        "cooldowns": [
            {"group": g or None, "after": cause, "until": exact(ends)} for g, cause, ends in _cooldowns(seen)
        ],
        "deletions": [views.deletion_json(row) for row in seen.deletions],
        "scale_ups": [views.scale_up_json(row) for row in seen.scale_ups],
        "node_replacements": [replacement_views.as_json(each) for each in seen.replacements],
        **due_nodes.as_json(seen),
        "requests": [steering.as_json(row) for row in seen.requests],
        "sets": [progress.as_json(each) for each in seen.sets],
        "rebalancing": [views.eviction_json(row) for row in seen.rebalancing],
        "failures": [views.failure_json(row) for row in seen.failures],
    }


def _show_loops(screen: Screen, seen: Overview) -> None:
    if not seen.loops:
        screen.line(
            Styled("No loop has run yet.", "bold yellow"), " If one is up, `ebbtide doctor` says what holds it."
        )
    for loop in seen.loops:
        _show_loop(screen, loop, seen.now)
    _show_bill(screen, *_bill(seen))
    if seen.paused:
        what = "Paused, growth too" if seen.scale_up_paused else "Paused (growth goes on)"
        pause = seen.pause
        since = f" since {stamp(pause.at)}, by {pause.actor}: {pause.reason or pause.action}" if pause else ""
        screen.line(Styled(what, "bold yellow"), f" until {stamp(seen.pause_ends)}," if seen.pause_ends else "", since)
    if seen.windows:
        opens = _window_opens(seen)
        now = "open" if opens is None else f"closed; the next opening is at {stamp(opens)}, in {span(opens - seen.now)}"
        screen.line(Styled("Disruption window: ", "bold"), f"{'; '.join(seen.windows)} is {now}")
    if not seen.report.health.healthy:
        screen.line(Styled("Too many nodes are unready, so nothing is scaled.", "bold red"))
    if seen.report.pending_pods:
        screen.line(f"{counted(seen.report.pending_pods, 'pod')} pending; `ebbtide explain NAMESPACE/POD` says why.")


def _show_loop(screen: Screen, loop: Loop, now: float) -> None:
    name = "Dry-run loop (changes nothing)" if loop.mode is Mode.DRY_RUN else "Loop"
    if loop.lease_expires_at > now:
        lease = Styled(f"running as {loop.holder}", "green")
    else:
        lease = Styled(f"stopped since {stamp(loop.lease_expires_at)}", "bold red")
    plan = "no plan yet"
    if loop.planned_at is not None:
        sizes = f"{counted(loop.node_count, 'node')} and {counted(loop.pod_count, 'pod')}"
        plan = f"last plan {span(now - loop.planned_at)} ago, on {sizes}"
    screen.line(Styled(f"{name}: ", "bold"), lease, f"; {plan}")
    if loop.error:
        screen.line(Styled("Its last pass failed: ", "red"), loop.error, indent=2)


def _show_bill(screen: Screen, hourly: float | None, unpriced: int) -> None:
    if hourly is not None:
        rest = f", without {counted(unpriced, 'node')} whose price is unknown" if unpriced else ""
        screen.line(Styled("Bill: ", "bold"), money.an_hour_and_a_month(hourly), rest)
    elif unpriced:
        screen.line(Styled("Bill: ", "bold"), "unknown, since no node has a price; see --price-file")


def _show_groups(screen: Screen, seen: Overview) -> None:
    rows: list[list[Cell]] = [
        [g.id, g.min_size, g.target_size, g.max_size, g.health.ready, g.health.unready, g.unneeded, _remark(seen, g)]
        for g in seen.report.groups
    ]
    screen.section("Groups", ["group", "min", "target", "max", "ready", "unready", "unneeded", ""], rows)
    rows = [[group or "all", cause, span(ends - seen.now)] for group, cause, ends in _cooldowns(seen)]
    screen.section("Cooldowns", ["group", "after", "left"], rows)


def _remark(seen: Overview, group: GroupReport) -> Styled:
    backoff = seen.backoffs.get(group.id)
    remarks = (
        group.unreadable and f"cannot be read: {group.unreadable}",
        not group.health.healthy and "unhealthy",
        backoff and f"backed off for {span(backoff - seen.now)}",
        group.health.unregistered and f"{group.health.unregistered} unregistered",
        group.health.long_unregistered and f"{group.health.long_unregistered} unregistered past the provision time",
    )
    return Styled("; ".join(remark for remark in remarks if isinstance(remark, str) and remark), "yellow")


def _show_replacements(screen: Screen, seen: Overview) -> None:
    if seen.replacements:
        screen.heading("Replacements in flight")
    for each in seen.replacements:
        row, successors = each.row, replacement_views.successors(each)
        rest = f", begun {span(seen.now - row.created_at)} ago; successors: {successors}"
        screen.line(f"replacement/{row.id}: ", state(row), rest, indent=2)
        replacement_views.show_old_nodes(screen, each, seen.now, indent=4)


def _show_work(screen: Screen, seen: Overview) -> None:
    rows: list[list[Cell]] = [
        [row.id, row.node_name, row.node_group, state(row), span(seen.now - row.state_since), views.waiting_for(row)]
        for row in seen.deletions
    ]
    screen.section("Deletions in flight", ["id", "node", "group", "state", "for", "waits for"], rows)
    if any(row.state is State.STUCK for row in seen.deletions):
        screen.line("Look a stuck one's instance up in the cloud, then see `ebbtide resolve --help`.", indent=2)
    rows = [
        [row.id, row.node_group, row.delta, state(row), span(seen.now - row.created_at), scale_up_waits_for(row)]
        for row in seen.scale_ups
    ]
    screen.section("Scale-ups in flight", ["id", "group", "adds", "state", "age", "waits for"], rows)
    _show_requests(screen, seen)
    if not (seen.deletions or seen.scale_ups or seen.replacements or seen.requests or seen.sets):
        screen.heading("No deletion or scale-up is in flight.")


def _show_requests(screen: Screen, seen: Overview) -> None:
    answers = [(row, row.target, row.result) for row in seen.requests if not row.parent_id]
    answers += [(each.request, each.title, _set_answer(each)) for each in seen.sets]
    rows = [
        [verb_of(row), nodes, row.actor, span(seen.now - row.at), answer or "no answer yet"]
        for row, nodes, answer in sorted(answers, key=lambda each: each[0].id)
    ]
    screen.section("Requests", ["to", "nodes", "by", "age", "answer"], rows)


def _set_answer(seen: SetProgress) -> str:
    counts = Counter(member.state for member in seen.members if member.state not in (*DONE, *GIVEN_UP))
    rest = ", ".join(f"{counts[stage]:,} {stage}" for stage in Stage if counts[stage])
    waiting = (f"{each.node} is {each.result}" for each in seen.members if each.state is Stage.WAITING)
    return "; ".join(filter(None, (seen.result, rest, next(waiting, ""))))


def _show_recent(screen: Screen, seen: Overview) -> None:
    rows: list[list[Cell]] = [
        [stamp(row.updated_at), f"{row.namespace}/{row.pod_name}", row.node_name, state(row), row.error or row.detail]
        for row in seen.rebalancing
    ]
    screen.section("Recent rebalancing", ["time", "pod", "node", "state", "why"], rows)
    rows = [[stamp(row.at), row.node_name or row.node_group, row.step, row.attempt, row.error] for row in seen.failures]
    screen.section("Recent failures", ["time", "node or group", "step", "attempt", "error"], rows)
