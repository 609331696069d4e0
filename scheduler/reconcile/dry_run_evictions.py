"""The evictions that a dry run would make. Each stays `planned` while plans want it, and has no step for a worker."""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from typing import Any

from sqlalchemy import Row, select, update

from ebbtide.cluster.objects import Pod
from ebbtide.planner.inputs import NodeGroups
from ebbtide.planner.reasons import Code
from ebbtide.planner.results import RebalanceEviction, Verdict
from ebbtide.settings import Settings
from models import evictions
from models.database import Transaction
from models.states import EvictionReason, EvictionState
from models.tables import Deletion, Eviction
from scheduler.reconcile import store_plan
from workers.scale_down.drain import timeouts
from workers.scale_down.drain.evictions import is_evictable_daemon

Rows = Sequence[Row[*tuple[Any, ...]]]

# A large plan has tens of thousands, and other writers wait for this transaction: a lease would lapse meanwhile.
_ROWS_A_TURN = 2000
_COLUMNS = select(Eviction.id, Eviction.deletion_id, Eviction.pod_uid)
_OPEN_DELETIONS = select(Deletion.id).where(Deletion.finished_at.is_(None), Deletion.dry_run)
_PLANNED = _COLUMNS.where(Eviction.state == EvictionState.PLANNED, Eviction.dry_run)
_OF_DRAINS = _PLANNED.where(Eviction.deletion_id.in_(_OPEN_DELETIONS))
OF_REBALANCING = _PLANNED.where(Eviction.deletion_id.is_(None))


def follow_drains(
    tx: Transaction, drains: Sequence[tuple[Deletion, Verdict]], pods: Sequence[Pod], settings: Settings
) -> set[int]:
    """Closes the evictions of the open deletions that are not in `drains`, so call it before those end.

    Returns the IDs of the deletions that must stay open, because a later loop has more of their evictions to close.
    """
    rows = tx.session.execute(_OF_DRAINS).all()
    daemons: dict[str, list[Pod]] = defaultdict(list)
    for pod in (pod for pod in pods if pod.shape.is_daemon) if drains else ():
        daemons[pod.node_name].append(pod)
    recorded, wanted, added = {(row.deletion_id, row.pod_uid) for row in rows}, set(), 0
    for deletion, verdict in drains:
        for pod, reason in _would_evict(deletion, verdict, daemons[deletion.node_name], settings):
            wanted.add(key := (deletion.id, pod.uid))
            if key not in recorded and added < _ROWS_A_TURN:
                tx.session.add(_describe(tx, deletion, verdict, pod, reason, settings))
                added += 1
    unwanted = [row for row in rows if (row.deletion_id, row.pod_uid) not in wanted]
    _close_unwanted(tx, unwanted[:_ROWS_A_TURN], pods)
    return {row.deletion_id for row in unwanted[_ROWS_A_TURN:]}


def follow_rebalancing(
    tx: Transaction,
    planned: Sequence[RebalanceEviction] | None,
    pods: Sequence[Pod],
    groups: NodeGroups,
    settings: Settings,
) -> None:
    """`planned` is None between two rounds. The last one's evictions then stand, for as long as their pods do."""
    rows = tx.session.execute(OF_REBALANCING).all()
    recorded = {row.pod_uid for row in rows}
    for eviction in (each for each in planned or () if each.pod.uid not in recorded):
        store_plan.begin_eviction(tx, eviction, groups, settings)
    if rows:
        wanted = _staying(pods) if planned is None else {each.pod.uid for each in planned}
        _close_unwanted(tx, [row for row in rows if row.pod_uid not in wanted], pods)


def drop_some(tx: Transaction, why: str) -> bool:
    """Returns whether any are left for another transaction."""
    rows = [row for query in (_OF_DRAINS, OF_REBALANCING) for row in tx.session.execute(query.limit(_ROWS_A_TURN + 1))]
    _close(tx, rows[:_ROWS_A_TURN], EvictionState.DROPPED, why)
    return len(rows) > _ROWS_A_TURN


def _would_evict(
    deletion: Deletion, verdict: Verdict, daemons: list[Pod], settings: Settings
) -> Iterator[tuple[Pod, EvictionReason]]:
    chosen = [(pod, EvictionReason.DRAIN) for pod, _ in verdict.moves]
    chosen += [(pod, EvictionReason.DAEMONSET) for pod in daemons if is_evictable_daemon(pod, deletion, settings)]
    return ((pod, reason) for pod, reason in chosen if pod.deleted is None)


def _describe(
    tx: Transaction, deletion: Deletion, verdict: Verdict, pod: Pod, reason: EvictionReason, settings: Settings
) -> Eviction:
    row = evictions.describe(pod, deletion.node_group, reason, timeouts.grace_seconds(pod, settings), tx.now)
    row.deletion_id, row.dry_run = deletion.id, True
    if any(each.uid == pod.uid for each in verdict.surges):
        row.detail = "; ".join(filter(None, (f"{Code.SURGE}: its new pod would be started first", row.detail)))
    return row


def _staying(pods: Sequence[Pod]) -> Container[str]:
    return {pod.uid for pod in pods if pod.deleted is None and not pod.finished}


def _close_unwanted(tx: Transaction, rows: Rows, pods: Sequence[Pod]) -> None:
    staying = _staying(pods if rows else ())
    _close(tx, [row for row in rows if row.pod_uid in staying], EvictionState.DROPPED, "no longer wanted")
    _close(tx, [row for row in rows if row.pod_uid not in staying], EvictionState.GONE, "")


def _close(tx: Transaction, rows: Rows, state: EvictionState, why: str) -> None:
    if values := [{"id": row.id, "state": state, "error": why, "updated_at": tx.now} for row in rows]:
        tx.session.execute(update(Eviction), values)
