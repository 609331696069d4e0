"""What one step or one run of the loop did, waits for and failed at. It is kept in memory, for the task's result."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from models import counts
from models.database import Transaction
from models.states import ReplacementState, ScaleUpState, State
from models.tables import Deletion, Replacement, ScaleUp


class Kind(Enum):
    """In the order in which they are shown."""

    # The work was given up.
    FAILURE = auto()
    # The work met an error, and will be tried again.
    ERROR = auto()
    EVICTION = auto()
    ACTION = auto()
    WAIT = auto()
    # The step's rows belong to the replacement that is named.
    PART_OF = auto()


class Entry(NamedTuple):
    """It reads "VERB NAME: DETAIL", and any of the three may be empty."""

    kind: Kind
    verb: str = ""
    # A node, a pod or a group.
    name: str = ""
    detail: str = ""


_entries: ContextVar[list[Entry] | None] = ContextVar("journal", default=None)


@contextmanager
def recording() -> Iterator[list[Entry]]:
    """Collects what this thread adds meanwhile. Outside it, entries are dropped."""
    entries: list[Entry] = []
    token = _entries.set(entries)
    try:
        yield entries
    finally:
        _entries.reset(token)


def add(kind: Kind, verb: str = "", name: str = "", detail: str = "", *, tx: Transaction | None = None) -> None:
    """With `tx`, the entry counts only once that has committed."""
    if (entries := _entries.get()) is None:
        return
    append = partial(entries.append, Entry(kind, verb, name, detail))
    if tx:
        tx.after_commit.append(append)
    else:
        append()


def deletion_moved(tx: Transaction, row: Deletion, before: State | None, message: str) -> None:
    """With equal states, `message` is a note."""
    kind, verb, detail = Kind.ACTION, "", message
    match row.state:
        case same if same is before:
            pass
        case State.PLANNED:
            verb, detail = "dry run: would delete" if row.dry_run else "planned the deletion of", ""
        case State.DRAINING:
            verb, detail = "tainted", ""
        case State.DRAINED:
            verb, detail = "drained" if row.tainted_at else "planned the deletion of", ""
        case State.DELETING if before is State.DRAINED:
            # Whether its call is sent, and what comes of that, is not known yet.
            return
        case State.DELETED:
            verb, detail = "deleted", ""
        case State.STUCK:
            kind = Kind.FAILURE
        case State.ROLLING_BACK if row.ends_as is State.FAILED:
            kind = Kind.FAILURE
        case State.ROLLING_BACK:
            verb = "cancelled the deletion of"
        case State.ABORTED | State.FAILED:
            verb = "dry run: would no longer delete" if row.dry_run else "rolled back the deletion of"
    add(kind, verb, row.node_name, detail, tx=tx)


def scale_up_moved(tx: Transaction, row: ScaleUp, before: ScaleUpState | None, message: str) -> None:
    kind, verb, detail = Kind.ACTION, "", message
    sizes = f"from {row.size_before} to {row.size_before + row.delta}"
    match row.state:
        case failed if counts.is_failure(before, failed):
            kind = Kind.FAILURE
        case _ if before is ScaleUpState.CLEANING_UP:
            verb = "cleaned up after the failed scale-up of"
        case ScaleUpState.PLANNED:
            verb, detail = "dry run: would scale up" if row.dry_run else "planned a scale-up of", sizes
        case ScaleUpState.CALLING:
            return
        case ScaleUpState.PROVISIONING:
            verb, detail = "scaled up", f"{sizes}; waiting for the new nodes"
        case ScaleUpState.FULFILLED:
            verb = "finished the scale-up of"
        case ScaleUpState.ABORTED:
            verb = "dry run: would no longer scale up" if row.dry_run else "cancelled the scale-up of"
    add(kind, verb, name_of_group(row.node_group), detail, tx=tx)


def replacement_moved(tx: Transaction, row: Replacement, before: ReplacementState | None, message: str) -> None:
    """With equal states, `message` is a note."""
    verbs = {
        ReplacementState.PROVISIONING: "dry run: would begin" if row.dry_run else "began",
        ReplacementState.REPLACED: "finished",
        ReplacementState.ABORTED: "dry run: would no longer make" if row.dry_run else "cancelled",
        ReplacementState.FAILED: "gave up",
    }
    verb = "" if row.state is before else verbs.get(row.state, "")
    kind = Kind.FAILURE if row.state is ReplacementState.FAILED else Kind.ACTION
    add(kind, verb, f"replacement {row.id}", message, tx=tx)


def rows_claimed(tx: Transaction, rows: Iterable[object]) -> None:
    for number in {row.replacement_id for row in rows if isinstance(row, Deletion | ScaleUp) and row.replacement_id}:
        add(Kind.PART_OF, name=str(number), tx=tx)


def name_of_group(group_id: str) -> str:
    return f"group {group_id}"
