"""The status of each node, and the health of the cluster and its groups that follows from it."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from enum import StrEnum

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Node
from ebbtide.planner.accelerators import lacks_gpus
from ebbtide.planner.context import PlanContext
from ebbtide.planner.expected_pools import ExpectedPools
from ebbtide.planner.group_options import option, startup_ends
from ebbtide.planner.inputs import DeletionStage, OpenDeletion
from ebbtide.planner.results import GroupHealth
from ebbtide.providers.base import Group, instance_key
from ebbtide.settings import Settings

SHORTEST_BACKOFF_SECONDS = 30.0
MOST_BACKOFF_DOUBLINGS = 6


class NodeStatus(StrEnum):
    """Whether a node is in service, on its way in, or on its way out."""

    READY = "ready"
    # Young, and not ready yet.
    STARTING = "starting"
    UNREADY = "unready"
    # Being drained, or drained and waiting for its cloud call. Its deletion can still be cancelled.
    DRAINING = "draining"
    # Tainted, with its pods left running until its Jobs end. Each plan checks afresh that it is unneeded.
    AWAITING_JOBS = "awaiting_jobs"
    # Its deletion was cancelled, so it has room for pending pods.
    ROLLING_BACK = "rolling_back"
    # Being deleted, or tainted for that by somebody else.
    DELETING = "deleting"


CANCELLABLE = (NodeStatus.DRAINING, NodeStatus.AWAITING_JOBS)


class NodeStatuses(dict[str, NodeStatus]):
    """The status of every node, by name. A phase that changes one returns a copy."""

    def named(self, *statuses: NodeStatus) -> list[str]:
        return [name for name, status in self.items() if status in statuses]


@dataclass(frozen=True)
class Health:
    """How many nodes and instances are in each state."""

    cluster: GroupHealth
    groups: dict[str, GroupHealth]
    # By `instance_key`: when each instance that has no node was first seen so.
    unregistered_since: dict[str, float]


def backoff_seconds(settings: Settings, failures: int = 1) -> float:
    """How long a node is left alone after its deletion failed or was cancelled."""
    first = max(settings.unremovable_node_recheck_timeout, SHORTEST_BACKOFF_SECONDS)
    return first * (1 << min(max(failures - 1, 0), MOST_BACKOFF_DOUBLINGS))


def is_startup_taint(key: str, settings: Settings) -> bool:
    prefixes = (*keys.STARTUP_TAINT_PREFIXES, *settings.startup_taint_prefix)
    return key in settings.startup_taint or key.startswith(prefixes)


def is_ready(node: Node, settings: Settings) -> bool:
    return node.ready and not any(is_startup_taint(taint.key, settings) for taint in node.taints)


def failed_to_start(node: Node, group: Group | None, settings: Settings, now: float) -> bool:
    """Whether the node was not ready when its start-up time ended, and has not been since."""
    return not is_ready(node, settings) and node.ready_changed <= startup_ends(node, group, settings) <= now


def is_failed_purchase(node: Node, context: PlanContext) -> bool:
    is_ours = instance_key(node.provider_id) in context.in_flight.bought
    return is_ours and failed_to_start(node, context.group(node.name), context.settings, context.now)


def classify_nodes(context: PlanContext) -> NodeStatuses:
    node_groups, settings = context.node_groups, context.settings
    # A Node can register after the call for its instance, and the cloud may not show that call yet.
    stages = (DeletionStage.DELETING, DeletionStage.TERMINATING)
    called = {instance_key(each.instance_id) for each in context.in_flight.deletions if each.stage in stages}
    pools = ExpectedPools(context)

    def lacks_devices(node: Node) -> bool:
        return lacks_gpus(node, node_groups, context.devices.slices(node.name)) or pools.is_awaited(node)

    def status_of(node: Node, deletion: OpenDeletion | None) -> NodeStatus:
        if node.deleting or node.name in node_groups.dying or instance_key(node.provider_id) in called:
            return NodeStatus.DELETING
        if deletion and deletion.stage.is_cancellable:
            return NodeStatus.AWAITING_JOBS if deletion.stage is DeletionStage.AWAITING_JOBS else NodeStatus.DRAINING
        if deletion and deletion.stage is DeletionStage.ROLLING_BACK:
            return NodeStatus.ROLLING_BACK
        if deletion or any(taint.key == keys.HARD_TAINT for taint in node.taints):
            return NodeStatus.DELETING
        ready = is_ready(node, settings)
        if context.is_new(node) and (not ready or lacks_devices(node)):
            return NodeStatus.STARTING
        return NodeStatus.READY if ready else NodeStatus.UNREADY

    return NodeStatuses({name: status_of(node, context.deletions.get(name)) for name, node in context.nodes.items()})


def assess_health(context: PlanContext, statuses: NodeStatuses) -> Health:
    settings, now, groups = context.settings, context.now, context.node_groups.by_id
    registered = {instance_key(node.provider_id) for node in context.nodes.values()}
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for name, status in statuses.items():
        counts[context.group_id(name)][status] += 1
    for name in statuses.named(NodeStatus.UNREADY):
        counts[context.group_id(name)]["never_ready"] += is_failed_purchase(context.nodes[name], context)
    since, before = {}, context.previous.unregistered_since
    if any(group.unreadable for group in groups.values()):
        # A group that fails to be read now and then must not keep its instances young for ever.
        listed = {key for group in groups.values() for key in group.instances}
        since = {key: at for key, at in before.items() if key not in listed and key not in registered}
    for group in groups.values():
        limit = option(group, settings, "max_node_provision_time")
        for key in (key for key in group.living() if key not in registered):
            since[key] = min(before.get(key, now), now)
            is_late = now > since[key] + limit
            counts[group.id]["long_unregistered" if is_late else "unregistered"] += 1
            counts[group.id]["never_registered"] += is_late and key in context.in_flight.bought
    total = sum(counts.values(), Counter[str]())
    # A failed purchase is a fault of its group. Only nodes that stop working suggest an outage.
    cluster = _health(total, total[NodeStatus.UNREADY] - total["never_ready"], _nodes(total), settings)
    by_group = {group.id: _group_health(counts[group.id], group, settings) for group in groups.values()}
    return Health(cluster, by_group, since)


def _nodes(count: Counter[str]) -> int:
    return sum(count[status] for status in NodeStatus)


def _group_health(count: Counter[str], group: Group, settings: Settings) -> GroupHealth:
    # Instances that never became nodes count too, or a group with a broken image would grow to its maximum.
    broken = count[NodeStatus.UNREADY] + count["long_unregistered"]
    whole = _nodes(count) + count["unregistered"] + count["long_unregistered"]
    # The failed purchases that the minimum keeps can only go once the group has grown.
    failed = count["never_ready"] + count["never_registered"]
    kept = min(failed, max(group.min_size - (whole - failed), 0))
    return _health(count, broken - kept, whole, settings)


def _health(count: Counter[str], broken: int, whole: int, settings: Settings) -> GroupHealth:
    is_few = broken <= settings.ok_total_unready_count or broken * 100 <= settings.max_total_unready_percentage * whole
    return GroupHealth(
        ready=count[NodeStatus.READY] + count[NodeStatus.ROLLING_BACK],
        unready=count[NodeStatus.UNREADY],
        starting=count[NodeStatus.STARTING],
        leaving=sum(count[status] for status in (*CANCELLABLE, NodeStatus.DELETING)),
        unregistered=count["unregistered"],
        long_unregistered=count["long_unregistered"],
        healthy=is_few,
    )
