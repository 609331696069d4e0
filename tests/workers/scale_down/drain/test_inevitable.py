"""What differs in the drain of an interrupted node."""

from types import SimpleNamespace

import pytest

from ebbtide.cluster.objects import Pod, Shape
from ebbtide.settings import Settings
from models import deletions
from models.states import EvictionState, State
from models.tables import Deletion, Eviction
from tests.support import rows
from workers.engine.queues import Task
from workers.scale_down import results
from workers.scale_down.drain.base import Drain
from workers.scale_down.drain.evictions import pods_in_turn
from workers.scale_down.drain.objections import is_latecomer

NOW = 1000.0


def pod(name, priority=0, **fields):
    return Pod(name=name, uid=name, shape=Shape(namespace="default", priority=priority), **fields)


@pytest.mark.parametrize(
    ("reason", "record", "deleted", "in_turn"),
    [
        ("interrupted", None, None, ["low"]),
        ("interrupted", Eviction(state=EvictionState.REFUSED, error="a PDB"), None, ["low", "high"]),
        ("interrupted", Eviction(state=EvictionState.PLANNED, error="the default budget"), None, ["low", "high"]),
        ("interrupted", Eviction(state=EvictionState.EVICTED, error="a PDB, earlier"), None, ["low"]),
        ("interrupted", None, NOW + 1, ["low"]),
        ("interrupted", None, NOW - 1, ["low", "high"]),
        ("expired", Eviction(state=EvictionState.REFUSED, error="a PDB"), None, ["low"]),
        ("expired", None, NOW - 1, ["low"]),
    ],
)
def test_a_stuck_pod_holds_later_tiers_back_unless_its_node_is_interrupted(reason, record, deleted, in_turn):
    pods = [pod("low", deleted=deleted), pod("high", 1000)]
    drain = Drain(Deletion(reason=reason), None, pods, [], pods, {"low": record} if record else {}, set())
    settings = Settings(drain_priority_config=((0, 20), (1000, 60)))
    assert [each.name for each in pods_in_turn(drain, settings, NOW)] == in_turn


@pytest.mark.parametrize(
    ("name", "created", "started", "is_late"),
    [
        ("new", NOW + 1, 0, True),
        ("long pending", NOW - 600, NOW + 1, True),
        ("left out", NOW - 600, NOW - 590, False),
        ("left out and never started", NOW - 600, 0, False),
        ("tolerates the taint", NOW + 60, NOW + 61, False),
        ("planned", NOW - 1, NOW - 1, False),
    ],
)
def test_a_latecomer_landed_between_the_plan_and_the_taint(name, created, started, is_late):
    row = Deletion(created_at=NOW, tainted_at=NOW + 2, moves={"planned": ""})
    assert is_latecomer(row, pod(name, created=created, started=started), Settings()) is is_late


@pytest.mark.parametrize(("reason", "ends_as"), [("interrupted", State.ABORTED), ("drifted", State.FAILED)])
def test_an_overdue_drain_that_has_lost_pods_fails_unless_its_node_is_interrupted(database, reason, ends_as):
    with rows.ago(database, 0) as tx:
        row = rows.deletion(tx, "a-0", "draining", pods=["default/web"])
        row.reason, row.deadline_at = reason, tx.now
    changes = []
    claim = SimpleNamespace(
        rows=[row],
        at=row.wait_until + deletions.STALE_SECONDS + 1,
        config=SimpleNamespace(paused=False),
        runtime=SimpleNamespace(database=database),
        group_id="a",
        then=lambda _, change: changes.append(change),
        undecided=list,
    )

    results.drop_paused_and_overdue(claim, Task.DRAIN)

    with database.write() as tx:
        (change,) = changes
        change(tx, row := tx.session.get_one(Deletion, row.id))
        assert (row.state, row.ends_as) == (State.ROLLING_BACK, ends_as)
