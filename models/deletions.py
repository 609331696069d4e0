"""The life of a deletion row. Each change of state writes its event in the same transaction."""

import logging
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import bindparam, false, select, update

from ebbtide.planner.disruption import WITHOUT_NODE
from ebbtide.planner.inputs import DeletionStage
from models import counts, journal
from models.database import Transaction
from models.journal import Kind
from models.states import CANCELLABLE, SUCCESSORS, EvictionReason, EvictionState, Phase, State
from models.tables import Deletion, Eviction, Failure, NodeBackoff, OldNode, Work

log = logging.getLogger(__name__)

# A node that has lost no pod is planned afresh when a step comes this late.
STALE_SECONDS = 60.0
ROLLBACK_SECONDS = 600.0
# How long a drained node may wait for its cloud call, after the batch window. It may queue behind all the others.
QUEUE_SECONDS = 1800.0
# The reason of a row that only records a node which somebody else removed. No plan ever has it.
EXTERNAL = "external"
_STAGES = {
    State.DRAINED: DeletionStage.DRAINED,
    State.DELETING: DeletionStage.DELETING,
    State.STUCK: DeletionStage.TERMINATING,
    State.ROLLING_BACK: DeletionStage.ROLLING_BACK,
}


def open_rows(tx: Transaction, *, dry_run: bool = False, group: str | None = None) -> Sequence[Deletion]:
    query = select(Deletion).where(Deletion.finished_at.is_(None), Deletion.dry_run == dry_run)
    if group is not None:
        query = query.where(Deletion.node_group == group)
    # Sorted here: asked to sort by ID, a database may walk every finished row instead of the index of open ones.
    return sorted(tx.session.scalars(query), key=lambda row: row.id)


class Outline(NamedTuple):
    """The few columns that are read of all open deletions at once. It loads several times faster than the row."""

    id: int
    node_uid: str
    node_name: str
    node_group: str
    provider_id: str
    state: State
    phase: Phase | None
    reason: str
    needs_drain: bool
    awaits_jobs: bool


_OUTLINES = select(*(getattr(Deletion, name) for name in Outline._fields)).where(
    Deletion.finished_at.is_(None), Deletion.dry_run == false()
)
_GROUP_OUTLINES = _OUTLINES.where(Deletion.node_group == bindparam("group"))


def outlines(tx: Transaction, group: str | None = None) -> list[Outline]:
    rows = tx.session.execute(_OUTLINES) if group is None else tx.session.execute(_GROUP_OUTLINES, {"group": group})
    return sorted(map(Outline._make, rows))


def stage_of(row: Deletion | Outline) -> DeletionStage:
    """The one classification of a deletion, for the planner and the workers. The stage says which slots it holds."""
    if row.state in (State.PLANNED, State.DRAINING):
        if row.awaits_jobs:
            return DeletionStage.AWAITING_JOBS
        has_evictions = row.needs_drain and row.phase is not Phase.STAYING
        return DeletionStage.DRAINING if has_evictions else DeletionStage.DRAINING_EMPTY
    if row.phase is Phase.ACCEPTED:
        return DeletionStage.TERMINATING
    return _STAGES.get(row.state, DeletionStage.FINISHED)


def has_node(row: Deletion) -> bool:
    return row.reason not in WITHOUT_NODE


def begin(tx: Transaction, row: Deletion, actor: str = "") -> Deletion:
    row.state, row.phase, row.version, row.guarded_version = State.PLANNED, Phase.TAINT, 0, 0
    row.created_at = row.state_since = row.phase_since = row.wait_until = tx.now
    if not row.dry_run:
        row.next_step_at, row.deadline_at = tx.now, tx.now + 2 * STALE_SECONDS
    tx.session.add(row)
    _record(tx, row, None, row.detail, actor)
    return row


def record_external(tx: Transaction, row: Deletion, outcome: str) -> None:
    """The row is final from the start, so it has no step, and adds to no counter or cooldown."""
    row.state, row.reason, row.outcome = State.VANISHED, EXTERNAL, outcome
    row.created_at = row.state_since = row.phase_since = row.wait_until = row.finished_at = tx.now
    tx.session.add(row)
    _record(tx, row, None, outcome, "")


def move(
    tx: Transaction,
    row: Deletion,
    state: State,
    message: str,
    *,
    phase: Phase | None = None,
    within: float | None = None,
    actor: str = "",
) -> None:
    """Changes state. `within` is the time that the new state may take."""
    before = row.state
    if state not in SUCCESSORS.get(before, ()):
        raise ValueError(f"deletion {row.id} cannot go from {before} to {state}")
    row.state, row.state_since, row.errors = state, tx.now, 0
    row.deadline_at = None if within is None else tx.now + within
    counts.step_ends(tx, row)
    row.phase, row.phase_since = phase, tx.now
    wait(tx, row, 0, "")
    if state not in SUCCESSORS:
        row.finished_at, row.next_step_at, row.outcome = tx.now, None, message
    if state in (State.ABORTED, State.FAILED, State.VANISHED) and row.tainted_at is not None:
        unsent = update(Eviction).where(Eviction.deletion_id == row.id, Eviction.state == EvictionState.PLANNED)
        dropped = unsent.values(state=EvictionState.DROPPED, open_since=None, unmatched_since=None, updated_at=tx.now)
        tx.session.execute(dropped)
    if state is State.FAILED:
        back_off(tx, row)
        tx.group(row.node_group).failed_at = tx.now
    counts.deletion_moved(tx, row)
    _record(tx, row, before, message, actor)


def wait(tx: Transaction, row: Deletion, seconds: float, what: str, phase: Phase | None = None) -> None:
    row.next_step_at = row.wait_until = tx.now + max(seconds, 0.0)
    row.waiting_for = what
    if phase and phase is not row.phase:
        counts.step_ends(tx, row)
        row.phase, row.phase_since = phase, tx.now


def resume(tx: Transaction, row: Deletion) -> None:
    """Gives a node whose Jobs have ended its slots. The drain starts over, since the rest of its plan is new."""
    row.awaits_jobs, row.resumed_at = False, tx.now
    note(tx, row, f"its Jobs have ended, and it has {len(row.moves)} pod(s) to move")
    wait(tx, row, 0, "the delay after the taint", Phase.DELAY)
    fence(row)


def finish_drain(tx: Transaction, row: Deletion, batch_seconds: float) -> None:
    phase = Phase.BATCH_WINDOW if batch_seconds > 0 else Phase.QUEUED
    message = "no workload is left" if has_node(row) else "there is no node to drain"
    move(tx, row, State.DRAINED, message, phase=phase, within=batch_seconds + QUEUE_SECONDS)
    row.drained_at, row.waiting_for = tx.now, "its cloud call"


def note(tx: Transaction, row: Deletion, message: str) -> None:
    _record(tx, row, row.state, message, "")


def roll_back(tx: Transaction, row: Deletion, why: str, ends_as: State = State.ABORTED, actor: str = "") -> None:
    row.ends_as, row.outcome = ends_as, why
    move(tx, row, State.ROLLING_BACK, why, phase=Phase.UNTAINT, within=ROLLBACK_SECONDS, actor=actor)


def cancel(tx: Transaction, row: Deletion, why: str, actor: str = "") -> None:
    """Rolls back from outside the row's own task: by the loop, or by an operator, who also starts a backoff."""
    if row.state not in CANCELLABLE and row.state is not State.STUCK:
        raise ValueError(f"deletion {row.id} is {row.state}, and cannot be called off")
    claim_ends = row.next_step_at if row.claimed else None
    roll_back(tx, row, why, actor=actor)
    fence(row)
    # A step that is running now may go on sending until its claim ends, so the rollback comes after that.
    row.next_step_at = claim_ends or tx.now
    if actor:
        back_off(tx, row)


def extend_deadlines(tx: Transaction, paused_at: float) -> None:
    """Gives back the time that a pause took, or a deletion that waited it out would fail for being slow."""
    for row in open_rows(tx):
        if row.state in CANCELLABLE or row.phase is Phase.QUEUED:
            row.pause_ended_at = tx.now
            if row.deadline_at is not None:
                row.deadline_at += tx.now - max(paused_at, row.state_since)


def hasten_rollback(tx: Transaction, row: Deletion, claimed_version: int) -> bool:
    """For a step that has ended. If `cancel` took the row from it, the rollback no longer has to wait for it."""
    if row.version != claimed_version + 1 or row.claimed or row.state is not State.ROLLING_BACK:
        return False
    row.next_step_at = tx.now
    return True


def fence(row: Work) -> None:
    """Makes every message and claim that is out for this row stale."""
    row.version += 1
    row.claimed = False


def record_failure(tx: Transaction, row: Deletion, step: str, attempt: int, error: str) -> None:
    where = {"node_name": row.node_name, "node_group": row.node_group}
    tx.session.add(Failure(deletion_id=row.id, step=step, attempt=attempt, error=error, at=tx.now, **where))
    tx.count(counts.Total.FAILURES, step=step)
    journal.add(Kind.ERROR, name=row.node_name, detail=error, tx=tx)
    tx.after_commit.append(lambda: log.warning("%s failed: %s", step, error, extra=log_fields(row)))


def having_lost_pods(tx: Transaction, ids: Iterable[int]) -> set[int | None]:
    query = select(Eviction.deletion_id).where(
        Eviction.deletion_id.in_(ids),
        Eviction.reason == EvictionReason.DRAIN,
        Eviction.state.in_([EvictionState.REQUESTED, EvictionState.EVICTED]),
    )
    return set(tx.session.scalars(query))


def log_fields(row: Deletion) -> dict[str, object]:
    return {"node": row.node_name, "group": row.node_group, "deletion": row.id}


def back_off(tx: Transaction, row: Deletion | OldNode) -> None:
    if backoff := tx.session.get(NodeBackoff, row.node_uid):
        backoff.count, backoff.last_at = backoff.count + 1, tx.now
    else:
        tx.session.add(NodeBackoff(node_uid=row.node_uid, count=1, last_at=tx.now))


def _record(tx: Transaction, row: Deletion, before: State | None, message: str, actor: str) -> None:
    state = row.state
    ends_as = row.ends_as if state is State.ROLLING_BACK else None
    tx.add_event(row, from_state=before, to_state=state, message=message, actor=actor, ends_as=ends_as)
    journal.deletion_moved(tx, row, before, message)
    prefix = "dry run: " if row.dry_run else ""
    tx.after_commit.append(lambda: log.info("%s%s: %s", prefix, state, message, extra=log_fields(row)))
