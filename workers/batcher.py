"""Gathering a group's drained nodes for one cloud call. If Redis loses a window, the sweeper has it opened again."""

from redis import RedisError
from sqlalchemy import select

from ebbtide.errors import EbbtideError
from ebbtide.settings import Settings
from models import deletions
from models.database import Transaction
from models.states import Phase, State
from models.tables import Deletion
from workers import claims, delete, messages, outcomes, window
from workers.queues import Task
from workers.runtime import Runtime

# How long a node may wait for its call once the window has closed. With no window, it queues behind all the others.
QUEUE_SECONDS = 1800.0
# After this the flush counts as lost.
_FLUSH_SLACK_SECONDS = 1.0
# Far more than two messages for one window can differ by, when their senders' clocks agree.
_NEARLY_CLOSED_SECONDS = 0.5
_WINDOW = "the batch window to close"


def finish_drain(settings: Settings, tx: Transaction, row: Deletion) -> None:
    seconds = settings.node_deletion_batcher_interval
    phase = Phase.WINDOW if seconds > 0 else Phase.QUEUED
    message = "no workload is left" if deletions.has_node(row) else "there is no node to drain"
    deletions.move(tx, row, State.DRAINED, message, phase=phase, within=seconds + QUEUE_SECONDS)
    row.drained_at, row.waiting_for = tx.now, "its cloud call"


class Admissions:
    """Lets a drain step put its nodes in the window itself, which spares each a step. If that fails, it is swept."""

    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self._runtime, self._settings = runtime, settings
        self._by_group: dict[str, list[Deletion]] = {}

    def admit(self, tx: Transaction, row: Deletion) -> None:
        finish_drain(self._settings, tx, row)
        if row.phase is Phase.WINDOW:
            deletions.wait(tx, row, self._settings.node_deletion_batcher_interval + _FLUSH_SLACK_SECONDS, _WINDOW)
            if not (rows := self._by_group.setdefault(row.node_group, [])):
                tx.after_commit.append(lambda: _enter(self._runtime, self._settings, rows))
            rows.append(row)


def gather(runtime: Runtime, refs: messages.Refs) -> None:
    if not (claim := claims.take(runtime, lambda tx, _: claims.matching(tx, Deletion, refs))):
        return
    with outcomes.step(claim, Task.GATHER):
        if not (rows := outcomes.cleared_to_go_on(claim, Task.GATHER)):
            return
        seconds_left = _enter(runtime, claim.settings, rows)
        for row in rows:
            claim.then(row, outcomes.wait(seconds_left + _FLUSH_SLACK_SECONDS, _WINDOW))


def _enter(runtime: Runtime, settings: Settings, rows: list[Deletion]) -> float:
    """Returns the seconds until the window closes."""
    group_id = rows[0].node_group
    try:
        joined = _join(runtime, group_id, [row.id for row in rows], settings.node_deletion_batcher_interval)
    except RedisError as error:
        raise EbbtideError(f"cannot join the batch window in Redis: {error}") from error
    if joined.opened or not joined.seconds_left:
        messages.send(Task.FLUSH, group_id, label=messages.label(rows), countdown=joined.seconds_left)
    return joined.seconds_left


def _join(runtime: Runtime, group_id: str, ids: list[int], seconds: float) -> window.Joined:
    joined = window.join(runtime.redis, group_id, ids, seconds)
    if joined.opened or joined.seconds_left:
        return joined
    with runtime.database.read() as tx:
        members = [row for row in deletions.open_rows(tx, group=group_id) if row.phase is Phase.WINDOW]
    if not members or any(tx.now >= row.state_since + seconds for row in members):
        return joined
    # Whoever opened this window was called off, and nobody flushed it. These nodes have not had their wait.
    window.take(runtime.redis, group_id)
    return window.join(runtime.redis, group_id, [row.id for row in members], seconds)


def flush(runtime: Runtime, group_id: str) -> None:
    members, seconds_left = window.take(runtime.redis, group_id)
    if 0 < seconds_left < _NEARLY_CLOSED_SECONDS:
        messages.send(Task.FLUSH, group_id, label=f"group {group_id}", countdown=seconds_left)
    if not members:
        return
    with runtime.database.write() as tx:
        query = select(Deletion).where(Deletion.id.in_(members), Deletion.phase == Phase.WINDOW)
        for row in tx.session.scalars(query):
            due = min(row.wait_until, tx.now)
            deletions.wait(tx, row, 0, "its cloud call", Phase.QUEUED)
            deletions.fence(row)
            # A flush that comes after an outage must not make the node look fresh.
            row.wait_until = due
    delete.delete(runtime, group_id)
