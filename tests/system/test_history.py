"""What `history` says of a running installation."""

from sandbox.manifests import only_in
from tests.system.scenes import NO_SCALE_DOWN, await_clean_end, await_first_plan, await_rows, await_running, spare_room


def names(pods):
    return {pod["metadata"]["name"] for pod in pods}


def test_each_new_pod_leads_to_the_eviction_that_it_came_from(world, installation, ebbtide):
    (node,) = world.group("a", 1)
    spec, sizes = only_in("spare", "a", cpu=100), {"web": 2, "solo": 1, "db": 1}
    world.app("web", 2, spec, kind="Deployment")
    world.app("solo", 1, spec, kind="Deployment", annotations={"ebbtide/surge": "true"})
    world.app("db", [node], spec, kind="StatefulSet")
    for app, size in sizes.items():
        await_running(world, app, size)
    old = {app: names(world.running(app)) for app in sizes}
    spare_room(world)

    # Without the default budget, both replicas go at once, and nothing else waits for their replacement pods.
    installation.run(default_max_unavailable="100%")
    await_clean_end(world, installation, [node])

    def recorded():
        return [each for each in ebbtide.json("show", node)["evictions"] if each["replacement"]]

    world.until(lambda: len(recorded()) == 4, "the replacement pods to be on record")
    for app, size in sizes.items():
        await_running(world, app, size)
        found = [ebbtide.json("history", f"--pod={name}")["history"] for name in names(world.running(app))]
        assert sorted(entry["pod"] for (entry,) in found) == sorted(f"default/{name}" for name in old[app])
    assert [each["workload"] for each in recorded() if each["surged_at"]] == ["Deployment default/solo"]


def test_a_live_loop_closes_the_rows_of_a_dry_run_that_is_killed_beside_it(world, installation, redis_url, ebbtide):
    spare_room(world)
    (node,) = world.group("a", 1)
    world.app("web", [node], only_in("spare", "a"))
    installation.command("db", "upgrade")

    def preview():
        return [(each["state"], each["dry_run"]) for each in ebbtide.json("history", "-n", "default")["history"]]

    dry_run = installation.worker("loop", dry_run=True)
    installation.worker("loop", **NO_SCALE_DOWN)
    world.until(lambda: preview() and installation.query("SELECT id FROM node_groups"), "both loops to plan")
    assert preview() == [("planned", True)]

    dry_run.kill()

    await_rows(world, installation, [node], state="aborted", outcome="the dry run ended")
    assert (preview(), world.referee.evictions) == ([("dropped", True)], [])


def test_each_node_that_goes_has_one_record_whoever_removed_it_and_whenever(world, installation, ebbtide):
    reclaimed, replaced, while_down, ours, _ = world.group("a", 5)
    run = installation.run(**NO_SCALE_DOWN)
    await_first_plan(world, installation)

    world.cloud.remove_by_someone_else(reclaimed)
    world.replace_node(replaced)
    ebbtide("remove", ours)
    await_rows(world, installation, [reclaimed, replaced], state="vanished")
    await_rows(world, installation, [ours], state="deleted")
    run.stop()
    world.cloud.remove_by_someone_else(while_down)
    world.until(lambda: not world.nodes.keys() & {while_down, ours}, "the Nodes to go")
    installation.run(**NO_SCALE_DOWN)
    await_rows(world, installation, [while_down], state="vanished")

    found = [each for each in ebbtide.json("history", "--group=a")["history"] if each["kind"] == "deletion"]
    reasons = dict.fromkeys((reclaimed, replaced, while_down), "external") | {ours: "requested"}
    assert sorted((each["node"], each["reason"]) for each in found) == sorted(reasons.items())
