"""What an interruption notice overrides, and what it does not."""

import dataclasses

import pytest

from ebbtide.planner.disruption import DisruptionReason
from ebbtide.planner.inputs import Backoff, DeletionStage, GroupHistory, OpenDeletion, Order
from ebbtide.planner.reasons import Code
from tests.planner.manifests import NOW, annotated, haven, pdb, pod
from tests.planner.replacement.rollout import MAINTENANCE, SPOT, Rollout

# A spot notice's two minutes, less a default grace period, the delay after the taint and some slack.
LAST_MOMENT = 75


def interrupted(*items, notice=SPOT, size=1, bounds=None, **settings):
    scene = Rollout(*items, max_node_age=0.0, replace_interrupted_nodes=True, **settings)
    scene.busy("a", size, "3", **bounds or {})
    for number in range(size):
        scene.give_notice(f"a-{number}", notice)
    return scene


def deletion(stage, reason=DisruptionReason.INTERRUPTED):
    return [OpenDeletion("a-0", "a-0", "a", "test://a-0", stage, reason)]


def test_it_waits_for_no_slot_window_cooldown_or_earlier_backoff():
    scene = interrupted(size=2, max_replacement_parallelism=0, disruption_window=("Mon 03:00-03:01 UTC",))
    scene.history["a"], scene.backoffs["a-0"] = GroupHistory(scaled_up=NOW, failed=NOW), Backoff(3, NOW - 1)
    scene.step()
    assert (scene.bought, scene.started) == ({"a": 2}, [])
    scene.arrive()
    scene.step()
    assert scene.started == ["a-0", "a-1"]


def test_a_cancel_after_the_notice_holds():
    scene = interrupted()
    scene.plan()
    scene.backoffs["a-0"] = Backoff(1, scene.now + 0.5)
    assert scene.step().replacements == []


@pytest.mark.parametrize("bounds", [{}, {"max_size": 1}, {"min_size": 1, "max_size": 1}])
def test_without_room_it_drains_just_in_time_for_its_pods_to_stop(bounds):
    scene = interrupted(bounds=bounds)
    noticed = scene.now + 1
    assert scene.step().due == noticed + LAST_MOMENT
    scene.step(after=LAST_MOMENT - 1)
    assert scene.started == []
    scene.step()
    assert (scene.started, scene.moves("a-0")) == (["a-0"], {"a0-0": ""})
    assert scene.verdict("a-0").due.deadline == noticed + 120


def test_with_no_known_deadline_no_pod_leaves_ahead_of_its_room():
    scene = interrupted(notice=MAINTENANCE)
    scene.step()
    scene.step(after=600)
    assert (scene.started, scene.codes("a-0")) == ([], [Code.WAITING_FOR_SUCCESSOR])


def test_a_deadline_that_the_node_has_long_outlived_is_not_believed():
    scene = interrupted(bounds={"max_size": 1})
    scene.plan()
    scene.step(after=1000)
    assert (scene.open, scene.codes("a-0")) == ({}, [Code.GROUP_MAXIMUM, Code.NO_PLACE])


def test_a_node_whose_room_is_ready_does_not_wait_for_the_other_successors():
    scene = interrupted(size=2)
    scene.step()
    _, slow = scene.arrive(fulfil=False)
    scene.register(slow, ready=False)
    scene.step()
    assert (scene.started, scene.bought) == (["a-0"], {"a": 2})


def test_pods_leave_a_group_of_fixed_size_at_once_if_they_have_room_and_then_nothing_more_is_tried():
    scene = interrupted(haven(), notice=MAINTENANCE, bounds={"min_size": 1, "max_size": 1})
    scene.step()
    scene.step()
    assert scene.started == ["a-0"]
    scene.item("a0-0")["spec"]["nodeName"] = "haven"
    for _ in range(2):
        scene.step()
        assert (scene.started, scene.open) == ([], {})


def test_a_pod_that_may_not_be_evicted_stays_and_gets_room_and_a_job_is_not_waited_for():
    pods = [
        pod("db-0", "a-0", "3", meta=annotated("safe-to-evict", "false")),
        pod("bare", "a-0", "3", owner=None),
        pod("batch-0", "a-0", owner="Job"),
    ]
    scene = interrupted(*pods, pdb("a0", "a0", 0), wait_for_jobs=3600.0)
    scene.step()
    assert scene.bought == {"a": 2}
    scene.arrive()
    (verdict,) = scene.step().start
    assert (sorted(scene.moves("a-0")), verdict.jobs) == (["a0-0", "batch-0"], [])
    assert sorted(each.name for each in verdict.staying) == ["bare", "db-0"]


def test_a_node_that_opted_out_and_a_pause_still_hold():
    scene = interrupted()
    assert scene.step(after=100, paused=True).replacements == []
    scene.item("a-0")["metadata"] |= annotated("scale-down-disabled", "true")
    assert scene.step().replacements == []


def test_a_node_that_waits_for_its_jobs_stops_waiting_once_it_has_room():
    scene = interrupted(pod("batch-0", "a-0", owner="Job"), wait_for_jobs=3600.0)
    waiting = deletion(DeletionStage.AWAITING_JOBS, DisruptionReason.UNDERUTILIZED)
    assert scene.step(deletions=waiting).cancellations == {}
    scene.arrive()
    (verdict,) = scene.step(deletions=waiting).start
    assert (verdict.disruption, verdict.jobs, len(verdict.moves)) == (DisruptionReason.INTERRUPTED, [], 2)


def test_its_drain_is_not_cancelled_for_lack_of_room():
    assert interrupted().plan(deletions=deletion(DeletionStage.DRAINING)).cancellations == {}


def test_a_notice_hurries_a_replacement_that_has_begun_and_buys_no_second_successor():
    scene = Rollout(replace_interrupted_nodes=True).busy("a", 1, "3")
    scene.step()
    scene.give_notice("a-0")
    scene.step()
    (verdict,) = scene.step(after=LAST_MOMENT).start
    assert (verdict.disruption, scene.bought) == (DisruptionReason.INTERRUPTED, {"a": 1})


def test_an_interrupted_successor_is_no_room():
    scene = Rollout(replace_interrupted_nodes=True).busy("a", 1, "3")
    scene.step()
    scene.give_notice(*scene.arrive())
    scene.step()
    assert (scene.started, scene.bought) == ([], {"a": 2})


@pytest.mark.parametrize(
    ("stage", "started"),
    [(DeletionStage.DRAINING, []), (DeletionStage.DRAINING_EMPTY, ["a-1"]), (DeletionStage.DRAINED, ["a-1"])],
)
def test_a_node_that_only_waits_for_the_cloud_holds_no_slot(stage, started):
    scene = interrupted(haven(cpu="8"), size=2, max_scale_down_parallelism=1)
    for _ in range(2):
        scene.step(deletions=deletion(stage))
    assert scene.started == started


def test_a_group_that_cannot_shrink_gets_no_more_successors_than_the_pods_need():
    scene = interrupted(notice=MAINTENANCE, bounds={"hold": "it is rolling out"})
    scene.step()
    scene.arrive()
    scene.step()
    assert (scene.bought, scene.started) == ({"a": 1}, ["a-0"])


def test_a_failed_read_of_its_group_does_not_restart_the_notice():
    scene = interrupted()
    scene.step()
    deadline, group = scene.verdict("a-0").due.deadline, scene.groups["a"]
    scene.change("a", unreadable="throttled", instances={})
    scene.step(after=60)
    scene.groups["a"] = group
    scene.step()
    assert scene.verdict("a-0").due.deadline == deadline


@pytest.mark.parametrize(("removed", "bought"), [([], {"a": 1}), (["a0-0"], {})])
def test_a_young_node_that_is_not_ready_gets_a_successor_if_it_has_pods(removed, bought):
    scene = interrupted()
    scene.remove(*removed)
    scene.register("a-0", ready=False, taints=SPOT)
    scene.step()
    scene.arrive()
    scene.step()
    assert (scene.bought, scene.started) == (bought, ["a-0"] if bought else [])


def test_a_notice_that_successors_are_born_with_replaces_none_of_them():
    scene = interrupted(haven(), notice=MAINTENANCE, bounds={"min_size": 1})
    for _ in range(6):
        scene.step()
        scene.drain()
        scene.arrive(taints=MAINTENANCE)
    assert (scene.bought, scene.open) == ({"a": 1}, {})
    assert "was born with the taint" in scene.last.warnings[0]


def test_it_is_not_dropped_for_being_overdue():
    scene = interrupted(haven(), notice=MAINTENANCE)
    scene.step()
    scene.step(after=1000)
    assert (scene.drops, scene.started) == ({}, ["a-0"])


def test_a_young_node_is_not_taken_for_the_successor_of_an_order_that_has_not_been_sent():
    scene = interrupted(notice=MAINTENANCE)
    scene.make_young("a-0")
    scene.step()
    scene.open[1] = dataclasses.replace(scene.open[1], orders=(Order("a", unlisted=1),))
    scene.step()
    assert (scene.under_replacement, scene.last.warnings) == (["a-0"], [])
