"""The life of an eviction row."""

import logging

from ebbtide.cluster.objects import Pod
from ebbtide.cluster.wire.shapes import encode_shape
from models import counts
from models.database import Transaction
from models.states import EvictionReason, EvictionState
from models.tables import Eviction

log = logging.getLogger(__name__)

# How long the loop tells the planner of an evicted pod.
RECENT_SECONDS = 600.0


def describe(pod: Pod, group: str, reason: EvictionReason, grace_seconds: int, now: float) -> Eviction:
    """A row for this pod that is not stored yet."""
    return Eviction(
        node_name=pod.node_name,
        node_group=group,
        namespace=pod.shape.namespace,
        pod_name=pod.name,
        pod_uid=pod.uid,
        state=EvictionState.PLANNED,
        reason=reason,
        priority=pod.shape.priority,
        pod_grace_seconds=pod.shape.grace_seconds,
        grace_seconds=grace_seconds,
        attempts=0,
        error="",
        pdb="",
        created_at=now,
        updated_at=now,
        shape=encode_shape(pod.shape),
        pvcs=" ".join(pod.lasting_pvcs),
        version=0,
    )


def move(tx: Transaction, row: Eviction, state: EvictionState) -> None:
    row.state, row.updated_at = state, tx.now
    if state is EvictionState.EVICTED:
        row.evicted_at = tx.now
        counts.pod_evicted(tx, row)
        fields = {"node": row.node_name, "group": row.node_group, "deletion": row.deletion_id}
        pod = f"{row.namespace}/{row.pod_name}"
        tx.after_commit.append(lambda: log.info("evicted %s (%s)", pod, row.reason, extra=fields))


def settle(tx: Transaction, row: Eviction, pod: Pod | None) -> None:
    """Brings a row that is not known to have taken effect in line with its pod, as just read."""
    if pod is None or pod.deleted is not None:
        if row.state is EvictionState.REQUESTED:
            move(tx, row, EvictionState.EVICTED)
        elif row.state in (EvictionState.PLANNED, EvictionState.REFUSED):
            move(tx, row, EvictionState.GONE)
