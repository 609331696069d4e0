"""Everything on record about one deletion, and about one node."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select

from ebbtide.errors import EbbtideError
from models.database import Transaction
from models.states import CallOutcome
from models.tables import Batch, BatchMember, Deletion, DeletionEvent, Eviction, Failure

_ID = re.compile(r"[0-9]{1,18}")


@dataclass(frozen=True)
class Timeline:
    deletion: Deletion
    events: Sequence[DeletionEvent]
    evictions: Sequence[Eviction]
    # Each cloud call, and what came of it for this node.
    batches: Sequence[tuple[Batch, CallOutcome]]
    failures: Sequence[Failure]
    # The other deletions of a node of this name.
    others: Sequence[Deletion]


def attempts(tx: Transaction, node_name: str) -> list[Deletion]:
    """Oldest first."""
    return sorted(tx.session.scalars(select(Deletion).where(Deletion.node_name == node_name)), key=lambda row: row.id)


def find(tx: Transaction, name: str) -> Deletion:
    """The deletion with this ID, or this node's latest. `node/7` is a node that is named like an ID."""
    if _ID.fullmatch(name):
        if row := tx.session.get(Deletion, int(name)):
            return row
        raise EbbtideError(f"there is no deletion {name}; `ebbtide history` lists them")
    if rows := attempts(tx, name.removeprefix("node/")):
        # A dry run beside a live one must not hide the real work.
        return max(rows, key=lambda row: (row.finished_at is None and not row.dry_run, row.id))
    raise EbbtideError(f"there is no deletion of {name} on record; `ebbtide explain` says why a node stays")


def read(tx: Transaction, row: Deletion) -> Timeline:
    session = tx.session
    events = session.scalars(select(DeletionEvent).where(DeletionEvent.deletion_id == row.id))
    evictions = session.scalars(select(Eviction).where(Eviction.deletion_id == row.id))
    failures = session.scalars(select(Failure).where(Failure.deletion_id == row.id))
    calls = select(Batch, BatchMember.outcome).join(BatchMember).where(BatchMember.deletion_id == row.id)
    return Timeline(
        deletion=row,
        events=sorted(events, key=lambda each: each.id),
        evictions=sorted(evictions, key=lambda each: each.id),
        batches=sorted(((batch, outcome) for batch, outcome in session.execute(calls)), key=lambda pair: pair[0].id),
        failures=sorted(failures, key=lambda each: each.id),
        others=[other for other in attempts(tx, row.node_name) if other is not row],
    )
