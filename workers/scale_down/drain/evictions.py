"""The two drain stages that evict: the workloads' pods, and at the end those of DaemonSets."""

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Pod
from ebbtide.name_lists import few
from ebbtide.planner.eviction_rules import STOP_SLACK_SECONDS, eviction_rank
from ebbtide.planner.reasons import Code, Reason
from ebbtide.settings import Settings
from ebbtide.settings.spellings import format_duration
from models import evictions
from models.states import TAKEN_EFFECT, EvictionReason, EvictionState, Phase
from models.tables import Deletion, Eviction
from workers import eviction
from workers.engine.claims import Claim
from workers.engine.queues import Task
from workers.protection import Protection
from workers.scale_down import results
from workers.scale_down.drain import timeouts
from workers.scale_down.drain.base import Answers, Drain, Wait


def evict_workloads(claim: Claim[Deletion], drains: list[Drain]) -> Answers:
    """Evicts each node's lowest priority tier, and waits for it to terminate.

    A pod that won't go fails the drain, unless the node is interrupted.
    """
    settings, occupied = claim.settings, []
    for drain in (drain for drain in drains if drain.remaining):
        tier = pods_in_turn(drain, settings, claim.now())
        occupied.append((drain, *split_deferred(tier, drain.deferred, claim.at - drain.began_at, settings)))
    unevicted = [pod for drain, due, _ in occupied for pod in drain.unevicted(due)]
    protection = Protection(claim, unevicted, without_surge={uid for drain in drains for uid in drain.without_surge})
    ranks = [_to_send(claim, drain, due, EvictionReason.DRAIN) for drain, due, _ in occupied]
    eviction.send_in_order(claim, ranks, protection, hurried={drain.row.id for drain in drains if drain.is_inevitable})
    held, now = protection.held, claim.now()
    for drain, due, later in occupied:
        if drain.is_inevitable:
            yield drain.row, _keep_trying(drain, due, held, now)
        else:
            yield drain.row, _after_evictions(drain, due, later, held, settings, now)


def pods_in_turn(drain: Drain, settings: Settings, now: float) -> list[Pod]:
    """The lowest tier. On an interrupted node, a pod that is held, refused or overdue keeps no later tier waiting."""

    def is_stuck(pod: Pod) -> bool:
        if pod.deleted is not None:
            return now > pod.deleted
        record = drain.records.get(pod.uid)
        return record is not None and record.state not in TAKEN_EFFECT and bool(record.error)

    stuck = [pod for pod in drain.remaining if is_stuck(pod)] if drain.is_inevitable else []
    others = [pod for pod in drain.remaining if pod not in stuck]
    return stuck + (timeouts.lowest_tier(others, settings) if others else [])


def split_deferred(
    pods: list[Pod], deferred: set[str], waited: float, settings: Settings
) -> tuple[list[Pod], list[Pod]]:
    """The pods to evict now, and those that wait. One that the loop defers also defers those evicted after it."""
    running = [pod for pod in pods if pod.deleted is None] if waited < timeouts.deferral_seconds(settings) else []
    first = min((eviction_rank(pod) for pod in running if pod.uid in deferred), default=None)
    waiting = {pod.uid for pod in running if first and (pod.uid in deferred or eviction_rank(pod) > first)}
    return [pod for pod in pods if pod.uid not in waiting], [pod for pod in pods if pod.uid in waiting]


def evict_daemonset_pods(claim: Claim[Deletion], drains: list[Drain]) -> Answers:
    """One try only: a DaemonSet that tolerates the taint replaces its pod at once."""
    settings, ranks = claim.settings, []
    for drain in drains:
        if not any(record.reason is EvictionReason.DAEMONSET for record in drain.records.values()):
            pods = [pod for pod in drain.pods if is_evictable_daemon(pod, drain.row, settings)]
            ranks.append(_to_send(claim, drain, pods, EvictionReason.DAEMONSET))
    eviction.send_in_order(claim, ranks)
    # As in Cluster Autoscaler, they are awaited only if there are priority tiers.
    for drain in drains if settings.drain_priority_config else ():
        records = drain.records
        known = [pod for pod in drain.pods if not pod.finished and pod.uid in records]
        if evicted := [pod for pod in known if records[pod.uid].state is EvictionState.EVICTED]:
            limit = max(records[pod.uid].grace_seconds for pod in evicted) + STOP_SLACK_SECONDS
            yield drain.row, Wait(f"DaemonSet pod {evicted[0].key} to stop", limit)


def is_evictable_daemon(pod: Pod, row: Deletion, settings: Settings) -> bool:
    if not pod.shape.is_daemon or pod.shape.is_mirror or pod.finished:
        return False
    if (wish := pod.annotations.get(keys.ENABLE_DAEMONSET_EVICTION)) is not None:
        return wish == "true"
    if row.needs_drain:
        return settings.daemonset_eviction_for_occupied_nodes
    return settings.daemonset_eviction_for_empty_nodes


def _to_send(claim: Claim[Deletion], drain: Drain, pods: list[Pod], reason: EvictionReason) -> eviction.Ranks:
    return eviction.by_rank(
        drain.row.id, [(pod, record_of(claim, drain, pod, reason)) for pod in drain.unevicted(pods)]
    )


def record_of(claim: Claim[Deletion], drain: Drain, pod: Pod, reason: EvictionReason) -> Eviction:
    """A new record is stored once its eviction is first sent or held back, or its surge begins."""
    if (record := drain.records.get(pod.uid)) is None:
        grace = timeouts.grace_seconds(pod, claim.settings)
        record = drain.records[pod.uid] = evictions.describe(pod, drain.row.node_group, reason, grace, claim.now())
        record.deletion_id = drain.row.id
    return record


def _after_evictions(
    drain: Drain, due: list[Pod], later: list[Pod], held: dict[str, Reason], settings: Settings, now: float
) -> results.Change:
    since = drain.row.phase_since if drain.row.phase is Phase.EVICTIONS else now
    refused, stopping = [], []
    for pod in (pod for pod in due if pod.uid not in held):
        record = drain.records.get(pod.uid)
        if record and pod.deleted is None and record.state not in TAKEN_EFFECT:
            refused.append(record)
            continue
        stopping.append(pod)
        # Somebody else may have deleted it, at any time in the drain.
        deleted_at = min(pod.deleted - pod.shape.grace_seconds, now) if pod.deleted else now
        began = (record and record.evicted_at) or max(since, deleted_at)
        allowed = timeouts.grace_seconds(pod, settings) + STOP_SLACK_SECONDS
        # No kubelet will confirm a stop on an unready node, so there the pod is waited out instead.
        if drain.node.ready and now > began + allowed:
            held_by = ", held by a finalizer" if pod.has_finalizers else ""
            return results.fail(Task.DRAIN, f"pod {pod.key} had not stopped after {allowed} s{held_by}")
    # The loop's watch brings the next step forward, so these polls are only a fallback.
    pause = results.poll_seconds(now - since, 5.0, 10.0)
    if not refused and (own := {pod.uid: held[pod.uid] for pod in due if pod.uid in held}):
        return _while_held(drain, own, settings, now)
    if later and not refused:
        return results.wait(pause, f"larger pods to land before {later[0].key} is evicted", Phase.EVICTIONS)
    if not refused:
        return results.wait(pause, f"pod {few([pod.key for pod in stopping], 1)} to stop", Phase.EVICTIONS)
    first = max(refused, key=lambda record: (record.attempts > 0, -record.created_at))
    left = max(first.created_at, drain.row.pause_ended_at or 0) + settings.max_pod_eviction_time - now
    if first.attempts and first.error and left <= 0:
        return results.fail(Task.DRAIN, f"gave up evicting {_refusal(first)}", first.attempts)
    return results.wait(min(pause, max(left, 0.2)), _awaited_eviction(first), Phase.EVICTIONS)


def _refusal(record: Eviction) -> str:
    return f"pod {record.namespace}/{record.pod_name}: {record.error or 'not sent yet'}"


def _awaited_eviction(record: Eviction) -> str:
    budget = f"the budget {record.namespace}/{record.pdb} to allow " if record.pdb else ""
    return f"{budget}the eviction of {_refusal(record)}"


def _keep_trying(drain: Drain, due: list[Pod], held: dict[str, Reason], now: float) -> results.Change:
    """For an interrupted node, where no pod has a time limit of its own."""
    waited = now - max(drain.began_at, *(each.evicted_at or 0 for each in drain.records.values()), 0)
    pause = results.poll_seconds(waited, 1.0, 10.0 if drain.row.notice_deadline_at is None else 2.0)
    unevicted = drain.unevicted(due)
    reasons = [held[pod.uid] for pod in unevicted if pod.uid in held]
    # A pause undoes a surge, and knows it by the phase.
    if surging := next((reason for reason in reasons if reason.code is Code.SURGE), None):
        return results.wait(pause, surging.with_code, Phase.SURGE)
    if refused := next((pod for pod in unevicted if pod.uid not in held), None):
        return results.wait(pause, _awaited_eviction(drain.records[refused.uid]), Phase.EVICTIONS)
    what = reasons[0].with_code if reasons else f"pod {few([pod.key for pod in due], 1)} to stop"
    return results.wait(pause, what, Phase.EVICTIONS)


def _while_held(drain: Drain, held: dict[str, Reason], settings: Settings, now: float) -> results.Change:
    """The limit is on one wait, so a node with many replicas of a slow workload gets it for each of them."""
    # No replacement pod is on its way that would end such a wait.
    lasting = [reason for reason in held.values() if reason.code not in (Code.WAITING_FOR_REPLICAS, Code.SURGE)]
    if lasting and not drain.has_lost_pods:
        return results.abort(lasting[0].with_code)
    uid = min(held, key=lambda uid: drain.records[uid].created_at)
    since = max(drain.records[uid].created_at, drain.row.pause_ended_at or 0)
    waited = now - max(since, *(each.evicted_at or 0 for each in drain.records.values()))
    if (left := settings.max_pod_startup_time - waited) <= 0:
        limit = format_duration(settings.max_pod_startup_time)
        return results.fail(Task.DRAIN, f"gave up after {limit} of {held[uid].with_code}")
    return results.wait(min(results.poll_seconds(waited, 2.0, 10.0), left), held[uid].with_code, Phase.EVICTIONS)
