"""What operators can do through the database alone. Each change is recorded, with who and why, in its transaction."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select

from ebbtide.errors import EbbtideError
from ebbtide.windows import stamp
from models import deletions
from models.database import Transaction
from models.states import State
from models.tables import Deletion, OperatorAction

PAUSES = ("pause", "stand-down")


@dataclass(frozen=True)
class Signature:
    actor: str
    reason: str = ""

    def says(self, what: str) -> str:
        return f"{what} by {self.actor}" + (f": {self.reason}" if self.reason else "")


def record(
    tx: Transaction, by: Signature, action: str, result: str, *, target: str = "", deletion_id: int | None = None
) -> OperatorAction:
    row = OperatorAction(action=action, target=target, result=result, deletion_id=deletion_id)
    row.at, row.settled_at, row.actor, row.reason = tx.now, tx.now, by.actor, by.reason
    tx.session.add(row)
    return row


def pause(
    tx: Transaction, by: Signature, *, scale_up_too: bool, seconds: float | None = None, action: str = "pause"
) -> OperatorAction:
    """A switch stays on for as long as any pause asks for it, so a second pause can't undo part of the first."""
    switches = tx.installation
    switches.paused, switches.scale_up_paused = True, switches.scale_up_paused or scale_up_too
    row = record(tx, by, action, f"paused {what_is_paused(tx)}")
    row.ends_at, row.pauses_scale_up = None if seconds is None else tx.now + seconds, scale_up_too
    if end := pause_end(pauses(tx)):
        row.result += f" until {stamp(end)}"
    return row


def end_timed_pauses(tx: Transaction) -> bool:
    """Lifts the switches whose pauses have all run out. Returns whether it lifted any."""
    in_force = pauses(tx)
    if (end := pause_end(in_force)) and tx.now >= end:
        resume(tx, Signature("ebbtide", "the pause ran out"))
        return True
    end = pause_end([each for each in in_force if each.pauses_scale_up is not False])
    if end and tx.now >= end and tx.installation.scale_up_paused:
        tx.installation.scale_up_paused = False
        record(tx, Signature("ebbtide", "the pause ran out"), "resume-growth", "resumed growth")
        return True
    return False


def resume(tx: Transaction, by: Signature) -> OperatorAction:
    result = f"resumed {what_is_paused(tx)}" if tx.installation.paused else "nothing was paused"
    if in_force := pauses(tx):
        deletions.extend_deadlines(tx, in_force[-1].at)
    tx.installation.paused = tx.installation.scale_up_paused = False
    return record(tx, by, "resume", result)


def what_is_paused(tx: Transaction) -> str:
    return "scale-down, rebalancing and growth" if tx.installation.scale_up_paused else "scale-down and rebalancing"


def pauses(tx: Transaction) -> list[OperatorAction]:
    """Those since the last resume, latest first."""
    if not tx.installation.paused:
        return []
    resumed = select(OperatorAction.id).where(OperatorAction.action == "resume").order_by(OperatorAction.id.desc())
    since = OperatorAction.id > (tx.session.scalar(resumed.limit(1)) or 0)
    query = select(OperatorAction).where(since, OperatorAction.action.in_(PAUSES)).order_by(OperatorAction.id.desc())
    return list(tx.session.scalars(query))


def pause_end(in_force: Sequence[OperatorAction]) -> float | None:
    """None if there is no pause, or one that lasts until `resume`."""
    ends = [each.ends_at for each in in_force if each.ends_at is not None]
    return max(ends) if ends and len(ends) == len(in_force) else None


def resolve(tx: Transaction, by: Signature, row: Deletion, *, is_deleted: bool) -> OperatorAction:
    if row.state is not State.STUCK:
        raise EbbtideError(f"deletion {row.id} of {row.node_name} is {row.state}; only a stuck one can be resolved")
    if is_deleted:
        deletions.move(tx, row, State.DELETED, by.says("resolved as deleted"), actor=by.actor)
        deletions.fence(row)
        result = f"deletion {row.id} is recorded as deleted"
    else:
        deletions.cancel(tx, row, by.says("resolved as still running"), by.actor)
        result = f"deletion {row.id} is rolling back"
    return record(tx, by, "resolve", result, target=row.node_name, deletion_id=row.id)
