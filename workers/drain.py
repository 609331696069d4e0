"""The drain step: after the delay, check the node again, evict its pods and wait for them to stop."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from sqlalchemy import func, select

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Pod
from ebbtide.planner.leaving import STOP_SLACK_SECONDS, must_leave
from ebbtide.settings import Settings
from models import evictions, loops
from models.database import Transaction
from models.states import EvictionReason, EvictionState, Mode, Phase, State
from models.tables import Deletion, Eviction, MarkChange
from workers import claims, drain_limits, eviction, outcomes, pod_reads, sight, wind_down
from workers.claims import Claim
from workers.messages import Refs
from workers.queues import Task
from workers.runtime import Runtime
from workers.sight import Sight

_BARRIER_POLL_SECONDS = 0.2
_UNDER_WAY = (EvictionState.EVICTED, EvictionState.GONE)


@dataclass(frozen=True)
class _Drain:
    sight: Sight
    # The pods of the lowest tier that still has any: those whose turn has come, and the others.
    pods: list[Pod]
    held: list[Pod]
    # By pod UID.
    records: dict[str, Eviction]


def drain(runtime: Runtime, refs: Refs) -> None:
    if not (claim := claims.take(runtime, lambda tx, _: claims.matching(tx, Deletion, refs))):
        return
    with outcomes.step(claim, Task.DRAIN):
        rows = outcomes.cleared_to_go_on(claim, Task.DRAIN)
        with runtime.database.read() as tx:
            _hold_back_early(tx, claim, rows)
            records = _records(tx, rows)
            held = loops.load(tx, Mode.LIVE, loops.HELD, set[str]) or set()
        drains, emptied = [], []
        for seen in sight.look(claim, claim.undecided(), pod_reads.recent):
            own = records[seen.row.id]
            claim.finally_record(partial(_settle, seen, list(own.values())))
            remaining = _remaining(seen, own, claim.settings, claim.now())
            if objection := next(filter(None, (_pod_objection(seen.row, pod) for pod in remaining)), ""):
                claim.then(seen.row, outcomes.abort(objection))
            elif remaining:
                pods = drain_limits.lowest_tier(remaining, claim.settings)
                waited = claim.at - seen.row.state_since
                drains.append(_Drain(seen, *drain_limits.by_turn(pods, held, waited, claim.settings), own))
            else:
                emptied.append(seen)
        eviction.send_in_order(claim, [_due_evictions(claim, each) for each in drains])
        for each in drains:
            claim.then(each.sight.row, _after_evictions(each, claim.settings, claim.now()))
        wind_down.wind_down(claim, emptied, records)


def _hold_back_early(tx: Transaction, claim: Claim[Deletion], rows: Sequence[Deletion]) -> None:
    """Nothing is evicted until the plan's other nodes are tainted, or the pods would land on those."""
    delayed = [row for row in rows if row.phase is Phase.DELAY]
    untainted_since = _oldest_untainted(tx) if any(row.needs_drain for row in delayed) else None
    for row in delayed:
        left = row.state_since + claim.settings.node_delete_delay_after_taint - claim.at
        if left > 0:
            claim.then(row, outcomes.wait(left, "the delay after the taint"))
        elif row.needs_drain and untainted_since is not None and untainted_since <= row.created_at:
            pause = outcomes.poll_seconds(-left, _BARRIER_POLL_SECONDS, 2.0)
            claim.then(row, outcomes.wait(pause, "the taints on the other nodes of its plan"))


def _oldest_untainted(tx: Transaction) -> float | None:
    hard = select(func.min(Deletion.created_at).filter(Deletion.state == State.PLANNED, ~Deletion.dry_run))
    soft = select(func.min(MarkChange.created_at)).where(MarkChange.urgent)
    times = [tx.session.scalar(hard.where(Deletion.finished_at.is_(None))), tx.session.scalar(soft)]
    return min((time for time in times if time is not None), default=None)


def _records(tx: Transaction, rows: Sequence[Deletion]) -> dict[int, dict[str, Eviction]]:
    records: dict[int, dict[str, Eviction]] = defaultdict(dict)
    for record in tx.session.scalars(select(Eviction).where(Eviction.deletion_id.in_([row.id for row in rows]))):
        records[record.deletion_id or 0][record.pod_uid] = record
    return records


def _settle(seen: Sight, records: list[Eviction], tx: Transaction) -> None:
    """Closes the records whose answer was lost, or whose pod left by itself."""
    pods = {pod.uid: pod for pod in seen.pods}
    for record in records:
        pod = pods.get(record.pod_uid)
        if record.state not in _UNDER_WAY and (pod is None or pod.deleted is not None):
            evictions.settle(tx, tx.session.get_one(Eviction, record.id), pod)


def _remaining(seen: Sight, records: dict[str, Eviction], settings: Settings, now: float) -> list[Pod]:
    def is_awaited(pod: Pod) -> bool:
        # However long it takes, a pod that this drain evicted is not written off while a kubelet answers for it.
        evicted = pod.uid in records and records[pod.uid].reason is EvictionReason.DRAIN
        return evicted and seen.node.ready and not pod.finished

    return [pod for pod in seen.pods if must_leave(pod, seen.node, settings, now) or is_awaited(pod)]


def _pod_objection(row: Deletion, pod: Pod) -> str:
    """The re-check. It ignores budgets, which sibling drains spend; the Eviction API guards those."""
    safe_to_evict = pod.annotations.get(keys.SAFE_TO_EVICT)
    if pod.shape.unreadable:
        return f"pod {pod.key} cannot be read: {pod.shape.unreadable}"
    if pod.deleted is not None:
        return ""
    if pod.uid not in row.moves:
        return f"pod {pod.key} arrived after the plan was made"
    if safe_to_evict in ("false", "on-completion"):
        return f"pod {pod.key} is now annotated safe-to-evict={safe_to_evict}"
    if pod.shape.owner is None and safe_to_evict != "true":
        return f"pod {pod.key} no longer has a controller"
    return ""


def _due_evictions(claim: Claim[Deletion], each: _Drain) -> eviction.Ranks:
    row, due = each.sight.row, []
    for pod in each.pods:
        if pod.deleted is None:
            if pod.uid not in each.records:
                each.records[pod.uid] = eviction.for_drain(claim, row, pod, EvictionReason.DRAIN)
            if each.records[pod.uid].state not in _UNDER_WAY:
                due.append((pod, each.records[pod.uid]))
    return eviction.by_rank(row.id, due)


def _after_evictions(each: _Drain, settings: Settings, now: float) -> outcomes.Change:
    row = each.sight.row
    since = row.phase_since if row.phase is Phase.EVICTIONS else now
    refused, stopping = [], []
    for pod in each.pods:
        record = each.records.get(pod.uid)
        if record and pod.deleted is None and record.state not in _UNDER_WAY:
            refused.append(record)
            continue
        stopping.append(pod)
        # Somebody else may have deleted it, at any time in the drain.
        deleted_at = min(pod.deleted - pod.shape.grace_seconds, now) if pod.deleted else now
        began = (record and record.evicted_at) or max(since, deleted_at)
        allowed = drain_limits.grace_seconds(pod, settings) + STOP_SLACK_SECONDS
        # No kubelet will confirm a stop on an unready node, so there the pod is waited out instead.
        if each.sight.node.ready and now > began + allowed:
            held_by = ", held by a finalizer" if pod.has_finalizers else ""
            return outcomes.fail(Task.DRAIN, f"pod {pod.key} had not stopped after {allowed} s{held_by}")
    # The loop's watch brings the next step forward, so these polls are only a fallback.
    pause = outcomes.poll_seconds(now - since, 5.0, 10.0)
    if each.held and not refused:
        return outcomes.wait(pause, f"larger pods to land before {each.held[0].key} is evicted", Phase.EVICTIONS)
    if not refused:
        return outcomes.wait(pause, f"{len(stopping)} pods to stop, such as {stopping[0].key}", Phase.EVICTIONS)
    first = max(refused, key=lambda record: (record.attempts > 0, -record.created_at))
    why = f"pod {first.namespace}/{first.pod_name}: {first.error or 'not sent yet'}"
    left = first.created_at + settings.max_pod_eviction_time - now
    if first.attempts and first.error and left <= 0:
        return outcomes.fail(Task.DRAIN, f"gave up evicting {why}", first.attempts)
    return outcomes.wait(min(pause, max(left, 0.2)), f"the eviction of {why}", Phase.EVICTIONS)
