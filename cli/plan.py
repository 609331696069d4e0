"""`ebbtide plan`: everything that could go, what keeps the rest, and what would be added, replaced or moved."""

import argparse
from collections import Counter
from collections.abc import Sequence

from cli import headroom, money, output, plan_bill_text, plan_json, plan_preview, plan_suggestions_output
from cli.output import Cell, Figure, Screen, Styled, counted
from cli.plan_bill import Bill, GroupBill, bill_of
from cli.plan_inputs import Inputs
from cli.plan_lower_bound import lower_bound_of
from cli.plan_new_nodes import new_nodes, successors_without_node
from cli.plan_suggestions import Suggestions, suggestions
from cli.plan_totals import is_leaving, nodes_by_group, nodes_by_zone
from ebbtide.name_lists import few
from ebbtide.planner.due_nodes import EXPENSIVE
from ebbtide.planner.ranking import rank_of
from ebbtide.planner.reasons import Code
from ebbtide.planner.results import Plan, Verdict
from ebbtide.planner.scale_up.templates import comes_with_node
from ebbtide.settings import Settings

Rows = list[Sequence[Cell]]
# Whoever is sent the page can't ask for more.
_REPLANS_FOR_A_PAGE = 3
_MOST_WITHOUT_ROOM = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    plan_preview.add_arguments(parser, "html")
    plan_suggestions_output.add_argument(parser)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    with plan_preview.read_inputs(arguments, settings) as (inputs, _):
        plan = plan_preview.make_preview(inputs)
    bill = bill_of(inputs, plan)
    found = suggestions(
        inputs, plan, arguments.max_replans, at_least=_REPLANS_FOR_A_PAGE * (arguments.output == "html")
    )
    if arguments.output == "table":
        _show(Screen(), inputs, plan, bill, found)
        return 0
    plan_bill_text.warn(inputs, plan, bill)
    if arguments.output == "json":
        output.write_json(
            plan_json.as_json(inputs, plan, bill) | {"suggestions": plan_suggestions_output.as_json(found)}
        )
    else:
        from cli.plan_html import page

        output.write_html(page(inputs, plan, bill, lower_bound_of(inputs, plan, bill), found))
    return 0


def _show(screen: Screen, inputs: Inputs, plan: Plan, bill: Bill, found: Suggestions) -> None:
    _show_nodes(screen, inputs, plan, bill)
    _show_freed(screen, plan)
    plan_bill_text.show(screen, inputs, plan, bill, lower_bound_of(inputs, plan, bill))
    _show_groups(screen, inputs, plan, bill)
    _show_zones(screen, plan)
    _show_replacements(screen, plan, bill)
    _show_impacts(screen, plan)
    _show_blockers(screen, plan)
    plan_suggestions_output.show(screen, found)
    headroom.show(screen, plan.buffers)
    _show_scale_ups(screen, plan)
    _show_pending(screen, plan)
    _show_rebalancing(screen, plan)
    inputs.basis.show(screen)


def _price(hourly: float | None) -> Figure:
    return Figure("unknown" if hourly is None else money.hourly(hourly))


def _price_header(bill: Bill) -> str:
    return "est. price" if bill.is_estimate else "price"


def _show_nodes(screen: Screen, inputs: Inputs, plan: Plan, bill: Bill) -> None:
    pods = Counter(pod.node_name for pod in inputs.snapshot.pods if not pod.finished and not comes_with_node(pod.shape))
    ordered = sorted(plan.verdicts, key=lambda v: (not v.unneeded, not v.group, v.utilization, v.node.name))
    rows: Rows = [
        [v.node.name, v.group or "-", screen.bar(v.utilization), pods[v.node.name], *_outcome(v, plan)] for v in ordered
    ]
    headers = ["node", "group", "utilization", "pods", "verdict", "why"]
    # An estimate says no more of a node than its size does.
    if not bill.is_estimate:
        headers.insert(2, "price")
        prices = (_price(bill.node_prices.get(v.node.name)) for v in ordered)
        rows = [[*row[:2], price, *row[2:]] for row, price in zip(rows, prices, strict=True)]
    screen.table(headers, rows)


def _outcome(verdict: Verdict, plan: Plan) -> tuple[Cell, Cell]:
    due = f"{verdict.due.reason}" if verdict.due else ""
    if verdict.unneeded:
        homeless = sum(not to for _, to in verdict.moves)
        parts = [
            due,
            f"{counted(len(verdict.moves), 'pod')} to move" if verdict.moves else "nothing to move",
            f"{homeless:,} with no room" if homeless else "",
            f"{len(verdict.staying):,} to stay to the end" if verdict.staying else "",
            f"after {Code.WAITING_FOR_JOBS}" if verdict.jobs else "",
        ]
        return Styled("replace" if due else "remove", "bold green"), ", ".join(filter(None, parts))
    codes = ", ".join(dict.fromkeys(reason.code for reason in verdict.reasons))
    if is_leaving(verdict, plan):
        return Styled("leaving", "green"), codes
    return "keep", f"{due}, but {codes}" if due else codes


def _show_freed(screen: Screen, plan: Plan) -> None:
    verdicts = [verdict for verdict in plan.verdicts if not is_leaving(verdict, plan)]
    going = [verdict for verdict in verdicts if verdict.unneeded]
    screen.line()
    if leaving := len(plan.verdicts) - len(verdicts):
        screen.line(f"The removal of {counted(leaving, 'node')} has begun. Of the others:")
    if going:
        coming = successors_without_node(plan)
        freed: Counter[str] = Counter()
        for verdict in going:
            freed.update(verdict.node.capacity or verdict.node.allocatable)
        for successor in coming:
            freed.subtract(successor.capacity)
        changes = {"freeing": _amounts(+freed), "adding": _amounts(-freed)}
        net = ", and ".join(f"{verb} {what}" for verb, what in changes.items() if what) or "with no change in capacity"
        screen.line(
            Styled(f"{len(going):,} of {counted(len(verdicts), 'node')} could go", "bold"),
            f" and {counted(len(coming), 'successor')} would come, {net}" if coming else f", {net}",
            f", by moving {counted(moved, 'pod')}." if (moved := sum(len(v.moves) for v in going)) else ".",
        )
    else:
        screen.line(Styled(f"None of {counted(len(verdicts), 'node')} could go.", "bold"))
    if held := [verdict.node.name for verdict in verdicts if verdict.due and not verdict.unneeded]:
        screen.line(f"Due for replacement, but kept: {few(held)}.")


def _amounts(resources: Counter[str]) -> str:
    """Empty if it has no CPU, memory or GPU."""
    cpu, gib = resources["cpu"] / 1000, round(resources["memory"] / 2**30, 1)
    amounts = [f"{amount:,.10g} {unit}" for amount, unit in ((cpu, "CPU"), (gib, "GiB of memory")) if amount]
    amounts += [f"{amount:,} {name}" for name, amount in sorted(resources.items()) if name.endswith("/gpu")]
    return " and ".join(filter(None, (", ".join(amounts[:-1]), *amounts[-1:])))


def _show_groups(screen: Screen, inputs: Inputs, plan: Plan, bill: Bill) -> None:
    totals = [total._asdict() for total in nodes_by_group(plan, inputs.node_groups)]
    under_way = [column for column in ("leaving", "upcoming") if any(total[column] for total in totals)]
    counts = ["before", *under_way, "remove", "add", "after"]
    rows: Rows = [
        [total["group"] or "-", *(total[column] for column in counts), _bounds(total["min_size"], total["max_size"])]
        for total in totals
    ]
    screen.section("Nodes by group", ["group", *counts, "bounds"], rows)
    dearest = sorted(bill.by_group.items(), key=lambda entry: -entry[1].before)
    rows = [[group or "-", *_monthly(own), "prices missing" * own.is_partial] for group, own in dearest]
    screen.short_section(f"{plan_bill_text.title(bill)} by group, for a month", ["group", "now", "after", ""], rows)


def _monthly(own: GroupBill) -> list[Figure]:
    amounts = own.before, own.after
    return [Figure("unknown" if own.is_partial and not each else money.monthly(each)) for each in amounts]


def _bounds(least: int | None, most: int | None) -> str:
    if least is None:
        return "-"
    return f"{least} or more" if most is None else f"{least} to {most}"


def _show_zones(screen: Screen, plan: Plan) -> None:
    zones = nodes_by_zone(plan)
    if any(zone for zone, _, _ in zones):
        screen.short_section("Nodes by zone", ["zone", "before", "after"], [[zone or "-", *n] for zone, *n in zones])


def _show_replacements(screen: Screen, plan: Plan, bill: Bill) -> None:
    rows: Rows = []
    for verdict in (verdict for each in plan.replacements for verdict in each.old_nodes):
        destinations = list(dict.fromkeys(to for _, to in verdict.moves if to))
        price = _price(bill.node_prices.get(verdict.node.name))
        rows.append([verdict.node.name, price, _why_due(verdict), few(destinations) or "-"])
    screen.short_section("Nodes that it would replace", ["node", _price_header(bill), "why", "its pods go to"], rows)
    rows = [
        [each.name, _price(bill.new_node_prices.get(each.group)), few(each.takes_pods_from) or "-"]
        for each in new_nodes(plan)
        if each.successor
    ]
    screen.short_section("Their successors", ["node", _price_header(bill), "takes pods from"], rows)


def _why_due(verdict: Verdict) -> str:
    """The words for an expensive node add up the whole target, which the bill has done already."""
    if verdict.due is None:
        return ""
    return EXPENSIVE.why if verdict.due.reason is EXPENSIVE.reason else verdict.due.why


def _show_impacts(screen: Screen, plan: Plan) -> None:
    outages = [each for each in plan.impacts if each.reason.code is Code.NO_READY_POD]
    rows: Rows = [[each.reason.subject, few(each.nodes), each.prevention] for each in outages]
    screen.short_section("Workloads that it would leave with no Ready pod", ["workload", "on", "to prevent that"], rows)
    rows = [[each.reason.code, each.reason.message] for each in plan.impacts[len(outages) :]]
    screen.short_section("Workloads that its drains would wait for", ["reason", "what"], rows)


def _show_blockers(screen: Screen, plan: Plan) -> None:
    held: dict[tuple[Code, str], dict[str, None]] = {}
    for verdict in plan.verdicts:
        if not verdict.unneeded and not is_leaving(verdict, plan):
            for reason in verdict.reasons:
                held.setdefault((reason.code, reason.subject), {})[verdict.node.name] = None
    # In a well-packed fleet that is nearly every workload, and their rows would push out all the others.
    if len(homeless := [key for key in held if key[0] is Code.NO_PLACE]) > _MOST_WITHOUT_ROOM:
        names = sorted({name for key in homeless for name in held.pop(key)})
        held[Code.NO_PLACE, counted(len(homeless), "workload")] = dict.fromkeys(names)
    ranked = sorted(held.items(), key=lambda entry: (rank_of(entry[0][0]), -len(entry[1]), entry[0]))
    rows: Rows = [[len(nodes), code, subject or "-", few(list(nodes))] for (code, subject), nodes in ranked]
    title = "What keeps nodes (`ebbtide explain NODE` has the details)"
    screen.short_section(title, ["nodes", "reason", "object", "on"], rows)


def _show_scale_ups(screen: Screen, plan: Plan) -> None:
    rows: Rows = []
    for each in plan.scale_ups:
        sizes = f"{each.size_before} -> {each.size_before + each.delta}"
        rows.append([each.group, each.delta, sizes, few([pod.key for pod in each.pods]) or each.why])
    screen.short_section("Growth that it would ask for", ["group", "add", "size", "for"], rows)


def _show_pending(screen: Screen, plan: Plan) -> None:
    alike: dict[tuple[tuple[str, Code], ...], list[str]] = {}
    for key, reasons in plan.unhelped.items():
        alike.setdefault(tuple((group, reason.code) for group, reason in reasons.items()), []).append(key)
    rows: Rows = []
    for _, keys in sorted(alike.items(), key=lambda entry: (rank_of(entry[0][0][1]), -len(entry[1]))):
        pods = few(keys, 1)
        for reason in plan.unhelped[keys[0]].values():
            rows.append([pods, reason.message])
            pods = ""
    title = "Pending pods that get no node (`ebbtide explain NAMESPACE/POD` has the details)"
    screen.short_section(title, ["pod", "why not"], rows)


def _show_rebalancing(screen: Screen, plan: Plan) -> None:
    rows: Rows = [[each.pod.key, each.pod.node_name, each.to, each.why] for each in plan.rebalance_evictions]
    screen.short_section("Evictions that would rebalance", ["pod", "from", "to", "why"], rows)
