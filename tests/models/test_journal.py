import pytest

from models import deletions, journal, replacements, scale_ups
from models.journal import Entry, Kind
from models.states import ReplacementState, ScaleUpState, State
from tests.support.rows import ago, deletion, replacement, scale_up


def entries_of(database, make, change):
    with ago(database, 0) as tx:
        row = make(tx)
    with journal.recording() as entries, database.write() as tx:
        tx.session.add(row)
        change(tx, row)
    return entries


@pytest.mark.parametrize(
    ("state", "change", "kind", "verb"),
    [
        ("draining", lambda tx, row: deletions.cancel(tx, row, "why"), Kind.ACTION, "cancelled the deletion of"),
        ("draining", lambda tx, row: deletions.roll_back(tx, row, "why", State.FAILED), Kind.FAILURE, ""),
        ("draining", lambda tx, row: deletions.record_failure(tx, row, "drain", 1, "why"), Kind.ERROR, ""),
        ("draining", lambda tx, row: deletions.note(tx, row, "why"), Kind.ACTION, ""),
        ("draining", lambda tx, row: deletions.move(tx, row, State.VANISHED, "why"), Kind.ACTION, ""),
        ("deleting", lambda tx, row: deletions.move(tx, row, State.STUCK, "why"), Kind.FAILURE, ""),
    ],
)
def test_a_deletion_fails_only_when_it_is_given_up_or_stuck(database, state, change, kind, verb):
    assert entries_of(database, lambda tx: deletion(tx, "a-0", state), change) == [Entry(kind, verb, "a-0", "why")]


def test_a_scale_up_fails_once_and_not_again_in_its_clean_up(database):
    def fail(tx, row):
        scale_ups.move(tx, row, ScaleUpState.CLEANING_UP, "out of stock")
        scale_ups.move(tx, row, ScaleUpState.FAILED, "out of stock")

    entries = entries_of(database, lambda tx: scale_up(tx, "a", state="provisioning"), fail)

    assert [(entry.kind, entry.name) for entry in entries] == [(Kind.FAILURE, "group a"), (Kind.ACTION, "group a")]


@pytest.mark.parametrize(
    ("ended_as", "kind", "verb"),
    [("replaced", Kind.ACTION, "finished"), ("aborted", Kind.ACTION, "cancelled"), ("failed", Kind.FAILURE, "gave up")],
)
def test_a_replacement_says_how_it_ended(database, ended_as, kind, verb):
    def end(tx, row):
        replacements.end_part(tx, row.old_nodes[0], ReplacementState(ended_as), "why")

    assert entries_of(database, lambda tx: replacement(tx, "a-0"), end)[-1][:3] == (kind, verb, "replacement 1")
