"""`ebbtide plan`: everything that could go, what keeps the rest, and what would be added or moved."""

import argparse
from collections import Counter
from collections.abc import Sequence

from cli import output, plan_preview
from cli.output import Cell, Screen, Styled, counted
from cli.plan_preview import Preview
from ebbtide.planner.ranking import rank_of
from ebbtide.planner.reasons import Code
from ebbtide.planner.results import Plan, Verdict
from ebbtide.settings import Settings

add_arguments = plan_preview.add_arguments

Rows = list[Sequence[Cell]]
_MOST_NAMES = 3


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    snapshot = plan_preview.read_cluster(arguments, settings)
    preview = plan_preview.make_preview(snapshot, arguments, settings)
    plan = preview.plan
    if arguments.output == "json":
        output.write_json(plan_preview.as_json(plan))
        return 0
    screen = Screen()
    _show_nodes(screen, preview)
    _show_freed(screen, plan.verdicts)
    _show_zones(screen, plan)
    _show_impacts(screen, plan)
    _show_blockers(screen, plan.verdicts)
    _show_scale_ups(screen, plan)
    _show_pending(screen, plan)
    _show_rebalancing(screen, plan)
    return 0


def _show_nodes(screen: Screen, preview: Preview) -> None:
    pods = Counter(pod.node_name for pod in preview.snapshot.pods if not pod.finished)
    ordered = sorted(preview.plan.verdicts, key=lambda v: (not v.unneeded, not v.group, v.utilization, v.node.name))
    screen.table(
        ["node", "group", "utilization", "pods", "verdict", "why"],
        ([v.node.name, v.group or "-", screen.bar(v.utilization), pods[v.node.name], *_outcome(v)] for v in ordered),
    )


def _outcome(verdict: Verdict) -> tuple[Cell, Cell]:
    if verdict.unneeded:
        moves = f"{counted(len(verdict.moves), 'pod')} to move" if verdict.moves else "nothing to move"
        return Styled("remove", "bold green"), moves + (f", after {Code.WAITING_FOR_JOBS}" if verdict.jobs else "")
    codes = dict.fromkeys(reason.code for reason in verdict.reasons)
    return "keep", ", ".join(codes)


def _show_freed(screen: Screen, verdicts: Sequence[Verdict]) -> None:
    going = [verdict for verdict in verdicts if verdict.unneeded]
    screen.line()
    if not going:
        screen.line(Styled(f"None of {counted(len(verdicts), 'node')} could go.", "bold"))
        return
    freed: Counter[str] = Counter()
    for verdict in going:
        freed.update(verdict.node.capacity or verdict.node.allocatable)
    amounts = [f"{freed['cpu'] / 1000:,g} CPU", f"{round(freed['memory'] / 2**30, 1):,g} GiB of memory"]
    amounts += [f"{amount:,} {name}" for name, amount in sorted(freed.items()) if name.endswith("/gpu") and amount]
    screen.line(
        Styled(f"{len(going):,} of {counted(len(verdicts), 'node')} could go", "bold"),
        f", freeing {', '.join(amounts[:-1])} and {amounts[-1]}",
        f", by moving {counted(moved, 'pod')}." if (moved := sum(len(v.moves) for v in going)) else ".",
    )


def _show_zones(screen: Screen, plan: Plan) -> None:
    zones = plan_preview.nodes_by_zone(plan)
    if any(zone for zone, _, _ in zones):
        screen.short_section("Nodes by zone", ["zone", "before", "after"], [[zone or "-", *n] for zone, *n in zones])


def _show_impacts(screen: Screen, plan: Plan) -> None:
    outages = [each for each in plan.impacts if each.reason.code is Code.NO_READY_POD]
    rows: Rows = [[each.reason.subject, _few(each.nodes), each.prevention] for each in outages]
    screen.short_section("Workloads that it would leave with no Ready pod", ["workload", "on", "to prevent that"], rows)
    rows = [[each.reason.code, each.reason.message] for each in plan.impacts[len(outages) :]]
    screen.short_section("Workloads that its drains would wait for", ["reason", "what"], rows)


def _show_blockers(screen: Screen, verdicts: Sequence[Verdict]) -> None:
    held: dict[tuple[Code, str], dict[str, None]] = {}
    for verdict in verdicts:
        if not verdict.unneeded:
            for reason in verdict.reasons:
                held.setdefault((reason.code, reason.subject), {})[verdict.node.name] = None
    ranked = sorted(held.items(), key=lambda entry: (rank_of(entry[0][0]), -len(entry[1]), entry[0]))
    rows: Rows = [[len(nodes), code, subject or "-", _few(list(nodes))] for (code, subject), nodes in ranked]
    title = "What keeps nodes (`ebbtide explain NODE` has the details)"
    screen.short_section(title, ["nodes", "reason", "object", "on"], rows)


def _show_scale_ups(screen: Screen, plan: Plan) -> None:
    rows: Rows = []
    for each in plan.scale_ups:
        sizes = f"{each.size_before} -> {each.size_before + each.delta}"
        rows.append([each.group, each.delta, sizes, _few([pod.key for pod in each.pods]) or each.why])
    screen.short_section("Growth that it would ask for", ["group", "add", "size", "for"], rows)


def _show_pending(screen: Screen, plan: Plan) -> None:
    alike: dict[tuple[tuple[str, Code], ...], list[str]] = {}
    for key, reasons in plan.unhelped.items():
        alike.setdefault(tuple((group, reason.code) for group, reason in reasons.items()), []).append(key)
    rows: Rows = []
    for _, keys in sorted(alike.items(), key=lambda entry: (rank_of(entry[0][0][1]), -len(entry[1]))):
        pods = _few(keys, 1)
        for reason in plan.unhelped[keys[0]].values():
            rows.append([pods, reason.message])
            pods = ""
    title = "Pending pods that get no node (`ebbtide explain NAMESPACE/POD` has the details)"
    screen.short_section(title, ["pod", "why not"], rows)


def _show_rebalancing(screen: Screen, plan: Plan) -> None:
    rows: Rows = [[each.pod.key, each.pod.node_name, each.to, each.why] for each in plan.rebalance_evictions]
    screen.short_section("Evictions that would rebalance", ["pod", "from", "to", "why"], rows)


def _few(names: Sequence[str], most: int = _MOST_NAMES) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
