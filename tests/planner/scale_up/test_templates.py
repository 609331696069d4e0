"""What a new node is taken to look like."""

import msgspec
import pytest

from ebbtide.cluster import keys
from ebbtide.planner.scale_up.templates import MOST_ABSENT_GROUPS
from tests.planner.manifests import CA, HOSTNAME, asking, manifest, node, pod
from tests.planner.scene import Scene, waiting


def daemon_set(name, cpu, **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [asking(cpu=cpu)], **spec}}
    return manifest("DaemonSet", name, {"namespace": "shop"}, spec={"template": template})


def barring(key):
    return [{"key": key, "effect": "NoSchedule"}]


AGENT = pod("agent-0", "a-0", "1", owner="DaemonSet")
MIRROR = pod("proxy-0", "a-0", "1", owner="Node", meta={"annotations": {keys.MIRROR_POD: "x"}})


@pytest.mark.parametrize(
    ("items", "nodes"),
    [
        ([], 3),
        ([AGENT], 4),
        ([MIRROR], 4),
        ([daemon_set("agent", "1")], 4),
        ([daemon_set("agent", "1"), AGENT], 4),
        ([daemon_set("agent", "1", nodeSelector={"group": "b"})], 3),
        ([daemon_set("agent", "1"), MIRROR], 6),
    ],
)
def test_pods_that_come_with_a_node_take_its_room_also_once_the_group_is_empty(items, nodes):
    scene = Scene(*items, *waiting("web", 12, "1")).group("a", 1, offered=False)

    assert scene.scale_ups() == {"a": nodes}
    scene.scale_down("a-0")
    assert scene.scale_ups() == {"a": nodes}


@pytest.mark.parametrize(
    ("running", "wanted", "generation", "nodes"),
    [
        ({"cpu": "100m"}, "2", None, 6),
        ({"cpu": "100m"}, "2", "6", 6),
        ({"cpu": "1"}, "2", "7", 4),
        ({"cpu": "2"}, "100m", "6", 6),
        ({"cpu": "100m", "memory": "15Gi"}, "1", "6", 12),
    ],
    ids=["grown", "grown since", "lowered by admission", "raised by admission", "memory added by admission"],
)
def test_a_daemon_pod_that_may_be_out_of_date_takes_the_larger_requests(running, wanted, generation, nodes):
    agent = daemon_set("agent", wanted)
    agent["metadata"]["annotations"] = {keys.DAEMON_SET_GENERATION: "7"}
    meta = {"labels": {keys.POD_TEMPLATE_GENERATION: generation}} if generation else {}
    sample = pod("agent-0", "a-0", owner="DaemonSet", meta=meta, containers=[asking(**running)])
    pods = waiting("web", 12, containers=[asking(cpu="1", memory="1Gi")])

    assert Scene(agent, sample, *pods).group("a", 1).scale_ups() == {"a": nodes}


def test_a_host_port_that_a_daemon_set_has_gained_is_taken_on_new_nodes():
    listening = [asking(cpu="1") | {"ports": [{"containerPort": 80, "hostPort": 80}]}]
    items = [daemon_set("agent", "1", containers=listening), AGENT, *waiting("web", 1, containers=listening)]

    assert Scene(*items).group("a", 1).scale_ups() == {}


def test_a_daemon_set_deleted_since_takes_no_room_on_a_remembered_template():
    scene = Scene(daemon_set("agent", "2"), daemon_set("other", "0"), AGENT).group("a", 1, offered=False)
    scene.plan()
    scene.scale_down("a-0")
    scene.remove("agent")
    scene.items += waiting("web", 1, "4")

    assert scene.scale_ups() == {"a": 1}


@pytest.mark.parametrize(
    ("looks", "added"),
    [
        ({"taints": barring(keys.HARD_TAINT), "unschedulable": True}, True),
        ({"taints": barring("node.kubernetes.io/memory-pressure")}, True),
        ({"taints": barring("node.kubernetes.io/unreachable"), "ready": False}, True),
        ({"taints": barring(f"startup-taint.{CA}/cni")}, True),
        ({"taints": barring(f"status-taint.{CA}/busy")}, True),
        ({"taints": barring("aws-node-termination-handler/spot-itn")}, True),
        ({"taints": barring("flagged")}, True),
        ({"taints": barring("example.com/reclaim")}, True),
        ({"taints": barring("cloud.google.com/maintenance-window-started")}, True),
        ({"taints": barring("dedicated")}, False),
    ],
)
def test_what_happened_to_a_node_is_left_out_of_its_template(looks, added):
    flags = {"status_taint": ("flagged",), "interruption_taint": ("example.com/reclaim:NoSchedule", "dedicated=other")}
    scene = Scene(*waiting("web", 1), **flags).group("a", 1, offered=False, looks=looks)

    assert bool(scene.scale_ups()) is added


@pytest.mark.parametrize("label", ["active-node-maintenance", "scheduled-maintenance-time"])
def test_a_pod_that_avoids_nodes_under_maintenance_gets_a_new_node(label):
    term = {"matchExpressions": [{"key": f"cloud.google.com/{label}", "operator": "DoesNotExist"}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    looks = {"labels": {f"cloud.google.com/{label}": "1"}}

    assert Scene(*waiting("web", 1, affinity=affinity)).group("a", 1, offered=False, looks=looks).scale_ups() == {
        "a": 1
    }


def test_a_pod_that_wants_one_hostname_adds_nothing():
    assert Scene(*waiting("web", 1, nodeSelector={HOSTNAME: "a-0"})).group("a", 1).scale_ups() == {}


def test_one_node_tainted_by_hand_does_not_speak_for_its_group():
    scene = Scene(*waiting("web", 1)).group("a", 2)
    scene.remove("a-0")
    scene.items.append(node("a-0", group="a", taints=barring("maintenance")))

    assert scene.scale_ups() == {"a": 1}


@pytest.mark.parametrize(("is_born_with_it", "scale_ups"), [(False, {"a": 1}), (True, {})])
def test_a_taint_on_the_last_nodes_of_a_group_outlasts_them_only_if_one_came_with_it(is_born_with_it, scale_ups):
    scene = Scene().group("a", 2, offered=False)
    scene.plan()
    names = ["a-0", "a-1"]
    if is_born_with_it:
        names.append("a-2")
        scene.deliver("a-2", taints=barring("maintenance"))
    for name in ("a-0", "a-1"):
        scene.remove(name)
        scene.items.append(node(name, group="a", taints=barring("maintenance")))
    for name in names:
        scene.plan(after=120)
        scene.scale_down(name)
    scene.items += waiting("web", 1)

    assert scene.scale_ups() == scale_ups


def test_a_stored_template_loses_a_taint_that_has_since_been_declared_a_status():
    scene = Scene().group("a", 1, offered=False, looks={"taints": barring("flagged")})
    scene.plan()
    scene.scale_down("a-0")
    scene.items += waiting("web", 1)
    assert scene.scale_ups() == {}

    scene.settings["status_taint"] = ("flagged",)
    assert scene.scale_ups() == {"a": 1}


@pytest.mark.parametrize(("cpu", "memory", "nodes"), [("4", "64Gi", 4), ("8", "64Gi", 1)])
def test_a_remembered_node_beats_the_cloud_unless_the_machine_type_changed(cpu, memory, nodes):
    scene = Scene().group("a", 1)
    scene.plan()
    scene.scale_down("a-0")
    scene.templates = Scene().group("a", 0, cpu, looks={"offers": {"memory": memory}}).templates
    scene.items += waiting("web", 4, containers=[asking(cpu="1", memory="15Gi")])

    assert scene.scale_ups() == {"a": nodes}


def test_a_node_that_lived_only_seconds_is_remembered_as_it_was_before_its_drain():
    scene = Scene().group("a", offered=False)
    scene.deliver("a-0")
    scene.items.append(AGENT)
    scene.plan()
    scene.remove("agent-0")
    scene.register("a-0", taints=barring(keys.HARD_TAINT))
    scene.plan()
    scene.scale_down("a-0")
    scene.items += waiting("web", 4, "1")

    assert scene.scale_ups() == {"a": 2}


def test_an_idle_cluster_leaves_the_memory_as_it_is():
    scene = Scene(AGENT, MIRROR, daemon_set("other", "0"), *waiting("huge", 1, "9")).group("a", 3).group("b")
    scene.plan()
    before = msgspec.structs.replace(scene.memory, planned_at=0)
    scene.items.reverse()
    scene.plan(600)

    assert before.templates
    assert msgspec.json.encode(msgspec.structs.replace(scene.memory, planned_at=0)) == msgspec.json.encode(before)


def test_only_so_many_groups_that_are_gone_are_remembered():
    scene = Scene()
    for number in range(MOST_ABSENT_GROUPS + 5):
        scene.items, scene.groups = [], {}
        scene.group(f"g{number}", 1).plan()

    assert len(scene.memory.templates) == MOST_ABSENT_GROUPS + 1
    assert f"g{MOST_ABSENT_GROUPS + 3}" in scene.memory.templates
