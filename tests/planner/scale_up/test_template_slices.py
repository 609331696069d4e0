"""Groups grow for resource claims, and a new node is upcoming until its devices are published."""

import msgspec
import pytest
from msgspec.structs import replace

from ebbtide.planner.inputs import NodeGroups
from ebbtide.planner.reasons import Code
from ebbtide.planner.scale_up.template_slices import MOST_REMEMBERED_DEVICES
from models.loop_setup import LoopSetup, setup_of
from tests.planner.device_manifests import DRIVER, cards, device, device_class, exactly, gpu_pod, wanting
from tests.planner.manifests import apart, pod, term
from tests.planner.scene import Scene

STARTUP = 15 * 60
LABELLED = {"labels": {"k8s.amazonaws.com/accelerator": "t4"}}
# Keeps the kind known, as it is to a loop that may read it.
ELSEWHERE = cards("elsewhere", driver="dra.net")


def of_type(name):
    return {"labels": {"node.kubernetes.io/instance-type": name}}


def with_cards(count=1, looks=None, **settings):
    scene = Scene(device_class(), ELSEWHERE, cards("gpu-0", count), *gpu_pod("old-0", "gpu-0", range(count), cpu="0"))
    scene.settings = settings
    return scene.group("cpu", 1).group("gpu", 1, looks=looks)


def at_zero(**options):
    scene = with_cards(**options)
    scene.plan()
    scene.scale_down("gpu-0")
    return scene


def declared(count=2):
    is_gpu = f'device.driver == "{DRIVER}" && device.attributes["{DRIVER}"].type == "gpu"'
    scene = Scene(device_class("gpu", is_gpu), ELSEWHERE).group("gpu")
    scene.templates["gpu"] = replace(scene.templates["gpu"], declared_devices=((DRIVER, count),))
    # As `plan` beside a loop gets it.
    stored = msgspec.json.encode(setup_of(NodeGroups({}, {}, templates=scene.templates), None, 0, "", frozenset()))
    scene.templates = msgspec.json.decode(stored, type=LoopSetup).templates
    return scene


def trainers(count):
    return [item for number in range(count) for item in gpu_pod(f"train-{number}")]


def codes(scene, name):
    return [reason.code for verdict in scene.last.verdicts if verdict.node.name == name for reason in verdict.reasons]


def remembered(scene):
    template = scene.memory.templates.get("gpu")
    return [(each.driver, len(each.devices)) for each in template.slices] if template else []


@pytest.mark.parametrize("looks", [None, LABELLED])
@pytest.mark.parametrize("build", [with_cards, at_zero])
def test_a_group_grows_by_the_cards_of_its_node(build, looks):
    scene = build(count=2, looks=looks)
    scene.items += trainers(3)

    assert scene.scale_ups() == {"gpu": 2}


def test_groups_that_differ_only_in_their_cards_are_packed_apart():
    scene = with_cards(1, expander="least-nodes").group("more", 1)
    scene.items += [cards("more-0", 4), *gpu_pod("held-0", "more-0", range(4), cpu="0"), *trainers(4)]

    assert scene.scale_ups() == {"more": 1}


@pytest.mark.parametrize(("wanted", "group"), [(1, "small"), (2, "small"), (3, "large")])
def test_least_waste_leaves_the_fewest_cards_idle(wanted, group):
    scene = Scene(device_class(), *gpu_pod("train-0", spec=wanting(exactly(wanted))))
    scene.group("large", 1, cpu="2").group("small", 1, cpu="16")
    for name, count in (("large-0", 8), ("small-0", 2)):
        scene.items += [cards(name, count), *gpu_pod(f"on-{name}", name, range(count), cpu="0")]

    assert scene.scale_ups() == {group: 1}


def test_groups_with_as_many_cards_of_other_sizes_are_packed_apart():
    large = wanting(exactly(1, f'device.capacity["{DRIVER}"].memory.compareTo(quantity("40Gi")) >= 0'))
    scene = Scene(device_class(), *gpu_pod("train-0", spec=large), *gpu_pod("train-1", spec=large))
    for group, second in (("a", "16Gi"), ("b", "80Gi")):
        scene.group(group, 1).items.append(cards(f"{group}-0", [device("x", "80Gi"), device("y", second)]))

    assert scene.scale_ups() == {"b": 1}


def test_a_pod_that_needs_no_card_buys_none():
    scene = Scene(cards("gpu-0"), pod("web-0", "", "3")).group("cpu", 1, cpu="64").group("gpu", 1)

    assert scene.scale_ups() == {"cpu": 1}


def test_the_providers_template_takes_the_slices_of_a_cordoned_node():
    scene = with_cards(looks={"unschedulable": True})
    scene.plan()
    scene.scale_down("gpu-0")
    scene.items += trainers(1)

    assert scene.scale_ups() == {"gpu": 1}


@pytest.mark.parametrize(
    ("offered", "expected"),
    [
        ({"cpu": "8", "looks": of_type("g5")}, {}),
        ({"looks": of_type("m5")}, {}),
        ({"looks": of_type("g6") | {"offers": {"nvidia.com/gpu": "1"}}}, {"gpu": 1}),
    ],
    ids=["other cores", "a type without cards", "another of a mix"],
)
def test_another_machine_type_does_not_inherit_the_cards(offered, expected):
    scene = at_zero(looks=of_type("g5")).group("gpu", **offered)
    scene.items += trainers(1)

    assert [scene.scale_ups(), scene.scale_ups()] == [expected] * 2
    assert bool(remembered(scene)) == bool(expected)


@pytest.mark.parametrize(
    "partly",
    [[], [cards("gpu-1", [device("a", type="gpu")], slices=2)], [cards("gpu-1", 0)]],
    ids=["no", "half", "empty"],
)
@pytest.mark.parametrize("build", [with_cards, at_zero, declared])
def test_a_new_node_is_upcoming_until_its_pool_is_complete(build, partly):
    scene = build()
    scene.items += trainers(1)
    assert scene.scale_ups() == {"gpu": 1}
    scene.deliver("gpu-1")
    scene.items += partly
    # The provider is asked only about a group that has no Ready node.
    del scene.templates["gpu"]

    assert [scene.scale_ups(), scene.scale_ups(after=STARTUP - 10)] == [{}, {}]
    assert scene.last.expected == {"shop/train-0": "gpu-1 (starting)"}
    assert Code.STARTING in codes(scene, "gpu-1")
    assert remembered(scene)

    scene.remove(f"gpu-1-{DRIVER}")
    scene.items.append(cards("gpu-1", [device("gpu-0", type="gpu")]))
    assert scene.scale_ups() == {}
    assert scene.last.expected == {"shop/train-0": "gpu-1"}


@pytest.mark.parametrize("looks", [{}, LABELLED])
def test_with_no_pod_pending_it_is_starting_all_the_same_but_not_for_ever(looks):
    scene = with_cards(looks=looks)
    scene.deliver("gpu-1", **looks)
    scene.deliver("gpu-2", **looks)
    scene.items.append(cards("gpu-2"))

    scene.plan()
    assert [Code.STARTING in codes(scene, name) for name in ("gpu-1", "gpu-2")] == [True, False]
    scene.plan(after=STARTUP)
    assert Code.STARTING not in codes(scene, "gpu-1")
    assert remembered(scene) == [(DRIVER, 1)]


def test_a_pod_that_runs_on_a_starting_node_holds_its_card_in_the_stand_in():
    scene = with_cards(2)
    scene.items[0] = device_class("gpu", f'device.driver == "{DRIVER}"')
    scene.deliver("gpu-1")
    scene.items += [cards("gpu-0", driver="dra.net"), cards("gpu-1", 2), *gpu_pod("early-0", "gpu-1"), *trainers(1)]
    assert (scene.scale_ups(), scene.last.expected) == ({}, {"shop/train-0": "gpu-1 (starting)"})

    scene.items += gpu_pod("train-1")
    assert scene.scale_ups() == {"gpu": 1}


def test_a_cloud_that_promises_a_gpu_resource_is_content_with_slices():
    scene = Scene(device_class(), *trainers(3)).group("gpu", looks={"offers": {"nvidia.com/gpu": "2"}})
    scene.deliver("gpu-0")
    scene.items.append(cards("gpu-0", 2))

    assert scene.scale_ups() == {"gpu": 1}
    assert Code.STARTING not in codes(scene, "gpu-0")


def test_one_node_without_its_pool_erases_nothing_but_two_show_that_the_driver_has_gone():
    scene = at_zero()
    scene.deliver("gpu-1")
    scene.plan(after=STARTUP + 1)
    assert remembered(scene) == [(DRIVER, 1)]

    scene.deliver("gpu-2")
    scene.items.append(cards("gpu-2", slices=2))
    scene.plan(after=STARTUP + 1)
    assert remembered(scene) == [(DRIVER, 1)]

    scene.remove(f"gpu-2-{DRIVER}")
    scene.plan()
    assert remembered(scene) == []


def test_a_loop_that_cannot_read_slices_forgets_nothing_and_waits_for_nothing():
    scene = with_cards().group("gpu", 3)
    scene.plan()
    scene.items = [item for item in scene.items if item["kind"] != "ResourceSlice"]
    scene.deliver("gpu-3")

    scene.plan(after=120)

    assert remembered(scene) == [(DRIVER, 1)]
    assert Code.STARTING not in codes(scene, "gpu-3")


def test_only_the_newest_generation_is_remembered_and_accelerators_come_first():
    scene = Scene(cards("gpu-0", 1, name="stale"), cards("gpu-0", 8, generation=2)).group("gpu", 1)
    scene.items += [cards("gpu-0", MOST_REMEMBERED_DEVICES - 4, driver="dra.cpu"), cards("gpu-0", 2, driver="dra.net")]

    assert len(scene.plan().templates["gpu"].slices) == 3
    assert remembered(scene) == [(DRIVER, 8), ("dra.net", 2)]


def test_declared_cards_grow_a_group_that_never_had_a_node_and_follow_the_declaration():
    scene = declared(2)
    scene.items += trainers(4)
    assert scene.scale_ups() == {"gpu": 2}

    scene.templates["gpu"] = replace(scene.templates["gpu"], declared_devices=((DRIVER, 4),))
    assert scene.scale_ups() == {"gpu": 1}
    scene.templates["gpu"] = replace(scene.templates["gpu"], declared_devices=())
    assert scene.scale_ups() == {}


@pytest.mark.parametrize(
    ("theirs", "groups"),
    [([device("a", uuid="2")], 2), ([device("a", "80Gi")], 1), ([device("a"), device("b")], 1), ([], 1)],
)
def test_groups_with_other_devices_are_not_similar(theirs, groups):
    scene = Scene(*(pod(f"web-{n}", "", "3") for n in range(4)), balance_similar_node_groups=True)
    scene.settings["balancing_ignore_label"] = ("group",)
    scene.group("a", 1).group("b", 1)
    scene.items += [cards("a-0", [device("a", uuid="1")], driver="dra.net"), cards("b-0", theirs, driver="dra.net")]

    assert len(scene.scale_ups()) == groups


@pytest.mark.parametrize("rules", [{}, {"affinity": apart(term("train"))}])
def test_a_pod_whose_node_came_without_its_cards_buys_no_other_at_once(rules):
    scene = with_cards()
    scene.items += gpu_pod("train-0", **rules)
    assert scene.scale_ups() == {"gpu": 1}
    scene.deliver("gpu-1")
    assert scene.scale_ups() == {}

    assert scene.scale_ups(after=STARTUP + 1) == {}
    assert scene.why("train-0")[""] is Code.TEMPLATE_MISMATCH


@pytest.mark.parametrize(
    ("spec", "bought"),
    [
        (wanting(exactly(1, f'device.attributes["{DRIVER}"].uuid == "GPU-a0"')), {}),
        (wanting(exactly(2), constraints=[{"matchAttribute": f"{DRIVER}/parentUUID"}]), {"gpu": 1}),
    ],
)
def test_a_pod_that_waits_for_one_particular_card_buys_no_node(spec, bought):
    scene = with_cards(2)
    scene.items += [cards("gpu-0", [device(f"gpu-{n}", uuid=f"GPU-a{n}", parentUUID="GPU-b") for n in range(2)])]
    scene.items += gpu_pod("train-0", spec=spec)

    assert scene.scale_ups() == bought
