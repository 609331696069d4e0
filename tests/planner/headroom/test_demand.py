"""Which pod a buffer asks for, and how many."""

import pytest

from ebbtide.planner.headroom.demand import GRACE_SECONDS, MOST_PODS
from ebbtide.planner.reasons import Code
from tests.planner.headroom.buffers import ON, capacity_buffer, pod_template, quota, spare, template
from tests.planner.manifests import deployment, haven, manifest, mounting, pod, preview, snapshot_of
from tests.planner.scene import Scene

WEB = {"scalableRef": {"apiGroup": "apps", "kind": "Deployment", "name": "web"}}
SMALL = {"podTemplateRef": {"name": "small"}}


def report(*items, **settings):
    cluster = [haven(cpu="64"), *deployment("web", *["haven"] * 10), pod_template("small", "500m")]
    (found,) = preview([*cluster, *items], **ON | settings).plan.buffers
    return found


@pytest.mark.parametrize(
    ("spec", "pods"),
    [
        (SMALL | {"replicas": 3}, 3),
        (SMALL | {"replicas": 0}, 0),
        (SMALL | {"limits": {"cpu": "2200m", "memory": "1"}}, 4),
        (SMALL | {"replicas": 9, "limits": {"cpu": 1}}, 2),
        (SMALL | {"replicas": 2**31 - 1}, MOST_PODS),
        (WEB | {"percentage": 21}, 3),
        (WEB | {"percentage": 1}, 1),
        (WEB | {"percentage": 0}, 0),
        (WEB | {"percentage": 20, "replicas": 5}, 5),
        (WEB | {"percentage": 70, "replicas": 5}, 7),
        (WEB | {"percentage": 70, "limits": {"cpu": "1"}}, 2),
    ],
)
def test_the_count_is_the_larger_rounded_up_within_the_limits(spec, pods):
    found = report(capacity_buffer(**spec))
    assert (found.pods, found.trouble) == (pods, "")
    assert (Code.BUFFER_TOO_LARGE in dict(found.reasons)) is (pods == MOST_PODS)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"replicas": 1}, "exactly one"),
        (SMALL | WEB | {"replicas": 1}, "exactly one"),
        (SMALL | {"percentage": 10}, "needs replicas"),
        (SMALL | {"limits": {"memory": "1Gi"}}, "needs replicas"),
        (SMALL | {"limits": {"cpu": "lots"}}, "spec.limits.cpu"),
        (SMALL | {"replicas": -1}, "spec.replicas"),
        ({"podTemplateRef": {"name": "other"}, "replicas": 1}, "PodTemplate shop/other does not exist"),
        ({"scalableRef": {"kind": "Deployment", "name": "other"}, "replicas": 1}, "does not exist"),
        ({"scalableRef": {"apiGroup": "x.io", "kind": "Deployment", "name": "web"}, "replicas": 1}, "no built-in"),
    ],
)
def test_a_faulty_buffer_says_what_is_wrong(spec, words):
    found = report(capacity_buffer(**spec))
    assert (found.pods, found.reasons[0][0]) == (0, Code.BUFFER_NOT_READY)
    assert words in found.trouble


@pytest.mark.parametrize("kind", ["Deployment", "ReplicaSet", "StatefulSet", "ReplicationController", "Job"])
def test_a_workload_without_pods_is_taken_by_its_template(kind):
    size = {"parallelism" if kind == "Job" else "replicas": 4}
    workload = manifest(kind, "idle", {"namespace": "shop"}, spec=size | {"template": template("25")})
    found = report(workload, capacity_buffer(scalableRef={"kind": kind, "name": "idle"}, percentage=75))
    assert (found.pods, found.placed) == (3, 2)


def test_a_custom_kind_is_taken_by_its_pods_without_their_volumes():
    owners = [{"apiVersion": "x.io/v1", "kind": "Fleet", "name": "game", "controller": True}]
    pods = [pod(f"game-{n}", "haven", meta={"ownerReferences": owners}, volumes=mounting("gone")) for n in range(4)]
    ref = {"apiGroup": "x.io", "kind": "Fleet", "name": "game"}
    assert report(*pods, capacity_buffer(scalableRef=ref, percentage=50)).nodes == {"haven": 2}


def test_limits_stand_in_for_requests_and_a_node_name_or_a_low_priority_changes_nothing():
    containers = [{"name": "app", "resources": {"limits": {"cpu": "25"}}}]
    assert report(*spare(3, containers=containers, nodeName="other", priority=-100)).nodes == {"haven": 2}


def test_each_flag_alone():
    assert report(*spare(1), capacity_buffer_pod_injection_enabled=False).nodes == {}
    assert report(*spare(1), capacity_buffer_controller_enabled=False).trouble.startswith("no controller")
    resolved = capacity_buffer(status=SMALL | {"replicas": 2}, **WEB, replicas=7)
    assert report(resolved, capacity_buffer_controller_enabled=False).nodes == {"haven": 2}


def test_another_strategy_is_not_ours():
    other = capacity_buffer(**SMALL, replicas=1, provisioningStrategy="example.com/standby")
    assert preview([haven(), other], **ON).plan.buffers == []


@pytest.mark.parametrize("lost", ["spare", "spare-pod"])
def test_what_cannot_be_read_keeps_its_nodes_for_a_day_and_buys_none(lost):
    """With no buffer at all, the scene's snapshot lacks the kind, as if it were forbidden."""
    scene = Scene(*spare(3), **ON).group("a", 2, full=False)
    scene.plan()
    scene.remove(lost)

    plan = scene.plan()

    assert (plan.buffers[0].held, plan.scale_ups) == (["a-0", "a-1"], [])
    assert len(plan.warnings) == 1
    assert all(verdict.unneeded for verdict in scene.plan(GRACE_SECONDS + 1).verdicts)


@pytest.mark.parametrize("kind", ["Deployment", "ReplicaSet", "PodTemplate"])
def test_a_null_beside_a_template_or_in_it_is_a_field_left_out(kind):
    written = template("1", tolerations=None, nodeName=None)
    item = manifest(kind, "small", {"namespace": "shop", "uid": None}, spec={"template": written}, template=written)
    ref = SMALL if kind == "PodTemplate" else {"scalableRef": {"kind": kind, "name": "small"}}
    (found,) = preview([haven(), item, capacity_buffer(**ref, replicas=1)], **ON).plan.buffers
    assert (found.trouble, found.placed) == ("", 1)


@pytest.mark.parametrize("odd", [5, [], {"spec": 5}, {"spec": {"nodeName": 5}}])
def test_an_odd_template_makes_only_its_controller_unreadable(odd):
    items = [manifest("Job", name, {"namespace": "shop"}, spec={"template": t}) for name, t in (("a", odd), ("b", {}))]
    jobs = snapshot_of(items).controllers["Job"]
    assert (jobs["shop/a"].unreadable.startswith("spec.template"), jobs["shop/b"].unreadable) == (True, "")


@pytest.mark.parametrize(
    ("limit", "pods"),
    [
        (quota({"requests.cpu": "4"}, {"requests.cpu": "1500m"}), [4, 1]),
        (quota({"cpu": "9", "limits.cpu": "1"}), [2, 0]),
        (quota({"count/pods": "13"}, {"count/pods": "10"}), [3, 0]),
        (quota({"pods": "3"}, {"pods": "10"}), [0, 0]),
        (quota({"requests.memory": "0", "services": "0"}), [4, 4]),
        (quota({"pods": "0"}, namespace="lab"), [4, 4]),
        (quota({"pods": "0"}, scopes=["BestEffort"]), [4, 4]),
    ],
)
def test_the_buffers_of_a_namespace_share_what_its_quota_has_left(limit, pods):
    found = preview([haven(), limit, *spare(4, "500m", "first"), *spare(4, "500m", "second")], **ON).plan.buffers

    assert [each.pods for each in found] == pods
    assert [Code.BUFFER_OVER_QUOTA in dict(each.reasons) for each in found] == [count < 4 for count in pods]
