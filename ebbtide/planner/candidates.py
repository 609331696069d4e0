"""Which nodes are worth trying to empty, and in what order."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Budget, Pod
from ebbtide.planner import drainability
from ebbtide.planner.draft import Draft
from ebbtide.planner.leaving import opt_out
from ebbtide.planner.model import Cause, Verdict
from ebbtide.planner.reasons import Code, Reason
from ebbtide.planner.standing import Standing, gpu_resource, option
from ebbtide.planner.tenants import Tenants, take_stock, utilization

SHORTEST_REST_SECONDS = 30.0
MOST_REST_DOUBLINGS = 6

_NOT_IN_SERVICE = {
    Standing.STARTING: Reason(Code.STARTING, "it is still starting"),
    Standing.DEPARTING: Reason(Code.BEING_DELETED, "it is being drained"),
    Standing.RETURNING: Reason(Code.RETURNING, "its deletion was called off, and it is being given back"),
    Standing.LEAVING: Reason(Code.BEING_DELETED, f"it is being deleted, or has the taint {keys.HARD_TAINT}"),
}


@dataclass(eq=False)
class Candidate:
    """A node and its pods. It can still go for as long as its verdict has no reason."""

    verdict: Verdict
    tenants: Tenants
    # What it would wait for even if it were unneeded.
    waits: list[Reason] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.verdict.node.name

    @property
    def movers(self) -> list[Pod]:
        return self.tenants.movers


def survey(draft: Draft) -> list[Candidate]:
    """Give each node its utilization and the reasons that need no simulation. Cheapest to empty comes first."""
    found = []
    for name, tenants in take_stock(draft).items():
        verdict, standing = draft.verdicts[name], draft.standing[name]
        verdict.utilization, resource = utilization(tenants, draft)
        if standing in _NOT_IN_SERVICE:
            verdict.reasons.append(_NOT_IN_SERVICE[standing])
            continue
        verdict.reasons += _exclusions(verdict, draft)
        verdict.reasons += _disinclinations(verdict, resource, draft)
        if draft.preview or not verdict.reasons:
            found.append(_inspect_pods(verdict, tenants, draft))
    return _cheapest_first(found, draft)


def rest_seconds(draft: Draft, failures: int = 1) -> float:
    first = max(draft.settings.unremovable_node_recheck_timeout, SHORTEST_REST_SECONDS)
    return first * (1 << min(max(failures - 1, 0), MOST_REST_DOUBLINGS))


def _exclusions(verdict: Verdict, draft: Draft) -> Iterator[Reason]:
    """What keeps a node even if an operator asks to retire it."""
    node, group, health = verdict.node, draft.group(verdict.node.name), draft.plan.cluster_health
    if node.unreadable:
        yield Reason(Code.UNREADABLE, f"node {node.name} can't be read: {node.unreadable}", f"Node {node.name}")
    if group is None:
        yield Reason(Code.NO_GROUP, "it is in no node group")
        return
    subject = f"node group {group.id}"
    if group.unreadable:
        yield Reason(Code.UNREADABLE, f"{subject} can't be read: {group.unreadable}", subject)
    elif group.options.zero_or_max:
        yield Reason(Code.ATOMIC_GROUP, f"{subject} may only be removed as a whole, which ebbtide does not do", subject)
    if not draft.settings.scale_down_enabled:
        yield Reason(Code.SCALE_DOWN_OFF, "scale-down is switched off")
    if opt_out(node):
        yield Reason(Code.OPTED_OUT, f"it is annotated {keys.SCALE_DOWN_DISABLED}=true")
    if not health.healthy:
        yield Reason(
            Code.CLUSTER_UNHEALTHY, f"{health.unready} of the cluster's {len(draft.verdicts)} nodes are unready"
        )
    setbacks = draft.flight.setbacks.get(node.uid)
    if setbacks and not draft.preview:
        until = setbacks.last + rest_seconds(draft, setbacks.count)
        if draft.now < until:
            draft.wake_at(until)
            yield Reason(Code.BACKOFF, f"it is resting after {setbacks.count} failed deletion(s) in a row")
    until = draft.previous.recalled_until.get(node.uid, 0.0)
    if draft.now < until and not draft.preview:
        draft.wake_at(until)
        yield Reason(Code.BACKOFF, "it was given back a short while ago, because pods needed its room")


def _disinclinations(verdict: Verdict, resource: str, draft: Draft) -> Iterator[Reason]:
    """What keeps a node unless an operator asks to retire it."""
    name, settings = verdict.node.name, draft.settings
    if name in draft.flight.retire:
        return
    if draft.standing[name] is Standing.UNREADY and not settings.scale_down_unready_enabled:
        yield Reason(Code.UNREADY_KEPT, "it is unready, and the removal of unready nodes is switched off")
    kind = "" if resource in ("cpu", "memory") else "gpu_"
    threshold = option(draft.group(name), settings, f"scale_down_{kind}utilization_threshold")
    if verdict.utilization > threshold:
        share = f"{verdict.utilization * 100:.4g}% of its {resource}"
        yield Reason(Code.UTILIZED, f"{share} is requested, above the threshold of {threshold * 100:.4g}%")


def _inspect_pods(verdict: Verdict, tenants: Tenants, draft: Draft) -> Candidate:
    candidate = Candidate(verdict, tenants)
    verdict.needs_drain = bool(tenants.movers or tenants.doubtful)
    for pod in tenants.doubtful:
        for reason in drainability.blockers(pod, draft.snapshot, draft.budgets, draft.settings, draft.now):
            waits = reason.code is Code.AWAITS_COMPLETION and not draft.preview
            (candidate.waits if waits else verdict.reasons).append(reason)
    return candidate


def cause_of(verdict: Verdict, draft: Draft) -> Cause:
    if verdict.node.name in draft.flight.retire:
        return Cause.REQUESTED
    if draft.standing[verdict.node.name] is Standing.UNREADY:
        return Cause.UNREADY
    return Cause.UNDERUTILIZED if verdict.needs_drain else Cause.EMPTY


def _cheapest_first(candidates: list[Candidate], draft: Draft) -> list[Candidate]:
    """A node costs its evictions, the room that its pods take elsewhere, and the difficulty of placing the largest."""
    parts = {c: (len(c.movers), c.tenants.load, draft.sizes.of(c.movers[0]) if c.movers else 0.0) for c in candidates}
    pods, load, largest = (sum(part[i] for part in parts.values()) or 1.0 for i in range(3))

    def rank(candidate: Candidate) -> tuple[object, ...]:
        node, part = candidate.verdict.node, parts[candidate]
        return (
            node.name not in draft.flight.retire,
            bool(candidate.waits),
            candidate.verdict.needs_drain,
            # A node that takes no pods gives up no room by going.
            draft.standing[node.name] is Standing.SERVING and not node.unschedulable,
            # The set stays as it was unless it has to change, or dwell would never be served.
            node.uid not in draft.previous.unneeded_since,
            # GPU nodes cost the most, and would otherwise be kept for the sake of pods that need no GPU.
            not gpu_resource(node, draft.fleet),
            _outruns_a_budget(candidate.tenants.budgets),
            2 * part[0] / pods + part[1] / load + part[2] / largest,
            node.name,
        )

    return sorted(candidates, key=rank)


def _outruns_a_budget(budgets: list[Budget]) -> bool:
    """Whether a node's own pods need a budget to refill in mid-drain."""
    seen: dict[int, int] = {}
    for budget in budgets:
        count = seen[id(budget)] = seen.get(id(budget), 0) + 1
        if count > 1 and count > max(budget.allowed, budget.expected - budget.desired):
            return True
    return False
