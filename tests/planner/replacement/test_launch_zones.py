"""A pod that is tied to a zone, in a group that spans several."""

import pytest

from ebbtide.planner.reasons import Code
from tests.planner.manifests import ZONE, mounting, pod, pvc, volume
from tests.planner.replacement.rollout import Rollout


def spanning(*zones, tied=True):
    """Only a-0 is expired."""
    items = pod("db-0", "a-0", "3", volumes=mounting("data") if tied else []), pvc("data", "pv"), volume("pv", zones[0])
    scene = Rollout(*items, scale_down_unneeded_time=600.0).group("a", len(zones))
    scene.remove("filler-a-0")
    for number, zone in enumerate(zones):
        scene.item(f"a-{number}")["metadata"]["labels"][ZONE] = zone
        scene.make_young(*[f"a-{number}"] * bool(number))
    scene.step()
    return scene


@pytest.mark.parametrize(
    ("zones", "tied", "successors"),
    [("zxy", True, "z"), ("zzxy", True, "xyz"), ("zzxy", False, "x"), ("zzzzx", True, "")],
)
def test_it_orders_as_many_nodes_as_it_takes_to_get_one_in_that_zone(zones, tied, successors):
    scene = spanning(*zones, tied=tied)
    assert "".join(each.zone for plan in scene.last.replacements for each in plan.successors) == successors
    assert scene.codes("a-0") == [Code.WAITING_FOR_SUCCESSOR if successors else Code.NO_PLACE]


def test_a_successor_in_another_zone_is_followed_by_the_next():
    scene = spanning(*"zxy")
    for zone in "xyz":
        assert scene.started == []
        (successor,) = scene.arrive(labels={ZONE: zone})
        scene.step()
    assert (scene.moves("a-0"), scene.started, scene.begun) == ({"db-0": successor}, ["a-0"], 1)
