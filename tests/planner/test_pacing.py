"""When unneeded nodes start to go."""

import random

import pytest
from msgspec.structs import replace

from ebbtide.cluster.snapshot import Snapshot
from ebbtide.planner.model import Cause, Departure, Displaced, Flight, GroupHistory, Memory, Setbacks, Stage
from ebbtide.planner.reasons import Code
from ebbtide.providers.base import GroupOptions
from tests.planner.manifests import DAY, NOW, Outcome, ago, annotated, budget, haven, live, node, pod, snapshot_of


def departure(name, stage, needs_drain=True):
    return Departure(name, name, "pool", f"test://{name}", stage, needs_drain)


def unneeded_for(seconds, gap=10):
    return Memory(planned_at=NOW - gap, unneeded_since={"a": NOW - seconds})


@pytest.mark.parametrize(
    ("fields", "options", "due_in"),
    [
        ({}, {"memory": Memory()}, 600),
        ({}, {"memory": unneeded_for(599)}, 1),
        ({}, {"memory": unneeded_for(600)}, None),
        ({}, {"memory": unneeded_for(600, gap=180)}, None),
        ({}, {"memory": unneeded_for(600, gap=181)}, 600),
        ({}, {"memory": unneeded_for(60, gap=30), "scale_down_unneeded_time": 20, "scan_interval": 2}, None),
        ({}, {"memory": unneeded_for(60, gap=31), "scale_down_unneeded_time": 20, "scan_interval": 2}, 20),
        ({}, {"memory": unneeded_for(600, gap=300), "scan_interval": 60}, None),
        ({}, {"memory": unneeded_for(-50)}, 600),
        ({"ready": False}, {"memory": unneeded_for(600)}, 600),
        ({}, {"memory": unneeded_for(10), "group": {"options": GroupOptions(scale_down_unneeded_time=30)}}, 20),
    ],
)
def test_dwell(fields, options, due_in):
    outcome = Outcome([node("a", **fields)], **options)
    assert (outcome.unneeded, outcome.waiting) == ({"a"}, set())
    assert (outcome.started, outcome.plan.due) == ((set(), NOW + due_in) if due_in else ({"a"}, None))


def test_dwell_starts_over_once_a_node_was_needed():
    assert Outcome([node("a"), pod("web-1", "a")], memory=unneeded_for(500)).memory.unneeded_since == {}


def test_the_set_does_not_change_merely_because_another_node_became_cheaper():
    items = [node("a"), node("b"), pod("web-1", "a", "2"), pod("db-1", "b")]
    assert (Outcome(items).unneeded, Outcome(items, memory=unneeded_for(5)).unneeded) == ({"b"}, {"a"})


@pytest.mark.parametrize(
    ("history", "options", "started", "due_in"),
    [
        (GroupHistory(grown=NOW - 599), {}, set(), 1),
        (GroupHistory(grown=NOW - 600), {}, {"a", "b"}, None),
        (GroupHistory(grown=NOW - 590, failed=NOW - 80), {}, set(), 100),
        (GroupHistory(shrunk=NOW), {}, {"a", "b"}, None),
        (GroupHistory(shrunk=NOW), {"scale_down_delay_after_delete": 5}, set(), 5),
        (GroupHistory(grown=NOW), {"scale_down_delay_type_local": True}, {"b"}, 600),
    ],
)
def test_cooldowns_hold_nodes_back_while_their_dwell_goes_on(history, options, started, due_in):
    outcome = live([node("a"), node("b", group="other")], flight=Flight(history={"pool": history}), **options)
    assert (outcome.started, outcome.plan.due) == (started, due_in and NOW + due_in)
    assert set(outcome.memory.unneeded_since) == {"a", "b"}


@pytest.mark.parametrize(("failures", "recheck", "rest"), [(1, 300, 300), (3, 300, 1200), (1, 2, 30), (5000, 2, 1920)])
def test_backoff_doubles_with_each_failed_deletion(failures, recheck, rest):
    options = {"flight": Flight(setbacks={"a": Setbacks(failures, NOW)}), "unremovable_node_recheck_timeout": recheck}
    resting = live([node("a")], **options)
    assert (resting.codes("a"), resting.plan.due) == ([Code.BACKOFF], NOW + rest)
    assert live([node("a")], now=NOW + rest, **options).started == {"a"}


def test_a_pause_starts_nothing_not_even_a_retirement():
    outcome = live([node("a"), node("b")], flight=Flight(paused=True, retire=frozenset("a")))
    assert (outcome.unneeded, outcome.started, outcome.waiting) == ({"a", "b"}, set(), set())


def test_retiring_skips_utilization_dwell_and_cooldown_but_no_safety_check():
    flight = Flight(retire=frozenset("a"), history={"pool": GroupHistory(grown=NOW)})
    [verdict] = Outcome([node("a"), haven(), pod("web-1", "a", "4")], flight=flight).plan.start
    assert verdict.cause is Cause.REQUESTED
    assert Outcome([node("a"), haven(cpu="3"), pod("web-1", "a", "4")], flight=flight).codes("a") == [Code.NO_PLACE]


def test_a_node_that_awaits_a_pod_is_unneeded_and_does_not_start():
    outcome = live([node("a"), pod("job-1", "a", meta=annotated("safe-to-evict", "on-completion"))])
    assert (outcome.unneeded, outcome.started, outcome.waiting) == ({"a"}, set(), set())


@pytest.mark.parametrize(
    ("stage", "needs_drain", "drains"),
    [
        (Stage.DRAINING, True, 1),
        (Stage.DRAINING, False, 2),
        (Stage.DRAINED, True, 2),
        (Stage.LEAVING, True, 2),
    ],
)
def test_drain_slots(stage, needs_drain, drains):
    items = [node("old"), node("empty"), haven(), *map(node, "abc"), *(pod(f"web-{n}", n) for n in "abc")]
    outcome = live(items, flight=Flight([departure("old", stage, needs_drain)]), max_drain_parallelism=2)
    assert ("empty" in outcome.started, len(outcome.started) - 1, len(outcome.waiting)) == (True, drains, 3 - drains)


@pytest.mark.parametrize("stage", Stage)
def test_deletion_slots_go_to_empty_nodes_first(stage):
    items = [node("old"), node("a"), pod("web-1", "a"), node("empty"), haven()]
    outcome = live(items, flight=Flight([departure("old", stage)]), max_scale_down_parallelism=2)
    assert outcome.started == ({"empty", "a"} if stage in (Stage.LEAVING, Stage.RETURNING) else {"empty"})


@pytest.mark.parametrize(
    ("stage", "target"), [(Stage.DRAINED, 4), (Stage.DELETING, 4), (Stage.DELETING, 3), (Stage.LEAVING, 3)]
)
def test_a_departure_counts_once_against_the_minimum(stage, target):
    items = [node("old"), *map(node, "abc")]
    outcome = live(items, flight=Flight([departure("old", stage)]), group={"min_size": 2, "target_size": target})
    assert len(outcome.unneeded) == 1


def guarded(allowed, start_seconds=600, **fields):
    status = {"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": ago(DAY - start_seconds)}]}
    pods = [pod(f"web-{name}", name, status=status) for name in "abcde"]
    return [*map(node, "abcde"), haven(), *pods, budget("guard", "web", allowed, **fields)]


@pytest.mark.parametrize(("start_seconds", "starts"), [(600, 1), (40, 2), (1, 3)])
def test_a_budget_sets_the_pace_by_how_fast_it_refills_and_not_the_size_of_the_plan(start_seconds, starts):
    outcome = live(guarded(1, start_seconds))
    assert (len(outcome.unneeded), len(outcome.started)) == (5, starts)
    assert {code for name in outcome.waiting for code in outcome.codes(name)} == {Code.BUDGET_REFILLING}


def test_pods_still_to_be_evicted_have_first_call_on_their_budget():
    assert len(live(guarded(2), flight=Flight([departure("a", Stage.DRAINING)])).started) == 1


def test_a_budget_that_our_own_eviction_emptied_keeps_the_plan_together():
    items = guarded(0, healthy=3, desired=3)
    ours = Flight(displaced=[Displaced("gone", "old", snapshot_of(items).pods[0].shape, NOW - 100)])
    assert (len(live(items, flight=ours).waiting), live(items).unneeded) == (5, set())


def test_an_exact_fit_goes():
    assert live([node("a", "8"), haven(cpu="3"), pod("big-1", "a", "2"), pod("small-1", "a", "1")]).started == {"a"}


# The scheduler would put the small pod on the emptier node, which is the only one that the large pod fits on.
GAPS = [haven("wide", "2"), haven("narrow", "2"), pod("filler-1", "narrow", "1")]


def test_a_node_whose_large_pod_could_be_stranded_stays_until_there_is_more_room():
    items = [node("a", "8"), *GAPS, pod("big-1", "a", "2"), pod("small-1", "a", "1")]
    first = live(items)
    again = Outcome(items, memory=first.memory)
    assert first.codes("a") == again.codes("a") == [Code.TIGHT_FIT]
    assert live([*items, haven()], memory=again.memory).started == {"a"}


def test_large_pods_move_before_the_small_ones_that_could_take_their_room():
    outcome = live(
        [node("a"), node("b"), haven("z-wide", "2"), *GAPS[1:], pod("small-1", "a", "1"), pod("big-1", "b", "2")]
    )
    assert (outcome.started, outcome.codes("a")) == ({"b"}, [Code.PODS_LANDING])


@pytest.mark.parametrize("seed", range(4))
def test_under_a_spreading_scheduler_unequal_pods_end_up_packed_and_none_is_stranded(seed):
    dice = random.Random(seed)
    sizes = {f"n{i}": dice.choices((100, 200, 400, 900), k=4) for i in range(40)}
    pods = [pod(f"app{cpu}-{name}.{i}", name, f"{cpu}m") for name in sizes for i, cpu in enumerate(sizes[name])]
    snapshot, memory, moved = snapshot_of([*map(node, sizes), *pods]), Memory(), []
    nodes, homes = snapshot.nodes, {p.name: p for p in snapshot.pods}

    def used(name):
        return sum(p.shape.requests["cpu"] for p in homes.values() if p.node_name == name)

    for _ in range(20):
        outcome = live(Snapshot(nodes, list(homes.values())), memory=memory, scale_down_utilization_threshold=0.95)
        nodes, memory = [n for n in nodes if n.name not in outcome.started], outcome.memory
        evicted = [p for p in homes.values() if p.node_name in outcome.started]
        for p in dice.sample(evicted, len(evicted)):
            roomy = [n.name for n in nodes if used(n.name) + p.shape.requests["cpu"] <= 4000]
            assert roomy
            homes[p.name] = replace(p, node_name=min(roomy, key=lambda name: (name in outcome.waiting, used(name))))
            moved.append(p.name)
    assert len(nodes) <= sum(map(sum, sizes.values())) / 4000 + 2
    assert len(moved) == len(set(moved))
