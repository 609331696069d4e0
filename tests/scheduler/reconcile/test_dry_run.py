"""The evictions that a dry run records, from real plans."""

import csv
import dataclasses
import io

import pytest
from sqlalchemy import select

from ebbtide.cluster import keys
from ebbtide.planner.inputs import InFlight, NodeGroups
from ebbtide.planner.results import RebalanceEviction
from ebbtide.settings import Settings
from models import actions, counts, loops
from models.states import Mode
from models.tables import Deletion, Eviction
from scheduler.observability import row_events
from scheduler.reconcile import dry_run, dry_run_evictions, replacement_pods
from scheduler.reconcile.read_in_flight import read_in_flight
from scheduler.stand_down import stand_down
from tests.planner.manifests import TERMINATING, annotated, deployment, haven, live, node, pod, replica_set, snapshot_of
from tests.support import rows
from workers.engine import claims, sweeper

CLUSTER = [haven(cpu="64"), node("a"), pod("web-0", "a"), pod("lab-0", "a", meta={"namespace": "lab"})]


def loop(database, items, *, rebalancing=None, age=0, **settings):
    """`rebalancing` names the pods that a round chose, if the loop had one."""
    snapshot, plan = snapshot_of(items), live(items, **settings).plan
    chosen = [
        RebalanceEviction(each, "haven", "too full") for each in snapshot.pods if each.name in (rebalancing or ())
    ]
    given = snapshot.pods, NodeGroups({}, {}), Settings(dry_run=True, **settings)
    with rows.ago(database, age) as tx:
        plan = dataclasses.replace(plan, rebalance_evictions=chosen)
        dry_run.record(tx, plan, *given, is_between_rounds=rebalancing is None)


def stored(database, kind=Eviction):
    with database.read() as tx:
        return tx.session.scalars(select(kind).order_by(kind.id)).all()


def states(database):
    return sorted((row.pod_name, row.state) for row in stored(database))


def test_each_team_previews_its_own_evictions_marked_as_a_dry_run(database, ebbtide):
    loop(database, CLUSTER)

    [entry] = ebbtide.json("history", "-n", "shop")["history"]
    assert (entry["pod"], entry["state"], entry["reason"], entry["dry_run"]) == ("shop/web-0", "planned", "drain", True)
    [line] = csv.DictReader(io.StringIO(ebbtide("history", "-n", "lab", "-o", "csv").out))
    assert (line["pod"], line["dry_run"].lower()) == ("lab/lab-0", "true")
    assert "planned (dry run)" in ebbtide("history", "--pod=web-0").out
    assert "shop/web-0 planned (dry run)" in ebbtide("show", "a").out
    assert [each["dry_run"] for each in ebbtide.json("show", "a")["evictions"]] == [True, True]


def test_it_records_the_pods_that_a_drain_would_evict_and_no_others(database):
    items = [
        haven(cpu="64"),
        node("a", "64"),
        node("empty"),
        replica_set("slow", 1),
        *deployment("solo", "a", annotations={keys.SURGE: "true"}),
    ]
    items += [pod("slow-0", "a", terminationGracePeriodSeconds=900), pod("spare-0", "a", priority=-100)]
    items += [pod("done-0", "a", status={"phase": "Succeeded"}), pod("job-0", "a", owner="Job")]
    items += [pod("db-0", "a", owner="StatefulSet", meta=TERMINATING)]
    items += [pod("agent-0", "a", owner="DaemonSet"), pod("agent-1", "empty", owner="DaemonSet")]
    items += [pod("csi-0", "a", owner="DaemonSet", meta=annotated("enable-ds-eviction", "false"))]

    loop(database, items, wait_for_jobs=600.0)

    assert {row.pod_name: (row.reason, row.detail) for row in stored(database)} == {
        "solo-0": ("drain", "Surge: its new pod would be started first"),
        "slow-0": ("drain", "its grace period of 900 s was cut to 600 s"),
        "agent-0": ("daemonset", ""),
    }


def test_the_rows_follow_the_plan_and_an_unchanged_plan_changes_none(database):
    loop(database, CLUSTER)
    before = [(row.id, row.updated_at) for row in stored(database)]
    loop(database, CLUSTER)
    assert [(row.id, row.updated_at) for row in stored(database)] == before

    changed = [*CLUSTER[:3], pod("new-0", "a"), pod("newer-0", "a", "100m")]
    loop(database, changed)
    assert states(database) == [("lab-0", "gone"), ("new-0", "planned"), ("newer-0", "planned"), ("web-0", "planned")]
    [deletion] = stored(database, Deletion)
    assert (sorted(deletion.moves), "3 pod(s) to move" in deletion.detail) == (["new-0", "newer-0", "web-0"], True)

    loop(database, [*changed, pod("big-0", "a", "2")])
    assert [state for _, state in states(database)] == ["gone", "dropped", "dropped", "dropped"]

    loop(database, CLUSTER[:3])
    assert states(database)[-2:] == [("web-0", "dropped"), ("web-0", "planned")]

    loop(database, [haven()])
    assert "planned" not in dict(states(database)).values()
    assert [row.state for row in stored(database, Deletion)] == ["aborted", "vanished"]


def test_a_node_that_another_autoscaler_taints_and_then_removes_was_chosen_by_both(database):
    loop(database, CLUSTER)
    loop(database, [CLUSTER[0], node("a", taints=[{"key": keys.HARD_TAINT, "effect": "NoSchedule"}]), CLUSTER[2]])
    loop(database, [haven()])

    assert [row.state for row in stored(database, Deletion)] == ["vanished"]
    assert states(database) == [("lab-0", "gone"), ("web-0", "dropped")]


def test_a_rebalance_eviction_stands_until_its_pod_goes_or_a_round_decides_otherwise(database):
    items = [haven(), *(pod(f"web-{number}", "haven") for number in range(3))]
    loop(database, items, rebalancing=["web-0", "web-1", "web-2"])
    loop(database, items[:-1])
    assert states(database) == [("web-0", "planned"), ("web-1", "planned"), ("web-2", "gone")]

    loop(database, items[:-1], rebalancing=["web-0"])
    assert states(database) == [("web-0", "planned"), ("web-1", "dropped"), ("web-2", "gone")]

    loop(database, items[:-1], rebalancing=["web-0", "web-1"])
    assert [row.pod_name for row in stored(database) if row.state == "planned"] == ["web-0", "web-1"]


@pytest.mark.parametrize("has_ended", [False, True])
def test_the_rows_mean_nothing_to_a_live_loop_or_a_worker(database, has_ended):
    loop(database, [*CLUSTER, pod("hot-0", "haven")], rebalancing=["hot-0"])
    with database.write() as tx:
        if has_ended:
            dry_run.end_unless_running(tx)

    with rows.ago(database, -60) as tx:
        assert read_in_flight(tx, [], 5.0, repeat_delay=3600.0) == InFlight()
        assert (sweeper.overdue(tx), counts.read(tx)) == ([], {})
        for kind in (Deletion, Eviction):
            refs = [[row.id, row.version] for row in tx.session.scalars(select(kind))]
            assert refs and claims.matching(tx, kind, refs) == []
        assert [read(tx, (0.0, 0))[0] for read in row_events.READERS.values()] == [[]] * 4
        tx.now += rows.DAY
        assert replacement_pods.find(tx, []) == {}


def test_the_rows_are_closed_once_the_lease_has_ended_and_only_then_pruned(database, ebbtide):
    loop(database, [*CLUSTER, pod("hot-0", "haven")], rebalancing=["hot-0"], age=rows.DAY)
    with rows.ago(database, rows.DAY) as tx:
        loops.hold_lease(tx, "dry-host", "cluster", Settings(dry_run=True))
        dry_run.end_unless_running(tx)
    ebbtide("db", "prune", "--before=1h")
    assert [row.state for row in stored(database)] == ["planned"] * 3

    with rows.ago(database, rows.DAY - 60) as tx:
        assert not loops.leased(tx, Mode.DRY_RUN)
        dry_run.end_unless_running(tx)

    assert [(row.state, row.error) for row in stored(database)] == [("dropped", "the dry run ended")] * 3
    ebbtide("db", "prune", "--before=1h")
    assert stored(database) == stored(database, Deletion) == []


@pytest.fixture
def two_at_a_time(monkeypatch):
    monkeypatch.setattr(dry_run_evictions, "_ROWS_A_TURN", 2)
    return [haven(cpu="64"), node("a"), *(pod(f"web-{number}", "a", "100m") for number in range(5))]


def progress(database):
    """How many evictions are planned, and the state of their deletion."""
    [deletion] = stored(database, Deletion)
    return sum(row.state == "planned" for row in stored(database)), deletion.state


def test_a_large_plan_is_recorded_and_closed_over_several_loops(database, two_at_a_time):
    seen = []
    for items in [two_at_a_time] * 4 + [[haven()]] * 3:
        loop(database, items)
        seen.append(progress(database))

    assert seen == [*((count, "planned") for count in (2, 4, 5, 5, 3, 1)), (0, "vanished")]
    assert len(stored(database)) == 5


def test_a_live_loop_closes_the_rows_of_a_large_dry_run_a_few_at_a_time(database, two_at_a_time):
    for _ in range(3):
        loop(database, two_at_a_time)

    seen = []
    for _ in range(3):
        with database.write() as tx:
            has_more = dry_run.end_unless_running(tx)
        seen.append((*progress(database), has_more))

    assert seen == [(3, "planned", True), (1, "planned", True), (0, "aborted", False)]


def test_stand_down_closes_every_row_of_a_large_dry_run(database, database_url, world, no_messages, two_at_a_time):
    for _ in range(3):
        loop(database, two_at_a_time)
    where = {"kubeconfig": str(world.plane.kubeconfig), "cloud_config": str(world.cloud_config)}
    settings = Settings(**where, database_url=database_url, cloud_provider="externalgrpc")

    assert stand_down(database, settings, actions.Signature("ada"), 60) == []

    assert progress(database) == (0, "aborted")
