import math
import signal

import pytest

from sandbox import manifests
from sandbox.api import NODES, Api, ApiError, pod_path
from sandbox.manifests import pod_spec
from sandbox.waiting import until
from sandbox.world import World


def evict(world, name):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    world.api.request("POST", f"{pod_path(name)}/eviction", eviction)


@pytest.mark.parametrize("kind", ["ReplicaSet", "StatefulSet"])
def test_an_app_starts_where_it_is_put_and_replaces_an_evicted_pod(world, kind):
    first, second = world.group("a", 2)
    world.app("web", [first, first], kind=kind)
    assert {name: manifests.node_of(pod) for name, pod in world.pods.items()} == {"web-0": first, "web-1": first}

    world.patch_node(first, {"spec": {"unschedulable": True}})
    evict(world, "web-0")

    world.until(lambda: sorted(map(manifests.node_of, world.running("web"))) == [first, second], "the replacement")
    assert [(eviction.name, eviction.node) for eviction in world.referee.evictions] == [("web-0", first)]


def test_a_job_adopts_the_pods_that_were_placed_for_it(world):
    world.app("batch", world.group("a", 2), kind="Job")
    assert [pod["metadata"]["ownerReferences"][0]["kind"] for pod in world.pods.values()] == ["Job", "Job"]


def test_a_deployment_is_scheduled_and_scaled(world):
    world.group("a", 1)
    world.priority_class("high", 1000)
    world.app("web", 1, pod_spec(3000, priorityClassName="high"), kind="Deployment")
    world.until(lambda: world.running("web"), "the first pod")

    world.scale("web", 2)

    world.until(lambda: world.referee.unschedulable_at, "a pod that doesn't fit")
    assert len(world.pending()) == 1


def test_a_daemonset_covers_every_node(world):
    nodes = world.group("a", 3, taints=[{"key": "special", "effect": "NoSchedule"}])
    world.daemonset("agent")
    assert sorted(map(manifests.node_of, world.running("agent"))) == nodes


def test_a_pdb_refuses_evictions_until_it_is_loosened(world):
    world.app("web", world.group("a", 2))
    world.pdb("web", minAvailable=2)
    with pytest.raises(ApiError) as refusal:
        evict(world, "web-0")
    assert refusal.value.status == 429

    world.pdb("web", maxUnavailable=1)
    evict(world, "web-0")
    world.until(lambda: "web-0" not in world.pods, "the pod to stop")


def test_pods_stop_by_their_annotation_grace_period_and_finalizers(world):
    [node] = world.group("a", 1)
    world.pod("hung", on=node, annotations={manifests.STOP_SECONDS: str(math.inf)})
    slow = {manifests.STOP_SECONDS: "3600"}
    world.pod("killed", pod_spec(terminationGracePeriodSeconds=1), on=node, annotations=slow)
    world.pod("held", on=node, finalizers=["example.com/hold"])
    for name in ("hung", "killed", "held"):
        evict(world, name)

    world.until(lambda: "killed" not in world.pods and manifests.is_finished(world.pods["held"]), "two pods to stop")
    assert world.pods["hung"]["status"]["phase"] == "Running"


def test_a_replaced_node_keeps_its_name_and_changes_its_uid(world):
    [node] = world.group("a", 1)
    uid = world.nodes[node]["metadata"]["uid"]
    world.replace_node(node)
    assert world.nodes[node]["metadata"]["uid"] != uid


def test_the_simulation_outlasts_a_restart_of_the_api_server(world):
    [node] = world.group("a", 1)
    world.plane.api_server.kill()
    world.cloud.remove_by_someone_else(node)
    world.plane.api_server.start()

    world.until(lambda: not world.nodes, "the node to go")
    world.app("web", world.group("b", 1))
    assert len(world.running("web")) == 1


def test_a_wipe_leaves_nothing_of_a_test(plane):
    with World(plane) as world:
        plane.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}})
        nodes = world.group("a", 2)
        world.app("web", nodes, namespace="shop")
        world.daemonset("agent")
        world.pod("held", on=nodes[0], finalizers=["example.com/hold"])
    plane.scheduler.send_signal(signal.SIGSTOP)

    plane.wipe()

    for collection in (NODES, "/api/v1/pods", "/apis/apps/v1/replicasets", "/apis/apps/v1/daemonsets"):
        assert plane.api.items(collection) == []
    assert not plane.api.answers("/api/v1/namespaces/shop")
    assert plane.api.answers("/apis/rbac.authorization.k8s.io/v1/clusterroles/cluster-admin")


def test_a_service_account_is_held_to_rbac_and_audited(plane):
    plane.api.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "robot"}})
    robot = Api(plane.api_server.port, plane.service_account_token("robot"), plane.api_server.certificate)

    with pytest.raises(ApiError) as refusal:
        robot.get(NODES)

    assert refusal.value.status == 403
    [request] = until(plane.requests, "the audit log")
    assert (request.user, request.verb, request.resource) == ("system:serviceaccount:default:robot", "list", "nodes")
