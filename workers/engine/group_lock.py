"""A group gets one changing cloud call at a time, scale-ups first. Releasing the lock wakes whatever is next."""

from collections.abc import Sequence

from sqlalchemy import bindparam, select

from models import scale_ups
from models.database import Transaction
from models.states import Phase, ScaleUpState
from models.tables import Deletion, NodeGroup, ScaleUp
from workers.engine import dispatch

WAITING_FOR = "the group's last cloud call to end"

_QUEUED = (
    select(Deletion)
    .where(Deletion.finished_at.is_(None), Deletion.node_group == bindparam("group"))
    .where(Deletion.phase == Phase.QUEUED, Deletion.wait_until <= bindparam("now"))
    .order_by(Deletion.errors, Deletion.wait_until, Deletion.id)
    .limit(bindparam("most"))
)


def is_free(group: NodeGroup, now: float) -> bool:
    return now >= max(group.lock_expires_at, group.settles_at)


def next_scale_up(tx: Transaction, group_id: str) -> ScaleUp | None:
    """A replacement's may be planned on top of another that has no outcome yet, so they are sent in order."""
    return next((row for row in scale_ups.open_rows(tx, group=group_id) if row.state in scale_ups.UNDECIDED), None)


def queued(tx: Transaction, group_id: str, most: int) -> Sequence[Deletion]:
    """The deletions that are due for a cloud call. One that keeps failing goes behind the others."""
    return tx.session.scalars(_QUEUED, {"group": group_id, "now": tx.now, "most": most}).all()


def release(tx: Transaction, group_id: str, token: str, just_tried: Sequence[dispatch.Row]) -> None:
    group = tx.group(group_id)
    if group.lock_token == token:
        group.lock_token, group.lock_expires_at = "", tx.now
    if not is_free(group, tx.now):
        return
    ups, first = scale_ups.open_rows(tx, group=group_id), next_scale_up(tx, group_id)
    waiting: list[dispatch.Row] = [first] if first and first.state is ScaleUpState.PLANNED else []
    waiting += (row for row in ups if row.state is ScaleUpState.CLEANING_UP)
    waiting += queued(tx, group_id, 1)
    # A row that met an error, or that has just had the lock, has a countdown of its own.
    untried = [row for row in waiting if not row.errors and row not in just_tried]
    dispatch.enqueue(tx, untried, at_once=True)
