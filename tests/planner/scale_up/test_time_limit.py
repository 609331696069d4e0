"""--max-binpacking-time, on a stopwatch that gains a second each time it is read."""

from itertools import count

import pytest

from ebbtide.planner.reasons import Code
from ebbtide.planner.scale_up.new_nodes import RUNS_WHEN_LATE
from scheduler.observability.plan_metrics import is_refusal
from tests.planner.manifests import pod
from tests.planner.mixed_workloads import mixed_scene
from tests.planner.scene import Scene, only, waiting

MANY = RUNS_WHEN_LATE + 10


def ticking():
    return count().__next__


def unequal(app, number, millicores=3000, **options):
    """Pods of which each is a run, and needs a node."""
    return [pod(f"{app}-{i}", "", f"{millicores + i}m", **options) for i in range(number)]


def timed_out(plan):
    return {
        key for key, each in plan.unhelped.items() if any(r.code is Code.BINPACKING_TIMED_OUT for r in each.values())
    }


def test_the_groups_chosen_in_time_grow_and_the_other_pods_are_told_why_they_wait():
    scene = Scene(*waiting("web", 2, **only("a")), *waiting("db", 1, "1", **only("b")), max_binpacking_time=3.0)
    scene.group("a", 1).group("b", 1)

    assert scene.scale_ups(stopwatch=ticking()) == {"a": 2}
    assert scene.why("db-0") == {"": Code.BINPACKING_TIMED_OUT}
    assert not is_refusal(scene.last.unhelped["shop/db-0"])
    assert scene.now < scene.last.due < scene.now + 1


@pytest.mark.parametrize(("limit", "preview"), [(300.0, False), (0.0, True)])
def test_a_preview_is_as_complete_as_a_plan_with_time_to_spare(limit, preview):
    scene = Scene(*unequal("task", MANY), max_binpacking_time=limit).group("a", 1)

    assert scene.scale_ups(stopwatch=ticking(), preview=preview) == {"a": MANY}
    assert scene.last.unhelped == {}


def test_with_no_time_at_all_each_loop_still_adds_nodes_until_every_pod_has_one():
    scene = Scene(*unequal("task", MANY), max_binpacking_time=0.0).group("a", 1)

    assert scene.scale_ups(stopwatch=ticking()) == {"a": RUNS_WHEN_LATE}
    assert len(timed_out(scene.last)) == 10
    scene.change("a", target_size=1 + RUNS_WHEN_LATE)
    assert scene.scale_ups(stopwatch=ticking()) == {"a": 10}
    assert scene.last.unhelped == {}


def test_the_pods_that_wait_are_those_of_the_lowest_priority():
    urgent = pod("urgent-0", "", "2500m", priority=100)
    scene = Scene(*unequal("task", MANY), urgent, max_binpacking_time=0.0).group("a", 1)

    assert "shop/urgent-0" in scene.plan(stopwatch=ticking()).expected


def test_a_late_plan_still_compares_all_the_groups():
    scene = Scene(*waiting("web", 1), max_binpacking_time=0.0).group("a", 1, "64").group("b", 1).group("c", 1, "32")

    assert scene.scale_ups(stopwatch=ticking()) == {"b": 1}


@pytest.mark.parametrize(
    ("obstacle", "in_flight"), [({"max_size": 1}, {}), ({"cpu": "1"}, {}), ({}, {"resizing": frozenset({"a"})})]
)
def test_pods_whose_group_cannot_grow_for_them_do_not_starve_the_rest(obstacle, in_flight):
    scene = Scene(*unequal("task", MANY, **only("a")), *waiting("web", 1, "1", **only("b")), max_binpacking_time=0.0)
    scene.group("a", 1, **obstacle).group("b", 1)

    assert scene.scale_ups(stopwatch=ticking(), **in_flight) == {"b": 1}


def test_pods_that_no_group_could_take_get_their_real_reason_and_no_early_loop():
    scene = Scene(*unequal("task", MANY, 9000), max_binpacking_time=0.0).group("a", 1)

    assert scene.scale_ups(stopwatch=ticking()) == {}
    assert scene.why("task-0") == {"a": Code.DOES_NOT_FIT}
    assert scene.last.due is None


@pytest.mark.parametrize("limit", [0.0, 4.0, 7.0, 12.0])
@pytest.mark.parametrize("seed", range(25))
def test_wherever_the_time_runs_out_a_plan_grows_if_it_could_and_accounts_for_every_pod(seed, limit):
    whole, scene = mixed_scene(seed).plan(), mixed_scene(seed)
    scene.settings["max_binpacking_time"] = limit

    plan = scene.plan(stopwatch=ticking())

    assert bool(plan.scale_ups) == bool(whole.scale_ups)
    assert sorted([*plan.expected, *plan.unhelped]) == sorted([*whole.expected, *whole.unhelped])
    assert timed_out(plan) or (plan.expected, plan.unhelped) == (whole.expected, whole.unhelped)
