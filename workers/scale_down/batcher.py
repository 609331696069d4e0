"""The steps that gather a group's drained nodes in its batch window. When that closes, next is `delete`.

If Redis loses a batch window, the sweeper sends `gather`, which opens it again.
"""

from redis import RedisError
from sqlalchemy import select

from ebbtide.errors import EbbtideError
from ebbtide.settings import Settings
from models import deletions, journal
from models.database import Transaction
from models.journal import Kind
from models.states import Phase
from models.tables import Deletion
from workers.engine import dispatch
from workers.engine.claims import Claim
from workers.engine.queues import Task
from workers.engine.runtime import Runtime
from workers.scale_down import batch_window, delete, results

# After this the flush counts as lost.
_FLUSH_SLACK_SECONDS = 1.0
# Far more than two messages for one batch window can differ by, when their senders' clocks agree.
_NEARLY_CLOSED_SECONDS = 0.5
_WAITING_FOR = "the batch window to close"


class Intake:
    """Lets a drain step put its nodes in the batch window itself, which spares them a `gather` step."""

    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self._runtime, self._settings = runtime, settings
        self._by_group: dict[str, list[Deletion]] = {}

    def add(self, tx: Transaction, row: Deletion) -> None:
        deletions.finish_drain(tx, row, self._settings.node_deletion_batcher_interval)
        if row.phase is Phase.BATCH_WINDOW:
            deletions.wait(tx, row, self._settings.node_deletion_batcher_interval + _FLUSH_SLACK_SECONDS, _WAITING_FOR)
            if not (rows := self._by_group.setdefault(row.node_group, [])):
                tx.after_commit.append(lambda: _enter(self._runtime, self._settings, rows))
            rows.append(row)


def gather(claim: Claim[Deletion]) -> None:
    with results.step(claim, Task.GATHER):
        if not (rows := results.drop_paused_and_overdue(claim, Task.GATHER)):
            return
        seconds_left = _enter(claim.runtime, claim.settings, rows)
        for row in rows:
            claim.then(row, results.wait(seconds_left + _FLUSH_SLACK_SECONDS, _WAITING_FOR))


def _enter(runtime: Runtime, settings: Settings, rows: list[Deletion]) -> float:
    """Returns the seconds until the batch window closes."""
    group_id = rows[0].node_group
    try:
        joined = _join(runtime, group_id, [row.id for row in rows], settings.node_deletion_batcher_interval)
    except RedisError as error:
        raise EbbtideError(f"cannot join the batch window in Redis: {error}") from error
    if joined.opened or not joined.seconds_left:
        dispatch.send(Task.FLUSH, group_id, label=dispatch.label(rows), countdown=joined.seconds_left)
    return joined.seconds_left


def _join(runtime: Runtime, group_id: str, ids: list[int], seconds: float) -> batch_window.Joined:
    joined = batch_window.join(runtime.redis, group_id, ids, seconds)
    if joined.opened or joined.seconds_left:
        return joined
    with runtime.database.read() as tx:
        members = [row for row in deletions.open_rows(tx, group=group_id) if row.phase is Phase.BATCH_WINDOW]
    if not members or any(tx.now >= row.state_since + seconds for row in members):
        return joined
    # The deletion that opened this batch window was cancelled, so nobody flushed it. These nodes get a new one.
    batch_window.take(runtime.redis, group_id)
    return batch_window.join(runtime.redis, group_id, [row.id for row in members], seconds)


def flush(runtime: Runtime, group_id: str) -> None:
    members, seconds_left = batch_window.take(runtime.redis, group_id)
    if 0 < seconds_left < _NEARLY_CLOSED_SECONDS:
        dispatch.send(Task.FLUSH, group_id, label=f"group {group_id}", countdown=seconds_left)
    if not members:
        if seconds_left:
            journal.add(Kind.WAIT, detail=_WAITING_FOR)
        return
    with runtime.database.write() as tx:
        query = select(Deletion).where(Deletion.id.in_(members), Deletion.phase == Phase.BATCH_WINDOW)
        for row in tx.session.scalars(query):
            due = min(row.wait_until, tx.now)
            deletions.wait(tx, row, 0, "its cloud call", Phase.QUEUED)
            deletions.fence(row)
            journal.add(Kind.ACTION, "closed the batch window with", row.node_name, tx=tx)
            # A flush that comes after an outage must not make the node look fresh.
            row.wait_until = due
    delete.delete(runtime, group_id)
