"""Instances that never become nodes, and nodes that never turn Ready."""

import pytest
from msgspec.structs import replace

from ebbtide.planner.disruption import DisruptionReason
from ebbtide.planner.inputs import Backoff, DeletionStage, OpenDeletion, Purchase
from ebbtide.planner.reasons import Code
from ebbtide.providers.base import GroupOptions, InstanceState
from tests.planner.manifests import CA, NOW, ago, haven, pod
from tests.planner.scene import Scene, only, waiting

PROVISION = STARTUP = 900


def add_instances(scene, *names, **fields):
    for name in names:
        group = scene.groups[name.rpartition("-")[0]]
        scene.change(group.id, target_size=group.target_size + 1)
        scene.list_instance(name, InstanceState.RUNNING, **fields)


def bought(*names):
    return {"bought": {f"test://{name}": Purchase(7, NOW) for name in names}}


def going(scene, after=PROVISION + 1, **in_flight):
    scene.plan(**in_flight)
    found = scene.plan(after, **in_flight).unregistered
    return {each.id.removeprefix("test://"): each.disruption for each in found if each.disruption}


def why_it_stays(scene):
    (why,) = {each.why for each in scene.last.unregistered if not each.disruption}
    return why


FIVE = [f"a-{number}" for number in range(4, 9)]


def test_instances_that_we_bought_go_after_the_provision_time_even_if_they_are_most_of_the_group():
    scene = Scene().group("a", 4)
    add_instances(scene, *FIVE)

    assert going(scene, PROVISION - 1, **bought(*FIVE)) == {}
    assert going(scene, 1, **bought(*FIVE)) == dict.fromkeys(FIVE, "unregistered")


@pytest.mark.parametrize(
    ("is_ours", "fields", "after", "reason"),
    [
        (True, {"error": "out of stock"}, 0, "unregistered"),
        (True, {"stopped": True}, PROVISION + 1, "unregistered"),
        (False, {"stopped": True}, PROVISION + 1, "stopped"),
        (False, {"stopped": True}, PROVISION - 1, None),
        (False, {"error": "out of stock"}, PROVISION + 1, None),
        (False, {}, 86_400, None),
    ],
)
def test_which_instances_without_a_node_go(is_ours, fields, after, reason):
    scene = Scene().group("a", 1)
    add_instances(scene, "a-1", **fields)

    assert going(scene, after, **bought("a-1") if is_ours else {}).get("a-1") == reason
    assert len(scene.last.unregistered) == (after != PROVISION - 1)


def test_a_stopped_instance_that_has_a_node_is_left_to_scale_down():
    scene = Scene().group("a", 2)
    scene.list_instance("a-1", InstanceState.RUNNING, stopped=True)

    assert going(scene) == {}


def test_no_pod_waits_for_a_stopped_instance():
    scene = Scene(*waiting("web", 1)).group("a", 1)
    add_instances(scene, "a-1", stopped=True)

    assert scene.scale_ups() == {"a": 1}


@pytest.mark.parametrize("fields", [{}, {"stopped": True}])
def test_nothing_goes_from_a_group_that_has_never_had_a_node_here_until_it_has_one(fields):
    scene, ours = Scene().group("a").group("b", 3), {} if fields else bought("a-0")
    add_instances(scene, "a-0", **fields)
    assert going(scene, **ours) == {}
    assert "check that this is the right cluster" in why_it_stays(scene)

    scene.deliver("a-1")
    assert list(going(scene, 0, **ours)) == ["a-0"]


def test_a_remembered_template_of_the_provider_is_no_sign_that_the_group_had_a_node():
    scene = Scene().group("a").group("b", 3)
    scene.templates["a"] = replace(scene.templates["a"], declared_devices=(("gpu.example.com", 1),))
    scene.plan()
    add_instances(scene, "a-0")

    assert "a" in scene.memory.templates
    assert going(scene, **bought("a-0")) == {}


@pytest.mark.parametrize("strangers", [[], ["a-2"]])
def test_a_group_at_zero_is_known_by_the_nodes_that_it_had_unless_it_now_serves_somebody_else(strangers):
    scene = Scene().group("a", 1)
    scene.plan()
    scene.scale_down("a-0")
    add_instances(scene, "a-1", *strangers)

    assert list(going(scene, **bought("a-1"))) == ([] if strangers else ["a-1"])


@pytest.mark.parametrize(
    ("name", "provider_id", "age", "goes"),
    [
        ("new", "", 0, False),
        ("old", "", 3600, True),
        ("new", "other:///zone-1/A-1", 0, False),
        ("a-1.internal", "other://7c1e", 0, False),
        ("new", "other:///zone-1/a-11", 0, True),
    ],
)
def test_a_new_node_whose_provider_id_is_missing_or_misspelt_may_be_the_instance(name, provider_id, age, goes):
    scene = Scene(haven(name, providerID=provider_id, meta={"creationTimestamp": ago(age)})).group("a", 1)
    add_instances(scene, "a-1")

    assert bool(going(scene, **bought("a-1"))) == goes


@pytest.mark.parametrize(
    ("settings", "group", "in_flight", "why"),
    [
        ({}, {}, {"paused": True}, "paused"),
        ({"scale_down_enabled": False}, {}, {}, "switched off"),
        ({}, {"min_size": 2}, {}, "minimum of 2"),
        ({}, {"hold": "it is rolling out"}, {}, "rolling out"),
        ({}, {"options": GroupOptions(zero_or_max=True)}, {}, "as a whole"),
        ({}, {}, {"node_backoffs": {"instance:test://a-1": Backoff(1, NOW + PROVISION)}}, "backoff"),
    ],
)
def test_what_keeps_a_stopped_instance_is_named(settings, group, in_flight, why):
    scene = Scene(**settings).group("a", 1, **group)
    add_instances(scene, "a-1", stopped=True)

    assert going(scene, **in_flight) == {}
    assert why in why_it_stays(scene)


def test_deletions_in_flight_count_against_the_minimum_and_are_not_planned_twice():
    scene = Scene().group("a", 4, min_size=7)
    add_instances(scene, *FIVE)
    under_way = OpenDeletion("instance:test://a-4", "a-4", "a", "test://a-4", DeletionStage.DRAINED)

    assert list(going(scene, deletions=[under_way], **bought(*FIVE))) == ["a-5"]


def test_a_failed_read_does_not_restart_the_provision_time():
    scene = Scene().group("a", 1)
    add_instances(scene, "a-1", stopped=True)
    scene.plan()
    group = scene.groups["a"]
    scene.change("a", unreadable="throttled", instances={})
    scene.plan(PROVISION)
    scene.groups["a"] = group

    assert going(scene, 0) == {"a-1": "stopped"}


@pytest.mark.parametrize(("minimum", "grows"), [(0, False), (9, True)])
def test_failed_instances_that_the_minimum_keeps_do_not_keep_the_group_from_growing(minimum, grows):
    scene = Scene(*waiting("web", 1)).group("a", 4, min_size=minimum)
    add_instances(scene, *FIVE)
    going(scene, **bought(*FIVE))

    assert bool(scene.last.scale_ups) == scene.last.group_health["a"].healthy == grows


def broken_newcomers(**looks):
    scene = Scene(*waiting("web", 1, **only("b"))).group("a", 4).group("b", 1)
    for name in FIVE:
        scene.deliver(name, **looks or {"ready": False})
    return scene


@pytest.mark.parametrize("looks", [{}, {"taints": [{"key": f"startup-taint.{CA}/cni", "effect": "NoSchedule"}]}])
def test_nodes_that_we_bought_and_that_never_turn_ready_go_at_once_and_stop_no_other_group(looks):
    scene = broken_newcomers(**looks)
    assert not scene.plan(STARTUP - 1, **bought(*FIVE)).start

    plan = scene.plan(1, **bought(*FIVE))

    assert {verdict.node.name: verdict.disruption for verdict in plan.start} == dict.fromkeys(FIVE, "never_ready")
    assert [scale_up.group for scale_up in plan.scale_ups] == ["b"]
    assert (plan.cluster_health.healthy, plan.cluster_health.unready) == (True, 5)


@pytest.mark.parametrize("cause", ["not ours", "failed later"])
def test_other_unready_nodes_still_look_like_an_outage(cause):
    scene = broken_newcomers()
    if cause == "failed later":
        for item in (item for item in scene.items if item["metadata"]["name"] in FIVE):
            item["status"]["conditions"][0]["lastTransitionTime"] = ago(-STARTUP - 1)

    plan = scene.plan(STARTUP + 2, **bought(*FIVE) if cause == "failed later" else {})

    assert not plan.start
    assert scene.why("web-0")["b"] is Code.CLUSTER_UNHEALTHY


def test_a_new_node_with_a_pod_waits_for_the_unready_time():
    scene = broken_newcomers()
    scene.items += [pod("early-0", "a-4"), haven()]

    plan = scene.plan(STARTUP, **bought(*FIVE))

    assert [verdict.node.name for verdict in plan.start] == FIVE[1:]
    assert [verdict.disruption for verdict in plan.verdicts if verdict.node.name == "a-4"] == ["unready"]


@pytest.mark.parametrize("stage", [DeletionStage.DELETING, DeletionStage.TERMINATING])
def test_a_node_that_registers_after_the_call_for_its_instance_is_no_room_and_is_not_deleted_again(stage):
    scene = Scene(pod("web-0", "a-0"), scale_down_unneeded_time=0).group("a", 1, full=False)
    scene.deliver("a-1")
    called = [OpenDeletion("instance:test://a-1", "a-1", "a", "test://a-1", stage)]

    for forced in ("a-0", "a-1"):
        assert not scene.plan(deletions=called, forced={forced: DisruptionReason.REQUESTED}).start
