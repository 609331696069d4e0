"""What to change to save more."""

import pytest

from cli import plan_suggestions
from cli.basis import Basis, Source
from cli.plan_inputs import Inputs
from cli.plan_preview import make_preview
from cli.plan_suggestions import suggestions
from ebbtide.cluster import keys
from ebbtide.providers.base import GroupOptions
from ebbtide.settings import Settings
from tests.cli.test_plan_and_explain import SAMPLE, as_json, ebbtide
from tests.planner.manifests import (
    NOW,
    ago,
    annotated,
    deployment,
    groups_for,
    haven,
    manifest,
    node,
    pdb,
    pod,
    replica_set,
    snapshot_of,
)
from tests.planner.test_foreign_owners import KRUISE, owned

SCRATCH = [{"name": "scratch", "emptyDir": {}}]
PINNED = annotated("safe-to-evict", "false")
UNDISTURBED = {"annotations": {keys.DO_NOT_DISRUPT: "true"}}
CLOSED = "Mon 01:00-02:00 UTC"
WINDOWED = {"annotations": {keys.DISRUPTION_WINDOW: CLOSED}}


def priced(name, price=2, **options):
    return node(name, labels={keys.INSTANCE_PRICE: str(price)}, **options)


def room(cpu="16"):
    return haven(cpu=cpu, labels={keys.INSTANCE_PRICE: "1"})


def suggest(items, most_plans=None, *, at_least=0, group=None, **settings):
    snapshot = snapshot_of(items)
    groups = groups_for(snapshot, **{"max_size": 99} | (group or {}))
    # With nothing left to switch on, only what holds a node is tried.
    settings = Settings(**{"replace_expensive_nodes": True, "min_replacement_saving": 0.02} | settings)
    inputs = Inputs(Basis(Source.DUMP), settings, snapshot, groups, None, NOW)
    return suggestions(inputs, make_preview(inputs), most_plans, at_least=at_least)


def ranking(found):
    return [(*(change.subject for change in each.changes), round(each.hourly_saving, 6)) for each in found.ranked]


WEB = pod("web-1", "a")


@pytest.mark.parametrize(
    ("items", "options", "actions"),
    [
        ([pod("web-1", "a", "2500m")], {"replace_expensive_nodes": False}, ["utilization-threshold=0.65."]),
        (
            [pod("web-1", "a", "3")],
            {"replace_expensive_nodes": False, "group": {"options": GroupOptions(0.2)}},
            ["node group pool's own value of --scale-down-utilization-threshold to 0.75"],
        ),
        ([pod("web-1", "a", meta=PINNED)], {}, ["safe-to-evict from the pods of ReplicaSet shop/web"]),
        ([pod("web-1", "a", meta=UNDISTURBED)], {}, ["do-not-disrupt from the pods of ReplicaSet shop/web"]),
        ([pod("web-1", "a", owner="")], {}, ["Annotate Pod shop/web-1"]),
        ([pod("web-1", "a", owner="", meta=PINNED)], {}, ["safe-to-evict=true, if it may be lost"]),
        ([pod("web-1", "a", volumes=SCRATCH)], {}, ["local-volumes=scratch", "--skip-nodes-with-local-storage=false"]),
        (
            [owned(KRUISE, "CloneSet")],
            {},
            ["--evictable-controller=CloneSet.apps.kruise.io", "--skip-nodes-with-custom-controller-pods=false"],
        ),
        (
            [pod("dns-1", "a", meta={"namespace": "kube-system", "creationTimestamp": ago(5)})],
            {},
            ["--skip-nodes-with-system-pods=false"],
        ),
        ([WEB, replica_set("web", 1)], {"min_replica_count": 2}, ["--min-replica-count=0"]),
        ([WEB, pdb("web", "web", 0)], {}, ["PodDisruptionBudget shop/web to minAvailable: 3"]),
        ([pod("web-1", "a", ready=False), pdb("web", "web", 0, healthy=0, desired=1)], {}, ["AlwaysAllow"]),
        ([WEB, pdb("one", "web", 1), pdb("two", "web", 1)], {}, ["delete shop/two"]),
        (
            [*deployment("web", "a"), pdb("web", "web", 0, healthy=1, expected=1)],
            {},
            ["minAvailable: 0", "Set --surge-before-eviction."],
        ),
        ([WEB, pod("web-2", "haven", ready=False)], {}, ["--default-max-unavailable=100%"]),
        ([WEB], {"disruption_window": (CLOSED,)}, ["Remove --disruption-window"]),
        ([pod("web-1", "a", meta=WINDOWED)], {}, ["disruption-window from the pods of ReplicaSet shop/web"]),
        ([WEB, manifest("Namespace", "shop", WINDOWED)], {}, ["disruption-window from namespace shop"]),
        ([], {"group": {"min_size": 1}}, ["node group pool from 1 to 0"]),
        ([], {"cores_total": (18, 100)}, ["--cores-total=0:100"]),
        ([], {"cores_total": (18, 100), "memory_total": (20, 90)}, ["--cores-total=0:100 and --memory-total=0:90"]),
        ([], {"scale_down_enabled": False}, ["--scale-down-enabled=true"]),
    ],
)
def test_each_lever_frees_the_node_that_it_holds(items, options, actions):
    found = suggest([priced("a"), room(), *items], **options)
    ranked = [each for each in found.ranked if each.changes[0].subject != "--replace-expensive-nodes"]

    assert [(each.hourly_saving, each.nodes_freed) for each in ranked] == [(2, 1)] * len(actions)
    for each, action in zip(ranked, actions, strict=True):
        (change,) = each.changes
        assert action in change.action
        assert change.nodes == ("a",)


@pytest.mark.parametrize("meta", [annotated("scale-down-disabled", "true"), UNDISTURBED, WINDOWED])
def test_a_nodes_own_annotation_is_a_lever(meta):
    assert ranking(suggest([priced("a", meta=meta), room(), WEB])) == [("Node a", 2)]


def test_a_saving_is_what_the_plan_frees_and_not_the_price_of_the_nodes_held():
    pods = [pod(f"web-{name}", name, "1500m", meta=PINNED) for name in "abcd"]
    (only,) = suggest([*(priced(name) for name in "abcd"), *pods]).ranked

    assert (only.hourly_saving, only.nodes_freed, only.changes[0].nodes) == (4, 2, tuple("abcd"))


def test_two_things_that_hold_the_same_node_save_only_together():
    found = suggest([priced("a"), room(), pod("web-1", "a", meta=PINNED), pod("db-1", "a"), pdb("db", "db", 0)])

    assert ranking(found) == [("PodDisruptionBudget shop/db", "ReplicaSet shop/web", 2)]
    assert {change.subject for change in found.fruitless} == {"PodDisruptionBudget shop/db", "ReplicaSet shop/web"}


def three_held():
    nodes = [priced(name, price) for name, price in (("a", 1), ("b", 3), ("c", 2))]
    return [room(), *nodes, *(pod(f"{name}-1", name, meta=PINNED) for name in "abc")]


def test_the_most_promising_are_tried_first_and_the_rest_are_owned_up_to():
    found = suggest(three_held(), 2)

    assert ranking(found) == [("ReplicaSet shop/b", 3), ("ReplicaSet shop/c", 2)]
    assert (found.untried, "--max-replans=3" in found.note) == (1, True)
    assert suggest(three_held(), 3).note == ""


def test_a_large_cluster_gets_no_further_plan_unless_asked(monkeypatch):
    monkeypatch.setattr(plan_suggestions, "MOST_WORK", 6)
    found = suggest(three_held())

    assert (found.ranked, found.untried) == ([], 3)
    assert ranking(suggest(three_held(), at_least=1)) == [("ReplicaSet shop/b", 3)]


def test_plans_that_search_for_a_cheaper_fleet_are_fewer(monkeypatch):
    monkeypatch.setattr(plan_suggestions, "MOST_WORK", 80)

    assert suggest(three_held()).untried == 2
    assert suggest(three_held(), replace_expensive_nodes=False).untried == 0


def test_freeing_a_node_without_a_price_is_not_said_to_save_nothing():
    found = suggest([node("a"), room(), pod("web-1", "a", meta=PINNED)])

    assert (found.ranked, found.fruitless) == ([], [])
    assert "unknown for ReplicaSet shop/web" in found.note


def test_further_plans_warn_of_nothing(capsys):
    assert len(suggest(three_held(), expander="priority").ranked) == 3
    assert capsys.readouterr().err.count("prefers no group") == 1


def test_the_table_the_json_and_the_page_give_the_ranking_and_label_an_estimate():
    found = as_json("plan", "--from", SAMPLE)["suggestions"]
    best = found["ranked"][0]
    action = "Relax PodDisruptionBudget shop/db to minAvailable: 1."

    assert (found["estimate"], found["untried"], best["hourly_saving"], best["nodes_freed"]) == (True, 0, 0.384, 1)
    assert [(change["code"], change["action"]) for change in best["changes"]] == [("NotEnoughPdb", action)]
    table = ebbtide("plan", "--from", SAMPLE, "--max-replans=1").stdout
    assert all(text in table for text in ("estimated savings", "280.32", action, "tries all"))
    assert action in ebbtide("plan", "--from", SAMPLE, "-o", "html").stdout
    refused = ebbtide("plan", "--from", SAMPLE, "--max-replans=-1")
    assert refused.returncode
    assert "expected a whole number" in refused.stderr


def test_a_node_that_only_takes_other_nodes_pods_gives_nothing_to_try():
    found = suggest([node("a"), node("b"), WEB, pod("db-1", "b")], replace_expensive_nodes=False)

    assert found == plan_suggestions.Suggestions(is_estimate=True)


def with_cheaper_group(price, *, spot=False, **options):
    """A full node at 2 an hour, and an equal one of another group at `price`, which is as full."""
    labels = {keys.INSTANCE_PRICE: str(price)} | ({"karpenter.sh/capacity-type": "spot"} if spot else {})
    nodes = [priced("a"), node("b", group="cheap", labels=labels)]
    return suggest([*nodes, pod("web-1", "a", "3"), pod("db-1", "b", "3")], **options)


@pytest.mark.parametrize(
    ("price", "options", "action"),
    [
        (1.5, {"replace_expensive_nodes": False}, "Set --replace-expensive-nodes."),
        (1.9, {"min_replacement_saving": 0.1}, "Set --min-replacement-saving=0.02."),
        (1.5, {"spot": True}, "Set --allow-spot-replacement."),
        (
            1.5,
            {"spot": True, "replace_expensive_nodes": False},
            "Set --replace-expensive-nodes and --allow-spot-replacement.",
        ),
        (1.5, {"group": {"max_size": 1}}, "Raise the maximum size of node group cheap from 1 to 3."),
        (1.5, {"max_nodes_total": 2}, "Set --max-nodes-total=0."),
    ],
)
def test_a_replacement_saves_only_the_difference(price, options, action):
    (only,) = with_cheaper_group(price, **options).ranked

    assert ([change.action for change in only.changes], only.hourly_saving) == ([action], pytest.approx(2 - price))


def test_a_gpu_minimum_is_lowered_for_its_own_type_only():
    item = priced("a")
    item["metadata"]["labels"]["cluster-api/accelerator"] = "t4"
    item["status"]["allocatable"]["nvidia.com/gpu"] = "2"

    best = suggest([item, room()], gpu_total=("l4:1:4", "t4:2:8")).ranked[0]

    assert ([change.action for change in best.changes], best.nodes_freed) == (["Set --gpu-total=t4:0:8."], 1)
