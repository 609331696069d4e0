import pytest

from ebbtide.cluster import keys
from sandbox.manifests import START_SECONDS, is_serving
from tests.system.scenes import NO_SECOND_TRY, await_clean_end, await_rows, marks_on, spare_room

REPLICA_SETS = "/apis/apps/v1/replicasets"


def deployments_on_one_node(world, **replicas):
    (node,) = world.group("a", 1)
    for name, count in replicas.items():
        world.app(name, count, kind="Deployment", annotations={START_SECONDS: "0.5"})
    world.until(lambda: all(len(world.running(name)) == count for name, count in replicas.items()), "the pods")
    spare_room(world)
    return node


def detached(world):
    return [name for name, pod in world.pods.items() if keys.DETACHED in pod["metadata"]["labels"]]


def stuck_in_a_surge(world, installation, **flags):
    """Returns the node and its surging pod. The node also has a pod that needs no surge."""
    node = deployments_on_one_node(world, solo=1, pair=2)
    (pod,) = world.running("solo")
    world.kubelets.broken.add("solo")
    installation.flags |= {"surge_before_eviction": True, **NO_SECOND_TRY, **flags}
    installation.run()
    world.until(lambda: detached(world), "the surge")
    return node, pod


def await_undone(world, pod):
    def is_as_before():
        pods = [each for each in world.pods.values() if each["metadata"]["labels"]["app"] == "solo"]
        fields = ("uid", "labels", "ownerReferences")
        return [[each["metadata"].get(f) for f in fields] for each in pods] == [[pod["metadata"][f] for f in fields]]

    world.until(is_as_before, "the pod to be its ReplicaSet's only one again")
    world.until(lambda: not world.tainted(), "the node to be untainted")
    assert world.referee.evictions == []


def test_the_new_pod_is_ready_before_the_old_one_is_evicted(world, installation):
    node = deployments_on_one_node(world, solo=1, pinned=1, strict=2)
    world.pdb("pinned", minAvailable=1)
    world.pdb("strict", minAvailable="100%")

    installation.run(surge_before_eviction=True)

    await_clean_end(world, installation, [node])
    assert [world.referee.fewest_ready(app) for app in ("solo", "pinned", "strict")] == [1, 1, 2]
    assert installation.query("SELECT state FROM evictions WHERE surged_at IS NOT NULL") == [{"state": "evicted"}] * 4
    assert (len(world.pods), detached(world)) == (4, [])
    assert len(world.api.items(REPLICA_SETS)) == 3


def test_a_surge_that_takes_too_long_is_undone_even_after_a_crash(world, installation):
    node, pod = stuck_in_a_surge(world, installation, max_surge_time="4s")
    assert marks_on(world, node) == {"taint", "cordon"}

    installation.kill()
    installation.run()

    (row,) = await_rows(world, installation, [node], state="failed").values()
    assert "was available after 4s, so the surge is undone" in row["outcome"]
    await_undone(world, pod)
    assert installation.query("SELECT state, open_since FROM evictions") == [{"state": "dropped", "open_since": None}]


def test_a_node_that_vanishes_in_a_surge_leaves_no_eviction_planned(world, installation):
    node, _ = stuck_in_a_surge(world, installation)

    world.cloud.remove_by_someone_else(node)

    await_rows(world, installation, [node], state="vanished")
    assert installation.query("SELECT id FROM evictions WHERE state = 'planned' OR open_since IS NOT NULL") == []


@pytest.mark.parametrize("command", ["cancel", "pause", "stand-down"])
def test_an_operator_leaves_no_pod_without_its_controller(world, installation, command):
    node, pod = stuck_in_a_surge(world, installation)

    if command == "stand-down":
        installation.kill()
    arguments = {"cancel": [node], "pause": [], "stand-down": [f"--cloud-config={world.cloud_config}"]}
    installation.command(command, *arguments[command])

    await_undone(world, pod)


def test_a_detached_pod_that_no_row_explains_is_handed_back(world, installation):
    world.set_cloud_timeout(1)
    _, pod = stuck_in_a_surge(world, installation)
    installation.kill()

    installation.state_dir = installation.folder / "another-database"
    installation.run(scale_down_unneeded_time="1h")

    await_undone(world, pod)


def test_a_detached_pod_whose_replica_set_wants_none_is_evicted(world, installation, ebbtide):
    node, pod = stuck_in_a_surge(world, installation)
    installation.kill()
    world.scale("solo", 0)
    world.until(lambda: 0 in [rs["spec"]["replicas"] for rs in world.api.items(REPLICA_SETS)], "the ReplicaSet at zero")
    ebbtide("cancel", node)

    installation.run()

    await_rows(world, installation, [node], state="aborted")
    world.until(lambda: not detached(world), "the detached pod to go")
    assert [each.name for each in world.referee.evictions] == [pod["metadata"]["name"]]


def test_without_the_permission_the_node_stays_and_says_why(world, installation, api_proxy):
    node = deployments_on_one_node(world, solo=1)
    api_proxy.refuse("PATCH .*/pods/", status=403)

    installation.run(surge_before_eviction=True, **NO_SECOND_TRY)

    (row,) = await_rows(world, installation, [node], state="failed").values()
    assert row["outcome"].startswith("SurgeImpossible: cannot remove pod-template-hash")
    assert [is_serving(pod) for pod in world.pods.values()] == [True]


def test_a_permission_that_is_lost_in_a_surge_does_not_keep_the_node_tainted(world, installation, api_proxy, ebbtide):
    world.set_cloud_timeout(1)
    node, pod = stuck_in_a_surge(world, installation)
    api_proxy.refuse("PATCH .*/pods/", status=403)

    ebbtide("cancel", node)

    await_rows(world, installation, [node], state="aborted")
    assert (marks_on(world, node), len(detached(world))) == (set(), 1)
    api_proxy.clear()
    await_undone(world, pod)
