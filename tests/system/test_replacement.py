"""Node replacement on real processes: crashes, and successors that fail or are slow to start."""

from ebbtide.cluster import keys
from sandbox.cloud import Launch
from sandbox.faults import INCREASE, Fault
from sandbox.manifests import pod_spec
from tests.system.scenes import WHOLE_NODE, asked, await_clean_end, await_running

STARTING = {"key": f"{keys.STARTUP_TAINT_PREFIXES[0]}network", "effect": "NoSchedule"}
# An empty node would go in the first plan that sees it.
EAGER = {"scale_down_unneeded_time": "0s"}
NOTICE = {"replace_interrupted_nodes": True, "interruption_taint": "example.com/maintenance"}


def full_node(world, **bounds):
    (node,) = world.group("a", 1, **bounds)
    world.app("web", [node], pod_spec(WHOLE_NODE))
    world.patch_node(node, {"spec": {"taints": [{"key": NOTICE["interruption_taint"], "effect": "NoSchedule"}]}})
    return node


def await_end(world, installation):
    query = "SELECT state, attempts FROM node_replacements WHERE finished_at IS NOT NULL"
    return world.until(lambda: installation.query(query), "a replacement to end", 120)


def test_crashes_buy_nothing_twice_and_lose_no_successor(world, installation, database_url):
    old = full_node(world, min_size=1)
    world.cloud.groups["a"].taints = [STARTING]
    hold = world.cloud.faults.hold(INCREASE, applied=True)
    installation.flags |= EAGER | NOTICE
    installation.run()
    hold.wait()
    installation.kill()
    hold.release()

    installation.run()
    world.until(lambda: installation.query("SELECT id FROM scale_ups WHERE state = 'provisioning'"), "the answer", 120)
    (successor,) = world.until(lambda: set(world.nodes) - {old}, "the successor")
    installation.kill()
    assert (world.referee.evictions, world.tainted()) == ([], [])
    world.patch_node(successor, {"spec": {"taints": []}})

    installation.run()
    await_clean_end(world, installation, [old])
    await_running(world, "web", 1)
    assert await_end(world, installation) == [{"state": "replaced", "attempts": 1}]
    assert (asked(world, "a"), list(world.nodes)) == ([1], [successor])
    assert installation.query("SELECT grown_at FROM node_groups") == [{"grown_at": None}]


def test_a_successor_is_ordered_right_after_an_increase_for_pending_pods(world, installation):
    old = full_node(world)
    world.app("new", 1, pod_spec(WHOLE_NODE))
    world.until(world.pending, "a pending pod")
    world.cloud.faults.spoil(INCREASE, Fault.THROTTLE)
    installation.run(**NOTICE)

    await_clean_end(world, installation, [old])
    rows = installation.query("SELECT size_before, replacement_id, state FROM scale_ups ORDER BY called_at")
    assert [tuple(row.values()) for row in rows] == [(1, None, "fulfilled"), (2, 1, "fulfilled")]


def test_if_the_successor_does_not_come_another_group_is_tried(world, installation):
    old = full_node(world)
    world.group("b", 0, template=True)
    world.cloud.groups["a"].launch = Launch.OUT_OF_STOCK
    hold = world.cloud.faults.hold(INCREASE), world.cloud.faults.hold(INCREASE)
    hold[0].release()
    installation.run(**EAGER | NOTICE)

    hold[1].wait()
    assert (world.referee.evictions, world.tainted()) == ([], [])
    hold[1].release()

    assert await_end(world, installation) == [{"state": "replaced", "attempts": 2}]
    assert (asked(world, "a"), asked(world, "b"), old in world.cloud.deleted) == ([1], [1], True)
    assert installation.query("SELECT id FROM node_groups WHERE backoff_until IS NOT NULL") == [{"id": "a"}]
    await_running(world, "web", 1)
