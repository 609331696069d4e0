"""Reduces a plan to the report that `status` and `explain` read."""

from collections import Counter
from itertools import islice

from ebbtide.planner.inputs import NodeGroups
from ebbtide.planner.memory import Memory
from ebbtide.planner.results import GroupHealth, Plan
from models.report import GroupReport, NodeReport, Report

_UNHELPED_PODS = 50


def report_of(plan: Plan, node_groups: NodeGroups, memory: Memory) -> Report:
    unneeded = Counter(verdict.group for verdict in plan.verdicts if verdict.unneeded)
    return Report(
        nodes={
            verdict.node.name: NodeReport(
                uid=verdict.node.uid,
                group=verdict.group,
                utilization=round(verdict.utilization, 4),
                unneeded_since=memory.unneeded_since.get(verdict.node.uid),
                reasons=[(reason.code.value, reason.message) for reason in verdict.reasons],
            )
            for verdict in plan.verdicts
        },
        groups=[
            GroupReport(
                id=group.id,
                min_size=group.min_size,
                max_size=group.max_size,
                target_size=group.target_size,
                health=plan.group_health.get(group.id, GroupHealth()),
                unneeded=unneeded[group.id],
                unreadable=group.unreadable,
            )
            for group in node_groups.by_id.values()
        ],
        health=plan.cluster_health,
        cooldowns=plan.cooldowns,
        pending_pods=len(plan.unhelped.keys() | plan.expected.keys()),
        unhelped={
            pod: {group: reason.message for group, reason in reasons.items()}
            for pod, reasons in islice(plan.unhelped.items(), _UNHELPED_PODS)
        },
    )
