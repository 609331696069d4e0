"""The step after a cloud call: read the provider until each instance is gone, or is known to have been left running.

One that is still running goes back to `delete`, or after too many calls to `rollback`. So does one whose call was
accepted as an operation that then failed.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from sqlalchemy import bindparam, select, update

from ebbtide.backoff import doubling
from ebbtide.providers.base import FollowsOperations, Group, ProviderError
from ebbtide.providers.reads import warn_once
from models import deletions, journal
from models.database import Transaction
from models.journal import Kind
from models.states import CallOutcome, Phase, State
from models.tables import Batch, BatchMember, Deletion
from workers.engine import claims
from workers.engine.claims import Claim
from workers.engine.dispatch import Refs
from workers.engine.queues import Task
from workers.engine.runtime import Runtime
from workers.group_capacity import is_alive, is_called, shortest_poll
from workers.scale_down import results

MOST_CALLS = 5

_RECORD_MEMBERS = (
    update(BatchMember)
    .where(BatchMember.batch_id == bindparam("batch"), BatchMember.deletion_id.in_(bindparam("ids")))
    .where(BatchMember.outcome != CallOutcome.ACCEPTED)
    .values(outcome=bindparam("learned"))
)


def accept(tx: Transaction, row: Deletion, pause: float = 0.0) -> None:
    tx.group(row.node_group).shrunk_at = tx.now
    row.errors = 0
    journal.add(Kind.ACTION, "the cloud accepted the deletion of", row.node_name, tx=tx)
    deletions.wait(tx, row, pause, "the instance to go", Phase.ACCEPTED)


def resume_waiting(limit: float, tx: Transaction, row: Deletion) -> None:
    message = "the instance is going after all, so the node stays closed"
    deletions.move(tx, row, State.DELETING, message, phase=Phase.ACCEPTED, within=limit)
    row.outcome = ""


def accept_late(tx: Transaction, deletion_ids: set[int], limit: float) -> None:
    """For a reply that outlived its worker's claim. Whoever has the rows now must not call again, or untaint."""
    rows = tx.session.scalars(select(Deletion).where(Deletion.id.in_(deletion_ids), Deletion.finished_at.is_(None)))
    for row in rows.all():
        if row.state is State.ROLLING_BACK:
            resume_waiting(limit, tx, row)
        accept(tx, row)
        deletions.fence(row)


def record_members(tx: Transaction, batch_id: int, deletion_ids: list[int], outcome: CallOutcome) -> None:
    tx.session.connection().execute(_RECORD_MEMBERS, {"batch": batch_id, "ids": deletion_ids, "learned": outcome})


def latest_batches(tx: Transaction, rows: Sequence[Deletion]) -> dict[int | None, Batch]:
    batches = tx.session.scalars(select(Batch).where(Batch.id.in_({row.batch_id for row in rows})))
    return {batch.id: batch for batch in batches}


def confirm(runtime: Runtime, refs: Refs) -> None:
    def choose(tx: Transaction) -> Sequence[Deletion]:
        if not (named := claims.matching(tx, Deletion, refs)):
            return []
        # One read answers for the whole group, so all its rows are confirmed together.
        ids = {row.id for row in deletions.outlines(tx, named[0].node_group) if is_called(row)}
        if not (others := ids - {row.id for row in named}):
            return named
        return [*named, *tx.session.scalars(select(Deletion).where(Deletion.id.in_(others), ~Deletion.claimed))]

    if not (claim := claims.take(runtime, choose)):
        return
    with results.step(claim, Task.CONFIRM):
        with runtime.database.read() as tx:
            batches = latest_batches(tx, claim.rows)
        group = claim.provider.read(claim.group_id)
        youngest = claim.at - max(row.phase_since for row in claim.rows)
        pause = results.poll_seconds(youngest, shortest_poll(claim.provider), 15.0)
        learned: dict[tuple[int, CallOutcome], list[int]] = defaultdict(list)
        failures = _failed_operations(claim, group, batches)
        for row in claim.rows:
            batch = batches[row.batch_id]
            failure = failures.get(batch.id, "")
            if failure and row.phase is Phase.ACCEPTED and is_alive(row, group):
                claim.then(row, partial(_doubt, failure, claim.provider.settle_seconds))
                continue
            # The read must have begun after the call could last take effect, so the time of the claim counts.
            left_running = row.phase is Phase.UNSURE and is_alive(row, group) and claim.at >= batch.settles_at
            if left_running:
                learned[batch.id, CallOutcome.REFUSED].append(row.id)
                claim.then(row, partial(_try_again, batch.error))
                continue
            if not is_alive(row, group):
                learned[batch.id, CallOutcome.ACCEPTED].append(row.id)
            claim.then(row, partial(_keep_watching, group, pause, failure))
        claim.finally_record(partial(_record_learned, learned))


def _failed_operations(claim: Claim[Deletion], group: Group, batches: dict[int | None, Batch]) -> dict[int, str]:
    """The cloud's error, by batch. Reads are limited, so it is asked only if an instance is not going as it should."""
    provider, failures = claim.provider, {}
    if not isinstance(provider, FollowsOperations):
        return {}
    listed = [row for row in claim.rows if row.phase is Phase.ACCEPTED and group.find(row.provider_id)]
    doubtful = {batches[row.batch_id] for row in listed if is_alive(row, group) or results.is_overdue(row, claim.at)}
    for batch in doubtful:
        try:
            if batch.operation and (failure := provider.failure(group.id, batch.operation)):
                failures[batch.id] = failure
                claim.finally_record(partial(_record_error, batch.id, failure))
        except ProviderError as error:
            warn_once(f"a deletion that fails may become stuck without the cloud's error: {error}")
    return failures


def _record_error(batch_id: int, failure: str, tx: Transaction) -> None:
    tx.session.get_one(Batch, batch_id).error = failure


def _doubt(failure: str, settle_seconds: float, tx: Transaction, row: Deletion) -> None:
    """The call's outcome is unknown again: a failed operation may have done part of its work."""
    batch = tx.session.get_one(Batch, row.batch_id)
    batch.settles_at = tx.now + settle_seconds
    tx.session.get_one(BatchMember, (batch.id, row.id)).outcome = CallOutcome.UNKNOWN
    deletions.record_failure(tx, row, Task.DELETE.step, row.calls, failure)
    results.wait(settle_seconds, f"the cloud to show what came of: {failure}", Phase.UNSURE)(tx, row)


def _record_learned(learned: dict[tuple[int, CallOutcome], list[int]], tx: Transaction) -> None:
    for (batch_id, outcome), deletion_ids in learned.items():
        record_members(tx, batch_id, deletion_ids, outcome)


def _try_again(error: str, tx: Transaction, row: Deletion) -> None:
    if row.state is State.STUCK or row.calls >= MOST_CALLS:
        why = f"the instance is still running after {row.calls} calls: {error or 'no answer was recorded'}"
        deletions.roll_back(tx, row, why, State.FAILED)
    else:
        results.wait(doubling(1.0, row.calls, 30.0), "another cloud call", Phase.QUEUED)(tx, row)


def _keep_watching(group: Group, pause: float, failure: str, tx: Transaction, row: Deletion) -> None:
    if row.phase is Phase.UNSURE and not is_alive(row, group):
        accept(tx, row)
    if (instance := group.find(row.provider_id)) is None:
        deletions.move(tx, row, State.DELETED, "the instance is gone")
    elif row.state is State.DELETING and row.phase is Phase.ACCEPTED and results.is_overdue(row, tx.now):
        why = f"the cloud accepted the call, but the instance is still {instance.state}"
        results.give_up_waiting(tx, row, f"{why}: {failure}" if failure else why)
    else:
        results.wait(pause, "the instance to go" if row.phase is Phase.ACCEPTED else "the call to settle")(tx, row)
