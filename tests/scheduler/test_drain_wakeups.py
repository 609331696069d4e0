"""What brings a waiting row's next step forward, on both databases."""

import pytest

from models import deletions
from models.states import EvictionReason, EvictionState
from models.tables import Deletion, Eviction
from scheduler.drain_wakeups import PdbWakeups
from tests.support import rows

WEB = ("shop", "web")


def claim(tx, row):
    row.version, row.claimed, row.next_step_at = row.version + 1, True, tx.now + 6
    return row.version


def eviction_on_its_way(database, node):
    with rows.ago(database, 0) as tx:
        claim(tx, drain := rows.deletion(tx, node, "draining"))
        row = rows.eviction(tx, f"shop/on-{node}", node, EvictionReason.DRAIN)
        row.deletion_id, row.state = drain.id, EvictionState.REQUESTED
    return row


def answer(database, row, state, pdb=""):
    with database.write() as tx:
        stored = tx.session.get_one(Eviction, row.id)
        stored.state, stored.pdb = state, pdb
        tx.session.get_one(Deletion, row.deletion_id).claimed = False


def test_a_refill_wakes_the_drains_that_its_budget_refused_even_if_their_answers_are_recorded_later(database):
    early, late, other, evicted, silent = (eviction_on_its_way(database, f"a-{i}") for i in range(5))
    refills = PdbWakeups()

    def woken(*pdbs):
        with database.read() as tx:
            return refills.take(tx, set(pdbs))

    answer(database, early, EvictionState.REFUSED, "web")
    assert woken(("elsewhere", "web")) == set()
    assert woken(WEB) == {early.node_name}
    assert woken() == set()

    answer(database, late, EvictionState.REFUSED, "web")
    answer(database, other, EvictionState.REFUSED, "db")
    answer(database, evicted, EvictionState.EVICTED)
    answer(database, silent, EvictionState.REQUESTED)
    assert woken() == {late.node_name}
    assert not refills.unanswered


def cancel(tx, row):
    deletions.cancel(tx, row, "needed after all")


@pytest.mark.parametrize(
    ("meanwhile", "hastened"),
    [
        ([cancel], True),
        ([claim, cancel], False),
        ([cancel, claim], False),
        ([claim], False),
        ([lambda tx, row: deletions.fence(row)], False),
    ],
    ids=["interrupted", "a successor is sending", "the rollback is running", "taken over", "fenced"],
)
def test_a_rollback_is_hastened_only_by_the_step_that_it_waits_for(database, meanwhile, hastened):
    with rows.ago(database, 0) as tx:
        version = claim(tx, row := rows.deletion(tx, "a-0", "draining"))
        for change in meanwhile:
            change(tx, row)

        assert deletions.hasten_rollback(tx, row, version) is hastened
        assert row.next_step_at == tx.now + (0 if hastened else 6)
