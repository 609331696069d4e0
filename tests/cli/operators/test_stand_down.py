import json
import math
from contextlib import closing

from ebbtide.cluster import keys
from models import loops
from models.database import Database
from models.states import Mode
from models.tables import Loop
from sandbox.faults import DELETE
from sandbox.manifests import only_in, pod_spec
from tests.support.fences import open_replacement
from tests.system.scenes import NO_SECOND_TRY, annotate, await_rows, marks_on, spare_room

SLOW_TO_STOP = only_in("spare", "a", terminationGracePeriodSeconds=600)


def stand_down(installation, *options, status=0):
    """Without the provider's flags, which come from what the loop stored."""
    words = ["stand-down", "--by=ada", "-o", "json", *options]
    done = installation.command(*words, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return {each["subject"]: each["why"] for each in json.loads(done.stdout)["left"]}


def marked(world):
    nodes = world.api.items("/api/v1/nodes")
    return sorted(
        node["metadata"]["name"]
        for node in nodes
        if node["spec"].get("taints") or keys.OWN_MARKS in node["metadata"].get("annotations", {})
    )


def test_beside_a_running_installation_it_clears_every_mark_and_they_stay_away(world, installation, ebbtide):
    spare_room(world)
    draining, cordoned, candidate = world.group("a", 3)
    # Were they replicas of one workload, the second `remove` would be refused until the first had been replaced.
    for name, node in (("slow", draining), ("slower", cordoned)):
        world.app(name, [node], SLOW_TO_STOP, stop_seconds=math.inf)
    world.patch_node(cordoned, {"spec": {"unschedulable": True}})
    installation.run(scale_down_unneeded_time="1h")
    world.until(lambda: candidate in world.tainted(keys.SOFT_TAINT), "the soft taint")
    for node in (draining, cordoned):
        ebbtide("remove", node)
    world.until(lambda: len(world.referee.evictions) == 2, "the evictions")

    assert stand_down(installation) == {}

    world.group("empty", 0, template=True, cpu=128, memory_gib=512)
    world.app("huge", 1, pod_spec(100_000))
    world.until(lambda: ebbtide.json("status")["pending_pods"], "a loop to see the pending pod")
    assert installation.states() == {draining: "aborted", cordoned: "aborted"}
    assert (marks_on(world, draining), marks_on(world, cordoned)) == (set(), {"cordon"})
    assert set(world.tainted(keys.SOFT_TAINT) + world.tainted()) == set()
    assert (world.cloud.deletes, world.cloud.increases, ebbtide.json("status")["scale_ups"]) == ([], [], [])


def test_with_everything_stopped_it_settles_the_work_but_untaints_no_dying_node(world, installation, ebbtide):
    spare_room(world)
    draining, forgotten, doomed = world.group("a", 3)
    [dying] = world.group("b", 1)
    world.app("slow", [draining], SLOW_TO_STOP, stop_seconds=math.inf)
    for node in (forgotten, doomed):
        annotate(world, node, keys.SCALE_DOWN_DISABLED)
    world.cloud.instance(dying).lingers = world.cloud.instance(doomed).lingers = True
    world.set_cloud_timeout(3)
    call = world.cloud.faults.hold(DELETE, applied=True)
    installation.run(**NO_SECOND_TRY)
    call.wait()
    await_rows(world, installation, [draining], state="draining")
    installation.kill()
    call.release()
    # As after a restore from a backup: tainted by us, and no row says so.
    tainted = {"taints": [{"key": keys.HARD_TAINT, "effect": "NoSchedule"}], "unschedulable": True}
    for node in (forgotten, doomed):
        world.patch_node(node, {"metadata": {"annotations": {keys.OWN_MARKS: "cordon,hard-taint"}}, "spec": tainted})
    world.cloud.remove_by_someone_else(doomed)
    with closing(Database(f"sqlite:///{installation.state_dir / 'ebbtide.db'}")) as database, database.write() as tx:
        open_replacement(tx, draining)
        loops.update_fence(tx, tx.session.get_one(Loop, Mode.LIVE))
        assert loops.is_fenced(tx)

    left = stand_down(installation, "--timeout=1s", status=1)

    assert installation.query("SELECT fenced_until FROM loops") == [{"fenced_until": None}]
    assert "is deleting" in left[f"node {dying}"]
    assert marks_on(world, dying) == {"taint", "cordon", "label"}
    world.cloud.let_go(dying)
    kept = "keeps its marks (cordon, hard-taint), as its instance is going or gone"
    assert stand_down(installation) == {f"node {doomed}": kept}
    assert installation.states() == {draining: "aborted", dying: "deleted"}
    assert (marked(world), marks_on(world, forgotten), world.cloud.deleted) == ([doomed], set(), [dying])
    status = ebbtide.json("status")
    assert (status["growth_paused"], status["loops"][0]["running"]) == (True, False)
    assert status["pause"]["result"].endswith(f"left node {doomed}")
