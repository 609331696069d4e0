"""The step that deletes: take the group's lock, validate, record the batch, and only then call. Next is `confirm`."""

from collections.abc import Sequence
from functools import partial

from sqlalchemy import bindparam, update

from ebbtide.providers.base import Busy, Group, Refused, Target, Underway
from models import counts, deletions, journal
from models.database import Transaction
from models.journal import Kind
from models.states import CallOutcome, Phase, State
from models.tables import Batch, BatchMember, Deletion, NodeGroup
from workers import throttling
from workers.engine import claims, group_lock
from workers.engine.claims import Claim, NotSent
from workers.engine.queues import Task
from workers.engine.runtime import Runtime
from workers.engine.send_guard import SEND_SECONDS, SendGuard
from workers.group_capacity import shortest_poll
from workers.scale_down import confirm, results, validation
from workers.scale_down.inevitable import is_inevitable

Members = list[tuple[Deletion, Target]]

# A validation that took longer is not trusted.
_VALIDATION_SECONDS = 30.0
_MINIMUM_POLL_SECONDS = 10.0
_RECORD_SETTLING = update(Batch).where(Batch.id == bindparam("batch")).values(settles_at=bindparam("at"))


def delete(runtime: Runtime, group_id: str) -> None:
    with runtime.database.read() as tx:
        config, stored = runtime.leader_config(tx), tx.session.get(NodeGroup, group_id)
        if config is None or stored is None or not group_lock.is_free(stored, tx.now):
            journal.add(Kind.WAIT, detail=group_lock.WAITING_FOR if config else claims.WAITING_FOR_LEASE)
            return
    settings = config.settings
    most = runtime.provider(settings).max_batch if settings.node_deletion_batcher_interval > 0 else 1

    def choose(tx: Transaction) -> Sequence[Deletion]:
        if group_lock.next_scale_up(tx, group_id):
            journal.add(Kind.WAIT, detail="the group's scale-up, which goes first")
            return []
        return group_lock.queued(tx, group_id, most)

    if not (claim := claims.take(runtime, choose, lock=True)):
        return
    with results.step(claim, Task.DELETE):
        if not (rows := results.drop_paused_and_overdue(claim, Task.DELETE)):
            return
        group = claim.provider.read(group_id)
        began_at = claim.now()
        members = validation.validate(claim, rows, group)
        with runtime.database.write() as tx:
            if tx.now > began_at + _VALIDATION_SECONDS:
                raise NotSent("the validation took too long to be trusted")
            members = _within_minimum(tx, claim, members, group)
            batch = _record_batch(tx, claim, members) if members else None
        if batch:
            _call(claim, group, batch, members)


def _within_minimum(tx: Transaction, claim: Claim[Deletion], members: Members, group: Group) -> Members:
    claim.locked_group(tx)
    config = claim.runtime.leader_config(tx)
    if config is None or config.paused:
        raise NotSent.because_of(config)
    held = claim.held_ids(tx)
    # If only some can go, let it be those whose pods have been disturbed already.
    members = sorted((member for member in members if member[0].id in held), key=lambda m: not m[0].needs_drain)
    room, minimum = validation.above_minimum(tx, group)
    why = f"group {group.id} would fall below its minimum of {minimum}"
    for row, _ in members[room:]:
        if is_inevitable(row) and not row.calls:
            # Untainted, it could take pods again, only to be drained again.
            claim.then(row, results.wait(_MINIMUM_POLL_SECONDS, f"the cloud to take the node, since {why}"))
        else:
            claim.then(row, results.abort(why))
    return members[:room]


def _record_batch(tx: Transaction, claim: Claim[Deletion], members: Members) -> Batch:
    times = {"created_at": tx.now, "send_by": tx.now + SEND_SECONDS, "settles_at": tx.now}
    batch = Batch(node_group=claim.group_id, size=len(members), outcome=CallOutcome.UNKNOWN, **times)
    tx.session.add(batch)
    tx.session.flush()
    held = claim.held(tx)
    for row in (held[member.id] for member, _ in members):
        claim_ends = row.next_step_at
        if row.state is State.DELETING:
            deletions.note(tx, row, f"tried again in batch {batch.id}")
        else:
            deletions.move(tx, row, State.DELETING, f"in batch {batch.id}")
        deletions.wait(tx, row, 0, "the cloud's answer", Phase.UNSURE)
        row.deadline_at = max(row.state_since, row.pause_ended_at or 0) + claim.settings.max_node_deletion_time
        row.batch_id, row.calls, row.next_step_at = batch.id, row.calls + 1, claim_ends
        tx.session.add(BatchMember(batch_id=batch.id, deletion_id=row.id, outcome=CallOutcome.UNKNOWN))
    return batch


def _call(claim: Claim[Deletion], group: Group, batch: Batch, members: Members) -> None:
    def record_settling(tx: Transaction, at: float) -> None:
        tx.session.connection().execute(_RECORD_SETTLING, {"batch": batch.id, "at": at})

    ids = {row.id for row, _ in members}
    guard = SendGuard(claim, ids, batch.send_by, lambda config: config.paused, record_settling)
    busy: Busy | None = None
    was_stopped = False
    try:
        errors = claim.provider.delete(group, [target for _, target in members], guard)
        outcome = CallOutcome.PARTIAL if errors else CallOutcome.ACCEPTED
    except Exception as error:
        errors = {target.instance_id: str(error) or type(error).__name__ for _, target in members}
        outcome, busy = _outcome_of(error, guard), error if isinstance(error, Busy) else None
        was_stopped = isinstance(error, NotSent)
    accepted = [row.id for row, target in members if target.instance_id not in errors]
    goes_again = outcome is CallOutcome.UNSENT or (busy is not None and outcome is CallOutcome.REFUSED)

    def record_reply(tx: Transaction) -> None:
        stored = tx.session.get_one(Batch, batch.id)
        stored.outcome, stored.answered_at, stored.error = outcome, tx.now, next(iter(errors.values()), "")
        if isinstance(errors, Underway):
            stored.operation = errors.operation
        guard.close(tx, certain=outcome not in (CallOutcome.UNKNOWN, CallOutcome.PARTIAL))
        if busy:
            throttling.hold_group(tx, group.id, busy)
        if goes_again:
            confirm.record_members(tx, batch.id, list(ids), outcome)
        if outcome is not CallOutcome.UNSENT:
            counts.BATCH_SIZE.observe(tx, batch.size)
        confirm.record_members(tx, batch.id, accepted, CallOutcome.ACCEPTED)
        if lost := set(accepted) - claim.held_ids(tx):
            confirm.accept_late(tx, lost, claim.settings.max_node_deletion_time)

    claim.finally_record(record_reply)
    pause = shortest_poll(claim.provider)
    for row, target in members:
        if target.instance_id not in errors:
            claim.then(row, partial(confirm.accept, pause=pause))
        elif goes_again:
            claim.then(row, partial(_requeue, busy))
        else:
            claim.then(row, partial(_await_outcome, errors[target.instance_id], pause, was_stopped=was_stopped))


def _outcome_of(error: Exception, guard: SendGuard[Deletion]) -> CallOutcome:
    if isinstance(error, Busy | NotSent) and not guard.granted:
        return CallOutcome.UNSENT
    return CallOutcome.REFUSED if isinstance(error, Refused) else CallOutcome.UNKNOWN


def _requeue(busy: Busy | None, tx: Transaction, row: Deletion) -> None:
    row.calls -= 1
    if busy:
        results.wait_out(busy, tx, row)
    else:
        deletions.wait(tx, row, 0.5, "its cloud call", Phase.QUEUED)


def _await_outcome(error: str, pause: float, tx: Transaction, row: Deletion, *, was_stopped: bool) -> None:
    """`was_stopped` is for a call of several requests that the send guard stopped midway, which is no failure."""
    if not was_stopped:
        deletions.record_failure(tx, row, Task.DELETE.step, row.calls, error)
    deletions.wait(tx, row, pause, f"the cloud to show what came of: {error}")
