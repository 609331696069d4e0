from ebbtide.cluster import keys
from sandbox.manifests import START_SECONDS
from tests.system.scenes import NO_SECOND_TRY, await_clean_end, await_rows, held_nodes, spare_room

SLOW_START = {START_SECONDS: "0.7"}


def test_no_workload_loses_more_than_its_budget_across_drains_workers_and_a_crash(world, installation, database_url):
    spare_room(world)
    nodes = world.group("a", 4)
    world.app("web", nodes * 2, annotations=SLOW_START)
    world.app("db", nodes[:3], kind="StatefulSet", annotations=SLOW_START)
    world.app("pair", [nodes[3]] * 2, annotations=SLOW_START)
    installation.run(workers=2)
    world.until(lambda: len(world.referee.evictions) >= 3, "some evictions")

    installation.kill()
    installation.run(workers=2)

    await_clean_end(world, installation, nodes)
    assert [world.referee.fewest_ready(app) for app in ("web", "db", "pair")] == [6, 2, 1]
    assert installation.query("SELECT DISTINCT held_by FROM evictions WHERE held_by != ''") == [
        {"held_by": "WaitingForReplicas"}
    ]
    world.until(lambda: not installation.query("SELECT id FROM evictions WHERE open_since IS NOT NULL"), "all replaced")


def test_a_bad_image_costs_one_replica_until_it_is_mended(world, installation, ebbtide):
    spare_room(world)
    first, other = world.group("a", 2)
    world.app("web", [first, first, other])
    world.patch_node(other, {"metadata": {"annotations": {keys.DO_NOT_DISRUPT: "true"}}})
    world.kubelets.broken.add("web")
    installation.run(max_pod_startup_time="2s", **NO_SECOND_TRY)

    (row,) = await_rows(world, installation, [first], state="failed").values()
    assert row["outcome"].startswith("gave up after 2s of WaitingForReplicas: ReplicaSet default/web has 1 of its 3")
    world.patch_node(other, {"metadata": {"annotations": {keys.DO_NOT_DISRUPT: None}}})

    world.until(lambda: (other, "ReplacementPodNotReady") in held_nodes(ebbtide), "the reason in the status")
    assert (len(world.referee.evictions), world.tainted()) == (1, [])

    world.kubelets.broken.clear()
    await_clean_end(world, installation, [other])
