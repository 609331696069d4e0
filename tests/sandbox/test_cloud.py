"""The cloud's faults do what they say, and the referee sees each violation that it is there for."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from ebbtide.cluster import keys
from ebbtide.providers.base import InstanceState, ProviderError, Target
from ebbtide.providers.externalgrpc.provider import ExternalGrpc
from ebbtide.settings import Settings
from sandbox.api import NODES
from sandbox.cloud import ID_PREFIX, CloudRefusal, Launch
from sandbox.faults import DELETE, INCREASE, READ_SIZE, Fault
from sandbox.manifests import pod_spec


def connect(world, timeout=60):
    world.set_cloud_timeout(timeout)
    return ExternalGrpc(Settings(cloud_config=str(world.cloud_config)))


def delete(provider, group, names):
    provider.delete(group, [Target(ID_PREFIX + name) for name in names], lambda: None)


def take_violations(world):
    world.until(lambda: world.referee.violations, "a violation")
    violations, world.referee.violations = world.referee.violations, []
    return violations


@pytest.mark.parametrize(("fault", "applied"), [(Fault.REFUSE, 0), (Fault.PARTIAL, 2), (Fault.LOSE_REPLY, 4)])
def test_a_spoiled_call_fails_after_applying_its_share(world, fault, applied):
    nodes = world.group("a", 4)
    provider = connect(world)
    world.cloud.faults.spoil(DELETE, fault)
    world.cloud.faults.spoil(INCREASE, fault)

    with pytest.raises(ProviderError):
        delete(provider, provider.read("a"), nodes)
    assert world.cloud.deleted == nodes[:applied]
    assert [call.nodes for call in world.cloud.deletes] == [tuple(nodes)]

    with pytest.raises(ProviderError):
        provider.resize(provider.read("a"), 8 - applied, lambda: None)
    assert provider.read("a").target_size == 4


@pytest.mark.parametrize(("fault", "applied"), [(Fault.SLOW, ["a-0"]), (Fault.LATE, [])])
def test_a_call_past_its_deadline_lands_before_or_after_it(world, fault, applied):
    nodes = world.group("a", 1)
    group = connect(world).read("a")
    world.cloud.faults.late_seconds = 3
    world.cloud.faults.spoil(DELETE, fault)

    with pytest.raises(ProviderError):
        delete(connect(world, timeout=1.5), group, nodes)

    assert world.cloud.deleted == applied
    world.until(lambda: not world.nodes, "the node to go")


def test_a_held_read_answers_with_what_it_saw_before_the_hold(world):
    world.group("a", 2)
    hold = world.cloud.faults.hold(READ_SIZE, applied=True)
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(connect(world).read, "a")
        hold.wait()
        world.cloud.remove_by_someone_else("a-0")
        hold.release()
    assert (reading.result().target_size, world.cloud.groups["a"].target_size) == (2, 1)


def test_reads_fail_for_one_group_alone(world):
    world.group("a", 0)
    world.group("b", 0)
    world.cloud.faults.unreadable.add("a")
    assert {group.id: bool(group.unreadable) for group in connect(world).groups()} == {"a": True, "b": False}


@pytest.mark.parametrize(
    ("launch", "listed", "registered"),
    [
        (Launch.NORMAL, [(InstanceState.RUNNING, False)], 1),
        (Launch.NEVER_REGISTERS, [(InstanceState.RUNNING, False)], 0),
        (Launch.OUT_OF_STOCK, [(InstanceState.CREATING, True)], 0),
        (Launch.NEVER_APPEARS, [], 0),
    ],
)
def test_a_new_instance_fares_as_its_group_says(world, launch, listed, registered):
    world.group("a", 0)
    world.cloud.groups["a"].launch = launch
    provider = connect(world)

    provider.resize(provider.read("a"), 1, lambda: None)

    def instances():
        return [(instance.state, bool(instance.error)) for instance in provider.read("a").instances.values()]

    world.until(lambda: instances() == listed and len(world.nodes) == registered, "the instance")
    assert provider.read("a").target_size == 1


def test_only_a_group_that_offers_a_template_has_one(world):
    world.group("plain", 0)
    world.group("described", 0, template=True, labels={"disk": "fast"}, taints=[{"key": "k", "effect": "NoSchedule"}])
    provider = connect(world)
    assert provider.template("plain") is None
    assert provider.template("described").labels["disk"] == "fast"


def test_powering_off_a_node_under_a_pod_is_a_violation_unless_the_pod_may_be_lost(world):
    [node] = world.group("a", 1)
    world.daemonset("agent")
    world.priority_class("expendable", -100)
    world.pod("filler", pod_spec(priorityClassName="expendable"), on=node)
    world.pod("precious", on=node)

    world.cloud.delete(world.cloud.groups["a"], (node,))

    world.until(lambda: not world.nodes and "precious" not in world.pods, "the node and its pods to go")
    assert take_violations(world) == ["a-0 was powered off under the pod precious"]


def test_breaking_a_bound_or_deleting_twice_is_a_violation(world):
    world.group("a", 2, min_size=2, max_size=2)
    group = world.cloud.groups["a"]

    with pytest.raises(CloudRefusal):
        world.cloud.increase(group, 1)
    with pytest.raises(CloudRefusal):
        world.cloud.decrease(group, 1)
    world.cloud.delete(group, ("a-0", "a-0"))

    assert take_violations(world) == [
        "a was asked to grow past its maximum",
        "a was asked for a size below its live instances",
        "deleting a-0 took a below its minimum",
        "a-0 was deleted twice, or through the wrong group",
    ]


def test_reopening_a_dying_node_is_a_violation(world):
    [node] = world.group("a", 1)
    world.patch_node(node, {"spec": {"taints": [{"key": keys.HARD_TAINT, "effect": "NoSchedule"}]}})
    world.cloud.instance(node).lingers = True
    world.cloud.delete(world.cloud.groups["a"], (node,))

    world.patch_node(node, {"spec": {"taints": None}})

    assert take_violations(world) == ["a-0 was reopened while its instance was shutting down"]
    world.cloud.let_go(node)
    world.until(lambda: not world.nodes, "the node to go")


def test_deleting_the_node_of_a_running_instance_is_a_violation(world):
    [node] = world.group("a", 1)
    world.api.delete(f"{NODES}/{node}")
    assert take_violations(world) == ["the Node a-0 was deleted while its instance was running"]
