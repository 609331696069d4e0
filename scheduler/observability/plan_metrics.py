"""The gauges that describe the last plan, under Cluster Autoscaler's names."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

from prometheus_client.core import Metric

from ebbtide.cluster.quantity import GIB
from ebbtide.planner.disruption import DisruptionReason
from ebbtide.planner.ranking import Rank, often_passes, rank_of
from ebbtide.planner.reasons import Code, Reason
from ebbtide.planner.results import GroupHealth, Plan, Verdict
from ebbtide.settings import Settings
from models.report import stopped_by_drift, unneeded_nodes
from scheduler.observability.families import gauge, gauges
from scheduler.reconcile.run_once import LoopInputs, LoopResult

CPU_LIMIT, MEMORY_LIMIT, NODE_LIMIT = "CpuResourceLimit", "MemoryResourceLimit", "MaxNodesTotal"
DUE_REASONS = (
    DisruptionReason.INTERRUPTED,
    DisruptionReason.REQUESTED,
    DisruptionReason.DRIFTED,
    DisruptionReason.EXPIRED,
    DisruptionReason.EXPENSIVE,
)
# A pause has a metric of its own, and a simulation that ran out of time goes on in the next plan.
_NOT_BLOCKING = (Code.PAUSED, Code.OUT_OF_TIME)
# One code serves all of the cluster's limits, and its message names the unit or the flag.
_LIMITS = {" cores": CPU_LIMIT, " GiB": MEMORY_LIMIT, "--max-nodes-total": NODE_LIMIT}
_DIRECTIONS = {Code.CLUSTER_MINIMUM: "down", Code.CLUSTER_MAXIMUM: "up"}
_BLOCKED_BY_POD = (Code.NOT_REPLICATED, Code.SYSTEM_POD, Code.NOT_SAFE_TO_EVICT, Code.LOCAL_STORAGE)
_BLOCKED_BY_WORKLOAD = (Code.CONTROLLER_NOT_FOUND, Code.TOO_FEW_REPLICAS, Code.PDB, Code.OVERLAPPING_PDBS)
_BLOCKED_BY_PROTECTION = (
    Code.DO_NOT_DISRUPT,
    Code.LAST_READY,
    Code.PREDECESSOR_NOT_READY,
    Code.REPLACEMENT_NOT_READY,
    Code.RECENTLY_EVICTED,
)
# The values of Cluster Autoscaler 1.36's UnremovableReason.
_OTHER_REASON = 12
_UNREMOVABLE = {
    Code.OPTED_OUT: 1,
    Code.UNREADY_KEPT: 2,
    Code.NO_GROUP: 3,
    Code.NOT_UNNEEDED_LONG_ENOUGH: 4,
    Code.NOT_UNREADY_LONG_ENOUGH: 5,
    **dict.fromkeys((Code.GROUP_MINIMUM, Code.GROUP_HELD), 6),
    Code.ATOMIC_GROUP: 8,
    Code.CLUSTER_MINIMUM: 9,
    Code.BEING_DELETED: 10,
    Code.UTILIZED: 11,
    Code.BACKOFF: 13,
    **dict.fromkeys((Code.NO_PLACE, Code.TIGHT_FIT, Code.UNMODELLED, Code.ZONE_SPREAD), 14),
    **dict.fromkeys(_BLOCKED_BY_POD + _BLOCKED_BY_WORKLOAD + _BLOCKED_BY_PROTECTION, 15),
    Code.UNREADABLE: 16,
    Code.AWAITS_COMPLETION: 18,
}


def collect(done: LoopResult, settings: Settings) -> Iterator[Metric]:
    yield from _cluster(done.plan, done.inputs)
    yield from _limits(done.inputs, settings)
    yield from _groups(done.plan, done.inputs)
    yield from _scale_down(done.plan)
    yield from _replacement(done.plan, done.inputs)
    yield from _bill(done.plan, done.inputs)
    if settings.has_buffers:
        lacking = {each.name: each.pods - each.placed for each in done.plan.buffers}
        yield gauges(
            "ebbtide_buffer_pods_without_room", "Buffer pods that no Ready node has room for", "buffer", lacking
        )


def _cluster(plan: Plan, inputs: LoopInputs) -> Iterator[Metric]:
    health = plan.cluster_health
    yield gauge("cluster_autoscaler_cluster_safe_to_autoscale", "Whether enough nodes are ready", health.healthy)
    states = {
        "ready": health.ready,
        "unready": health.unready,
        "notStarted": health.starting,
        "suspended": 0,
        "unregistered": health.unregistered,
        "longUnregistered": health.long_unregistered,
    }
    yield gauges("cluster_autoscaler_nodes_count", "Nodes that are not being deleted", "state", states)
    pending = sum(pod.unschedulable and not pod.node_name and pod.deleted is None for pod in inputs.snapshot.pods)
    pods = {"unschedulable": pending, "scheduler_unprocessed": 0}
    yield gauges("cluster_autoscaler_unschedulable_pods_count", "Pods that the scheduler can't place", "type", pods)
    unhelped = sum(map(is_refusal, plan.unhelped.values()))
    yield gauge("ebbtide_unhelped_pods", "Pending pods that no node group can take", unhelped)


def _limits(inputs: LoopInputs, settings: Settings) -> Iterator[Metric]:
    most = sum(group.max_size for group in inputs.node_groups.by_id.values())
    most = min(most, settings.max_nodes_total or most)
    yield gauge("cluster_autoscaler_max_nodes_count", "Most nodes that the groups may have together", most)
    capacities = [node.capacity for node in inputs.snapshot.nodes if not node.is_virtual]
    cores, memory = (sum(each.get(name, 0) for each in capacities) for name in ("cpu", "memory"))
    yield gauge("cluster_autoscaler_cluster_cpu_current_cores", "Cores of all nodes", cores / 1000)
    yield gauge("cluster_autoscaler_cluster_memory_current_bytes", "Memory of all nodes", memory)
    for name, flag, (low, high), unit in (
        ("cluster_autoscaler_cpu_limits_cores", "--cores-total", settings.cores_total, 1),
        ("cluster_autoscaler_memory_limits_bytes", "--memory-total", settings.memory_total, GIB),
    ):
        yield gauges(name, flag, "direction", {"minimum": low * unit, "maximum": high * unit})


def _groups(plan: Plan, inputs: LoopInputs) -> Iterator[Metric]:
    groups = inputs.node_groups.by_id.values()
    kinds = {"autoscaled": len(groups), "autoprovisioned": 0}
    yield gauges("cluster_autoscaler_node_groups_count", "Node groups", "node_group_type", kinds)
    backed_off = inputs.in_flight.is_backed_off
    readable = [group for group in groups if not group.unreadable]
    healthy = {g.id: not g.unreadable and plan.group_health.get(g.id, GroupHealth()).healthy for g in groups}
    for name, description, values in (
        ("min_count", "A group's minimum size", {group.id: group.min_size for group in readable}),
        ("max_count", "A group's maximum size", {group.id: group.max_size for group in readable}),
        ("target_count", "A group's size in the cloud", {group.id: group.target_size for group in readable}),
        ("healthiness", "Whether a group can be read and enough of its nodes are ready", healthy),
        ("backoff_status", "Whether a group is backed off", {g.id: backed_off(g.id, inputs.at) for g in groups}),
    ):
        yield gauges(f"cluster_autoscaler_node_group_{name}", description, "node_group", values)


def is_refusal(reasons: dict[str, Reason]) -> bool:
    """Whether a pod gets no node, as opposed to getting one in a later loop."""
    postponed = Code.POD_TOO_NEW, Code.GROUP_RESIZING, Code.BINPACKING_TIMED_OUT
    return not any(reason.code in postponed for reason in reasons.values())


def limits_met(plan: Plan) -> set[tuple[str, str]]:
    """The directions in which a limit of the whole cluster held something back, each with the limit's name."""
    reasons = chain(
        (reason for verdict in plan.verdicts for reason in verdict.reasons),
        (reason for by_group in plan.unhelped.values() for reason in by_group.values()),
    )
    met = {(reason.code, reason.message) for reason in reasons if reason.code in _DIRECTIONS}
    return {(_DIRECTIONS[code], limit) for code, message in met for word, limit in _LIMITS.items() if word in message}


def is_blocked(verdict: Verdict) -> bool:
    """Whether a node is due for replacement, and more than time stands in its way."""
    codes = {reason.code for reason in verdict.reasons} if verdict.due and not verdict.unneeded else set()
    # It stops being due if such an obstacle lasts, and each wave may use up a budget that the next one needs.
    if verdict.due and verdict.due.reason is DisruptionReason.EXPENSIVE:
        codes = {code for code in codes if not often_passes(code)}
    is_lasting = any(rank_of(code) <= Rank.UNCERTAIN and code not in _NOT_BLOCKING for code in codes)
    return is_lasting and Code.GROUP_RESIZING not in codes


def _replacement(plan: Plan, inputs: LoopInputs) -> Iterator[Metric]:
    due, blocked = (Counter[str](dict.fromkeys(DUE_REASONS, 0)) for _ in range(2))
    for verdict in plan.verdicts:
        if verdict.due:
            due[verdict.due.reason] += 1
            blocked[verdict.due.reason] += is_blocked(verdict)
    yield gauges("ebbtide_due_nodes", "Nodes that are due for replacement", "reason", due)
    yield gauges("ebbtide_blocked_due_nodes", "Those of them that can't be replaced as things are", "reason", blocked)
    stopped = stopped_by_drift(plan)
    groups = {group: group in stopped for group in inputs.node_groups.by_id}
    yield gauges("ebbtide_drift_stopped", "Whether a group's drifted nodes are left alone", "node_group", groups)


def _bill(plan: Plan, inputs: LoopInputs) -> Iterator[Metric]:
    groups: dict[str, list[Verdict]] = {group: [] for group in inputs.node_groups.by_id}
    for verdict in plan.verdicts:
        groups.setdefault(verdict.group, []).append(verdict)
    bills = {group: _price_of(nodes) for group, nodes in groups.items()}
    known = {group: bill for group, bill in bills.items() if bill is not None}
    unpriced = {group: sum(each.price.hourly is None for each in nodes) for group, nodes in groups.items()}
    yield gauges("ebbtide_hourly_bill", "Price of a group's nodes that have one", "node_group", known)
    yield gauges("ebbtide_unpriced_nodes", "Nodes whose price is unknown", "node_group", unpriced)
    avoidable = {
        "unneeded": _price_of(each for each in plan.verdicts if each.unneeded and not each.due),
        "expensive": _price_of(v for v in plan.verdicts if v.due and v.due.reason is DisruptionReason.EXPENSIVE),
    }
    for kind, price in avoidable.items():
        yield gauge(f"ebbtide_{kind}_nodes_hourly_price", f"Price of the {kind} nodes that have one", price)


def _price_of(nodes: Iterable[Verdict]) -> float | None:
    """None if there are nodes and none has a price. Such a series is left out, since 0 would say that they are free."""
    prices = [each.price.hourly for each in nodes]
    return None if set(prices) == {None} else sum(filter(None, prices))


def _scale_down(plan: Plan) -> Iterator[Metric]:
    unneeded = unneeded_nodes(plan).total()
    yield gauge("cluster_autoscaler_unneeded_nodes_count", "Nodes that could be removed", unneeded)
    yield gauge("cluster_autoscaler_scale_down_in_cooldown", "Whether any cooldown is running", bool(plan.cooldowns))
    codes = Counter((verdict.reasons[0].code, verdict.unneeded) for verdict in plan.verdicts if verdict.reasons)
    numbered = Counter(dict.fromkeys(map(str, (*_UNREMOVABLE.values(), _OTHER_REASON)), 0))
    named: Counter[str] = Counter()
    for (code, is_unneeded), count in codes.items():
        named[code] += count
        # A node that waits only for a slot or a cooldown is not unremovable.
        if code in _UNREMOVABLE or not is_unneeded:
            numbered[str(_UNREMOVABLE.get(code, _OTHER_REASON))] += count
    yield gauges("cluster_autoscaler_unremovable_nodes_count", "Nodes that stay, by reason number", "reason", numbered)
    yield gauges("ebbtide_kept_nodes", "Nodes that stay for now, by their first reason", "reason", named)
