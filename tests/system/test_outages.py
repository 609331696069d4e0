import json
import time
import uuid

import pytest

from ebbtide.cluster import keys
from sandbox.faults import DELETE
from sandbox.manifests import pod_spec
from tests.system.scenes import annotate, await_clean_end, await_rows, spare_room

HOLD = f"{keys.DELAY_DELETION_PREFIX}turn"


def loop_error(installation):
    return installation.query("SELECT error FROM loops")[0]["error"]


def test_work_goes_on_when_redis_is_emptied_restarted_or_frozen(world, installation, redis_server):
    def freeze_for_a_while():
        redis_server.freeze()
        time.sleep(7)
        redis_server.thaw()

    nodes = world.group("a", 3)
    for node in nodes:
        annotate(world, node, HOLD)
    installation.run(node_deletion_batcher_interval="2s")
    await_rows(world, installation, nodes, phase="annotation")
    processes = {process.pid for process in installation.processes()}

    for node, harm in zip(nodes, (redis_server.empty, redis_server.restart, freeze_for_a_while), strict=True):
        annotate(world, node, HOLD, None)
        await_rows(world, installation, [node], waiting_for="the batch window to close")
        harm()
        await_rows(world, installation, [node], state="deleted")

    await_clean_end(world, installation, nodes)
    assert {process.pid for process in installation.processes()} == processes


def test_doubled_and_late_messages_two_beats_and_two_loops_do_nothing_twice(
    world, installation, redis_server, postgres_url, api_proxy
):
    spare_room(world)
    nodes = world.group("a", 6)
    world.app("web", nodes, stop_seconds=1)
    installation.command("db", "upgrade")
    slow_eviction = api_proxy.hold("POST .*/eviction")
    for _ in range(2):
        installation.beat()
        installation.worker(
            "loop", node_deletion_batcher_interval="1s", node_delete_delay_after_taint="2s", max_drain_parallelism=3
        )
    installation.worker("actions")
    sent = []

    def repeat_messages():
        """Workers keep a message in this hash from when they get it until they run it."""
        for entry in redis_server.client.hvals("unacked"):
            message, _, queue = json.loads(entry)
            if queue == "actions" and message["headers"]["id"] not in {json.loads(m)["headers"]["id"] for m in sent}:
                # Without its countdown, the copy also comes early.
                message["headers"]["eta"], message["properties"]["delivery_tag"] = None, str(uuid.uuid4())
                sent.append(json.dumps(message))
                redis_server.client.lpush("actions", sent[-1], sent[len(sent) // 2])
        return len(world.cloud.deleted) == len(nodes)

    world.until(lambda: repeat_messages() or slow_eviction.reached, "an eviction", 120)
    # The step that these would start is running now.
    redis_server.client.lpush("actions", *sent)
    world.settle(2)
    slow_eviction.release()
    world.until(repeat_messages, "the deletions", 120)
    redis_server.client.lpush("actions", *sent)

    await_clean_end(world, installation, nodes)
    world.until(lambda: not redis_server.client.llen("actions"), "the late messages to be taken")
    assert len(sent) > 3
    assert len(installation.deletions()) == 6
    assert installation.query("SELECT attempts FROM evictions") == [{"attempts": 1}] * 6
    assert world.referee.most_drains_at_once <= 3
    assert installation.query("SELECT * FROM failures") == []


def test_nothing_destructive_happens_while_the_database_is_away(world, installation, postgres_url, postgres_server):
    spare_room(world)
    (answered,) = world.group("a", 1)
    world.set_cloud_timeout(60)
    hold = world.cloud.faults.hold(DELETE, applied=True)
    installation.run(node_delete_delay_after_taint="3s")
    await_rows(world, installation, [answered], state="draining")
    used, empty = world.group("b", 2)
    world.app("web", [used])
    await_rows(world, installation, [used, empty], state="draining")
    hold.wait()

    postgres_server.kill()
    hold.release()
    world.settle(1)
    before = len(world.referee.evictions), len(world.cloud.deletes)
    world.settle(6)
    assert (len(world.referee.evictions), len(world.cloud.deletes)) == before
    postgres_server.start()

    await_clean_end(world, installation, [answered, used, empty])
    assert installation.query("SELECT outcome FROM deletion_batches WHERE node_group = 'a'") == [
        {"outcome": "accepted"}
    ]


def test_a_slow_first_list_is_no_error_and_the_first_plan_follows_it(world, installation, api_proxy):
    nodes = world.group("a", 2)
    listing = api_proxy.hold("GET /api/v1/pods")
    installation.run()
    listing.wait()
    world.until(lambda: "holds the lease" in installation.logs(), "the loop")
    world.settle(3)
    assert installation.deletions() == []
    listing.release()

    await_clean_end(world, installation, nodes)
    assert "no plan" not in installation.logs()


def test_a_stale_cache_plans_nothing_and_catches_up(world, installation, api_proxy):
    spare_room(world)
    needed, idle = world.group("a", 2)
    for node in (needed, idle):
        world.pod(f"on-{node}", on=node)
    installation.run()
    world.until(lambda: installation.deletions() == [] and "holds the lease" in installation.logs(), "the loop")
    api_proxy.refuse("GET /api/v1/pods", status=503)
    api_proxy.expire_watches()
    world.until(lambda: "not current" in loop_error(installation), "the loop to notice")

    # The watch on nodes works, so a cache that was trusted would show this node as empty.
    (unseen,) = world.group("b", 1)
    world.pod("unseen", on=unseen)
    world.api.delete(f"/api/v1/namespaces/default/pods/on-{idle}")
    world.settle(4)
    assert installation.deletions() == []
    api_proxy.clear()

    await_clean_end(world, installation, [idle])
    assert len(installation.deletions()) == 1


@pytest.mark.parametrize("trouble", ["slow and throttling", "restarting"])
def test_drains_outlast_trouble_with_the_api_server(world, installation, api_proxy, trouble):
    spare_room(world)
    nodes = world.group("a", 3)
    world.app("web", nodes, pod_spec(), stop_seconds=1)
    installation.run(node_delete_delay_after_taint="2s")
    world.until(lambda: len(world.tainted()) == 3, "the taints")

    if trouble == "restarting":
        world.plane.api_server.restart()
    else:
        api_proxy.refuse("POST .*/eviction", times=4)
        api_proxy.refuse("GET /api/v1/nodes(/|.limit)", times=2)
        slow = api_proxy.hold("GET /api/v1/pods.*NotOlderThan")
        slow.wait()
        # Longer than a claim lasts without its heartbeat.
        time.sleep(8)
        slow.release()

    await_clean_end(world, installation, nodes)
    assert len(installation.deletions()) == 3
