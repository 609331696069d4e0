"""The life of an eviction row."""

import logging
from collections.abc import Iterable

from sqlalchemy import or_, select, update

from ebbtide.cluster.api import Answer
from ebbtide.cluster.objects import Pod
from ebbtide.cluster.wire.shapes import encode_shape
from ebbtide.planner.inputs import OpenEviction
from ebbtide.planner.reasons import Reason, workload_of
from ebbtide.planner.workloads import Availability
from models import counts, journal
from models.database import Transaction
from models.journal import Kind
from models.states import EvictionReason, EvictionState
from models.tables import Deletion, Eviction

log = logging.getLogger(__name__)

# How long the loop tells the planner of an evicted pod.
RECENT_SECONDS = 600.0
STATE_AFTER = {
    Answer.EVICTED: EvictionState.EVICTED,
    Answer.GONE: EvictionState.GONE,
    Answer.LEAVING: EvictionState.GONE,
    Answer.REFUSED: EvictionState.REFUSED,
    Answer.UNKNOWN: EvictionState.REQUESTED,
}


def describe(pod: Pod, group: str, reason: EvictionReason, grace_seconds: int, now: float) -> Eviction:
    """A row for this pod that is not stored yet."""
    asked = pod.shape.grace_seconds
    return Eviction(
        node_name=pod.node_name,
        node_group=group,
        namespace=pod.shape.namespace,
        pod_name=pod.name,
        pod_uid=pod.uid,
        state=EvictionState.PLANNED,
        reason=reason,
        detail=f"its grace period of {asked} s was cut to {grace_seconds} s" if grace_seconds < asked else "",
        priority=pod.shape.priority,
        pod_grace_seconds=asked,
        grace_seconds=grace_seconds,
        attempts=0,
        error="",
        pdb="",
        created_at=now,
        updated_at=now,
        shape=encode_shape(pod.shape),
        pvcs=" ".join(pod.lasting_pvcs),
        workload=workload_of(pod.shape),
        held_by="",
        version=0,
        guarded_version=0,
    )


def move(tx: Transaction, row: Eviction, state: EvictionState) -> None:
    row.state, row.updated_at = state, tx.now
    is_surging = row.surged_at is not None and state in (EvictionState.PLANNED, EvictionState.REFUSED)
    if state in (EvictionState.REQUESTED, EvictionState.EVICTED):
        _expect_replacement_pod(tx, row)
    elif not is_surging:
        row.open_since = row.unmatched_since = None
    if state is EvictionState.EVICTED:
        row.evicted_at = tx.now
        counts.pod_evicted(tx, row)
        fields = {"node": row.node_name, "group": row.node_group, "deletion": row.deletion_id}
        pod = f"{row.namespace}/{row.pod_name}"
        journal.add(Kind.EVICTION, "evicted", pod, tx=tx)
        tx.after_commit.append(lambda: log.info("evicted %s (%s)", pod, row.reason, extra=fields))


def _expect_replacement_pod(tx: Transaction, row: Eviction) -> None:
    """Has the loop look for it. A DaemonSet's goes with the node, and a pod without a controller gets none."""
    if row.workload and row.reason is not EvictionReason.DAEMONSET and not row.replacement_uid:
        row.unmatched_since = row.unmatched_since or row.surged_at or tx.now


def hold(tx: Transaction, row: Eviction, reason: Reason) -> None:
    """Records why an eviction is not sent yet."""
    tx.session.add(row)
    row.held_by, row.error, row.pdb, row.updated_at = reason.code, reason.with_code, "", tx.now


def begin_waiting(tx: Transaction, row: Eviction, availability: Availability) -> OpenEviction:
    """From now until its replacement pod is Ready, the row counts against the workload."""
    row.workload, row.open_since, row.pod_count = availability.name, tx.now, availability.pod_count
    row.already_unready = sorted(availability.already_unready - {row.pod_uid})
    if row.surged_at is not None:
        _expect_replacement_pod(tx, row)
    return _as_open(row, is_abandoned=False)


def open_evictions(tx: Transaction, workloads: Iterable[str] | None = None) -> list[OpenEviction]:
    has_step = or_(Eviction.next_step_at.is_not(None), Deletion.next_step_at.is_not(None))
    query = select(Eviction, has_step).outerjoin(Deletion).where(Eviction.open_since.is_not(None))
    if workloads is not None:
        query = query.where(Eviction.workload.in_(workloads))
    found = tx.session.execute(query)
    return [
        _as_open(row, is_abandoned=not stepped and row.state is not EvictionState.EVICTED) for row, stepped in found
    ]


def end_waiting(tx: Transaction, ids: list[int]) -> None:
    if ids:
        tx.session.execute(update(Eviction), [{"id": each, "open_since": None} for each in ids])


def _as_open(row: Eviction, *, is_abandoned: bool) -> OpenEviction:
    return OpenEviction(
        workload=row.workload,
        pod_uid=row.pod_uid,
        pod_name=row.pod_name,
        at=row.open_since or 0.0,
        pod_count=row.pod_count or 0,
        already_unready=frozenset(row.already_unready or ()),
        is_surge=row.surged_at is not None and row.state is not EvictionState.EVICTED,
        is_abandoned=is_abandoned,
        id=row.id,
    )


def settle(tx: Transaction, row: Eviction, pod: Pod | None) -> None:
    """Brings a row that is not known to have taken effect in line with its pod, as just read."""
    if pod is None or pod.deleted is not None:
        if row.state is EvictionState.REQUESTED:
            move(tx, row, EvictionState.EVICTED)
        elif row.state in (EvictionState.PLANNED, EvictionState.REFUSED):
            move(tx, row, EvictionState.GONE)
