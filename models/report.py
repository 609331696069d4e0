"""What the last loop saw and decided, stored for commands that have only the database. New fields need defaults."""

from collections import Counter
from collections.abc import Container
from itertools import islice

from msgspec import Struct

from ebbtide.planner.inputs import NodeGroups
from ebbtide.planner.memory import Memory
from ebbtide.planner.reasons import Code
from ebbtide.planner.results import BufferReport, GroupHealth, Plan
from ebbtide.providers.base import Group, GroupOptions, Instance, instance_key

_UNHELPED_PODS = 50
_UNREGISTERED_INSTANCES = 1000


class NodeReport(Struct, omit_defaults=True, gc=False):
    uid: str
    group: str = ""
    utilization: float = 0.0
    unneeded_since: float | None = None
    # Codes and messages.
    reasons: list[tuple[str, str]] = []
    # When the disruption windows of all its pods are next open, if they are not now.
    window_opens: float | None = None
    # The disruption reason for which it is due for replacement, and the words for that.
    due: str = ""
    why_due: str = ""
    # It is due, or soon will be.
    next_in_line: bool = False
    # The cloud is deleting its instance.
    dying: bool = False
    # Its instance's `drift`.
    drift: str = ""
    hourly_price: float | None = None


class GroupReport(Struct, omit_defaults=True):
    """With the nodes' reports, this is all that a plan needs of the provider's `Group`."""

    id: str
    min_size: int
    max_size: int
    target_size: int
    health: GroupHealth
    unneeded: int = 0
    unreadable: str = ""
    options: GroupOptions | None = None
    launch_error: str = ""
    launch_error_at: float = 0.0
    hold: str = ""
    surge: int = 0
    drift_error: str = ""
    # Why its drifted nodes are not being replaced, if that has stopped.
    drift_stopped: str = ""
    # The other instances follow from the nodes, and would double the size of the report.
    without_node: list[Instance] = []

    def as_group(self, instances: dict[str, Instance]) -> Group:
        return Group(
            id=self.id,
            min_size=self.min_size,
            max_size=self.max_size,
            target_size=self.target_size,
            instances=instances,
            options=self.options or GroupOptions(),
            launch_error=self.launch_error,
            launch_error_at=self.launch_error_at,
            unreadable=self.unreadable,
            hold=self.hold,
            surge=self.surge,
            drift_error=self.drift_error,
        )


class InstanceReport(Struct, gc=False):
    id: str
    group: str
    why: str


class Report(Struct):
    nodes: dict[str, NodeReport] = {}
    groups: list[GroupReport] = []
    health: GroupHealth = GroupHealth()
    # What each running cooldown follows and when it ends, by group; "" is the whole cluster.
    cooldowns: dict[str, tuple[str, float]] = {}
    pending_pods: int = 0
    # For the first of the pending pods that get no node: a message for each group.
    unhelped: dict[str, dict[str, str]] = {}
    # The first of the instances that stay although they have had no node for the provision time.
    unregistered: list[InstanceReport] = []
    buffers: list[BufferReport] = []


def unneeded_nodes(plan: Plan) -> Counter[str]:
    """By group. An old node whose pods have room could go too, but only because that room is being added for it."""
    return Counter(verdict.group for verdict in plan.verdicts if verdict.unneeded and not verdict.due)


def stopped_by_drift(plan: Plan) -> dict[str, str]:
    """The groups whose drifted nodes stay because a successor was born drifted, each with the message."""
    # A node that is due has this code for another group, in which it may not get a successor.
    reasons = ((verdict.group, reason) for verdict in plan.verdicts if not verdict.due for reason in verdict.reasons)
    return {group: reason.message for group, reason in reasons if reason.code is Code.SUCCESSOR_DRIFTED}


def report_of(plan: Plan, node_groups: NodeGroups, memory: Memory) -> Report:
    unneeded, stopped = unneeded_nodes(plan), stopped_by_drift(plan)
    registered = {instance_key(verdict.node.provider_id) for verdict in plan.verdicts}
    staying = (InstanceReport(each.id, each.group, each.why) for each in plan.unregistered if not each.disruption)
    drifts = {key: each.drift for group in node_groups.by_id.values() for key, each in group.instances.items()}
    return Report(
        unregistered=list(islice(staying, _UNREGISTERED_INSTANCES)),
        nodes={
            verdict.node.name: NodeReport(
                uid=verdict.node.uid,
                group=verdict.group,
                utilization=round(verdict.utilization, 4),
                unneeded_since=memory.unneeded_since.get(verdict.node.uid),
                due=verdict.due.reason.value if verdict.due else "",
                why_due=verdict.due.why if verdict.due else "",
                next_in_line=verdict.next_in_line,
                reasons=[(reason.code.value, reason.message) for reason in verdict.reasons],
                window_opens=next((each.until for each in verdict.reasons if each.code is Code.OUTSIDE_WINDOW), None),
                dying=verdict.node.name in node_groups.dying,
                drift=drifts.get(instance_key(verdict.node.provider_id), ""),
                hourly_price=verdict.price.hourly,
            )
            for verdict in plan.verdicts
        },
        groups=[
            _group_report(group, plan, unneeded[group.id], stopped.get(group.id, ""), registered)
            for group in node_groups.by_id.values()
        ],
        health=plan.cluster_health,
        buffers=plan.buffers,
        cooldowns=plan.cooldowns,
        pending_pods=len(plan.unhelped.keys() | plan.expected.keys()),
        unhelped={
            pod: {group: reason.message for group, reason in reasons.items()}
            for pod, reasons in islice(plan.unhelped.items(), _UNHELPED_PODS)
        },
    )


def _group_report(group: Group, plan: Plan, unneeded: int, stopped: str, registered: Container[str]) -> GroupReport:
    return GroupReport(
        id=group.id,
        min_size=group.min_size,
        max_size=group.max_size,
        target_size=group.target_size,
        health=plan.group_health.get(group.id, GroupHealth()),
        unneeded=unneeded,
        unreadable=group.unreadable,
        options=None if group.options == GroupOptions() else group.options,
        launch_error=group.launch_error,
        launch_error_at=group.launch_error_at,
        hold=group.hold,
        surge=group.surge,
        drift_error=group.drift_error,
        drift_stopped=stopped,
        # Sorted, so that a cloud which lists them in another order each time causes no write.
        without_node=[group.instances[key] for key in sorted(key for key in group.instances if key not in registered)],
    )
