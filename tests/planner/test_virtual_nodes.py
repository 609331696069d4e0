import pytest

from ebbtide.planner.context import PodSizes
from ebbtide.planner.reasons import Code
from tests.planner.manifests import NO_WAITS, asking, haven, node, pod, snapshot_of
from tests.planner.scene import Scene, waiting

TAINT = {"key": "virtual-kubelet.io/provider", "effect": "NoSchedule"}
VIRTUAL = haven("virtual", "10000", labels={"type": "virtual-kubelet"}, offers={"memory": "4Ti"}, taints=[TAINT])


@pytest.mark.parametrize("limit", [{"cores_total": (0, 8)}, {"memory_total": (0, 32)}, {"max_nodes_total": 2}])
def test_a_virtual_node_counts_against_no_maximum(limit):
    assert Scene(VIRTUAL, *waiting("web", 2), **limit).group("a", 1).scale_ups() == {"a": 1}


@pytest.mark.parametrize("limit", [{"cores_total": (4, 100_000)}, {"memory_total": (16, 100_000)}])
def test_a_virtual_node_meets_no_minimum(limit):
    plan = Scene(VIRTUAL, **limit, **NO_WAITS).group("a", 2, full=False).plan()

    assert len(plan.start) == 1
    assert Code.CLUSTER_MINIMUM in {reason.code for verdict in plan.verdicts for reason in verdict.reasons}


def test_pods_are_sized_against_the_machines_alone():
    snapshot = snapshot_of([VIRTUAL, node("a"), pod("web-0", containers=[asking(cpu="2", memory="4Gi")])])

    assert PodSizes(snapshot).of(snapshot.pods[0]) == 2 / 4 + 4 / 16
