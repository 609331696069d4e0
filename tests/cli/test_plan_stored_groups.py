"""The groups that `plan` makes of a loop's stored documents, on a cluster that may have changed since."""

import msgspec
import pytest

from cli.plan_stored_groups import StoredGroups
from ebbtide.planner.inputs import InFlight, NodeGroups
from ebbtide.planner.rebalance.policy import Evictor, Policy, Profile
from ebbtide.providers.base import GroupOptions, InstanceState
from models import loops
from models.loop_setup import LoopSetup
from models.report import Report
from scheduler.reconcile import documents
from tests.planner.manifests import haven, node, snapshot_of
from tests.planner.scene import Scene

POLICY = Policy((Profile("even", {"cpu": 30}, {"cpu": 60}, evictor=Evictor(priority_threshold="high")),), total=5)


def loops_groups(scene):
    plan = scene.plan()
    group_of = {verdict.node.name: verdict.group for verdict in plan.verdicts if verdict.group}
    dying = frozenset(name for name, group in group_of.items() if f"test://{name}" not in scene.groups[group].living())
    return NodeGroups(dict(scene.groups), group_of, dying, scene.templates, "accelerator")


def store(scene):
    node_groups = loops_groups(scene)
    return documents.encode(scene.last, node_groups, InFlight(), scene.memory, POLICY, 5.0)


def restore(scene, stored, labels=(), bounds=()):
    report = msgspec.json.decode(stored[loops.REPORT], type=Report)
    setup = msgspec.json.decode(stored[loops.SETUP], type=LoopSetup)
    groups = StoredGroups(report, setup, scene.memory, snapshot_of(scene.items).nodes)
    return groups.node_groups(labels, bounds), groups


def sizes(node_groups):
    return {group.id: (group.min_size, group.target_size, group.max_size) for group in node_groups.by_id.values()}


def test_an_unchanged_cluster_gets_exactly_the_loops_groups_and_policy():
    scene = Scene(haven()).group("empty").group("broken", unreadable="throttled", offered=False)
    scene.group("a", 3, target_size=4, options=GroupOptions(0.2, zero_or_max=True), hold="a rollout", surge=1)
    scene.group("b", 1, min_size=1, max_size=3, target_size=3, launch_error="no stock", launch_error_at=7.0)
    scene.list_instance("a-2", InstanceState.DELETING)
    scene.list_instance("a-1", InstanceState.RUNNING, drift="has version 1 of its launch template, not 2")
    scene.list_instance("b-1", error="quota")
    stored = store(scene)

    restored, groups = restore(scene, stored)

    assert (restored, groups.notes) == (loops_groups(scene), [])
    assert msgspec.json.decode(stored[loops.SETUP], type=LoopSetup).rebalancing == POLICY


def test_the_documents_neither_change_with_each_plan_nor_list_every_instance():
    scene = Scene().group("a", 50).group("empty")
    first, second = store(scene), store(scene)

    assert [name for name in first if first[name] != second[name]] == [loops.MEMORY]
    assert b"test://a-" not in first[loops.REPORT] + first[loops.SETUP]


@pytest.mark.parametrize(
    ("target_size", "listed", "size_after"),
    [(2, True, 2), (2, False, 2), (1, False, 2)],
    ids=["as a listed instance", "in an open place", "after a resize that the loop has not seen"],
)
def test_a_node_that_joined_since_is_in_its_group_and_counts_once(target_size, listed, size_after):
    scene = Scene(haven()).group("a", 1, target_size=target_size).group("b", 1)
    if listed:
        scene.list_instance("a-1")
    stored = store(scene)
    scene.register("a-1")

    restored, groups = restore(scene, stored)

    assert restored.group_of["a-1"] == "a"
    assert restored.by_id["a"].target_size == restored.by_id["a"].live == size_after
    assert ["grouped by their labels" in note for note in groups.notes] == ([] if listed else [True])


def test_the_first_node_of_a_group_is_known_by_the_template():
    scene = Scene().group("a", 1).group("b")
    stored = store(scene)
    scene.register("b-0")

    assert restore(scene, stored)[0].group_of == {"a-0": "a", "b-0": "b"}


@pytest.mark.parametrize("others", [[], [node("by-hand", group="a")]], ids=["like no group", "like a node in none"])
def test_a_new_node_whose_group_is_in_doubt_is_in_none(others):
    scene = Scene(*others).group("a", 1)
    stored = store(scene)
    scene.items.append(node("new", group="a" if others else "z"))

    restored, groups = restore(scene, stored)

    assert restored.group_of == {"a-0": "a"}
    (note,) = groups.notes
    assert "such as new: those are in no group" in note


@pytest.mark.parametrize("was_dying", [False, True])
def test_a_node_that_has_gone_since_is_not_taken_for_one_on_its_way(was_dying):
    scene = Scene().group("a", 3, target_size=3 - was_dying)
    if was_dying:
        scene.list_instance("a-2", InstanceState.DELETING)
    stored = store(scene)
    scene.scale_down("a-2")

    assert restore(scene, stored)[0].by_id["a"].target_size == 2


@pytest.mark.parametrize(
    ("labels", "bounds", "expected", "warnings"),
    [
        ([], ["0:9:a"], {"a": (0, 2, 9), "b": (0, 1, 3), "c": (0, 0, 4)}, 0),
        ([], ["0:9:blue"], {"a": (0, 2, 9), "b": (0, 1, 3), "c": (0, 0, 4)}, 0),
        ([], ["0:9:typo"], {"a": (1, 2, 2), "b": (0, 1, 3), "c": (0, 0, 4)}, 1),
        (["group"], [], {"a": (1, 2, 2), "b": (0, 1, 3), "c": (0, 0, 4)}, 0),
        (["agentpool"], ["1:7:blue"], {"blue": (1, 2, 7), "c": (0, 0, 4)}, 0),
        (["typo"], [], {"c": (0, 0, 4)}, 1),
    ],
)
def test_flags_override_only_what_they_name(labels, bounds, expected, warnings):
    scene = Scene().group("a", 2, min_size=1, max_size=2, looks={"labels": {"agentpool": "blue"}})
    scene.group("b", 1, max_size=3).group("c", max_size=4)

    restored, groups = restore(scene, store(scene), labels, bounds)

    assert (sizes(restored), len(groups.warnings)) == (expected, warnings)
