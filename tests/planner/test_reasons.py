"""How reasons name their objects, in what order they come, and what is advised for them."""

import pytest

from tests.planner.manifests import deployment, haven, node, preview, replica_set
from tests.planner.scene import Scene


def test_a_scale_up_names_the_deployment_once_for_all_its_replica_sets():
    pods = [deployment("checkout", "", "", digest=digest)[2 + number] for number, digest in enumerate(["67b", "8fc"])]

    (scale_up,) = Scene(*pods).group("a", 1).plan().scale_ups

    assert scale_up.why == "2 pending pods fit on no node (Deployment shop/checkout)"


@pytest.mark.parametrize(
    ("controller", "fault"), [("web-v1", "has 1 of the 2 replicas needed"), ("other", "does not exist")]
)
def test_a_fault_of_a_replica_set_is_told_under_its_deployments_name(controller, fault):
    *_, pod = deployment("web", "a")

    outcome = preview([node("a"), haven(), pod, replica_set(controller, 1)], min_replica_count=2)

    assert outcome.said("a") == f"pod shop/web-0 belongs to Deployment shop/web, whose ReplicaSet {fault}"
