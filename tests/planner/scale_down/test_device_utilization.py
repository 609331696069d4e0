"""A node's utilization counts its devices."""

import pytest

from ebbtide.planner.reasons import Code
from tests.planner.device_manifests import DRIVER, cards, device_class, gpu_pod, resource_claim
from tests.planner.manifests import pod
from tests.planner.scene import Scene

FOUR, NICS = cards("a-0", 4), cards("a-0", 4, driver="dra.net")
BUSY = pod("web-0", "a-0", "3")
LABELLED = {"labels": {"cluster-api/accelerator": "x"}}


def holding(*holds, name="train-0", claim=None, **options):
    return gpu_pod(name, "a-0", holds, claim=claim, cpu="0", **options)


def verdict_on(*items, looks=None, **settings):
    (verdict,) = Scene(device_class(), *items, **settings).group("a", 1, full=False, looks=looks).plan().verdicts
    return verdict


@pytest.mark.parametrize(
    ("items", "settings", "share", "resource"),
    [
        ([FOUR, *holding(0, 1, 2)], {}, 0.75, DRIVER),
        ([FOUR, BUSY], {}, 0, DRIVER),
        ([FOUR, cards("a-0", 1, pool="b"), *holding(0, claim={"pool": "b"})], {}, 1, DRIVER),
        ([FOUR, cards("a-0", 2, name="new", generation=2), *holding(0)], {}, 0.5, DRIVER),
        ([FOUR, *holding(0, 1, claim={"adminAccess": True})], {}, 0, DRIVER),
        ([FOUR, *holding(0, 1, priority=-100)], {}, 0, DRIVER),
        ([FOUR, resource_claim("kept", on="a-0")], {}, 0.25, DRIVER),
        ([FOUR, *holding(0), *holding(1, 2, name="agent-0", owner="DaemonSet")], {}, 0.75, DRIVER),
        (
            [FOUR, *holding(0), *holding(1, 2, name="agent-0", owner="DaemonSet")],
            {"ignore_daemonsets_utilization": True},
            0.5,
            DRIVER,
        ),
        ([FOUR, *holding(0, 1, 2, 3, owner="DaemonSet")], {"ignore_daemonsets_utilization": True}, 0, DRIVER),
        ([NICS, BUSY], {}, 0.75, "cpu"),
        ([NICS, BUSY, *holding(0, 1, 2, 3, claim={"driver": "dra.net"})], {}, 1, "dra.net"),
        ([cards("", 4, pool="shared", allNodes=True), BUSY], {}, 0.75, "cpu"),
    ],
)
def test_the_fullest_local_pool_counts(items, settings, share, resource):
    verdict = verdict_on(*items, **settings)

    assert (verdict.utilization, verdict.utilization_resource) == (share, resource)


@pytest.mark.parametrize(
    ("driver", "looks", "is_gpu"),
    [(DRIVER, None, True), ("dra.net", None, False), ("x.example.com", None, False), ("x.example.com", LABELLED, True)],
)
def test_only_accelerators_have_the_gpu_threshold(driver, looks, is_gpu):
    items = cards("a-0", 4, driver=driver), *holding(0, claim={"driver": driver})

    verdict = verdict_on(*items, looks=looks, scale_down_gpu_utilization_threshold=0.2)

    assert any(reason.code is Code.UTILIZED and driver in reason.message for reason in verdict.reasons) == is_gpu


@pytest.mark.parametrize(
    ("broken", "words"),
    [(cards("a-0", slices=2), "has 1 of its 2 slices"), (cards("a-0", [{"name": 7}]), "can't be read")],
)
def test_a_pool_that_is_not_known_in_full_keeps_even_an_empty_node(broken, words):
    verdict = verdict_on(broken)

    assert not verdict.unneeded
    assert [words in reason.message for reason in verdict.reasons if reason.code is Code.UNREADABLE] == [True]


@pytest.mark.parametrize(
    ("items", "words"),
    [
        ([FOUR, resource_claim("one", on="a-0", users=["somebody"])], "a consumer that is not a known pod"),
        ([cards("a-1", 4), *holding(0, 1, 2, 3)], f"a pool that {DRIVER} no longer publishes"),
        ([FOUR, resource_claim("one", on="a-0")], ""),
        ([cards("a-1", 4), *holding(0, owner="DaemonSet")], ""),
    ],
)
def test_devices_that_are_in_use_out_of_sight_keep_their_node(items, words):
    scene = Scene(device_class(), *items).group("a", 2, full=False)
    scene.items.append(pod("fixed-0", "a-1", owner=None))

    verdict = next(each for each in scene.plan(preview=True).verdicts if each.node.name == "a-0")

    assert verdict.unneeded == (not words)
    assert words in "".join(reason.message for reason in verdict.reasons)
