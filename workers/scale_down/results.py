"""What a step can decide about a deletion, and the checks that come before every step.

`abort` and `fail` hand the row to `rollback`; `wait` has the same step run again.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from ebbtide.backoff import doubling
from ebbtide.planner.inputs import DeletionStage
from ebbtide.providers.base import LONGEST_WAIT_SECONDS, Busy
from models import deletions, journal
from models.database import Transaction
from models.journal import Kind
from models.states import Phase, State
from models.tables import Deletion
from workers import throttling
from workers.engine import dispatch
from workers.engine.claims import Claim
from workers.engine.queues import Task
from workers.scale_down.inevitable import is_inevitable

Change = Callable[[Transaction, Deletion], None]

_PAUSED_POLL_SECONDS = 2.0
_STUCK_POLL_SECONDS = 10.0


def wait(seconds: float, what: str, phase: Phase | None = None) -> Change:
    def change(tx: Transaction, row: Deletion) -> None:
        row.errors = 0
        deletions.wait(tx, row, seconds, what, phase)

    return change


def abort(why: str) -> Change:
    return partial(deletions.roll_back, why=why)


def abort_with_backoff(why: str) -> Change:
    """For a node that would otherwise be chosen again at once. Nothing failed, so no cooldown starts."""

    def change(tx: Transaction, row: Deletion) -> None:
        deletions.roll_back(tx, row, why)
        deletions.back_off(tx, row)

    return change


def fail(task: Task, why: str, attempt: int = 1) -> Change:
    def change(tx: Transaction, row: Deletion) -> None:
        deletions.record_failure(tx, row, task.step, attempt, why)
        deletions.roll_back(tx, row, why, State.FAILED)

    return change


def vanish(why: str) -> Change:
    def change(tx: Transaction, row: Deletion) -> None:
        if row.state is State.DELETING:
            deletions.roll_back(tx, row, why)
        elif is_inevitable(row):
            deletions.move(tx, row, State.VANISHED, "the cloud took the node, as its notice had announced")
        else:
            deletions.move(tx, row, State.VANISHED, why)

    return change


def poll_seconds(waited: float, least: float, most: float) -> float:
    """How long to wait before looking again: longer, the longer the wait has been."""
    return min(max(waited / 3, least), max(most, least))


def is_overdue(row: Deletion, now: float) -> bool:
    return row.deadline_at is not None and now > row.deadline_at


def give_up_waiting(tx: Transaction, row: Deletion, why: str) -> None:
    deletions.record_failure(tx, row, Task.CONFIRM.step, max(row.errors, 1), why)
    deletions.move(tx, row, State.STUCK, why, phase=row.phase)
    deletions.wait(tx, row, _STUCK_POLL_SECONDS, why)


def wait_out(error: Busy, tx: Transaction, row: Deletion) -> None:
    """For a busy cloud that applied nothing. The row queues again, so its next call is validated like the first."""
    deletions.record_failure(tx, row, Task.DELETE.step, row.calls + 1, str(error))
    throttling.hold_group(tx, row.node_group, error)
    pause = throttling.pause_after(error, tx.now - row.state_since)
    if is_overdue(row, tx.now + pause):
        deletions.roll_back(tx, row, f"the cloud stayed busy: {error}", State.FAILED)
    else:
        wait(pause, f"a retry after: {error}", Phase.QUEUED)(tx, row)


def _retry(task: Task, tx: Transaction, row: Deletion, error: Exception) -> None:
    text = str(error) or type(error).__name__
    if task is Task.DELETE and isinstance(error, Busy):
        wait_out(error, tx, row)
        return
    row.errors, row.waiting_for = row.errors + 1, f"a retry after: {text}"
    asked = min(error.retry_after, LONGEST_WAIT_SECONDS) if isinstance(error, Busy) else 0.0
    if row.state is State.STUCK:
        row.next_step_at = tx.now + max(asked, _STUCK_POLL_SECONDS)
    elif task is Task.CONFIRM and row.state is State.DELETING and is_overdue(row, tx.now):
        give_up_waiting(tx, row, f"the cloud gives no answer: {text}")
    else:
        deletions.record_failure(tx, row, task.step, row.errors, text)
        row.next_step_at = tx.now + max(asked, doubling(0.5, row.errors, 8.0))


@contextmanager
def step(claim: Claim[Deletion], task: Task) -> Iterator[None]:
    """Runs a step, says what its nodes wait for, and wakes the loop if it freed a slot or ended a rollback."""
    before = {row.id: deletions.stage_of(row) for row in claim.rows}

    def stored(tx: Transaction, rows: Sequence[Deletion]) -> None:
        for row in (row for row in rows if row.waiting_for):
            journal.add(Kind.WAIT, name=row.node_name, detail=row.waiting_for, tx=tx)
        is_news = any(changes_the_plan(before[row.id], deletions.stage_of(row)) for row in rows)
        if is_news and claim.settings.frequent_loops_enabled:
            why = f"after {task.step}, {dispatch.label(rows)}"
            dispatch.wake_loop(tx, why, only_freed_slots=task is not Task.ROLL_BACK)

    with claim.running(partial(_retry, task), stored):
        yield


def changes_the_plan(before: DeletionStage, after: DeletionStage) -> bool:
    frees_slot = before.holds_slot > after.holds_slot or before.holds_drain_slot > after.holds_drain_slot
    return frees_slot or (before is DeletionStage.ROLLING_BACK and after is not before)


def drop_paused_and_overdue(claim: Claim[Deletion], task: Task) -> list[Deletion]:
    """The rows that are neither overdue, stale nor paused. The others are decided here."""
    paused = claim.config.paused
    late = {row.id for row in claim.rows if claim.at - row.wait_until > deletions.STALE_SECONDS}
    lost_pods: set[int | None] = set()
    if paused or late:
        with claim.runtime.database.read() as tx:
            lost_pods = deletions.having_lost_pods(tx, [row.id for row in claim.rows])
            group = tx.group(claim.group_id)
            called_at = max(group.changed_at, group.settles_at)
        if task is Task.DELETE and claim.at - called_at < deletions.STALE_SECONDS:
            # The group has just had a call, or had to wait for one, so these rows are only far back in its queue.
            late = {row.id for row in claim.rows if row.id in late and row.errors}
    for row in claim.rows:
        if paused and (row.id not in lost_pods or row.phase is Phase.SURGE or is_overdue(row, claim.at)):
            claim.then(row, abort("ebbtide was paused"))
        elif paused:
            claim.then(row, wait(_PAUSED_POLL_SECONDS, "`ebbtide resume`"))
        elif is_overdue(row, claim.at) or (row.id in late and row.id not in lost_pods):
            claim.then(row, _out_of_time(task, row, has_lost_pods=row.id in lost_pods))
    return claim.undecided()


def _out_of_time(task: Task, row: Deletion, *, has_lost_pods: bool) -> Change:
    why = f"ran out of time while {row.state}, waiting for {row.waiting_for or 'a worker'}"
    if is_inevitable(row) and not row.calls:
        return abort(f"{why}; the cloud has not taken the node, so it will be planned afresh")
    if row.errors or row.calls or has_lost_pods:
        return fail(task, why)
    return abort("the plan went stale, so the node will be planned afresh")
