"""Which pod the loop records as the replacement of an evicted one, and how `history` finds it."""

import csv
import io

import pytest
from sqlalchemy import select

from ebbtide.cluster.objects import Owner, Pod, Shape
from ebbtide.planner.workloads import Availability
from models import evictions
from models.states import EvictionReason, EvictionState
from models.tables import Eviction
from scheduler.reconcile import replacement_pods
from tests.support import rows

START = 1_700_000_000
REQUESTED, EVICTED, REFUSED = EvictionState.REQUESTED, EvictionState.EVICTED, EvictionState.REFUSED


def shape(kind, name, labels=None, namespace="shop", **fields):
    return Shape(namespace=namespace, owner=Owner(kind, name), labels=labels or {}, **fields)


WEB = shape("ReplicaSet", "web-v1", {"pod-template-hash": "v1"})
NEXT_WEB = shape("ReplicaSet", "web-v2", {"pod-template-hash": "v2"})
OTHER_WEB = shape("ReplicaSet", "web-v1", {"pod-template-hash": "v1"}, "lab")
DETACHED_WEB = shape("ReplicaSet", "web-v1", {"ebbtide/detached": "v1"}, detached_from=Owner("Deployment", "web"))
DB, KAFKA, JOB = shape("StatefulSet", "db"), shape("StrimziPodSet", "kafka"), shape("Job", "sum")
SHARDS = [shape("Job", "sum", {"batch.kubernetes.io/job-completion-index": index}) for index in "01"]


def pod(name, of=WEB, created=-1000, **fields):
    return Pod(name=name, uid=f"{name}@{created}", shape=of, created=START + created, node_name="a-0", **fields)


def evict(database, old, *answers, reason=EvictionReason.REBALANCE):
    """Each answer is a time and the state that the row enters then."""
    with database.write() as tx:
        tx.session.add(row := evictions.describe(old, "a", reason, 30, START))
        for at, state in answers or [(0.5, REQUESTED), (3, EVICTED)]:
            tx.now = START + at
            evictions.move(tx, row, state)


def loop(database, pods, at=10):
    """Returns the replacement pod's name for each eviction so far."""
    with database.write() as tx:
        tx.now = START + at
        replacement_pods.record(tx, replacement_pods.find(tx, pods))
        return list(tx.session.scalars(select(Eviction.replacement_name).order_by(Eviction.id)))


@pytest.mark.parametrize(
    ("evicted", "present", "expected"),
    [
        pytest.param([pod("a")], [pod("old"), pod("b", WEB, 0), pod("c", WEB, 4)], ["b"], id="the first since"),
        pytest.param([pod("a")], [pod("b", NEXT_WEB, 1)], ["b"], id="in a rollout"),
        pytest.param([pod("a")], [pod("b", OTHER_WEB, 1), pod("c", JOB, 1)], [None], id="of other workloads"),
        pytest.param([pod("a")], [pod("a"), pod("b", WEB, 1)], [None], id="while the old one stays"),
        pytest.param([pod("a", WEB, 0)], [pod("a", WEB, 0, deleted=1.0), pod("b", WEB, 0)], ["b"], id="not itself"),
        pytest.param([pod("a"), pod("b")], [pod("c", WEB, 1)], ["c", None], id="one for two"),
        pytest.param([pod("a"), pod("b")], [pod("c", WEB, 1), pod("d", WEB, 1)], ["c", "d"], id="two for two"),
        pytest.param([pod("db-0", DB), pod("db-1", DB)], [pod("db-1", DB, 5)], [None, "db-1"], id="by name"),
        pytest.param([pod("db-0", DB)], [pod("db-0", DB, deleted=1.0), pod("db-2", DB, 5)], [None], id="only by name"),
        pytest.param([pod("k-0", KAFKA), pod("k-1", KAFKA)], [pod("k-1", KAFKA, 5)], [None, "k-1"], id="name first"),
        pytest.param([pod("a", JOB)], [pod("b", JOB, 5, phase="Succeeded")], ["b"], id="already finished"),
        pytest.param([pod("a", SHARDS[0])], [pod("b", SHARDS[1], 1), pod("c", SHARDS[0], 5)], ["c"], id="by index"),
        pytest.param([pod("a", Shape(namespace="shop"))], [pod("b", Shape(namespace="shop"), 1)], [None], id="bare"),
    ],
)
def test_the_match(database, evicted, present, expected):
    for old in evicted:
        evict(database, old)

    assert loop(database, present) == loop(database, present, at=60) == expected


def test_a_pod_that_seems_older_than_the_eviction_is_taken_only_if_no_newer_one_comes(database):
    evict(database, pod("a"))
    evict(database, pod("x", JOB))
    older = [pod("sibling", WEB, -3), pod("by-a-slow-clock", JOB, -3)]

    assert loop(database, older) == [None, None]
    assert loop(database, [*older, pod("b", WEB, 20)], at=40) == ["b", "by-a-slow-clock"]


def test_a_pod_from_before_the_request_that_succeeded_is_no_replacement(database):
    evict(database, pod("a"), (0, REQUESTED), (1, REFUSED), (60, REQUESTED), (61, REQUESTED), (70, EVICTED))

    assert loop(database, [pod("scaled-up", WEB, 30), pod("b", WEB, 60)], at=80) == ["b"]


def test_a_surges_new_pod_is_recorded_before_the_old_one_is_evicted_and_stays(database):
    with database.write() as tx:
        tx.session.add(row := evictions.describe(pod("a"), "a", EvictionReason.DRAIN, 30, START))
        row.surged_at = START
        evictions.begin_waiting(tx, row, Availability(row.workload, 1, 1, 1, [], [], 1, frozenset()))
    pods = [pod("a", DETACHED_WEB), pod("b", WEB, 1)]
    assert loop(database, pods) == ["b"]

    with database.write() as tx:
        evictions.move(tx, tx.session.get_one(Eviction, row.id), EVICTED)

    assert loop(database, [*pods, pod("c", WEB, 15)], at=20) == ["b"]


def test_a_loop_that_was_down_catches_up_and_then_stops_looking(database, ebbtide):
    evict(database, pod("a"))
    evict(database, pod("x", JOB))
    evict(database, pod("agent", shape("DaemonSet", "agent")), reason=EvictionReason.DAEMONSET)
    assert ebbtide.json("db", "prune", "--before=1d")["removed"]["evictions"] == 1

    assert loop(database, [pod("b", WEB, 1), pod("too-late", JOB, 700)], at=rows.DAY) == ["b", None]

    assert loop(database, [pod("y", JOB, 1)], at=rows.DAY) == ["b", None]
    assert ebbtide.json("db", "prune", "--before=1d")["removed"]["evictions"] == 2


def test_history_finds_each_eviction_of_a_pod_that_was_evicted_twice_by_the_new_name(database, ebbtide):
    evict(database, pod("web-a"))
    evict(database, pod("db-0", DB))
    loop(database, [pod("web-b", WEB, 1), pod("db-0", DB, 5)])
    evict(database, pod("web-b", WEB, 1), (100, EVICTED))
    evict(database, pod("db-0", DB, 5), (100, EVICTED))
    assert loop(database, [pod("web-c", WEB, 100), pod("db-0", DB, 105)], 110) == ["web-b", "db-0", "web-c", "db-0"]

    def found(*filters):
        return [(each["pod"], each["replacement"]) for each in ebbtide.json("history", *filters)["history"]]

    first, second = ("shop/web-a", "shop/web-b"), ("shop/web-b", "shop/web-c")
    assert found("--pod=web-c") == found("--pod=shop/web-c") == found("--pod=web-c*", "-n", "shop") == [second]
    assert found("--pod=web-b") == found("--pod=web-*") == [first, second]
    assert found("--pod=web-b", "--limit=1") == [second]
    assert found("--pod=db-0") == [("shop/db-0", "shop/db-0")] * 2
    assert found("--pod=lab/web-c") == found("--pod=web-c", "--state=refused") == []
    assert "replaced by shop/web-c" in ebbtide("history", "--pod=web-c").out
    header, row = csv.reader(io.StringIO(ebbtide("history", "--pod=web-c", "-o", "csv").out))
    assert row[header.index("replacement")] == row[header.index("by") + 1] == "shop/web-c"
    assert ebbtide.json("history", "--pod=web-c")["history"][0]["time"].startswith("2023-11-14T22:15:00")
