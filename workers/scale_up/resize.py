"""The step that raises a group's target size: once, under its lock, from a live read, and recorded before it is sent.

The scale-up is then `provisioning`, and the loop follows it until its nodes register, or hands it to `cleanup`.
If the cloud is busy and applied nothing, the row stays `calling`, with no `called_at`, and the step starts over later.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from sqlalchemy import update

from ebbtide.backoff import doubling
from ebbtide.providers.base import LONGEST_WAIT_SECONDS, Busy, Group, ProviderError, Refused
from ebbtide.settings import Settings
from models import journal, scale_ups
from models.database import Transaction
from models.journal import Kind
from models.states import ScaleUpState
from models.tables import ScaleUp
from workers import throttling
from workers.engine import dispatch, group_lock
from workers.engine.claims import Claim, NotSent, name_of
from workers.engine.queues import Task
from workers.engine.send_guard import SEND_SECONDS, SendGuard
from workers.group_capacity import live_instances, shortest_poll

Change = Callable[[Transaction, ScaleUp], None]

# Reads that fail this often in a row back the group off, so that another is tried.
_MOST_ERRORS = 4
# A retry that began after the deadline would end as a stale plan, and the loop would choose the busy group again.
_LATE_STEP_SECONDS = 15.0
# How the outcome starts while a call that met a busy cloud, and may have been applied, is settling.
_WAS_BUSY = "the cloud is busy: "


def resize(claim: Claim[ScaleUp]) -> None:
    (row,) = claim.rows
    with step(claim, Task.RESIZE):
        if _is_unanswered(row):
            claim.then(row, partial(_learn_outcome, claim.settings, claim.provider.read(claim.group_id)))
        elif claim.config.scale_up_paused:
            claim.then(row, _move(ScaleUpState.ABORTED, "growth was paused"))
        elif row.deadline_at is not None and claim.at > row.deadline_at:
            claim.then(row, _move(ScaleUpState.ABORTED, "the plan went stale"))
        elif row.replacement_id and _is_behind_another(claim, row):
            claim.then(row, await_last_change(claim))
        else:
            _raise_size(claim, row, claim.provider.read(claim.group_id))


@contextmanager
def step(claim: Claim[ScaleUp], task: Task) -> Iterator[None]:
    before = claim.rows[0].state

    def wake(tx: Transaction, rows: Sequence[ScaleUp]) -> None:
        if claim.settings.frequent_loops_enabled and any(row.state is not before for row in rows):
            dispatch.wake_loop(tx, f"after {task.step}, {dispatch.label(rows)}")

    with claim.running(partial(_retry, task, claim.settings), wake):
        yield


def guard_for(claim: Claim[ScaleUp], *, obeys_pause: bool) -> SendGuard[ScaleUp]:
    (row,) = claim.rows

    def record_settling(tx: Transaction, at: float) -> None:
        tx.session.execute(update(ScaleUp).where(ScaleUp.id == row.id).values(settles_at=at))

    send_by = claim.now() + SEND_SECONDS
    return SendGuard(claim, {row.id}, send_by, lambda config: obeys_pause and config.scale_up_paused, record_settling)


def may_be_behind(tx: Transaction, claim: Claim[ScaleUp], group: Group, expected: int | None = None) -> bool:
    """Whether a read that followed our last change closely looks as if it had missed it."""
    if claim.at > claim.locked_group(tx).changed_at + claim.provider.settle_seconds:
        return False
    return expected not in (None, group.target_size) or group.live > len(live_instances(tx, group))


def _is_unanswered(row: ScaleUp) -> bool:
    return row.state is ScaleUpState.CALLING and row.called_at is not None


def _is_behind_another(claim: Claim[ScaleUp], row: ScaleUp) -> bool:
    with claim.runtime.database.read() as tx:
        first = group_lock.next_scale_up(tx, claim.group_id)
    return first is not None and first.id != row.id


def _raise_size(claim: Claim[ScaleUp], row: ScaleUp, group: Group) -> None:
    with claim.runtime.database.write() as tx:
        if (stored := claim.held(tx).get(row.id)) is None or may_be_behind(tx, claim, group, row.size_before):
            claim.then(row, await_last_change(claim))
            return
        size = min(group.target_size + row.delta, group.max_size, claim.locked_group(tx).max_size)
        if objection := _objection(claim.settings, row, group, size):
            claim.then(row, objection)
            return
        claim_ends = stored.next_step_at
        if stored.state is ScaleUpState.PLANNED:
            scale_ups.move(tx, stored, ScaleUpState.CALLING, f"from {group.target_size} to {size}")
            stored.deadline_at = tx.now + scale_ups.STALE_SECONDS
        stored.size_before, stored.delta = group.target_size, size - group.target_size
        stored.instances_before, stored.next_step_at = list(group.instances), claim_ends
        stored.called_at, stored.outcome = tx.now, ""
    guard = guard_for(claim, obeys_pause=True)
    try:
        claim.provider.resize(group, size, guard)
        change, certain = partial(_provision, claim.settings, group, "the cloud accepted"), True
    except Exception as error:
        certain = isinstance(error, Refused) or not guard.granted
        change = partial(_after_error, claim.settings, error, certain)
    claim.finally_record(partial(guard.close, certain=certain))
    claim.then(row, change)


def _objection(settings: Settings, row: ScaleUp, group: Group, size: int) -> Change | None:
    if group.target_size > row.size_before:
        return _move(ScaleUpState.ABORTED, f"the group's size has meanwhile become {group.target_size}")
    if size <= group.target_size:
        return partial(_fail, settings, "the group is at its maximum")
    return None


def _after_error(settings: Settings, error: Exception, certain: bool, tx: Transaction, row: ScaleUp) -> None:
    is_failed_read = isinstance(error, ProviderError) and not isinstance(error, Refused)
    if isinstance(error, NotSent) and certain:
        scale_ups.move(tx, row, ScaleUpState.ABORTED, str(error))
    elif certain and (isinstance(error, Busy) or is_failed_read):
        row.called_at = None
        _retry(Task.RESIZE, settings, tx, row, error)
    elif certain:
        _fail(settings, str(error), tx, row)
    else:
        scale_ups.record_failure(tx, row, Task.RESIZE.step, 1, str(error))
        throttling.hold_group(tx, row.node_group, error)
        # The lock is held until the call has settled, so the step that follows reads its whole effect.
        row.outcome = f"{_WAS_BUSY if isinstance(error, Busy) else ''}{error}"
        row.next_step_at = tx.group(row.node_group).settles_at


def _learn_outcome(settings: Settings, group: Group, tx: Transaction, row: ScaleUp) -> None:
    applied = min(group.target_size - row.size_before, row.delta)
    if applied > 0:
        message = f"the cloud applied {applied} of {row.delta}"
        row.delta = applied
        _provision(settings, group, message, tx, row)
    elif row.outcome.startswith(_WAS_BUSY):
        error, row.called_at, row.outcome = Busy(row.outcome), None, ""
        journal.add(Kind.ERROR, name=name_of(row), detail=str(error), tx=tx)
        _wait_out(settings, error, tx, row)
    elif row.outcome:
        scale_ups.back_off(tx, row.node_group, settings)
        scale_ups.move(tx, row, ScaleUpState.FAILED, row.outcome)
    else:
        scale_ups.move(tx, row, ScaleUpState.ABORTED, "its worker stopped, and the cloud shows no increase")


def _provision(settings: Settings, group: Group | None, message: str, tx: Transaction, row: ScaleUp) -> None:
    scale_ups.move(tx, row, ScaleUpState.PROVISIONING, message)
    row.deadline_at = (row.called_at or tx.now) + scale_ups.provision_seconds(group, settings)
    row.outcome, row.settles_at = "", max(row.settles_at or 0, tx.now)
    # A successor only takes an old node's place, so it starts no cooldown.
    if row.replacement_id is None:
        tx.group(row.node_group).grown_at = tx.now


def _move(state: ScaleUpState, message: str) -> Change:
    return lambda tx, row: scale_ups.move(tx, row, state, message)


def await_last_change(claim: Claim[ScaleUp]) -> Change:
    seconds = shortest_poll(claim.provider)

    def change(tx: Transaction, row: ScaleUp) -> None:
        row.next_step_at = tx.now + seconds
        journal.add(Kind.WAIT, name=name_of(row), detail="the cloud to show the group's last change", tx=tx)

    return change


def _fail(settings: Settings, why: str, tx: Transaction, row: ScaleUp) -> None:
    scale_ups.record_failure(tx, row, Task.RESIZE.step, 1, why)
    scale_ups.back_off(tx, row.node_group, settings)
    scale_ups.move(tx, row, ScaleUpState.FAILED, why)


def _retry(task: Task, settings: Settings, tx: Transaction, row: ScaleUp, error: Exception) -> None:
    scale_ups.record_failure(tx, row, task.step, row.errors + 1, str(error))
    throttling.hold_group(tx, row.node_group, error)
    if _is_unanswered(row) and tx.now > (row.called_at or 0) + scale_ups.STALE_SECONDS:
        _provision(settings, None, "the cloud gives no answer; counted as applied, so as not to buy twice", tx, row)
    elif isinstance(error, Busy):
        _wait_out(settings, error, tx, row)
    else:
        row.errors += 1
        row.next_step_at = tx.now + doubling(0.5, row.errors, 15.0)
        if _is_too_late(row, tx.now) or (task is Task.RESIZE and not row.called_at and row.errors >= _MOST_ERRORS):
            scale_ups.back_off(tx, row.node_group, settings)
            _give_up(error, tx, row)


def _wait_out(settings: Settings, error: Busy, tx: Transaction, row: ScaleUp) -> None:
    pause = throttling.pause_after(error, tx.now - row.created_at)
    if _is_too_late(row, tx.now + pause + _LATE_STEP_SECONDS):
        throttling.pass_over(tx, row.node_group, error, settings)
        _give_up(error, tx, row)
    else:
        row.next_step_at = tx.now + min(pause, LONGEST_WAIT_SECONDS)


def _is_too_late(row: ScaleUp, at: float) -> bool:
    """A call that may have been applied is never given up, or its nodes would be bought again."""
    return not _is_unanswered(row) and row.deadline_at is not None and at > row.deadline_at


def _give_up(error: Exception, tx: Transaction, row: ScaleUp) -> None:
    why = "; ".join(filter(None, (row.outcome, str(error))))
    journal.add(Kind.FAILURE, name=name_of(row), detail=why, tx=tx)
    scale_ups.move(tx, row, ScaleUpState.FAILED, why)
