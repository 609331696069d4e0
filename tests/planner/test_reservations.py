"""Pending, nominated and evicted pods come before scale-down."""

import pytest

from ebbtide.planner.disruption import DisruptionReason
from ebbtide.planner.inputs import DeletionStage, EvictedPod, InFlight, OpenDeletion
from ebbtide.planner.memory import Memory
from ebbtide.planner.reasons import Code
from tests.planner.device_manifests import cards, device_class, resource_claim, sharing
from tests.planner.manifests import (
    NOW,
    TERMINATING,
    ZONE,
    ago,
    apart,
    haven,
    live,
    mounting,
    node,
    pod,
    preview,
    pvc,
    replica_set,
    snapshot_of,
    term,
)

FRESH = {"conditions": []}
OURS = {
    "taints": [
        {"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"},
        {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"},
    ],
    "unschedulable": True,
    "meta": {"annotations": {"ebbtide/marks": "cordon,hard-taint"}},
}


def leaving(stage=DeletionStage.DRAINING, *evicted, reason=DisruptionReason.UNDERUTILIZED):
    return InFlight([OpenDeletion("old", "old", "pool", "test://old", stage, reason)], list(evicted))


def evicted(item, seconds_ago=1):
    [read] = snapshot_of([item]).pods
    return EvictedPod(read.uid, read.name, read.node_name, read.shape, NOW - seconds_ago)


def nominee(name, to, cpu="3", **spec):
    return pod(name, cpu=cpu, status={"nominatedNodeName": to}, **spec)


@pytest.mark.parametrize(
    ("waiting", "holds"),
    [
        (pod("job-1", cpu="3"), True),
        (pod("job-1", cpu="3", status=FRESH), True),
        (pod("job-1", cpu="1"), False),
        (pod("job-1", cpu="5"), False),
        (pod("job-1", cpu="3", priority=-99), False),
        (pod("job-1", cpu="3", schedulingGates=[{"name": "quota"}]), False),
        (pod("job-1", cpu="3", meta=TERMINATING), False),
        (pod("job-1", cpu="3", owner="DaemonSet"), False),
    ],
)
def test_a_pending_pod_holds_a_node_only_if_it_needs_that_one(waiting, holds):
    assert live([node("a"), haven(cpu="1"), waiting]).codes("a") == [Code.PENDING_POD] * holds


def test_nominees_claim_their_node_by_priority_and_the_loser_is_planned_elsewhere():
    pods = [
        nominee("loser-1", "b"),
        nominee("winner-1", "b", priority=9),
        pod("small-1", cpu="1"),
        nominee("lost-1", "gone"),
    ]
    outcome = preview([*map(node, "abcd"), *pods])
    expected = outcome.plan.expected
    assert expected["shop/winner-1"] == "b"
    assert len({expected[f"shop/{name}-1"] for name in ("winner", "loser", "lost")}) == 3
    assert len(outcome.unneeded) == 1


def test_a_nominee_gets_the_room_of_the_pods_that_it_preempted():
    outcome = live([haven("a"), haven("b"), pod("victim-1", "b", "3", meta=TERMINATING), nominee("job-1", "b")])
    assert outcome.plan.expected == {"shop/job-1": "b"}


def test_a_stale_nomination_holds_its_node_only_in_the_loop():
    items = [node("a"), nominee("job-1", "a", "9")]
    assert (preview(items).unneeded, live(items).codes("a")) == ({"a"}, [Code.NOMINATED])


BEING_MADE = [
    pod("db-0", cpu="9", status=FRESH, volumes=mounting("data")),
    pvc("data", meta={"annotations": {"volume.kubernetes.io/selected-node": "old"}}),
]


def test_a_volume_that_is_being_made_holds_its_node():
    assert live([node("old"), *BEING_MADE]).codes("old") == [Code.VOLUME_PENDING]


OLD = pod("web-1", "old", "1")
STOPPING = pod("web-1", "old", "1", meta=TERMINATING)
NEW = {"creationTimestamp": ago(0)}


@pytest.mark.parametrize("controllers", [[], [replica_set("web", 1), replica_set("db", 1)]])
@pytest.mark.parametrize(
    ("pods", "evicted", "reserved"),
    [
        ([OLD], [], 1),
        ([OLD], [evicted(OLD)], 1),
        ([STOPPING], [evicted(OLD)], 1),
        ([], [evicted(OLD)], 1),
        ([STOPPING, pod("web-2", "", "1", meta=NEW, status=FRESH)], [evicted(OLD)], 1),
        ([STOPPING, pod("web-2", "haven", "1", meta=NEW)], [evicted(OLD)], 1),
        ([], [evicted(OLD, 61)], 0),
    ],
)
def test_a_pod_and_its_replacement_take_room_once(controllers, pods, evicted, reserved):
    def goes(cpu):
        items = [node("old", **OURS), node("a"), pod("db-1", "a", "2"), haven(cpu=cpu), *pods, *controllers]
        return live(items, in_flight=leaving(DeletionStage.DRAINING, *evicted)).unneeded == {"a"}

    assert goes(f"{2000 + reserved * 1000}m")
    assert not goes(f"{1999 + reserved * 1000}m")


@pytest.mark.parametrize(
    ("pods", "in_flight", "why"),
    [
        ([OLD], leaving(), ""),
        ([pod("web-1", "old", "2")], leaving(), "shop/web-1 no longer fits"),
        ([], leaving(DeletionStage.DRAINED, evicted(pod("web-1", "old", "2"))), "no longer fits"),
        ([pod("job-1", cpu="2")], leaving(DeletionStage.DRAINED), "pending pod shop/job-1"),
        ([nominee("job-1", "old")], leaving(DeletionStage.DRAINED), "nominated"),
        (BEING_MADE, leaving(DeletionStage.DRAINED), "being made"),
        ([pod("job-1", cpu="2")], leaving(DeletionStage.DELETING), ""),
        ([pod("job-1", cpu="2")], leaving(DeletionStage.DRAINED, reason=DisruptionReason.REQUESTED), ""),
        ([pod("job-1", cpu="2", status=FRESH)], leaving(DeletionStage.DRAINED), ""),
        ([pod("job-1", cpu="5")], leaving(DeletionStage.DRAINED), ""),
        ([pod("agent-1", cpu="2", owner="DaemonSet")], leaving(DeletionStage.DRAINED), ""),
    ],
)
def test_a_node_is_given_back_only_for_pods_with_no_other_place(pods, in_flight, why):
    plan = live([node("old", **OURS), haven(cpu="1"), *pods], in_flight=in_flight).plan
    assert list(plan.cancellations) == ["old"] * bool(why)
    assert why in plan.cancellations.get("old", "")


def test_a_replacement_pod_that_waits_only_for_its_predecessor_to_stop_cancels_nothing():
    zone, alone = {"labels": {ZONE: "a"}}, {"affinity": apart(term("web", ZONE))}
    pods = [pod("web-1", "old", meta=TERMINATING, **alone), pod("web-2", **alone)]
    plan = live([node("old", **zone, **OURS), haven(**zone), *pods], in_flight=leaving()).plan
    assert (plan.cancellations, plan.expected) == ({}, {"shop/web-2": "haven"})


def test_a_node_that_was_given_back_is_room_for_pending_pods_and_then_rests():
    waiting = [node("old", **OURS), pod("job-1", cpu="2")]
    cancelled = live(waiting, in_flight=leaving(DeletionStage.DRAINED))
    assert live(waiting, in_flight=leaving(DeletionStage.ROLLING_BACK)).plan.expected == {"shop/job-1": "old"}
    assert live([node("old")], memory=cancelled.memory, now=NOW + 299).codes("old") == [Code.BACKOFF]
    later = live([node("old")], memory=cancelled.memory, now=NOW + 300)
    assert (later.started, later.memory.cancelled_until) == ({"old"}, {})


@pytest.mark.parametrize("known", [{"group": {"min_size": 1}}, {"memory": Memory(unneeded_since={"a": NOW, "b": NOW})}])
def test_room_is_reserved_on_an_empty_node_that_stays_before_any_that_could_go(known):
    items = [node("spare", group="other"), node("a"), node("b"), pod("db-1", "a"), pod("db-2", "b"), pod("job-1")]
    assert live(items, **known).plan.expected == {"shop/job-1": "spare"}


def test_a_replacement_pod_that_waits_for_the_other_user_of_its_card_cancels_no_drain():
    devices = [device_class(), cards("old"), cards("haven"), resource_claim("one", on="old", users=["ui-0"])]
    pods = [sharing("ui-0", "old", "one"), sharing("ml-1", "", "one")]

    outcome = live([node("old", **OURS), haven(), *devices, *pods], in_flight=leaving())

    assert (outcome.plan.cancellations, outcome.codes("haven")[-1]) == ({}, Code.RECEIVES_PODS)
