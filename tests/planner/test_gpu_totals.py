"""--gpu-total bounds the GPUs of a type, whether a device plugin or slices offer them."""

import pytest

from ebbtide.planner.disruption import DisruptionReason
from ebbtide.planner.reasons import Code
from tests.planner.device_manifests import cards, device
from tests.planner.manifests import NO_WAITS, pod
from tests.planner.scene import Scene, only, waiting

T4 = {"cloud.google.com/gke-accelerator": "t4"}
PLUGIN = {"labels": T4, "offers": {"nvidia.com/gpu": "2"}}


def two_cards_each(form, size, *limits, full=True, **settings):
    scene = Scene(gpu_total=limits, **NO_WAITS, **settings)
    scene.group("gpu", size, full=full, looks={"labels": T4} if form == "slices" else PLUGIN)
    listed = [device(f"{kind}-{number}", type=kind) for kind in ("gpu", "vfio") for number in range(2)]
    scene.items += [cards(f"gpu-{number}", listed) for number in range(size) if form != "plugin"]
    return scene


@pytest.mark.parametrize("form", ["plugin", "slices", "both"])
@pytest.mark.parametrize(("limit", "added"), [("t4:0:7", 2), ("t4:0:3", 0), ("t4:0:0", 0), ("l4:0:0", 5)])
def test_the_maximum_bounds_scale_up(form, limit, added):
    scene = two_cards_each(form, 1, limit)
    scene.items += waiting("web", 5)

    assert scene.scale_ups().get("gpu", 0) == added
    assert added == 5 or scene.why("web-4") == {"gpu": Code.CLUSTER_MAXIMUM}


@pytest.mark.parametrize("form", ["plugin", "slices"])
def test_nodes_that_offer_no_card_yet_count_and_other_groups_are_not_held(form):
    scene = two_cards_each(form, 1, "t4:0:8").group("cpu")
    scene.deliver("gpu-1", labels=T4)
    scene.change("gpu", target_size=3)
    scene.items += [*waiting("train", 9, **only("gpu")), *waiting("web", 1, **only("cpu"))]

    assert scene.scale_ups() == {"gpu": 1, "cpu": 1}


@pytest.mark.parametrize("form", ["plugin", "slices", "both"])
@pytest.mark.parametrize(("limit", "going"), [("t4:3:99", 1), ("t4:2:99", 2), ("t4:9:99", 0), ("l4:9:99", 3)])
def test_the_minimum_bounds_scale_down_of_that_type_alone(form, limit, going):
    scene = two_cards_each(form, 3, limit, full=False).group("cpu", 1, full=False)

    plain, *others = scene.plan().verdicts

    assert plain.unneeded
    assert sum(each.unneeded for each in others) == going
    assert all(each.unneeded or each.reasons[0].code is Code.CLUSTER_MINIMUM for each in others)


@pytest.mark.parametrize(("limit", "successors"), [("t4:0:3", 0), ("t4:2:4", 1)])
def test_old_and_new_nodes_of_a_replacement_stay_within_the_maximum(limit, successors):
    scene = two_cards_each("slices", 1, limit, full=False)
    scene.items.append(pod("web-0", "gpu-0", ready=False))

    plan = scene.plan(forced={"gpu-0": DisruptionReason.REQUESTED}, to_replace=frozenset({"gpu-0"}))

    assert sum(len(each.successors) for each in plan.replacements) == successors


def test_a_type_that_nothing_has_gets_a_warning():
    (warning,) = two_cards_each("plugin", 0, "t4:0:8", "T4:0:8").plan().warnings

    assert "limits T4" in warning
    assert warning.endswith("the types are t4")
