import contextlib

import pytest

from ebbtide.cluster import keys
from sandbox.api import NODES
from sandbox.mirror import Mirror, key_of
from tests.system.scenes import annotate, await_rows, marks_on, spare_room

HOLD = f"{keys.DELAY_DELETION_PREFIX}test"
CORDON = {"spec": {"unschedulable": True}}


@pytest.fixture
def ever_cordoned(world):
    """The nodes that a watch has shown cordoned, however briefly."""
    names = set()

    def note(_, node):
        if node and node["spec"].get("unschedulable"):
            names.add(key_of(node))

    with contextlib.closing(Mirror(world.api, NODES)) as nodes:
        nodes.listeners.append(note)
        nodes.start()
        yield names


def test_with_cordoning_off_a_node_goes_uncordoned_and_an_operators_cordon_survives_a_rollback(
    world, installation, ever_cordoned
):
    spare = spare_room(world)
    going, cordoned_before, cordoned_during = nodes = world.group("a", 3)
    kept = [cordoned_before, cordoned_during]
    world.app("web", [going])
    world.patch_node(cordoned_before, CORDON)
    for node in nodes:
        annotate(world, node, HOLD)

    installation.run(cordon_node_before_terminating=False, node_deletion_delay_timeout="1h")

    await_rows(world, installation, nodes, phase="annotation")
    assert marks_on(world, going) == marks_on(world, cordoned_during) == {"taint", "label"}
    assert marks_on(world, cordoned_before) == {"taint", "label", "cordon"}

    world.patch_node(cordoned_during, CORDON)
    for node in kept:
        annotate(world, node, keys.SCALE_DOWN_DISABLED)
    annotate(world, going, HOLD, None)

    await_rows(world, installation, kept, state="aborted")
    assert [marks_on(world, node) for node in kept] == [{"cordon"}] * 2
    await_rows(world, installation, [going], state="deleted")
    world.until(lambda: [pod["spec"]["nodeName"] for pod in world.running("web")] == [spare], "the replacement pod")
    assert [eviction.name for eviction in world.referee.evictions] == ["web-0"]
    assert world.cloud.deleted == [going]
    assert ever_cordoned == set(kept)
