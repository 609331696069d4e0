import pytest

from ebbtide.cluster import keys
from ebbtide.planner.reasons import Code
from tests.planner.manifests import apart, deployment, haven, live, mounting, node, pdb, pod, preview, pvc, term, volume

ON = {"surge_before_eviction": True}
ASKS, DECLINES = {keys.SURGE: " True"}, {keys.SURGE: "false"}


def all_needed(count=1, **spec):
    return pdb("all", "web", 0, healthy=count, expected=count, **spec or {"minAvailable": count})


def plan(*items, **settings):
    return preview([haven(), node("a"), *items], **settings)


@pytest.mark.parametrize(
    ("items", "settings", "surges", "goes"),
    [
        (deployment("web", "a"), {}, False, True),
        (deployment("web", "a"), ON, True, True),
        (deployment("web", "a", annotations=ASKS), {}, True, True),
        (deployment("web", "a", annotations=DECLINES), ON, False, True),
        (deployment("web", "a", ready=False), ON, False, True),
        (deployment("web", "a", "haven"), ON, False, True),
        ([*deployment("web", "a"), all_needed()], {}, False, False),
        ([*deployment("web", "a"), all_needed()], ON, True, True),
        ([*deployment("web", "a", "haven"), all_needed(2, minAvailable="100%")], ON, True, True),
        ([*deployment("web", "a"), all_needed(maxUnavailable=0)], ON, False, False),
        ([*deployment("web", "a"), all_needed(maxUnavailable="0%")], ON, False, False),
        ([*deployment("web", "a", annotations=ASKS), all_needed(maxUnavailable=0)], {}, True, True),
        ([*deployment("web", "a"), pdb("more", "web", 0, healthy=1, desired=2, expected=1)], ON, False, False),
    ],
)
def test_a_pod_surges_only_where_that_is_asked_for_and_needed(items, settings, surges, goes):
    outcome = plan(*items, **settings)
    assert (bool(outcome.verdicts["a"].surges), "a" in outcome.unneeded) == (surges, goes)


@pytest.mark.parametrize(
    ("items", "why"),
    [
        (deployment("web", "a", spec={"strategy": {"type": "Recreate"}}), "Recreate"),
        (deployment("web", "a", spec={"strategy": {"rollingUpdate": {"maxSurge": 0}}}), "maxSurge: 0"),
        (deployment("web", "a", spec={"strategy": {"rollingUpdate": {"maxSurge": "0%"}}}), "maxSurge: 0"),
        (deployment("web", "a", spec={"paused": True}), "paused"),
        (deployment("web", "a", status={"replicas": 2, "updatedReplicas": 1}), "rollout under way"),
        ([*deployment("web", "a", volumes=mounting("data")), pvc("data", "disk"), volume("disk")], "ReadWriteOnce"),
        (deployment("web", "a", tolerations=[{"operator": "Exists"}]), "tolerates the taint"),
        ([pod("web-0", "a", owner="StatefulSet")], "no Deployment"),
    ],
)
def test_what_cannot_run_twice_is_treated_as_without_the_flag_and_says_why(items, why):
    free = plan(*items, **ON)
    assert (free.unneeded, free.verdicts["a"].surges) == ({"a"}, [])
    assert why in free.plan.impacts[0].prevention
    held = plan(*items, all_needed(), **ON)
    assert held.codes("a") == [Code.PDB, Code.SURGE_IMPOSSIBLE]
    assert why in held.said("a")


def test_a_shared_volume_is_no_obstacle():
    shared = {"accessModes": ["ReadWriteMany"]}
    items = [*deployment("web", "a", volumes=mounting("data")), pvc("data", "nfs", **shared), volume("nfs", **shared)]
    assert plan(*items, **ON).verdicts["a"].surges


def test_a_wish_that_cannot_be_read_or_met_keeps_the_node():
    assert plan(*deployment("web", "a", annotations={keys.SURGE: "yes"})).codes("a") == [Code.INVALID_ANNOTATION]
    assert plan(*deployment("web", "a")[1:], **ON).codes("a") == [Code.UNREADABLE]


def test_the_new_pod_must_fit_while_the_old_one_still_counts():
    rack = {"labels": {"rack": "1"}}
    items = [haven(**rack), node("a", **rack), *deployment("web", "a", affinity=apart(term("web", "rack")))]
    assert live(items).started == {"a"}
    assert live(items, **ON).codes("a") == [Code.NO_PLACE]
    assert live([*items, haven("far", labels={"rack": "2"})], **ON).moves("a") == {"web-0": "far"}


def test_a_pod_that_was_left_detached_keeps_its_node_until_that_is_undone():
    *owners, detached = deployment("web", "a")
    detached["metadata"] |= {
        "labels": {"app": "web", keys.DETACHED: "v1"},
        "ownerReferences": [{"kind": "Deployment", "name": "web", "uid": "web"}],
    }
    outcome = live([haven(), node("a"), *owners, detached], **ON)
    assert (outcome.codes("a"), outcome.plan.surging_on) == ([Code.SURGE], {"a"})
