import time

import pytest

from ebbtide.cluster import keys
from sandbox import manifests
from sandbox.api import in_parallel, pod_path
from sandbox.manifests import pod_spec
from tests.system.scenes import annotate, await_clean_end, await_rows, first_rows, marks_on

HOLD = f"{keys.DELAY_DELETION_PREFIX}turn"


def calls(world):
    return sorted(sorted(call.nodes) for call in world.cloud.deletes)


def test_each_window_is_waited_in_full_and_ends_in_one_call(world, installation, redis_server):
    first, second, third = a = world.group("a", 3)
    b = world.group("b", 12)
    for node in a:
        annotate(world, node, HOLD)
    installation.run(workers=3, node_deletion_batcher_interval="6s")
    await_rows(world, installation, a, phase="annotation")

    annotate(world, first, HOLD, None)
    await_rows(world, installation, [first], state="drained")
    annotate(world, second, HOLD, None)
    await_rows(world, installation, [first, second], state="deleted")
    annotate(world, third, HOLD, None)

    await_clean_end(world, installation, a + b)
    assert calls(world) == [[first, second], [third], sorted(b)]
    waits = installation.query(
        "SELECT (julianday(b.created_at) - julianday(min(d.drained_at))) * 86400 AS seconds"
        " FROM deletion_batches b JOIN node_deletions d ON d.batch_id = b.id GROUP BY b.id"
    )
    assert all(wait["seconds"] >= 5.99 for wait in waits)
    assert redis_server.client.keys("ebbtide:*") == []


def test_without_a_window_every_node_has_a_call_of_its_own(world, installation):
    nodes = world.group("a", 8)

    installation.run(workers=2, node_deletion_batcher_interval="0s")

    await_clean_end(world, installation, nodes)
    assert calls(world) == [[node] for node in nodes]


def test_a_node_that_changes_in_its_batch_window_leaves_the_batch_and_the_rest_go_on(world, installation):
    quiet, joined, opted_out, nominated, replaced, removed, untainted = a = world.group("a", 7)
    b = world.group("b", 3)
    # The loop plans once. It would cancel some of these itself, and hide a gap in the workers' validation.
    one_plan = {"scan_interval": "1h", "frequent_loops_enabled": False, "scale_down_unneeded_time": "0s"}
    installation.run(node_deletion_batcher_interval="6s", **one_plan)
    await_rows(world, installation, a + b, state="drained")
    world.pod("late", on=joined)
    annotate(world, opted_out, keys.SCALE_DOWN_DISABLED)
    world.pod("nominee", pod_spec(schedulerName="slow"))
    world.nominate("nominee", nominated)
    world.replace_node(replaced)
    annotate(world, replaced, keys.SCALE_DOWN_DISABLED)
    world.cloud.remove_by_someone_else(removed)
    world.patch_node(untainted, {"spec": {"taints": []}})
    world.cloud.groups["b"].min_size = 2

    rows = await_rows(world, installation, a + b, state={"deleted", "aborted", "vanished"})

    assert next(call.nodes for call in world.cloud.deletes if call.group == "a") == (quiet,)
    assert [rows[node]["state"] for node in a] == ["deleted", *["aborted"] * 3, "vanished", "vanished", "aborted"]
    assert "default/late arrived after the drain" in rows[joined]["outcome"]
    assert "opted out" in rows[opted_out]["outcome"]
    assert "default/nominee" in rows[nominated]["outcome"]
    assert "lifted the taint" in rows[untainted]["outcome"]
    assert sorted(rows[node]["state"] for node in b) == ["aborted", "aborted", "deleted"]
    assert [marks_on(world, node) for node in (joined, opted_out, nominated, replaced)] == [set()] * 4


@pytest.mark.parametrize("pods_keep_changing", [True, False])
def test_the_second_look_sees_a_late_pod_in_a_cluster_too_large_to_list(world, installation, pods_keep_changing):
    world.group("full", 40, min_size=40)
    gated = pod_spec(schedulingGates=[{"name": "example.com/wait"}])
    in_parallel(world.api.create, [manifests.pod(f"gated-{i}", gated) for i in range(520)])
    quiet, joined = world.group("a", 2)
    installation.run(node_deletion_batcher_interval="3s")
    await_rows(world, installation, [quiet, joined], state="drained")

    world.pod("late", on=joined)
    # A later write to anything else is one that the API server's cache of pods does not hear of.
    annotate(world, "full-0", "example.com/touched")

    def has_called():
        if pods_keep_changing:
            world.api.patch(pod_path("gated-0"), {"metadata": {"annotations": {"at": str(time.time())}}})
        return world.cloud.deletes

    world.until(has_called, "the call")
    await_clean_end(world, installation, [quiet])
    assert "default/late arrived after the drain" in first_rows(installation)[joined]["outcome"]
