import pytest

from ebbtide.cluster import keys
from sandbox.manifests import node_of
from tests.system.scenes import await_clean_end, spare_room

REVERSED = {"daemonset_eviction_for_occupied_nodes": False, "daemonset_eviction_for_empty_nodes": True}


@pytest.mark.parametrize(
    ("flags", "from_occupied", "from_empty"),
    [
        pytest.param({}, ["opted-in", "plain", "web"], ["opted-in"], id="defaults"),
        pytest.param(REVERSED, ["opted-in", "web"], ["opted-in", "plain"], id="reversed"),
    ],
)
def test_daemonset_pods_are_evicted_as_the_flag_for_their_node_says_unless_annotated(
    world, installation, flags, from_occupied, from_empty
):
    spare_room(world)
    occupied, empty = nodes = world.group("a", 2)
    world.app("web", [occupied])
    world.daemonset("plain")
    world.daemonset("opted-in", annotations={keys.ENABLE_DAEMONSET_EVICTION: "true"})
    world.daemonset("opted-out", annotations={keys.ENABLE_DAEMONSET_EVICTION: "false"})

    installation.run(**flags)

    await_clean_end(world, installation, nodes)
    # The watch that shows the pods gone has shown every eviction by then.
    world.until(lambda: not any(node_of(pod) in nodes for pod in world.pods.values()), "the nodes' pods to go")
    evicted = {}
    for eviction in world.referee.evictions:
        evicted.setdefault(eviction.node, []).append(eviction.pod["metadata"]["labels"]["app"])
    assert {node: sorted(apps) for node, apps in evicted.items()} == {occupied: from_occupied, empty: from_empty}
