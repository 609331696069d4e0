"""One changing call a group at a time, and growth first. Whoever lets go of the lock wakes whoever is next."""

from collections.abc import Sequence

from sqlalchemy import bindparam, select

from models import scale_ups
from models.database import Transaction
from models.states import GrowthState, Phase
from models.tables import Deletion, NodeGroup
from workers import messages

_QUEUED = (
    select(Deletion)
    .where(Deletion.finished_at.is_(None), Deletion.node_group == bindparam("group"))
    .where(Deletion.phase == Phase.QUEUED, Deletion.wait_until <= bindparam("now"))
    .order_by(Deletion.errors, Deletion.wait_until, Deletion.id)
    .limit(bindparam("most"))
)


def is_free(group: NodeGroup, now: float) -> bool:
    return now >= max(group.lock_expires_at, group.settles_at)


def growth_is_first(tx: Transaction, group_id: str) -> bool:
    return any(row.state in scale_ups.UNDECIDED for row in scale_ups.open_rows(tx, group=group_id))


def queued(tx: Transaction, group_id: str, most: int) -> Sequence[Deletion]:
    """The deletions whose turn it is. One that keeps failing goes behind the others."""
    return tx.session.scalars(_QUEUED, {"group": group_id, "now": tx.now, "most": most}).all()


def release(tx: Transaction, group_id: str, token: str, just_tried: Sequence[messages.Row]) -> None:
    group = tx.group(group_id)
    if group.lock_token == token:
        group.lock_token, group.lock_expires_at = "", tx.now
    if not is_free(group, tx.now):
        return
    growth = scale_ups.open_rows(tx, group=group_id)
    waiting: list[messages.Row] = [row for row in growth if row.state in (GrowthState.PLANNED, GrowthState.TAKING_BACK)]
    waiting += queued(tx, group_id, 1)
    # A row that met an error, or that has just had its turn, has a countdown of its own.
    untried = [row for row in waiting if not row.errors and row not in just_tried]
    messages.enqueue(tx, untried, at_once=True)
