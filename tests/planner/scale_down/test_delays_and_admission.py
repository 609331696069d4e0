"""When unneeded nodes start to go."""

import pytest

from ebbtide.planner.disruption import DisruptionReason
from ebbtide.planner.inputs import Backoff, DeletionStage, EvictedPod, GroupHistory, InFlight, OpenDeletion
from ebbtide.planner.memory import Memory
from ebbtide.planner.reasons import Code
from ebbtide.providers.base import GroupOptions
from tests.planner.manifests import DAY, NOW, Outcome, ago, annotated, haven, live, node, pdb, pod, snapshot_of


def deletion(name, stage):
    return OpenDeletion(name, name, "pool", f"test://{name}", stage)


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
def test_unneeded_time(fields, options, due_in):
    outcome = Outcome([node("a", **fields)], **options)
    assert (outcome.unneeded, outcome.waiting) == ({"a"}, set())
    assert (outcome.started, outcome.plan.due) == ((set(), NOW + due_in) if due_in else ({"a"}, None))


def test_unneeded_time_starts_over_once_a_node_was_needed():
    assert Outcome([node("a"), pod("web-1", "a")], memory=unneeded_for(500)).memory.unneeded_since == {}


def test_the_set_does_not_change_merely_because_another_node_became_cheaper():
    items = [node("a"), node("b"), pod("web-1", "a", "2"), pod("db-1", "b")]
    assert (Outcome(items).unneeded, Outcome(items, memory=unneeded_for(5)).unneeded) == ({"b"}, {"a"})


@pytest.mark.parametrize(
    ("history", "options", "started", "due_in"),
    [
        (GroupHistory(scaled_up=NOW - 599), {}, set(), 1),
        (GroupHistory(scaled_up=NOW - 600), {}, {"a", "b"}, None),
        (GroupHistory(scaled_up=NOW - 590, failed=NOW - 80), {}, set(), 100),
        (GroupHistory(scaled_down=NOW), {}, {"a", "b"}, None),
        (GroupHistory(scaled_down=NOW), {"scale_down_delay_after_delete": 5}, set(), 5),
        (GroupHistory(scaled_up=NOW), {"scale_down_delay_type_local": True}, {"b"}, 600),
    ],
)
def test_cooldowns_hold_nodes_back_while_their_unneeded_time_goes_on(history, options, started, due_in):
    outcome = live([node("a"), node("b", group="other")], in_flight=InFlight(history={"pool": history}), **options)
    assert (outcome.started, outcome.plan.due) == (started, due_in and NOW + due_in)
    assert set(outcome.memory.unneeded_since) == {"a", "b"}


@pytest.mark.parametrize(("failures", "recheck", "rest"), [(1, 300, 300), (3, 300, 1200), (1, 2, 30), (5000, 2, 1920)])
def test_backoff_doubles_with_each_failed_deletion(failures, recheck, rest):
    options = {
        "in_flight": InFlight(node_backoffs={"a": Backoff(failures, NOW)}),
        "unremovable_node_recheck_timeout": recheck,
    }
    resting = live([node("a")], **options)
    assert (resting.codes("a"), resting.plan.due) == ([Code.BACKOFF], NOW + rest)
    assert live([node("a")], now=NOW + rest, **options).started == {"a"}


def test_a_pause_starts_nothing_not_even_a_retirement():
    outcome = live([node("a"), node("b")], in_flight=InFlight(paused=True, forced={"a": DisruptionReason.REQUESTED}))
    assert (outcome.unneeded, outcome.started, outcome.waiting) == ({"a", "b"}, set(), set())


def test_a_removal_request_skips_utilization_unneeded_time_and_cooldown_but_no_safety_check():
    in_flight = InFlight(forced={"a": DisruptionReason.REQUESTED}, history={"pool": GroupHistory(scaled_up=NOW)})
    [verdict] = Outcome([node("a"), haven(), pod("web-1", "a", "4")], in_flight=in_flight).plan.start
    assert verdict.disruption is DisruptionReason.REQUESTED
    assert Outcome([node("a"), haven(cpu="3"), pod("web-1", "a", "4")], in_flight=in_flight).codes("a") == [
        Code.NO_PLACE
    ]


def test_a_node_that_awaits_a_pod_is_unneeded_and_does_not_start():
    outcome = live([node("a"), pod("job-1", "a", meta=annotated("safe-to-evict", "on-completion"))])
    assert (outcome.unneeded, outcome.started, outcome.waiting) == ({"a"}, set(), set())


@pytest.mark.parametrize(
    ("stage", "drains"),
    [
        (DeletionStage.DRAINING, 1),
        (DeletionStage.DRAINING_EMPTY, 2),
        (DeletionStage.DRAINED, 2),
        (DeletionStage.TERMINATING, 2),
    ],
)
def test_drain_slots(stage, drains):
    items = [node("old"), node("empty"), haven(), *map(node, "abc"), *(pod(f"{n}-1", n) for n in "abc")]
    outcome = live(items, in_flight=InFlight([deletion("old", stage)]), max_drain_parallelism=2)
    assert ("empty" in outcome.started, len(outcome.started) - 1, len(outcome.waiting)) == (True, drains, 3 - drains)


@pytest.mark.parametrize("stage", [stage for stage in DeletionStage if stage is not DeletionStage.AWAITING_JOBS])
def test_deletion_slots_go_to_empty_nodes_first(stage):
    items = [node("old"), node("a"), pod("web-1", "a"), node("empty"), haven()]
    outcome = live(items, in_flight=InFlight([deletion("old", stage)]), max_scale_down_parallelism=2)
    is_free = stage in (DeletionStage.TERMINATING, DeletionStage.ROLLING_BACK, DeletionStage.FINISHED)
    assert outcome.started == ({"empty", "a"} if is_free else {"empty"})


@pytest.mark.parametrize(
    ("stage", "target"),
    [
        (DeletionStage.DRAINED, 4),
        (DeletionStage.DELETING, 4),
        (DeletionStage.DELETING, 3),
        (DeletionStage.TERMINATING, 3),
    ],
)
def test_a_deletion_counts_once_against_the_minimum(stage, target):
    items = [node("old"), *map(node, "abc")]
    outcome = live(items, in_flight=InFlight([deletion("old", stage)]), group={"min_size": 2, "target_size": target})
    assert len(outcome.unneeded) == 1


def guarded(allowed, start_seconds=600, **fields):
    status = {"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": ago(DAY - start_seconds)}]}
    pods = [pod(f"web-{name}", name, status=status) for name in "abcde"]
    return [*map(node, "abcde"), haven(), *pods, pdb("guard", "web", allowed, **fields)]


@pytest.mark.parametrize(("start_seconds", "starts"), [(600, 1), (40, 2), (1, 3)])
def test_a_pdb_sets_the_pace_by_how_fast_it_recovers_and_not_the_size_of_the_plan(start_seconds, starts):
    outcome = live(guarded(1, start_seconds))
    assert (len(outcome.unneeded), len(outcome.started)) == (5, starts)
    assert {code for name in outcome.waiting for code in outcome.codes(name)} == {Code.WAITING_FOR_PDB}


def test_pods_still_to_be_evicted_have_first_call_on_their_pdb():
    assert len(live(guarded(2), in_flight=InFlight([deletion("a", DeletionStage.DRAINING)])).started) == 1


def test_a_pdb_that_our_own_eviction_emptied_keeps_the_plan_together():
    items = guarded(0, healthy=3, desired=3)
    ours = InFlight(evicted=[EvictedPod("gone", "web-9", "old", snapshot_of(items).pods[0].shape, NOW - 100)])
    assert (len(live(items, in_flight=ours).waiting), live(items).unneeded) == (5, set())


@pytest.mark.parametrize(("seconds_ago", "starts"), [(5, 2), (12, 0)])
def test_a_recovery_is_counted_on_only_until_the_replacement_pod_is_overdue(seconds_ago, starts):
    items = guarded(0, start_seconds=1, healthy=3, desired=3)
    items[-1]["status"]["expectedPods"] = 4
    ours = InFlight(evicted=[EvictedPod("gone", "web-9", "old", snapshot_of(items).pods[0].shape, NOW - seconds_ago)])
    assert len(live(items, in_flight=ours).started) == starts


@pytest.mark.parametrize(("largest", "first"), [("2", "many"), ("150m", "few")])
def test_nodes_with_large_pods_go_first_and_otherwise_the_quickest(largest, first):
    pods = [pod("web-1", "few", "100m"), pod("web-2", "many", "100m"), pod("big-1", "many", largest)]
    nodes = [node("few", "8"), node("many", "8"), haven()]
    assert live([*nodes, *pods], max_drain_parallelism=1).started == {first}
