"""The signals of states that a running installation is slow to reach, from rows in a real database."""

import contextlib

import pytest

from ebbtide.settings import Settings, locations
from migrations.upgrade import upgrade
from models import deletions, evictions
from models.database import Database
from models.states import EvictionReason, EvictionState, Phase, State
from models.tables import Deletion, Eviction, NodeGroup
from scheduler.observability import row_events, stored_metrics

START = (0.0, 0)


@pytest.fixture
def database(database_url):
    url = locations.database_url(Settings(database_url=database_url))
    upgrade(url)
    with contextlib.closing(Database(url)) as database:
        with database.write() as tx:
            tx.session.add(NodeGroup(id="a", min_size=0, max_size=9))
        yield database


def deletion(tx, name, *states, **columns):
    row = Deletion(
        node_name=name, node_uid=name, node_group="a", provider_id=name, **{"reason": "empty", "detail": ""} | columns
    )
    deletions.begin(tx, row)
    tx.session.flush()
    for state in states:
        deletions.move(tx, row, state, "as arranged")
    return row


def eviction(tx, name):
    pod = {"namespace": "shop", "pod_name": name, "pod_uid": name, "pod_grace_seconds": 1, "grace_seconds": 1}
    when = {"created_at": tx.now, "updated_at": tx.now, "state": EvictionState.REQUESTED}
    row = Eviction(node_name="n", node_group="a", reason=EvictionReason.REBALANCE, shape="", **pod, **when)
    tx.session.add(row)
    return row


def metrics(database):
    with database.read() as tx:
        samples = [sample for family in stored_metrics.collect(tx) for sample in family.samples]
    return {(sample.name, *sample.labels.values()): sample.value for sample in samples}


def read_on(database, reader, place):
    found = []
    while True:
        with database.read() as tx:
            page, after = reader(tx, place)
        if after == place:
            return found, place
        found, place = found + page, after


def test_stuck_and_waiting_deletions_and_a_pause_are_reported_and_a_dry_run_is_not(database):
    with database.write() as tx:
        deletion(tx, "stuck", State.DRAINED, State.DELETING, State.STUCK).created_at -= 1000
        deletion(tx, "lost", State.DRAINED, State.DELETING, State.STUCK, reason="unregistered")
        deletions.wait(tx, deletion(tx, "gathering", State.DRAINED), 1, "the window", Phase.BATCH_WINDOW)
        deletion(tx, "imagined", dry_run=True).created_at -= 9000
        tx.installation.paused = True

    found = metrics(database)

    assert [found["ebbtide_open_deletions", state] for state in ("stuck", "drained", "planned")] == [2, 1, 0]
    assert 1000 <= found[("ebbtide_oldest_open_deletion_age_seconds",)] < 9000
    assert found[("cluster_autoscaler_pending_node_deletions",)] == 1
    assert (found["ebbtide_paused", "down"], found["ebbtide_paused", "up"]) == (1, 0)
    told, _ = read_on(database, row_events.of_deletions, START)
    assert [event.reason for event in told] == ["ScaleDownFailed", "DeleteUnregisteredFailed"]


def test_a_change_that_is_not_committed_is_not_counted(database):
    with pytest.raises(ZeroDivisionError), database.write() as tx:
        deletion(tx, "undone", State.VANISHED)
        raise ZeroDivisionError
    with database.write() as tx:
        deletion(tx, "done", State.VANISHED)

    assert metrics(database)["ebbtide_deletions_total", "vanished"] == 1


def test_each_eviction_is_told_once_across_pages_and_however_late_it_takes_effect(database):
    names = [f"pod-{number}" for number in range(250)]
    with database.write() as tx:
        late = eviction(tx, "late")
        for name in names:
            evictions.move(tx, eviction(tx, name), EvictionState.EVICTED)
    first, place = read_on(database, row_events.of_evictions, START)
    with database.write() as tx:
        evictions.move(tx, tx.session.get_one(Eviction, late.id), EvictionState.EVICTED)

    second, _ = read_on(database, row_events.of_evictions, place)

    assert [event.subject.name for event in first + second] == [*names, "late"]
    assert {event.reason for event in first} == {"Descheduled"}
    assert metrics(database)[("ebbtide_rebalanced_pods_total",)] == 251
