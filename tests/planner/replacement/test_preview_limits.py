"""A preview shows a whole rollout, in which each old node makes way for the next successor."""

import pytest

from ebbtide.planner.reasons import Code
from tests.planner.manifests import node, pod, preview

FULL = [item for n in range(4) for item in (node(f"old-{n}"), pod(f"app{n}-0", f"old-{n}", "3"))]


@pytest.mark.parametrize(
    ("most", "settings"),
    [(5, {}), (9, {"max_nodes_total": 5}), (9, {"cores_total": (0, 20)}), (9, {"max_nodes_per_scaleup": 1})],
)
def test_room_for_one_more_node_is_enough_to_replace_them_all(most, settings):
    outcome = preview(FULL, group={"max_size": most}, max_node_age=60.0, **settings)

    assert [outcome.moves(f"old-{n}") for n in range(4)] == [
        {f"app{n}-0": f"pool (new node {n + 1})"} for n in range(4)
    ]


def test_with_no_room_at_all_none_is_replaced():
    outcome = preview(FULL, group={"max_size": 4}, max_node_age=60.0)

    assert not outcome.unneeded
    assert Code.GROUP_MAXIMUM in outcome.codes("old-3")
