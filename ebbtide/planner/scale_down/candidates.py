"""Which nodes are worth trying to empty, for what reason, and in what order."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from statistics import fmean, median

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Node, Pdb, Pod
from ebbtide.planner import eviction_rules
from ebbtide.planner.accelerators import gpu_resource
from ebbtide.planner.budgets import Budgets
from ebbtide.planner.context import PlanContext
from ebbtide.planner.disruption import POLICIES, DisruptionPolicy, DisruptionReason, reason_for
from ebbtide.planner.due_nodes import DueNodes
from ebbtide.planner.node_status import NodeStatus, NodeStatuses, backoff_seconds, is_failed_purchase
from ebbtide.planner.reasons import Code, Reason, about_group
from ebbtide.planner.results import GroupHealth, PhaseResult, Verdict
from ebbtide.planner.scale_down.utilization import NodePods, sort_pods, utilization
from ebbtide.planner.simulation.buffer_pods import BufferPod
from ebbtide.providers.base import Group
from ebbtide.settings import Settings

_NOT_IN_SERVICE = {
    NodeStatus.STARTING: Reason(Code.STARTING, "it is still starting"),
    NodeStatus.DRAINING: Reason(Code.BEING_DELETED, "it is being drained"),
    NodeStatus.ROLLING_BACK: Reason(Code.ROLLING_BACK, "its deletion is being rolled back"),
    NodeStatus.DELETING: Reason(Code.BEING_DELETED, f"it is being deleted, or has the taint {keys.HARD_TAINT}"),
}
# A ratio of prices.
_MUCH_DEARER = 2.0


@dataclass(eq=False)
class Candidate:
    """A node that scale-down considers. It can still go for as long as its verdict has no reason to stay."""

    verdict: Verdict
    policy: DisruptionPolicy
    pods: NodePods
    # It is tainted already, and waits for its Jobs or, once they have ended, for its slots.
    is_tainted: bool = False
    # What it would wait for even if it were unneeded.
    waits: list[Reason] = field(default_factory=list)

    @property
    def is_only_headroom(self) -> bool:
        """It would have gone but for a buffer, which would be the cause of any eviction that counted on it."""
        if pods := self.reschedulable:
            return all(isinstance(pod, BufferPod) for pod in pods)
        return any(reason.code is Code.HEADROOM for reason in self.verdict.reasons)

    @property
    def name(self) -> str:
        return self.verdict.node.name

    @property
    def reschedulable(self) -> list[Pod]:
        return self.pods.reschedulable

    def evicted_among(self, pods: list[Pod]) -> list[Pod]:
        """Without those that stay on an interrupted node to the end."""
        staying = set(map(id, self.verdict.staying))
        return [pod for pod in pods if id(pod) not in staying]


@dataclass
class Eligibility(PhaseResult):
    """What can be said of each node without a simulation."""

    # By node name.
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    # In the order in which to try them. Those that stay are included in a preview, or if they may be expensive.
    candidates: list[Candidate] = field(default_factory=list)
    # Those that are due for replacement, in the order of their turns. They are not among the others.
    to_replace: list[Candidate] = field(default_factory=list)

    def keep(self, kept: list[tuple[str, Reason]]) -> None:
        """Adds what other phases need the nodes for. They may name nodes that are only simulated."""
        for name, reason in dict.fromkeys(kept):
            verdict = self.verdicts.get(name)
            if verdict and not (verdict.due and POLICIES[verdict.due.reason].is_inevitable):
                verdict.reasons.append(reason)


def find_candidates(
    context: PlanContext, statuses: NodeStatuses, due: DueNodes, health: GroupHealth, pdbs: Budgets
) -> Eligibility:
    result, settings, now = Eligibility(), context.settings, context.now
    for name, pods in sort_pods(context.nodes.values(), context.snapshot.pods, context, pdbs).items():
        verdict = result.verdicts[name] = Verdict(node=pods.node, group=context.group_id(name))
        verdict.due, verdict.next_in_line = due.by_name.get(name), name in due.next_in_line
        verdict.price = context.node_prices[name]
        verdict.utilization, resource, threshold = utilization(pods, context.pods_on[name], context)
        verdict.utilization_resource = resource
        if statuses[name] in _NOT_IN_SERVICE and not _only_seems_to_start(verdict, statuses[name], pods):
            verdict.reasons.append(_NOT_IN_SERVICE[statuses[name]])
            continue
        if name in due.successors:
            verdict.reasons.append(Reason(Code.SUCCESSOR, f"it is a successor in replacement {due.successors[name]}"))
            continue
        forced = verdict.due.reason if verdict.due else _forced(name, context)
        if forced and POLICIES[forced].is_inevitable:
            pods = sort_pods([pods.node], context.pods_on[name], context, pdbs, awaits_jobs=False)[name]
        needs_drain, is_unready = bool(pods.reschedulable or pods.maybe_blocking), statuses[name] is NodeStatus.UNREADY
        is_tainted = statuses[name] is NodeStatus.AWAITING_JOBS
        never_ready = is_unready and is_failed_purchase(pods.node, context)
        disruption = reason_for(forced, is_unready=is_unready, is_never_ready=never_ready, needs_drain=needs_drain)
        policy = POLICIES[disruption]
        if is_tainted:
            policy = replace(policy, needs_low_utilization=False, unneeded_time=None, order=min(policy.order, -1))
        verdict.reasons += _blocking_reasons(pods.node, context.group(name), health, len(statuses), settings)
        for until, reason in _backoffs(verdict, due, context) if verdict.group and context.has_history else ():
            if now < until:
                result.recheck_at.append(until)
                verdict.reasons.append(reason)
        verdict.reasons += _policy_reasons(policy, verdict.utilization, resource, threshold, settings)
        if policy.needs_low_utilization and (
            doubt := context.devices.doubt(name) or context.devices.unseen_use(pods.node)
        ):
            verdict.reasons.append(doubt)
        if verdict.reasons and not context.preview and not _may_be_expensive(verdict, due, settings):
            continue
        verdict.disruption, verdict.needs_drain = disruption, needs_drain
        verdict.jobs, verdict.surges = pods.jobs, pods.surges
        candidate = Candidate(verdict, policy, pods, is_tainted)
        (result.to_replace if verdict.due else result.candidates).append(candidate)
        if policy.is_inevitable:
            verdict.staying = [pod for pod in pods.maybe_blocking if _has_to_stay(pod, context, pdbs)]
            continue
        for reason in _pod_reasons(candidate, context, pdbs):
            (candidate.waits if _is_a_wait(reason) and not context.preview else verdict.reasons).append(reason)
            result.recheck_at += [reason.until] if reason.until else []
    result.candidates = _in_order(result.candidates, statuses, context)
    result.to_replace.sort(key=lambda each: (each.policy.order, each.verdict.node.created, each.name))
    return result


def _may_be_expensive(verdict: Verdict, due: DueNodes, settings: Settings) -> bool:
    """Then it matters what its pods allow, although scale-down will not take it."""
    is_only_utilized = all(reason.code is Code.UTILIZED for reason in verdict.reasons)
    return settings.replace_expensive_nodes and (is_only_utilized or verdict.node.name in due.were_expensive)


def _only_seems_to_start(verdict: Verdict, status: NodeStatus, pods: NodePods) -> bool:
    """A young node that the cloud is shutting down is not ready either, and its pods need room."""
    is_interrupted = verdict.due is not None and POLICIES[verdict.due.reason].is_inevitable
    return is_interrupted and status is NodeStatus.STARTING and bool(pods.reschedulable or pods.jobs)


def _forced(name: str, context: PlanContext) -> DisruptionReason | None:
    """A node that waits for its Jobs keeps its deletion's reason, unless that follows from its own state."""
    deletion = context.deletions.get(name)
    of_its_state = (DisruptionReason.EMPTY, DisruptionReason.UNDERUTILIZED, DisruptionReason.UNREADY)
    if deletion and deletion.reason not in of_its_state:
        return deletion.reason
    return context.in_flight.forced.get(name)


def _pod_reasons(candidate: Candidate, context: PlanContext, pdbs: Budgets) -> list[Reason]:
    found: list[Reason] = []
    for pod in candidate.pods.maybe_blocking:
        found += (blockers := eviction_rules.blockers(pod, context.snapshot, pdbs, context.settings, context.now))
        needs_surge = any(reason.code in (Code.PDB, Code.LAST_READY) for reason in blockers)
        if needs_surge and isinstance(obstacle := pdbs.surge_of(pod), Reason):
            found.append(obstacle)
    if candidate.policy.obeys_eviction_times:
        found += context.untimely(
            [pod for pod in candidate.reschedulable if pod.deleted is None], candidate.verdict.node
        )
    return list(dict.fromkeys(found))


def _has_to_stay(pod: Pod, context: PlanContext, pdbs: Budgets) -> bool:
    """A budget is left to the drain, which evicts the pod as soon as that allows it."""
    blockers = eviction_rules.blockers(pod, context.snapshot, pdbs, context.settings, context.now)
    return pod.deleted is None and any(reason != pdbs.blocker(pod) for reason in blockers)


def _is_a_wait(reason: Reason) -> bool:
    """Whether the node can be unneeded meanwhile, so that it goes as soon as the wait is over."""
    return reason.code is Code.AWAITS_COMPLETION or (reason.code is Code.OUTSIDE_WINDOW and reason.until is not None)


def _blocking_reasons(
    node: Node, group: Group | None, health: GroupHealth, cluster_size: int, settings: Settings
) -> Iterator[Reason]:
    """What keeps a node whatever its disruption reason."""
    if node.unreadable:
        yield Reason(Code.UNREADABLE, f"node {node.name} can't be read: {node.unreadable}", f"Node {node.name}")
    if group is None:
        yield Reason(Code.NO_GROUP, "it is in no node group")
        return
    if group.unreadable:
        yield about_group(group.id, Code.UNREADABLE, f"can't be read: {group.unreadable}")
    elif group.options.zero_or_max:
        yield about_group(group.id, Code.ATOMIC_GROUP, "may only be removed as a whole, which ebbtide does not do")
    if not settings.scale_down_enabled:
        yield Reason(Code.SCALE_DOWN_OFF, "scale-down is switched off")
    if opt_out := eviction_rules.node_opt_out(node):
        yield opt_out
    if not health.healthy:
        yield Reason(Code.CLUSTER_UNHEALTHY, f"{health.unready} of the cluster's {cluster_size} nodes are unready")


def _backoffs(verdict: Verdict, due: DueNodes, context: PlanContext) -> Iterator[tuple[float, Reason]]:
    """When each backoff of the node ends, or has ended. An interruption notice ends those that came before it."""
    node, noticed_at = verdict.node, due.noticed_at.get(verdict.node.uid, 0.0)
    if (failed := context.in_flight.node_backoffs.get(node.uid)) and failed.last >= noticed_at:
        until = failed.last + backoff_seconds(context.settings, failed.count)
        yield (
            until,
            Reason(Code.BACKOFF, f"it is in backoff after {failed.count} failed or cancelled deletion(s) in a row"),
        )
    if not noticed_at and (until := context.previous.cancelled_until.get(node.uid, 0.0)):
        yield until, Reason(Code.BACKOFF, "its deletion was cancelled a short while ago, because pods needed it")


def _policy_reasons(
    policy: DisruptionPolicy, used: float, resource: str, threshold: float, settings: Settings
) -> Iterator[Reason]:
    """What keeps a node under the policy of its disruption reason."""
    if policy.enabled_by and not getattr(settings, policy.enabled_by[0]):
        yield policy.enabled_by[1]
    if policy.needs_low_utilization and used > threshold:
        share = f"{used * 100:.4g}% of its {resource}"
        yield Reason(Code.UTILIZED, f"{share} is requested, above the threshold of {threshold * 100:.4g}%")


def _in_order(candidates: list[Candidate], statuses: NodeStatuses, context: PlanContext) -> list[Candidate]:
    """A node's disruption cost weighs its evictions, the room that its pods need, and the size of the largest.

    Where prices differ, the node goes first that saves the most for its disruption cost.
    """
    parts = {c: (len(c.reschedulable), c.pods.load, c.pods.largest) for c in candidates}
    pods, load, largest = (sum(part[i] for part in parts.values()) or 1.0 for i in range(3))
    costs = {c: 2 * part[0] / pods + part[1] / load + part[2] / largest for c, part in parts.items()}
    prices = _prices_that_differ(candidates)
    are_all_priced = bool(prices) and all(each.verdict.price.hourly is not None for each in candidates)
    drains = [each for each in candidates if each.verdict.needs_drain and not each.verdict.reasons]
    dearest_drain = max((each.verdict.price.hourly or 0.0 for each in drains), default=0.0)
    # Any removal disrupts a little, or a node with two pods would have to cost twice as much as a node with one.
    base = fmean(costs[each] for each in drains) if drains else 0.0
    # A provider's prices come a moment after the first plan, whose choice would otherwise stand.
    unneeded = context.previous.unneeded_since if context.previous.had_prices or not prices else {}

    def rank(candidate: Candidate) -> tuple[object, ...]:
        node, hourly, cost = candidate.verdict.node, candidate.verdict.price.hourly, costs[candidate]
        is_slow = _exceeds_a_pdb(candidate.pods.pdbs)
        if prices:
            cost, is_slow = (cost + base) * (1 + is_slow) / prices[candidate], False
        return (
            candidate.policy.order,
            bool(candidate.waits or candidate.pods.jobs),
            # An empty node goes first, unless it might better take the pods of a much dearer one.
            candidate.verdict.needs_drain or (hourly is not None and _MUCH_DEARER * hourly < dearest_drain),
            # A node that takes no pods gives up no room by going.
            statuses[node.name] is NodeStatus.READY and not node.unschedulable,
            # The unneeded nodes stay the same unless they have to change, or none would reach its unneeded time.
            node.uid not in unneeded,
            # GPU nodes are the most expensive, and would otherwise be kept for the sake of pods that need no GPU.
            are_all_priced or not gpu_resource(node, context.node_groups, context.devices.slices(node.name)),
            is_slow,
            round(cost, 12),
            -prices.get(candidate, 0.0),
        )

    ranks = {candidate: rank(candidate) for candidate in candidates}
    in_service = statuses.named(NodeStatus.READY, NodeStatus.ROLLING_BACK)
    sizes = Counter(context.nodes[name].zone for name in in_service)
    ties = groupby(sorted(candidates, key=ranks.__getitem__), key=ranks.__getitem__)
    return [each for _, tied in ties for each in _largest_zone_first(list(tied), sizes, statuses)]


def _prices_that_differ(candidates: list[Candidate]) -> dict[Candidate, float]:
    """Empty if the known prices are all the same. A node without a price ranks like one of the median price."""
    known = {each: hourly for each in candidates if (hourly := each.verdict.price.hourly) is not None}
    if len(set(known.values())) < 2:
        return {}
    return dict.fromkeys(candidates, median(known.values())) | known


def _largest_zone_first(tied: list[Candidate], sizes: Counter[str], statuses: NodeStatuses) -> list[Candidate]:
    """Counts `sizes` down as if each node that can go did."""
    size_when_reached = {}
    for candidate in tied:
        zone = candidate.verdict.node.zone
        size_when_reached[candidate] = sizes[zone]
        sizes[zone] -= not candidate.verdict.reasons and statuses[candidate.name] is NodeStatus.READY
    return sorted(tied, key=lambda candidate: (-size_when_reached[candidate], candidate.name))


def _exceeds_a_pdb(pdbs: list[Pdb]) -> bool:
    """Whether a node has more pods under one PDB than that lets go at once, so that its drain would have to wait."""
    seen: dict[int, int] = {}
    for pdb in pdbs:
        count = seen[id(pdb)] = seen.get(id(pdb), 0) + 1
        if count > 1 and count > max(pdb.allowed, pdb.expected - pdb.desired):
            return True
    return False
