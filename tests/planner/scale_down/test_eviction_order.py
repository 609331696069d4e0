"""Drains into little room: which nodes start, and which of their pods wait for larger ones to land."""

import dataclasses
import random

import pytest
from msgspec.structs import replace

from ebbtide.cluster import keys
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.planner.inputs import DeletionStage, EvictedPod, InFlight, OpenDeletion
from ebbtide.planner.memory import Memory
from ebbtide.planner.reasons import Code
from tests.planner.manifests import (
    NOW,
    ZONE,
    Outcome,
    ago,
    apart,
    haven,
    live,
    node,
    pod,
    replica_set,
    snapshot_of,
    term,
)

# The scheduler would put a small pod on the emptier node, which is the only one that a large pod fits on.
GAPS = [haven("wide", "2"), haven("narrow", "2"), pod("filler-1", "narrow", "1")]


def draining(*names):
    return InFlight([OpenDeletion(name, name, "pool", f"test://{name}", DeletionStage.DRAINING) for name in names])


def held(outcome):
    return {each.name for each in outcome.plan.deferred}


def test_an_exact_fit_goes_at_once():
    outcome = live([node("a", "8"), haven(cpu="3"), pod("big-1", "a", "2"), pod("small-1", "a", "1")])
    assert (outcome.started, held(outcome)) == ({"a"}, set())


@pytest.mark.parametrize("home", ["a", "b"])
def test_a_small_pod_waits_until_the_large_one_has_landed(home):
    others = [node("a", "8"), node("b", "8"), *GAPS, pod("small-1", home, "1")]
    first = live([*others, pod("big-1", "a", "2")])
    assert (first.started, held(first)) == ({"a", "b"}, {"small-1"})

    again = Outcome([*others, pod("big-1", "a", "2")], memory=first.memory, in_flight=draining("a", "b"))
    landed = Outcome([*others, pod("big-2", "wide", "2")], memory=again.memory, in_flight=draining("a", "b"))
    assert (held(again), held(landed), landed.plan.cancellations) == ({"small-1"}, set(), {})
    assert landed.memory.deferred_pods == []


def test_a_pod_that_competes_for_no_scarce_room_never_waits():
    elsewhere = [haven("island", labels={"zone": "far"}, taints=[{"key": "far", "effect": "NoSchedule"}]), node("c")]
    islander = pod("tiny-1", "c", "100m", nodeSelector={"zone": "far"}, tolerations=[{"key": "far"}])
    items = [node("a", "8"), *GAPS, *elsewhere, islander, pod("big-1", "a", "2"), pod("small-1", "a", "1")]
    outcome = live(items)
    assert (outcome.started, held(outcome)) == ({"a", "c"}, {"small-1"})


def test_a_node_whose_small_pod_must_be_evicted_first_stays_until_there_is_more_room():
    items = [node("a", "8"), *GAPS, pod("big-1", "a", "2", priority=10), pod("small-1", "a", "1", priority=1)]
    first = live(items)
    again = Outcome(items, memory=first.memory)
    assert first.codes("a") == again.codes("a") == [Code.TIGHT_FIT]
    assert Outcome(items, memory=first.memory, preview=True).codes("a") == [Code.TIGHT_FIT]
    assert Outcome(items, preview=True).unneeded == {"a"}
    assert live([*items, haven()], memory=again.memory).started == {"a"}


def test_no_node_starts_whose_large_pod_would_race_a_small_one_that_is_on_its_way():
    outcome = live(
        [node("a"), node("b"), haven("z-wide", "2"), *GAPS[1:], pod("small-1", "a", "1"), pod("big-1", "b", "2")],
        in_flight=draining("a"),
    )
    assert (outcome.started, outcome.codes("b")) == (set(), [Code.WAITING_FOR_PODS])


def test_a_node_is_given_back_when_its_waiting_pod_has_lost_its_room():
    others = [node("a", "8"), *GAPS, pod("small-1", "a", "1")]
    first = live([*others, pod("big-1", "a", "2")])
    crowded = [*others, pod("big-2", "wide", "2"), pod("newcomer-1", "narrow", "1")]
    outcome = Outcome(crowded, memory=first.memory, in_flight=draining("a"))
    assert (set(outcome.plan.cancellations), held(outcome)) == ({"a"}, set())


def test_a_small_pod_still_waits_while_the_replacement_of_the_large_one_has_no_node():
    others = [node("a", "8"), *GAPS, pod("small-1", "a", "1")]
    before = [*others, pod("big-1", "a", "2")]
    big = snapshot_of(before).pods[-1]
    in_flight = dataclasses.replace(draining("a"), evicted=[EvictedPod(big.uid, big.name, "a", big.shape, NOW - 1)])

    def held_beside(created):
        unbound = pod("big-2", "", "2", meta={"creationTimestamp": ago(created)}, status={"conditions": []})
        items = [*others, unbound, replica_set("big", 1), replica_set("small", 1)]
        return held(Outcome(items, memory=live(before).memory, in_flight=in_flight))

    assert (held_beside(created=1), held_beside(created=600)) == ({"small-1"}, set())


def test_no_pod_waits_for_one_on_a_node_that_somebody_else_has_tainted():
    others = [node("a", "8"), *GAPS, pod("small-1", "a", "1")]
    first = live([*others, pod("big-1", "a", "2")])
    foreign = node("b", "8", taints=[{"key": keys.HARD_TAINT, "effect": "NoSchedule"}])
    outcome = Outcome([*others, foreign, pod("big-2", "b", "2")], memory=first.memory, in_flight=draining("a"))
    assert (held(first), held(outcome)) == ({"small-1"}, set())


def test_a_pod_never_waits_for_one_that_it_keeps_out_of_a_zone():
    zone = {"labels": {ZONE: "east"}}
    nodes = [node("a", "8"), node("b", "8", **zone), haven("wide", "2", **zone), *GAPS[1:]]
    shy = pod("small-1", "b", "1", affinity=apart(term("big", ZONE)))
    items = [*nodes, pod("big-1", "a", "2"), shy]
    outcome = Outcome(items, memory=Memory(deferred_pods=["big-1", "small-1"]), in_flight=draining("a", "b"))
    assert (held(outcome), outcome.plan.cancellations) == (set(), {})


def consolidate(seed, sizes, count=40, slots=100):
    """Drains nodes under a scheduler that roughly levels. Returns the nodes left, the least possible, and the moves."""
    dice = random.Random(seed)
    cpus = {f"n{i}": dice.choices(sizes, k=4) for i in range(count)}
    pods = [pod(f"app{cpu}-{name}.{i}", name, f"{cpu}m") for name in cpus for i, cpu in enumerate(cpus[name])]
    snapshot, memory, tainted, moved = snapshot_of([*map(node, cpus), *pods]), Memory(), set(), []
    nodes, homes = snapshot.nodes, {each.name: each for each in snapshot.pods}

    def used(name):
        return sum(each.shape.requests["cpu"] for each in homes.values() if each.node_name == name)

    for _ in range(30):
        cluster = Snapshot(nodes, list(homes.values()))
        flags = {"scale_down_utilization_threshold": 0.95, "max_drain_parallelism": slots}
        flags["default_max_unavailable"] = "100%"
        outcome = live(cluster, memory=memory, in_flight=draining(*tainted), max_scale_down_parallelism=slots, **flags)
        memory, tainted = outcome.memory, (tainted | outcome.started) - set(outcome.plan.cancellations)
        evicted = [each for each in homes.values() if each.node_name in tainted and each.name not in held(outcome)]
        for each in dice.sample(evicted, len(evicted)):
            roomy = [
                n.name for n in nodes if n.name not in tainted and used(n.name) + each.shape.requests["cpu"] <= 4000
            ]
            assert roomy, f"{each.name} is stranded"
            home = min(roomy, key=lambda name: (name in outcome.unneeded, used(name) + dice.randrange(100)))
            homes[each.name] = replace(each, node_name=home)
            moved.append(each.name)
        nodes = [n for n in nodes if n.name not in tainted or used(n.name)]
        tainted &= {n.name for n in nodes}
    assert not tainted
    return len(nodes), sum(map(sum, cpus.values())) / 4000, moved


@pytest.mark.parametrize("slots", [5, 100])
@pytest.mark.parametrize("seed", range(4))
def test_under_a_spreading_scheduler_unequal_pods_end_up_packed_and_none_is_stranded(seed, slots):
    left, least, moved = consolidate(seed, (100, 200, 400, 900), slots=slots)
    assert left <= least + 2
    assert len(moved) == len(set(moved))
