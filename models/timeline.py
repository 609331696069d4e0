"""Everything on record about one deletion, one replacement, or one node."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sqlalchemy import select

from ebbtide.errors import EbbtideError
from ebbtide.providers.base import instance_key
from models import known_nodes, overview, progress, scale_ups
from models.database import Transaction
from models.deletions import EXTERNAL
from models.progress import Progress
from models.report import Report
from models.states import CallOutcome, Mode
from models.tables import (
    Batch,
    BatchMember,
    Deletion,
    DeletionEvent,
    Eviction,
    Failure,
    OldNode,
    Replacement,
    ReplacementEvent,
    ScaleUp,
    ScaleUpEvent,
)

_ID = re.compile(r"[0-9]{1,18}")
_REPLACEMENT = "replacement/"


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
    # The replacement that it is part of, or the last of a node that others removed. Without its deletions' timelines.
    replacement: "ReplacementTimeline | None" = None


@dataclass(frozen=True)
class ReplacementTimeline:
    progress: Progress
    events: Sequence[ReplacementEvent]
    scale_up_events: Sequence[ScaleUpEvent]
    # Those of its scale-ups.
    failures: Sequence[Failure]
    deletions: Sequence[Timeline] = ()


def attempts(tx: Transaction, node_name: str) -> list[Deletion]:
    """Oldest first."""
    return sorted(tx.session.scalars(select(Deletion).where(Deletion.node_name == node_name)), key=lambda row: row.id)


def find(tx: Transaction, name: str) -> Deletion:
    """The deletion with this ID, or this node's latest. `node/7` is a node that is named like an ID."""
    if _ID.fullmatch(name):
        if row := tx.session.get(Deletion, int(name)):
            return row
        raise EbbtideError(f"there is no deletion {name}; `ebbtide history` lists them")
    if row := _latest_deletion(tx, name.removeprefix("node/")):
        return row
    raise EbbtideError(f"there is no deletion of {name} on record; `ebbtide explain` says why a node stays")


def find_subject(tx: Transaction, name: str) -> Deletion | Replacement:
    """As `find`, but also `replacement/7`, and the replacement of a node whose latest deletion is not part of it."""
    if name.startswith(_REPLACEMENT):
        number = name.removeprefix(_REPLACEMENT)
        if _ID.fullmatch(number) and (row := tx.session.get(Replacement, int(number))):
            return row
        raise EbbtideError(f"there is no replacement {number}; `ebbtide history` lists them")
    latest = None if _ID.fullmatch(name) else _latest_about(tx, name.removeprefix("node/"))
    return latest or find(tx, name)


def _latest_about(tx: Transaction, node: str) -> Deletion | Replacement | None:
    """What is really under way for the node comes first."""
    deletion = _latest_deletion(tx, node)
    own = deletion.replacement_id if deletion else None
    parts = select(Replacement, OldNode.ended_as).join(OldNode).where(OldNode.node_name == node)
    found: list[tuple[bool, Deletion | Replacement]] = [(deletion.finished_at is None, deletion)] if deletion else []
    for row, ended_as in tx.session.execute(parts):
        if row.id != own:
            found.append((not ended_as, row))
        elif deletion and not ended_as:
            found.append((True, deletion))
    if adding := _replacement_that_added(tx, node):
        found.append((False, adding))
    if not found:
        return None
    return max(found, key=lambda each: (each[0] and not each[1].dry_run, each[1].created_at))[1]


def _latest_deletion(tx: Transaction, node_name: str) -> Deletion | None:
    # A dry run beside a live one must not hide the real work.
    return max(
        attempts(tx, node_name), key=lambda row: (row.finished_at is None and not row.dry_run, row.id), default=None
    )


def _replacement_that_added(tx: Transaction, node_name: str) -> Replacement | None:
    for node in (node for node in known_nodes.load(tx, Mode.LIVE).values() if node.name == node_name):
        key = instance_key(node.provider_id)
        if added := next((row for row in scale_ups.latest(tx, node.group) if key in row.instances), None):
            number = tx.session.get_one(ScaleUp, added.id).replacement_id
            return tx.session.get(Replacement, number) if number else None
    return None


def read(tx: Transaction, row: Deletion) -> Timeline:
    number = _last_replacement(tx, row) if row.reason == EXTERNAL else row.replacement_id
    whole = tx.session.get(Replacement, number) if number else None
    return replace(_of_deletion(tx, row), replacement=_of_replacement(tx, whole) if whole else None)


def _last_replacement(tx: Transaction, row: Deletion) -> int | None:
    """The cloud often takes an interrupted node while it has no open deletion."""
    parts = tx.session.scalars(select(OldNode).where(OldNode.node_name == row.node_name))
    own = (old for old in parts if old.node_uid == row.node_uid and old.replacement.dry_run == row.dry_run)
    return max((old.replacement_id for old in own), default=None)


def read_replacement(tx: Transaction, row: Replacement) -> ReplacementTimeline:
    found = _of_replacement(tx, row)
    return replace(found, deletions=[_of_deletion(tx, each) for each in found.progress.deletions])


def _of_replacement(tx: Transaction, row: Replacement) -> ReplacementTimeline:
    session = tx.session
    (so_far,) = progress.read(tx, [row], overview.latest_report(tx)[1] if row.finished_at is None else Report())
    ids = [each.id for each in so_far.scale_ups]
    events = session.scalars(select(ReplacementEvent).where(ReplacementEvent.replacement_id == row.id))
    changes = session.scalars(select(ScaleUpEvent).where(ScaleUpEvent.scale_up_id.in_(ids)))
    failures = session.scalars(select(Failure).where(Failure.scale_up_id.in_(ids)))
    return ReplacementTimeline(
        progress=so_far,
        events=sorted(events, key=lambda each: each.id),
        scale_up_events=sorted(changes, key=lambda each: each.id),
        failures=sorted(failures, key=lambda each: each.id),
    )


def _of_deletion(tx: Transaction, row: Deletion) -> Timeline:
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
