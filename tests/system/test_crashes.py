import json
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

from ebbtide.cluster import keys
from ebbtide.providers.base import InstanceState
from sandbox.faults import DELETE, Fault
from sandbox.manifests import pod_spec
from tests.system.scenes import NO_SECOND_TRY, annotate, await_clean_end, await_rows, marks_on, spare_room


def start_apart(installation, **flags):
    """Beat, the loop and one action worker as separate processes. Returns the last two."""
    installation.command("db", "upgrade")
    installation.beat(**flags)
    return installation.worker("loop", **flags), installation.worker("actions")


def rewind(installation, seconds):
    """Makes a stopped installation's records look as they would after an outage that long."""
    shift = f"-{seconds} seconds"
    for column in ("wait_until", "next_step_at", "state_since", "phase_since"):
        installation.query(f"UPDATE node_deletions SET {column} = datetime({column}, :shift)", shift=shift)
    installation.query(
        "UPDATE loop_documents SET body = json_set(body, '$.planned_at', json_extract(body, '$.planned_at') - :seconds)"
        " WHERE name = 'memory'",
        seconds=seconds,
    )


def unneeded_since(installation):
    query = "SELECT json_extract(body, '$.unneeded_since') AS timers FROM loop_documents WHERE name = 'memory'"
    return json.loads(installation.query(query)[0]["timers"])


def await_a_new_loop(world, installation):
    def planned_at():
        return installation.query("SELECT planned_at FROM loops")[0]["planned_at"]

    before = planned_at()
    world.until(lambda: planned_at() != before, "another loop")


def test_a_drain_resumes_after_everything_is_killed(world, installation, database_url):
    spare_room(world)
    nodes = world.group("a", 4)
    world.app("web", nodes, stop_seconds=4)
    installation.flags["default_max_unavailable"] = "100%"
    installation.run()
    world.until(lambda: world.referee.evictions, "an eviction")

    installation.kill()
    installation.run(scale_down_unneeded_time="1h")

    await_clean_end(world, installation, nodes)
    assert len(installation.deletions()) == 4
    assert installation.query("SELECT state FROM evictions") == [{"state": "evicted"}] * 4


@pytest.mark.parametrize("lands", [True, False])
def test_a_kill_between_a_call_and_its_record_deletes_nothing_twice(world, installation, lands):
    nodes = world.group("a", 3)
    world.cloud.shutdown_seconds = 2
    world.cloud.faults.spoil(DELETE, None if lands else Fault.REFUSE)
    hold = world.cloud.faults.hold(DELETE)
    installation.run(node_deletion_batcher_interval="1s")
    hold.wait()

    installation.kill()
    installation.run(node_deletion_batcher_interval="1s")
    await_a_new_loop(world, installation)
    # The call is still on its way, and the new processes see the instances running.
    hold.release()

    await_clean_end(world, installation, nodes)
    assert len(world.cloud.deletes) == (1 if lands else 2)


def test_a_worker_frozen_before_its_call_sends_nothing_when_it_wakes(world, installation, redis_url, api_proxy):
    (node,) = world.group("a", 1)
    world.cloud.instance(node).lingers = True
    _, frozen = start_apart(installation, node_deletion_batcher_interval="3s")
    await_rows(world, installation, [node], state="drained")
    last_read = api_proxy.hold(f"GET /api/v1/pods.*nodeName%3D{node}")
    last_read.wait()
    frozen.freeze()
    last_read.release()

    installation.worker("actions")
    world.until(lambda: world.cloud.deletes, "the other worker's call")
    frozen.thaw()
    world.settle(3)
    world.cloud.let_go(node)

    await_clean_end(world, installation, [node])
    assert len(world.cloud.deletes) == 1


def test_unneeded_time_lasts_across_a_restart_but_a_long_outage_voids_it_and_untouched_plans(world, installation):
    spare_room(world)
    untouched, draining = world.group("a", 2)
    annotate(world, untouched, f"{keys.DELAY_DELETION_PREFIX}hold")
    world.app("web", [draining], stop_seconds=5)
    installation.run()
    await_rows(world, installation, [untouched], phase="annotation")
    world.until(lambda: world.referee.evictions, "an eviction")
    installation.kill()
    (unneeded,) = world.group("b", 1)
    rewind(installation, 90)

    installation.run(scale_down_unneeded_time="1h")

    await_clean_end(world, installation, [draining])
    assert "stale" in await_rows(world, installation, [untouched], state="aborted")[untouched]["outcome"]
    world.until(lambda: world.tainted(keys.SOFT_TAINT) == [untouched, unneeded], "both to be candidates")
    timers = unneeded_since(installation)
    for outage, lasts in ((0, True), (3600, False)):
        installation.children[-1].stop()
        rewind(installation, outage)
        installation.run(scale_down_unneeded_time="1h")
        await_a_new_loop(world, installation)
        assert (unneeded_since(installation) == timers) is lasts


def test_a_cooldown_and_a_backoff_last_across_a_restart(world, installation, api_proxy):
    (failed,) = world.group("a", 1)
    api_proxy.refuse("PATCH /api/v1/nodes/", status=403, times=1)
    flags = {"scale_down_delay_after_failure": "1h", "max_bulk_soft_taint_count": 0, **NO_SECOND_TRY}
    installation.run(**flags)
    await_rows(world, installation, [failed], state="failed")
    installation.children[-1].stop()
    (other,) = world.group("b", 1)

    installation.run(**flags)
    await_a_new_loop(world, installation)
    world.settle(3)
    assert installation.states() == {failed: "failed"}

    installation.children[-1].stop()
    installation.run(**flags | {"scale_down_delay_after_failure": "0s"})
    await_clean_end(world, installation, [other])
    assert len(installation.deletions()) == 2


def test_a_database_restored_from_a_backup_untaints_no_dying_node(world, installation, tmp_path):
    (remembered,) = world.group("a", 1)
    database, backup = installation.state_dir / "ebbtide.db", tmp_path / "backup.db"
    world.cloud.instance(remembered).lingers = True
    installation.run(node_deletion_batcher_interval="3s")
    await_rows(world, installation, [remembered], state="drained")
    with closing(sqlite3.connect(database)) as live, closing(sqlite3.connect(backup)) as copy:
        live.backup(copy)
    forgotten, still_running = world.group("b", 2)
    world.cloud.instance(forgotten).lingers = True
    annotate(world, still_running, f"{keys.DELAY_DELETION_PREFIX}hold")
    world.until(lambda: len(world.cloud.deleted) == 2, "two calls")
    installation.kill()
    for path in installation.state_dir.glob("ebbtide.db*"):
        path.unlink()
    shutil.copy(backup, database)
    rewind(installation, 3600)

    installation.run(scale_down_unneeded_time="1h")

    world.until(lambda: not marks_on(world, still_running), "the running node to be untainted")
    assert installation.states() == {remembered: "vanished"}
    assert world.tainted() == [remembered, forgotten]
    assert len(world.cloud.deletes) == 2


def test_workers_obey_the_loops_policy_and_only_while_it_holds_the_lease(world, installation, redis_url):
    spare_room(world)
    (node,) = world.group("a", 1)
    world.app("web", [node], pod_spec())
    installation.flags["max_graceful_termination_sec"] = 3
    loop, _ = start_apart(installation, max_graceful_termination_sec=17, node_delete_delay_after_taint="9s")
    world.until(world.tainted, "the taint")

    loop.stop(signal.SIGKILL)
    world.settle(11)
    assert world.referee.evictions == []
    installation.worker("loop", max_graceful_termination_sec=17)

    await_clean_end(world, installation, [node])
    assert world.referee.evictions[0].pod["metadata"]["deletionGracePeriodSeconds"] == 17


def test_the_database_of_another_cluster_is_refused(world, installation):
    world.group("a", 1)
    installation.command("db", "upgrade")
    installation.query("UPDATE installation SET cluster_uid = 'elsewhere'")

    child = installation.run()

    assert child.wait() != 0
    assert "belongs to another cluster" in child.output()
    assert "Traceback" not in child.output()
    assert installation.deletions() == []


def test_a_reply_that_comes_after_its_workers_claim_still_stops_a_second_call(world, installation, redis_url):
    (node,) = world.group("a", 1)
    world.set_cloud_timeout(120)
    hold = world.cloud.faults.hold(DELETE, applied=True)
    world.cloud.instance(node).lingers = True
    _, frozen = start_apart(installation)
    hold.wait()
    frozen.freeze()
    # A cloud whose lists lag shows the instance as it was.
    world.cloud.instance(node).state = InstanceState.RUNNING
    hold.release()
    installation.worker("actions")
    await_rows(world, installation, [node], waiting_for="the call to settle")

    frozen.thaw()

    await_rows(world, installation, [node], phase="accepted")
    world.cloud.let_go(node)
    await_clean_end(world, installation, [node])
    assert installation.query("SELECT outcome FROM batch_members") == [{"outcome": "accepted"}]


def test_a_worker_frozen_in_an_eviction_leaves_its_successors_record_alone(world, installation, redis_url, api_proxy):
    spare_room(world)
    (node,) = world.group("a", 1)
    world.app("web", [node])
    hold = api_proxy.hold("POST .*/eviction")
    _, frozen = start_apart(installation)
    hold.wait()
    frozen.freeze()
    installation.worker("actions")
    await_clean_end(world, installation, [node])

    hold.release()
    frozen.thaw()

    world.settle(2)
    assert installation.query("SELECT state, attempts FROM evictions") == [{"state": "evicted", "attempts": 2}]
