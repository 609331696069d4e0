"""Marking and lowering are separate writes, so every way of stopping between them is tried."""

import pytest

from ebbtide.cluster.objects import Taint
from ebbtide.providers.base import InstanceState, ProviderError, Refused, RefusedForNow, Target
from ebbtide.providers.clusterapi import provider as clusterapi
from ebbtide.providers.clusterapi.machines import Machines
from ebbtide.providers.clusterapi.resources import Metadata, Object
from ebbtide.providers.registry import open_provider
from ebbtide.settings import Settings
from tests.providers.changes import Expired, allow, delete, resize, running
from tests.providers.stand_ins.clusterapi import GROUP, MARK
from tests.providers.stand_ins.ledger import Fault

CAPACITY = "capacity.cluster-autoscaler.kubernetes.io"


def dying_after(writes):
    guards = iter(range(writes))

    def guard():
        if next(guards, None) is None:
            raise Expired

    return guard


@pytest.mark.parametrize("writes", [1, 2])
def test_a_crash_before_the_lowering_leaves_running_machines_that_a_retry_deletes_once(capi, writes):
    group_id = capi.add_group("apple", 4)
    ids = capi.alive("apple")
    with pytest.raises(Expired):
        delete(capi.open(), group_id, ids[:2], dying_after(writes))
    successor = capi.open()

    assert capi.marked("apple") == ids[:writes]
    assert running(successor, group_id, ids) == ids
    assert delete(successor, group_id, ids[:2]) == {}
    assert (capi.size("apple"), capi.alive("apple")) == (2, ids[2:])


def test_a_stale_mark_of_ours_is_cleared_before_another_machine_is_deleted(capi):
    group_id = capi.add_group("apple", 3)
    provider, (wanted, kept, untainted) = capi.open(), capi.alive("apple")
    with pytest.raises(Expired):
        delete(provider, group_id, [untainted], dying_after(1))

    assert delete(provider, group_id, [wanted]) == {}

    assert (capi.marked("apple"), capi.alive("apple")) == ([wanted], [kept, untainted])


def test_a_rollback_clears_the_mark_that_a_crash_left(capi):
    group_id = capi.add_group("apple", 2)
    provider, ids = capi.open(), capi.alive("apple")
    with pytest.raises(Expired):
        delete(provider, group_id, ids[:1], dying_after(1))

    provider.unmark(group_id, ids, allow)

    assert (capi.marked("apple"), capi.alive("apple")) == ([], ids)


def test_a_retry_from_a_stale_read_does_not_lower_again(capi):
    group_id = capi.add_group("apple", 3)
    provider, ids = capi.open(), capi.alive("apple")
    stale = provider.read(group_id)
    capi.fault = Fault.LOSE_REPLY
    with pytest.raises(ProviderError):
        provider.delete(stale, [Target(ids[0])], allow)

    with pytest.raises(Refused, match="changed from 3 to 2"):
        provider.delete(stale, [Target(ids[0])], allow)

    assert (capi.size("apple"), capi.marked("apple"), capi.alive("apple")) == (2, ids[:1], ids[1:])


def test_someone_elses_write_before_the_lowering_wins_and_the_marks_come_off(capi):
    group_id = capi.add_group("apple", 2)
    provider = capi.open()
    capi.before_write = lambda path: path.endswith("/scale") and capi.promise("apple", 3)

    with pytest.raises(RefusedForNow, match="409"):
        delete(provider, group_id, capi.alive("apple")[:1])

    assert (capi.size("apple"), capi.marked("apple")) == (5, [])


def test_a_marked_machine_taken_by_someone_elses_lowering_is_no_refusal(capi):
    group_id = capi.add_group("apple", 3)
    provider, ids = capi.open(), capi.alive("apple")
    capi.before_write = lambda path: path.endswith("/scale") and (capi.promise("apple", -1), capi.settle())

    with pytest.raises(ProviderError) as caught:
        delete(provider, group_id, ids[:1])

    assert not isinstance(caught.value, Refused)
    assert (capi.size("apple"), capi.alive("apple")) == (2, ids[1:])


def test_a_machine_that_cannot_be_marked_is_not_counted_in_the_lowering(capi):
    group_id = capi.add_group("apple", 3)
    provider, ids = capi.open(), capi.alive("apple")
    busy = capi.machine_path(ids[0])
    capi.before_write = lambda path: path == busy and capi.api.patch(busy, {"status": {"phase": "Updating"}})

    assert delete(provider, group_id, ids[:2]).keys() == {ids[0]}

    assert (capi.size("apple"), capi.alive("apple")) == (2, [ids[0], ids[2]])


def test_a_mark_removed_before_the_lowering_stops_it(capi):
    group_id = capi.add_group("apple", 3)
    provider, ids = capi.open(), capi.alive("apple")
    first, second = map(capi.machine_path, ids[:2])
    capi.before_write = lambda path: path == second and capi.api.patch(first, {"metadata": {"annotations": None}})

    with pytest.raises(ProviderError):
        delete(provider, group_id, ids[:2])

    assert (capi.changes, capi.alive("apple")) == (0, ids)


def test_the_next_change_waits_for_the_controller(capi, monkeypatch):
    group_id = capi.add_group("apple", 3)
    provider, ids = capi.open(), capi.alive("apple")
    delete(provider, group_id, ids[:1])

    monkeypatch.setattr(clusterapi, "_CONTROLLER_PAUSE", 0)
    with pytest.raises(Refused, match="yet to remove"):
        resize(provider, group_id, 3)
    group = provider.read(group_id)
    capi.settle()
    provider.delete(group, [Target(ids[1])], allow)

    assert (capi.size("apple"), capi.alive("apple")) == (1, ids[2:])


def test_a_machine_that_is_slow_to_go_holds_up_no_other(capi):
    group_id = capi.add_group("apple", 3)
    provider, ids = capi.open(), capi.alive("apple")
    capi.api.patch(capi.machine_path(ids[0]), {"metadata": {"finalizers": [f"machine.{GROUP}/drain"]}})
    delete(provider, group_id, ids[:1])
    capi.settle()

    assert provider.read(group_id).instances[ids[0]].state == InstanceState.DELETING
    assert delete(provider, group_id, ids[:2]) == {}
    assert (capi.size("apple"), capi.alive("apple")) == (1, ids[2:])


def test_no_lowering_while_a_machine_is_missing(capi):
    group_id = capi.add_group("apple", 2)
    capi.promise("apple", 1)

    with pytest.raises(Refused, match="on its way to 3"):
        delete(capi.open(), group_id, capi.alive("apple")[:1])


def mark_by_hand(capi):
    capi.api.patch(capi.machine_path(capi.alive("apple")[1]), {"metadata": {"annotations": {MARK: "yes"}}})


def pause(capi):
    capi.api.patch(capi.path("MachineDeployment", "apple"), {"spec": {"paused": True}})


def pause_the_cluster(capi):
    capi.create("Cluster", "ours", {"paused": True})


def pause_a_machine(capi):
    capi.api.patch(capi.machine_path(capi.alive("apple")[0]), {"metadata": {"annotations": {f"{GROUP}/paused": ""}}})


def pause_a_cluster_that_may_not_be_read(capi):
    capi.denied.add("clusters")
    status = {"conditions": [{"type": "Paused", "status": "True"}]}
    capi.api.patch(capi.path("MachineDeployment", "apple"), {"status": status})


def roll_out(capi):
    capi.create("MachineSet", "apple-new", {"replicas": 1}, owner=capi.api.get(capi.path("MachineDeployment", "apple")))


@pytest.mark.parametrize(
    ("disturb", "reason"),
    [
        (mark_by_hand, "someone else"),
        (pause, "paused"),
        (pause_the_cluster, "the Cluster ours"),
        (pause_a_machine, "apple-001 is paused"),
        (pause_a_cluster_that_may_not_be_read, "or its Cluster is paused"),
        (roll_out, "rolling"),
    ],
)
def test_a_group_that_might_lose_the_wrong_machine_is_at_its_minimum(capi, caplog, disturb, reason):
    group_id = capi.add_group("apple", 2)
    provider, ids = capi.open(), capi.alive("apple")
    disturb(capi)

    group = provider.read(group_id)
    assert group.min_size == 2
    assert reason in group.hold
    assert reason in caplog.text
    with pytest.raises(Refused, match=reason):
        delete(provider, group_id, ids[:1])
    resize(provider, group_id, 3)
    assert capi.size("apple") == 3


def test_a_group_is_held_only_while_its_own_cluster_is_paused(capi):
    capi.add_group("apple", 2)
    capi.create("Cluster", "theirs", {"paused": True})
    pause_the_cluster(capi)
    provider = capi.open()

    assert [group.min_size for group in provider.groups()] == [2]
    capi.api.patch(capi.path("Cluster", "ours"), {"spec": {"paused": False}})
    assert [(group.min_size, group.hold) for group in provider.groups(fresh=True)] == [(0, "")]


def test_a_group_grows_during_a_rollout_that_has_surged(capi):
    group_id = capi.add_group("apple", 2)
    roll_out(capi)
    capi.add_machine("apple", capi.api.get(capi.path("MachineSet", "apple-new")), {})
    provider = capi.open()

    assert provider.read(group_id).live == 3
    resize(provider, group_id, 3)
    assert capi.size("apple") == 3


def test_a_set_of_its_own_is_a_group(capi):
    group_id = capi.add_group("apple", 2, kind="MachineSet")
    provider = capi.open()
    first, second = provider.groups()[0].instances

    assert delete(provider, group_id, [first]) == {}

    assert capi.api.get(capi.path("MachineSet", "apple"))["spec"]["replicas"] == 1
    assert (capi.marked("apple"), running(provider, group_id, [first, second])) == ([first], [second])


def test_a_pool_grows_and_never_shrinks(capi):
    group_id = capi.add_group("apple", 2, kind="MachinePool")
    provider = capi.open()
    (group,) = provider.groups()

    with pytest.raises(Refused, match="is a pool"):
        delete(provider, group_id, list(group.instances)[:1])
    resize(provider, group_id, 3)

    assert (group.min_size, capi.marked("apple"), provider.read(group_id).target_size) == (2, [], 3)


JOINED = {"nodeRef": {"name": "node"}}


@pytest.mark.parametrize(
    ("version", "owner_status", "is_old"),
    [("v1beta1", {}, True), ("v1beta1", {"v1beta2": {}}, False), ("v1beta2", {}, False)],
)
@pytest.mark.parametrize(
    ("status", "is_unhealthy"),
    [
        ({}, True),
        (JOINED | {"failureReason": "UpdateError"}, True),
        (JOINED | {"conditions": [{"type": "NodeHealthy", "status": "False"}]}, True),
        (JOINED | {"conditions": [{"type": "NodeHealthy", "status": "Unknown"}]}, False),
    ],
)
def test_an_unhealthy_machine_holds_its_group_only_before_1_9(version, owner_status, is_old, status, is_unhealthy):
    owner = Object(Metadata("apple"), "MachineSet", f"{GROUP}/{version}", status=owner_status)
    machines = Machines(owner, [], [Object(Metadata("apple-1"), status=status)], GROUP)
    assert ("apple-1" in machines.hold()) is (is_old and is_unhealthy)


def test_a_pool_without_machines_lists_its_instances_and_names_its_rival(capi):
    group_id = capi.add_group("apple", 0, kind="MachinePool")
    changes = {"metadata": {"annotations": {f"{GROUP}/replicas-managed-by": ""}}}
    capi.api.patch(capi.path("MachinePool", "apple"), changes | {"spec": {"replicas": 1, "providerIDList": ["a://1"]}})
    provider = capi.open()

    assert provider.read(group_id).instances["a://1"].state == InstanceState.RUNNING
    assert group_id in provider.rivals()[0]


def test_a_template_comes_from_the_infrastructure_and_then_the_annotations(capi):
    group_id, bare = capi.add_group("apple", 0), capi.add_group("berry", 0)
    status = {"capacity": {"cpu": 2, "memory": "8Gi"}, "nodeInfo": {"architecture": "arm64"}}
    capi.create("DockerMachineTemplate", "small", {}, status=status)
    reference = {"apiGroup": f"infrastructure.{GROUP}", "kind": "DockerMachineTemplate", "name": "small"}
    labels = {"node-role.kubernetes.io/worker": "", "pool": "apple"}
    template = {"metadata": {"labels": labels}, "spec": {"infrastructureRef": reference}}
    declared = {"cpu": "4", "maxPods": "30", "gpu-count": "1", "labels": "a=b", "taints": "c=d:NoSchedule,e:NoExecute"}
    annotations = {f"{CAPACITY}/{key}": value for key, value in declared.items()}
    changes = {"metadata": {"annotations": annotations}, "spec": {"template": template}}
    capi.api.patch(capi.path("MachineDeployment", "apple"), changes)
    provider = capi.open()

    node = provider.template(group_id)

    assert node.allocatable == {"cpu": 4000, "memory": 8 << 30, "pods": 30, "nvidia.com/gpu": 1}
    assert (
        node.labels.items() >= {"kubernetes.io/arch": "arm64", "node-role.kubernetes.io/worker": "", "a": "b"}.items()
    )
    assert "pool" not in node.labels
    assert node.taints == (Taint("c", "NoSchedule", "d"), Taint("e", "NoExecute"))
    assert provider.template(bare) is None

    def declare(more):
        changed = {f"{CAPACITY}/{key}": value for key, value in more.items()}
        capi.api.patch(capi.path("MachineDeployment", "apple"), {"metadata": {"annotations": changed}})
        return capi.open().template(group_id)

    node = declare({"dra-driver": "gpu.nvidia.com", "gpu-count": "2"})
    assert (node.declared_devices, node.allocatable.get("nvidia.com/gpu")) == ((("gpu.nvidia.com", 2),), None)
    assert declare({"gpu-type": "nvidia.com/gpu"}).allocatable["nvidia.com/gpu"] == 2
    with pytest.raises(ProviderError, match="at most 128"):
        declare({"gpu-count": "1G"})


def test_the_cloud_config_names_the_management_cluster_and_labels_narrow_discovery(capi):
    chosen, _ = capi.add_group("apple", 0), capi.add_group("berry", 0)
    capi.api.patch(capi.path("MachineDeployment", "apple"), {"metadata": {"labels": {"team": capi.namespace}}})
    spec = f"clusterapi:team={capi.namespace}"
    settings = Settings(cloud_provider="clusterapi", cloud_config=capi.kubeconfig, node_group_auto_discovery=(spec,))

    assert [group.id for group in open_provider(settings, None).groups()] == [chosen]


def test_without_flags_every_annotated_group_is_found(capi):
    annotated, _ = capi.add_group("apple", 0, discoverable=False), capi.create("MachineDeployment", "berry", {})

    groups = capi.open(node_group_auto_discovery=()).groups()

    assert [group.id for group in groups if capi.namespace in group.id] == [annotated]


def test_a_cluster_without_cluster_api_says_so(capi, monkeypatch):
    monkeypatch.setenv("CAPI_GROUP", "machines.example.com")

    with pytest.raises(ProviderError, match=r"does not serve machines\.example\.com"):
        capi.open().groups()
