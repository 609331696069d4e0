"""What operators can do through the database alone. Each change is recorded, with who and why, in its transaction."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select

from ebbtide.errors import EbbtideError
from models import deletions
from models.database import Transaction
from models.states import CANCELLABLE, State
from models.tables import Deletion, OperatorAction

PAUSES = ("pause", "stand-down")
_REQUEST_SECONDS = 3600.0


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


def pause(tx: Transaction, by: Signature, *, scale_up_too: bool, action: str = "pause") -> OperatorAction:
    """Only `resume` ever lifts a switch, so a second pause can't undo part of the first."""
    switches = tx.installation
    switches.paused, switches.scale_up_paused = True, switches.scale_up_paused or scale_up_too
    return record(tx, by, action, f"paused {what_is_paused(tx)}")


def resume(tx: Transaction, by: Signature) -> OperatorAction:
    result = f"resumed {what_is_paused(tx)}" if tx.installation.paused else "nothing was paused"
    tx.installation.paused = tx.installation.scale_up_paused = False
    return record(tx, by, "resume", result)


def what_is_paused(tx: Transaction) -> str:
    return "scale-down, rebalancing and growth" if tx.installation.scale_up_paused else "scale-down and rebalancing"


def pause_in_force(tx: Transaction) -> OperatorAction | None:
    if not tx.installation.paused:
        return None
    latest = select(OperatorAction).where(OperatorAction.action.in_(PAUSES)).order_by(OperatorAction.id.desc())
    return tx.session.scalar(latest.limit(1))


def removal_requests(tx: Transaction) -> Sequence[OperatorAction]:
    """Those that still stand."""
    return [request for request in _unsettled(tx) if not expiry_of(tx, request)]


def expiry_of(tx: Transaction, action: OperatorAction) -> str:
    """The result of a request that has run out, before anything has recorded that. Else empty."""
    if action.settled_at is None and tx.now > action.at + _REQUEST_SECONDS:
        return f"expired after an hour, {action.result or 'unanswered'}"
    return ""


def _unsettled(tx: Transaction) -> Sequence[OperatorAction]:
    query = select(OperatorAction).where(OperatorAction.settled_at.is_(None), OperatorAction.action == "remove")
    return tx.session.scalars(query).all()


def request_removal(tx: Transaction, by: Signature, node: str) -> OperatorAction:
    """Only the loop sees the cluster, so it is the loop that starts the deletion or says why it won't."""
    if row := _open_deletion(tx, node):
        raise EbbtideError(f"{node} already has an open deletion, {row.id}, which is {row.state}")
    if earlier := next((request for request in removal_requests(tx) if request.target == node), None):
        raise EbbtideError(f"{earlier.actor} has already asked to remove {node}; `ebbtide cancel` withdraws that")
    request = record(tx, by, "remove", "", target=node)
    request.settled_at = None
    return request


def expire_requests(tx: Transaction) -> None:
    """A request that waited out a pause or an outage must not remove, days later, whichever node then has the name."""
    for request in _unsettled(tx):
        if result := expiry_of(tx, request):
            request.settled_at, request.result = tx.now, result


def withdraw_requests(tx: Transaction, by: Signature, node: str | None = None) -> bool:
    requests = [request for request in removal_requests(tx) if node in (None, request.target)]
    for request in requests:
        request.settled_at, request.result = tx.now, by.says("withdrawn")
    return bool(requests)


def cancel(tx: Transaction, by: Signature, node: str) -> OperatorAction:
    withdrawn, row = withdraw_requests(tx, by, node), _open_deletion(tx, node)
    if row and row.state in CANCELLABLE:
        deletions.cancel(tx, row, by.says("cancelled"), by.actor)
        return record(tx, by, "cancel", f"deletion {row.id} is rolling back", target=node, deletion_id=row.id)
    if row is None:
        if withdrawn:
            return record(tx, by, "cancel", "the request to remove it is withdrawn", target=node)
        raise EbbtideError(f"{node} has no open deletion, and no request to remove it")
    if row.state is State.ROLLING_BACK:
        return record(tx, by, "cancel", f"deletion {row.id} was already rolling back", target=node, deletion_id=row.id)
    hint = "; see `ebbtide resolve`" if row.state is State.STUCK else ""
    raise EbbtideError(f"too late: deletion {row.id} of {node} is {row.state}, so the cloud may have been told{hint}")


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


def _open_deletion(tx: Transaction, node: str) -> Deletion | None:
    """The newest, since a node that was replaced under its name may have left one behind."""
    return next((row for row in reversed(deletions.open_rows(tx)) if row.node_name == node), None)
