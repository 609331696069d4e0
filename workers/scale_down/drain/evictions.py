"""The two drain stages that evict: the workloads' pods, and at the end those of DaemonSets."""

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Pod
from ebbtide.planner.eviction_rules import STOP_SLACK_SECONDS, eviction_rank
from ebbtide.settings import Settings
from models import evictions
from models.states import TAKEN_EFFECT, EvictionReason, EvictionState, Phase
from models.tables import Deletion
from workers import eviction
from workers.engine.claims import Claim
from workers.engine.queues import Task
from workers.scale_down import results
from workers.scale_down.drain import timeouts
from workers.scale_down.drain.base import Answers, Drain, Wait


def evict_workloads(claim: Claim[Deletion], drains: list[Drain]) -> Answers:
    """Evicts each node's lowest priority tier, and waits for it to terminate. A pod that won't go fails the drain."""
    settings, occupied = claim.settings, []
    for drain in (drain for drain in drains if drain.remaining):
        tier = timeouts.lowest_tier(drain.remaining, settings)
        occupied.append((drain, *split_deferred(tier, drain.deferred, claim.at - drain.row.state_since, settings)))
    eviction.send_in_order(claim, [_to_send(claim, drain, due, EvictionReason.DRAIN) for drain, due, _ in occupied])
    return [(each.row, _after_evictions(each, due, later, settings, claim.now())) for each, due, later in occupied]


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
            pods = [pod for pod in drain.pods if _is_evictable_daemon(pod, drain.row, settings)]
            ranks.append(_to_send(claim, drain, pods, EvictionReason.DAEMONSET))
    eviction.send_in_order(claim, ranks)
    # As in Cluster Autoscaler, they are awaited only if there are priority tiers.
    for drain in drains if settings.drain_priority_config else ():
        records = drain.records
        known = [pod for pod in drain.pods if not pod.finished and pod.uid in records]
        if evicted := [pod for pod in known if records[pod.uid].state is EvictionState.EVICTED]:
            limit = max(records[pod.uid].grace_seconds for pod in evicted) + STOP_SLACK_SECONDS
            yield drain.row, Wait(f"DaemonSet pod {evicted[0].key} to stop", limit)


def _is_evictable_daemon(pod: Pod, row: Deletion, settings: Settings) -> bool:
    if not pod.shape.is_daemon or pod.shape.is_mirror or pod.finished:
        return False
    if (wish := pod.annotations.get(keys.ENABLE_DAEMONSET_EVICTION)) is not None:
        return wish == "true"
    if row.needs_drain:
        return settings.daemonset_eviction_for_occupied_nodes
    return settings.daemonset_eviction_for_empty_nodes


def _to_send(claim: Claim[Deletion], drain: Drain, pods: list[Pod], reason: EvictionReason) -> eviction.Ranks:
    """Gives each pod a record, which is stored once its eviction is first sent."""
    row, due = drain.row, []
    for pod in (pod for pod in pods if pod.deleted is None):
        if (record := drain.records.get(pod.uid)) is None:
            grace = timeouts.grace_seconds(pod, claim.settings)
            record = drain.records[pod.uid] = evictions.describe(pod, row.node_group, reason, grace, claim.now())
            record.deletion_id = row.id
            if grace < pod.shape.grace_seconds:
                record.detail = f"its grace period of {pod.shape.grace_seconds} s was cut to {grace} s"
        if record.state not in TAKEN_EFFECT:
            due.append((pod, record))
    return eviction.by_rank(row.id, due)


def _after_evictions(drain: Drain, due: list[Pod], later: list[Pod], settings: Settings, now: float) -> results.Change:
    since = drain.row.phase_since if drain.row.phase is Phase.EVICTIONS else now
    refused, stopping = [], []
    for pod in due:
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
    if later and not refused:
        return results.wait(pause, f"larger pods to land before {later[0].key} is evicted", Phase.EVICTIONS)
    if not refused:
        return results.wait(pause, f"{len(stopping)} pods to stop, such as {stopping[0].key}", Phase.EVICTIONS)
    first = max(refused, key=lambda record: (record.attempts > 0, -record.created_at))
    why = f"pod {first.namespace}/{first.pod_name}: {first.error or 'not sent yet'}"
    left = first.created_at + settings.max_pod_eviction_time - now
    if first.attempts and first.error and left <= 0:
        return results.fail(Task.DRAIN, f"gave up evicting {why}", first.attempts)
    return results.wait(min(pause, max(left, 0.2)), f"the eviction of {why}", Phase.EVICTIONS)
