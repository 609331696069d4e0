from datetime import UTC, datetime, timedelta

import pytest

from ebbtide.cluster import keys
from sandbox.api import pod_path
from sandbox.cloud import Launch
from sandbox.manifests import app_of, node_of, only_in, pod_spec
from sandbox.world import MAINTENANCE_NOTICE, SPOT_NOTICE
from tests.system.scenes import (
    NO_SCALE_DOWN,
    annotate,
    asked,
    await_clean_end,
    await_first_plan,
    await_rows,
    spare_room,
)

OPTED_OUT = {keys.SAFE_TO_EVICT: "false"}


@pytest.fixture
def installation(installation):
    installation.flags |= {"replace_interrupted_nodes": True, **NO_SCALE_DOWN}
    return installation


def due_after(seconds, **fields):
    """A pod whose grace period makes its last eviction time come this long after a spot notice."""
    return pod_spec(terminationGracePeriodSeconds=110 - seconds, **fields)


def closed_window():
    hour = f"{datetime.now(UTC) + timedelta(hours=3):%H}"
    return f"{hour}:00-{hour}:30"


def evicted(world):
    return [app_of(each.pod) for each in world.referee.evictions]


def await_evicted(world, *apps):
    world.until(lambda: len(evicted(world)) >= len(apps), f"the eviction of {apps}")
    assert sorted(evicted(world)) == sorted(apps)


def await_wait(world, installation, text):
    world.until(lambda: any(text in row["waiting_for"] for row in installation.deletions()), f"a wait for {text}")


def assert_nothing_failed(installation):
    assert installation.query("SELECT id FROM node_groups WHERE failed_at IS NOT NULL") == []
    assert installation.query("SELECT node_uid FROM node_setbacks") == []


def test_a_notice_waits_for_no_scan_window_slot_or_job(world, installation):
    (node,) = world.group("a", 1)
    world.app("web", [node])
    world.app("report", [node], kind="Job")
    installation.run(
        scan_interval="1h",
        frequent_loops_enabled=False,
        disruption_window=closed_window(),
        max_replacement_parallelism=0,
        wait_for_jobs="1h",
    )
    await_first_plan(world, installation)

    world.give_notice(node, MAINTENANCE_NOTICE)

    await_clean_end(world, installation, [node])
    assert (asked(world, "a"), sorted(evicted(world))) == ([1], ["report", "web"])
    assert world.referee.unschedulable_at == {}


def test_the_deadline_drains_a_node_without_a_successor_and_its_minimum_leaves_it_to_the_cloud(world, installation):
    (node,) = world.group("a", 1, min_size=1, max_size=1)
    world.group("b", 0, template=True)
    world.cloud.groups["b"].launch = Launch.NEVER_REGISTERS
    world.app("web", [node], due_after(3))
    world.give_notice(node)

    installation.run()

    await_wait(world, installation, "the cloud to take the node, since group a would fall below its minimum")
    assert (asked(world, "b"), evicted(world), world.tainted(), world.cloud.deletes) == ([1], ["web"], [node], [])
    world.cloud.remove_by_someone_else(node)
    await_rows(world, installation, [node], state="vanished")
    (row,) = installation.deletions()
    assert "(no room yet)" in row["moves"]
    assert row["outcome"] == "the cloud took the node, as its notice had announced"
    assert_nothing_failed(installation)


def test_pods_that_opted_out_stay_to_the_end_and_hold_no_drain_slot(world, installation):
    taken, spared, freed = nodes = world.group("a", 3)
    spare_room(world)
    world.priority_class("high", 1000)
    world.daemonset("agent")
    world.app("web", nodes, pod_spec(priorityClassName="high"))
    world.app("pinned", [taken], annotations=OPTED_OUT)
    world.app("report", [spared], kind="Job", annotations={keys.SAFE_TO_EVICT: "on-completion"})
    world.pod("bare", on=freed)
    for node in nodes:
        world.give_notice(node)

    installation.run(max_drain_parallelism=1, drain_priority_config="0:5,1000:5", wait_for_jobs="1h")

    rows = await_rows(world, installation, nodes, phase="staying")
    assert "default/pinned-0 to leave, which may not be evicted" in rows[taken]["waiting_for"]
    await_evicted(world, "web", "web", "web")

    world.cloud.remove_by_someone_else(taken)
    world.withdraw_notice(spared)
    world.api.delete(pod_path("bare"))

    await_clean_end(world, installation, [freed])
    assert installation.states() == {taken: "vanished", spared: "aborted", freed: "deleted"}
    assert [each.node for each in world.referee.evictions if app_of(each.pod) != "web"] == [freed]
    assert [node_of(pod) for pod in world.running("report")] == [spared]
    assert_nothing_failed(installation)


def test_a_refused_pod_or_one_that_opts_out_midway_holds_only_itself_back(world, installation):
    (node,) = world.group("a", 1)
    spare_room(world)
    world.priority_class("high", 1000)
    for app in ("guarded", "fickle"):
        world.app(app, [node])
        world.pdb(app, minAvailable=1)
    # With two PDBs, the API server answers with an error of its own.
    world.pdb("fickle", name="second", minAvailable=1)
    world.app("web", [node], pod_spec(priorityClassName="high"))
    world.give_notice(node)

    installation.run(drain_priority_config="0:5,1000:5", max_pod_eviction_time="100ms")

    await_evicted(world, "web")
    await_wait(world, installation, "the eviction of pod")
    world.api.patch(pod_path("fickle-0"), {"metadata": {"annotations": OPTED_OUT}})
    world.pdb("guarded", minAvailable=0)
    await_rows(world, installation, [node], phase="staying")
    await_evicted(world, "web", "guarded")
    assert_nothing_failed(installation)


def test_a_surge_holds_no_other_pod_and_is_cut_short_unless_a_budget_forbids_that(world, installation):
    (node,) = world.group("a", 1)
    for app in ("solo", "guarded", "pair"):
        world.app(app, 1, due_after(5), kind="Deployment")
    world.app("web", [node])
    world.until(lambda: all(map(world.running, ("solo", "guarded", "pair"))), "the pods")
    world.pdb("guarded", minAvailable=1)
    world.kubelets.broken |= {"solo", "guarded", "pair"}
    spare_room(world)
    world.scale("pair", 2)
    installation.run(surge_before_eviction=True, max_surge_time="100ms")
    await_first_plan(world, installation)

    world.give_notice(node)

    await_wait(world, installation, "the budget default/guarded to allow")
    await_evicted(world, "web", "solo")
    assert evicted(world) == ["web", "solo"]
    assert len(installation.query("SELECT id FROM evictions WHERE surged_at IS NOT NULL")) == 3
    world.kubelets.broken.clear()
    await_clean_end(world, installation, [node])
    assert world.referee.fewest_ready("guarded") == 1 <= world.referee.fewest_ready("pair")


@pytest.mark.parametrize(("notice", "ends"), [(SPOT_NOTICE, ["deleted"]), (MAINTENANCE_NOTICE, ["aborted", "deleted"])])
def test_a_pod_that_cannot_surge_leaves_and_a_late_one_follows_at_the_deadline_or_by_a_new_plan(
    world, installation, api_proxy, notice, ends
):
    (node,) = world.group("a", 1)
    world.app("solo", 1, kind="Deployment")
    world.until(lambda: world.running("solo"), "the pod")
    spare_room(world)
    world.give_notice(node, notice)
    api_proxy.refuse("PATCH /api/v1/namespaces/default/pods", status=403)
    eviction = api_proxy.hold("POST .*/eviction")
    installation.run(surge_before_eviction=True)
    eviction.wait()

    world.app("late", [node], due_after(3))
    eviction.release()

    await_clean_end(world, installation, [node])
    assert ([row["state"] for row in installation.deletions()], evicted(world)) == (ends, ["solo", "late"])
    assert_nothing_failed(installation)


def test_a_pause_undoes_the_surge_of_an_interrupted_node_too(world, installation):
    (node,) = world.group("a", 1)
    world.app("solo", 1, kind="Deployment")
    world.app("web", [node])
    world.until(lambda: world.running("solo"), "the pod")
    world.kubelets.broken.add("solo")
    spare_room(world)
    world.give_notice(node, MAINTENANCE_NOTICE)
    installation.run(surge_before_eviction=True)
    await_evicted(world, "web")
    await_rows(world, installation, [node], phase="surge")

    installation.command("pause")

    await_rows(world, installation, [node], state="aborted", outcome="ebbtide was paused")
    world.until(lambda: keys.DETACHED not in world.running("solo")[0]["metadata"]["labels"], "the surge to be undone")
    assert evicted(world) == ["web"]


def test_a_notice_ends_a_wait_for_jobs_and_takes_over_an_ordinary_drain(world, installation):
    (waiting,), (surging,) = world.group("a", 1), world.group("b", 1)
    world.app("report", [waiting], kind="Job")
    world.app("solo", 1, only_in("b", "spare", terminationGracePeriodSeconds=110), kind="Deployment")
    world.until(lambda: world.running("solo"), "the pod")
    world.kubelets.broken.add("solo")
    spare_room(world)
    installation.run(wait_for_jobs="1h", surge_before_eviction=True, scale_down_unneeded_time="1s")
    await_rows(world, installation, [waiting], phase="jobs")
    await_rows(world, installation, [surging], phase="surge")

    world.give_notice(waiting)
    world.give_notice(surging)

    await_clean_end(world, installation, [waiting, surging])
    assert [row["reason"] for row in installation.deletions()] == ["interrupted"] * 2
    assert sorted(evicted(world)) == ["report", "solo"]


def test_an_expired_node_still_waits_for_its_job_its_window_and_its_surge(world, installation):
    (node,) = world.group("a", 1)
    world.app("report", [node], kind="Job")
    world.app("solo", 1, kind="Deployment")
    world.until(lambda: world.running("solo"), "the pod")
    world.kubelets.broken.add("solo")
    installation.run(max_node_age="1s", wait_for_jobs="1h", surge_before_eviction=True)
    await_rows(world, installation, [node], phase="jobs", reason="expired")
    assert asked(world, "a") == [1]
    world.kubelets.finish(*world.running("report"))
    await_rows(world, installation, [node], phase="surge")

    annotate(world, node, keys.DISRUPTION_WINDOW, closed_window())

    assert await_rows(world, installation, [node], state="aborted")[node]["outcome"].startswith("OutsideDisruption")
    assert evicted(world) == []

    world.kubelets.broken.clear()
    annotate(world, node, keys.DISRUPTION_WINDOW, None)

    world.until(lambda: installation.states()[node] == "deleted", "the deletion")
    assert (evicted(world)[0], world.referee.fewest_ready("solo")) == ("solo", 1)
    assert [row["replacement_id"] for row in installation.deletions() if row["node_name"] == node] == [1, 1]
