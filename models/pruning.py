"""Removing old records: only finished work that the loop no longer reads, a few rows at a time."""

import time
from collections.abc import Iterator
from typing import Any

from sqlalchemy import ColumnElement, delete, exists, select
from sqlalchemy.orm import InstrumentedAttribute, aliased

from models import actions, evictions, known_nodes, loops
from models.database import Database, Transaction
from models.states import EvictionState, Mode
from models.tables import (
    Batch,
    BatchMember,
    Deletion,
    Eviction,
    Failure,
    Loop,
    OperatorAction,
    Replacement,
    ScaleUp,
    ScaleUpPod,
)

_ROWS_A_TURN = 200

Table = type[Deletion | ScaleUp | Replacement | Eviction | Batch | Failure | OperatorAction]
# A table, an indexed time to walk it by, and what else a row must be to go.
Rule = tuple[Table, InstrumentedAttribute[float], list[ColumnElement[bool]]]


def prune(database: Database, by: actions.Signature, before: float, label: str) -> dict[str, int]:
    """Removes what ended before then, and says how many rows of each table; their children go with them."""
    with database.write() as tx:
        record = actions.record(tx, by, "prune", f"begun, for what ended before {label}")
        rules = list(_rules(tx, before))
    removed = {rule[0].__tablename__: _prune(database, rule, before) for rule in rules}
    with database.write() as tx:
        counts = ", ".join(f"{count} {table}" for table, count in removed.items() if count)
        tx.session.get_one(OperatorAction, record.id).result = f"removed {counts or 'nothing'} from before {label}"
    return removed


def _rules(tx: Transaction, before: float) -> Iterator[Rule]:
    # The planner still reserves room for these pods' replacement pods, waits for them, or leaves them alone.
    loop = tx.session.get(Loop, Mode.LIVE)
    seconds = evictions.RECENT_SECONDS + (loop.policy.get("repeat_eviction_delay", 0) if loop else 0)
    is_awaited = Eviction.open_since.is_not(None) | Eviction.unmatched_since.is_not(None)
    is_reserved = ((Eviction.updated_at > tx.now - seconds) | is_awaited) & ~Eviction.dry_run
    has_reservation = exists().where(Eviction.deletion_id == Deletion.id, is_reserved)
    is_spent = [Deletion.finished_at < before, ~has_reservation, _has_no_node_left(tx)]
    yield Deletion, Deletion.created_at, [*is_spent, _replacement_has_ended(Deletion, before)]
    yield Batch, Batch.created_at, [~exists().where(BatchMember.batch_id == Batch.id)]
    # A dry run's has no step even while it is open.
    is_settled = Eviction.next_step_at.is_(None) & (Eviction.state != EvictionState.PLANNED)
    yield Eviction, Eviction.updated_at, [Eviction.deletion_id.is_(None), is_settled, ~is_reserved]
    yield ScaleUp, ScaleUp.created_at, [*_spent_scale_ups(tx, before), _replacement_has_ended(ScaleUp, before)]
    has_no_parts = [~exists().where(table.replacement_id == Replacement.id) for table in (Deletion, ScaleUp)]
    yield Replacement, Replacement.created_at, [Replacement.finished_at < before, *has_no_parts]
    yield Failure, Failure.at, [Failure.deletion_id.is_(None), Failure.scale_up_id.is_(None)]
    # The prunes stay, since they explain the gap to an auditor.
    kept = [OperatorAction.action != "prune", OperatorAction.id.not_in([each.id for each in actions.pauses(tx)])]
    # A set counts its progress from its members, and would be expanded again without them.
    parent = aliased(OperatorAction)
    stays = parent.settled_at.is_(None) | (parent.settled_at >= before)
    kept.append(~exists().where(parent.id == OperatorAction.parent_id, stays))
    yield OperatorAction, OperatorAction.at, [OperatorAction.settled_at < before, *kept]


def _replacement_has_ended(table: type[Deletion | ScaleUp], before: float) -> ColumnElement[bool]:
    """The loop knows an open replacement's successors, and which of its old nodes have gone, only from these rows."""
    is_later = Replacement.finished_at.is_(None) | (Replacement.finished_at >= before)
    return ~exists().where(Replacement.id == table.replacement_id, is_later)


def _has_no_node_left(tx: Transaction) -> ColumnElement[bool]:
    """A Node can outlive its deletion, which is then what keeps its end from being put down to somebody else."""
    found = (known_nodes.deletions_of(tx, known_nodes.load(tx, mode), mode) for mode in Mode)
    return Deletion.id.not_in({row.id for by_node in found for rows in by_node.values() for row in rows})


def _spent_scale_ups(tx: Transaction, before: float) -> list[ColumnElement[bool]]:
    """While a pod is pending, the record of its scale-up is what keeps it from causing another."""
    loop = tx.session.get(Loop, Mode.LIVE)
    # What ended during the last loop is not in that loop's list yet.
    found = [ScaleUp.finished_at < (min(before, loop.planned_at) if loop and loop.planned_at else before)]
    needed: set[int] = set()
    for uid in loops.load(tx, Mode.LIVE, loops.SCALED_UP_FOR, list[str]) or []:
        needed.update(tx.session.scalars(select(ScaleUpPod.scale_up_id).where(ScaleUpPod.pod_uid == uid)))
    return [*found, ScaleUp.id.not_in(needed)]


def _prune(database: Database, rule: Rule, before: float) -> int:
    """Finished rows never change, so they are sought in a read, which holds up no writer."""
    table, walked, conditions = rule
    removed, reached = 0, 0.0
    while True:
        query: Any = select(table.id, walked).where(walked >= reached, walked < before, *conditions)
        with database.read() as tx:
            rows = tx.session.execute(query.order_by(walked).limit(_ROWS_A_TURN)).all()
        if not rows:
            return removed
        with database.write() as tx:
            tx.session.connection().execute(delete(table).where(table.id.in_([row_id for row_id, _ in rows])))
        removed, reached = removed + len(rows), rows[-1][1]
        # SQLite's waiting writers only poll, so the lock has to stay free for a while if they are to get it.
        time.sleep(min(time.monotonic() - tx.began, 1.0))
