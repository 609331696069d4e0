"""A plan's nodes, counted by group and by zone."""

from collections import Counter
from typing import NamedTuple

from cli.plan_groups import NO_MAXIMUM
from cli.plan_new_nodes import added_by_group, successors_without_node
from ebbtide.planner.inputs import NodeGroups
from ebbtide.planner.reasons import Code
from ebbtide.planner.results import Plan, Verdict


class GroupTotal(NamedTuple):
    """An entry of `groups` in the JSON, with the same names. The group is None for the nodes that are in none."""

    group: str | None
    min_size: int | None
    max_size: int | None
    before: int
    # What is under way already, and what the plan adds to that.
    leaving: int
    upcoming: int
    remove: int
    add: int
    after: int


def is_leaving(verdict: Verdict, plan: Plan) -> bool:
    """Whether the node's removal has begun, and the plan does not call it off."""
    has_begun = any(reason.code is Code.BEING_DELETED for reason in verdict.reasons)
    return has_begun and verdict.node.uid not in plan.cancellations


def nodes_by_group(plan: Plan, node_groups: NodeGroups) -> list[GroupTotal]:
    before = Counter(verdict.group for verdict in plan.verdicts)
    leaving = Counter(verdict.group for verdict in plan.verdicts if is_leaving(verdict, plan))
    going = Counter(verdict.group for verdict in plan.verdicts if verdict.unneeded)
    added = added_by_group(plan)
    totals = []
    for name in sorted(node_groups.by_id.keys() | before.keys(), key=lambda name: (not name, name)):
        least = most = None
        if (group := node_groups.by_id.get(name)) and not group.unreadable:
            least, most = group.min_size, None if group.max_size == NO_MAXIMUM else group.max_size
        upcoming, add = plan.upcoming.get(name, 0), added[name]
        after = before[name] - leaving[name] - going[name] + upcoming + add
        totals.append(
            GroupTotal(name or None, least, most, before[name], leaving[name], upcoming, going[name], add, after)
        )
    return totals


def nodes_by_zone(plan: Plan) -> list[tuple[str, int, int]]:
    """Each zone, with its nodes before and after the removals and replacements."""
    before = Counter(verdict.node.zone for verdict in plan.verdicts)
    going = Counter(verdict.node.zone for verdict in plan.verdicts if verdict.unneeded or is_leaving(verdict, plan))
    coming = Counter(each.zone for each in successors_without_node(plan))
    return [(zone, before[zone], before[zone] - going[zone] + coming[zone]) for zone in sorted(before | coming)]
