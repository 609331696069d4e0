"""The commands against a running installation."""

import math
import re
from pathlib import Path

from ebbtide.cluster import keys
from models.columns import Base
from models.database import Database
from models.tables import Deletion
from sandbox.faults import DELETE, Fault
from sandbox.manifests import GROUP_LABEL, only_in, pod_spec
from tests.system.scenes import NO_SECOND_TRY, await_clean_end, await_rows, marks_on, spare_room, timeline
from workers.engine import claims, sweeper

AUDIT = Path(__file__).parents[3] / "docs" / "audit.md"
WRITES = {"create", "update", "patch", "delete", "deletecollection"}


def await_loops(world, ebbtide, count):
    plans = set()

    def enough():
        plans.add(max(loop["planned_at"] or "" for loop in ebbtide.json("status")["loops"]))
        return len(plans) > count

    world.until(enough, f"{count} more loops")


def row_counts(installation):
    counts = ", ".join(f"(SELECT count(*) FROM {table}) AS {table}" for table in Base.metadata.tables)
    return installation.query(f"SELECT {counts}")


def test_operators_pause_remove_cancel_and_resolve(world, installation, ebbtide):
    spare = spare_room(world)
    untouched, half_drained, retired, lingering, ghost = nodes = world.group("a", 5)
    world.app(
        "slow",
        [half_drained],
        only_in("spare", "a", cpu=3000, terminationGracePeriodSeconds=600),
        stop_seconds=math.inf,
    )
    world.app("busy", [retired], pod_spec(3000))
    world.patch_node(untouched, {"metadata": {"annotations": {f"{keys.DELAY_DELETION_PREFIX}hold": "yes"}}})
    world.cloud.instance(lingering).lingers = world.cloud.instance(ghost).lingers = True
    installation.run(scale_down_unneeded_time="1h", max_node_deletion_time="1s", **NO_SECOND_TRY)
    world.until(lambda: untouched in world.tainted(keys.SOFT_TAINT), "the soft taints")

    assert "minimum" in ebbtide("remove", spare, status=1).out
    assert "no such node" in ebbtide("remove", "typo", status=1).out
    for node in (untouched, half_drained):
        assert "has begun" in ebbtide("remove", node, "--by=ada", "--reason=old kernel").out
    await_rows(world, installation, [untouched], phase="annotation")
    world.until(lambda: ebbtide.json("history", "--pod=slow-0", "--state=evicted")["history"], "the eviction")

    ebbtide("pause", "--reason=incident")
    await_rows(world, installation, [untouched], state="aborted", outcome="ebbtide was paused")
    await_rows(world, installation, [half_drained], state="draining", waiting_for="`ebbtide resume`")
    assert "waiting: scale-down is paused" in ebbtide("remove", retired).out
    world.until(lambda: set(world.tainted(keys.SOFT_TAINT)) <= {half_drained}, "the soft taints to be lifted")
    assert (world.tainted(), world.cloud.deletes) == ([half_drained], [])

    ebbtide("cancel", half_drained, "--by=bob")
    await_rows(world, installation, [half_drained], state="aborted", outcome="cancelled by bob")
    assert marks_on(world, half_drained) == marks_on(world, untouched) == set()

    ebbtide("resume")
    await_rows(world, installation, [retired], state="deleted", reason="requested")
    for node in (lingering, ghost):
        ebbtide("remove", node)
    stuck = await_rows(world, installation, [lingering, ghost], state="stuck")
    assert "too late" in ebbtide("cancel", ghost, status=1).err
    ebbtide("resolve", ghost, "--as=deleted")
    # The operator is wrong, and the provider knows better.
    ebbtide("resolve", lingering, "--as=running")
    world.until(lambda: timeline(installation, stuck[lingering]).count("deleting") == 2, "the wait to resume")
    await_loops(world, ebbtide, 2)
    assert world.tainted() == [lingering, ghost]
    assert sorted(world.cloud.deleted) == nodes[2:]

    explained = ebbtide.json("explain", untouched, f"--kubeconfig={world.plane.kubeconfig}")["installation"]
    assert [(each["state"], each["detail"]) for each in explained["attempts"]] == [
        ("aborted", "requested by ada: old kernel")
    ]
    assert explained["unneeded_since"] < explained["planned_at"]
    text = ebbtide("explain", untouched, f"--kubeconfig={world.plane.kubeconfig}").out
    assert re.search(r"Unneeded +for \d+.*ebbtide was paused", text, re.DOTALL)


def test_a_node_cancelled_in_mid_step_is_given_back_and_its_eviction_recorded(world, installation, api_proxy, ebbtide):
    spare_room(world)
    (node,) = world.group("a", 1)
    world.app("web", [node], only_in("spare", "a"))
    hold = api_proxy.hold("POST .*/eviction")
    installation.run(**NO_SECOND_TRY)
    hold.wait()

    ebbtide("cancel", node)
    hold.release()

    await_rows(world, installation, [node], state="aborted")
    await_clean_end(world, installation, [])
    assert installation.query("SELECT state FROM evictions") == [{"state": "evicted"}]


def test_a_dry_run_records_its_plan_once_and_changes_nothing(world, installation, ebbtide):
    spare_room(world)
    nodes = world.group("a", 2)
    world.app("web", nodes[:1], only_in("spare", "a"))
    world.group("full", 0, template=True)
    world.app("big", 1, pod_spec(3000, nodeSelector={GROUP_LABEL: "full"}))
    flags = [f"--kubeconfig={world.plane.kubeconfig}", f"--node-group-label={GROUP_LABEL}"]
    assert "installation" not in ebbtide.json("explain", nodes[0], *flags)
    assert not installation.state_dir.exists()

    installation.run(dry_run=True, leader_elect=True, scan_interval="300ms")
    await_rows(world, installation, nodes, state="planned", dry_run=True)
    world.until(lambda: ebbtide.json("status")["scale_ups"], "the increase")
    counts = row_counts(installation)
    await_loops(world, ebbtide, 4)

    assert row_counts(installation) == counts
    assert [request for request in world.plane.requests() if request.verb in WRITES] == []
    assert (world.cloud.deletes, world.cloud.increases) == ([], [])
    assert ebbtide("history").out.count("planned (dry run)") == 3
    assert "Dry-run loop (changes nothing): running" in ebbtide("status").out
    [preview] = ebbtide.json("history", "-n", "default", f"--node={nodes[0]}")["history"]
    assert (preview["pod"], preview["state"], preview["dry_run"]) == ("default/web-0", "planned", True)
    assert "default/web-0 -> " in ebbtide("show", nodes[0]).out
    database = Database(f"sqlite:///{installation.state_dir / 'ebbtide.db'}")
    with database.read() as tx:
        assert claims.matching(tx, Deletion, [[row["id"], row["version"]] for row in installation.deletions()]) == []
        assert sweeper.overdue(tx) == []
    database.close()


def test_the_audit_queries_answer_rightly_and_an_idle_cluster_adds_no_rows(world, installation, database_url, ebbtide):
    spare_room(world)
    world.app("web", world.group("pool", 2)[:1], only_in("spare", "pool", terminationGracePeriodSeconds=900))
    world.app("db", world.group("held", 1), only_in("spare", "held"))
    world.group("big", 0, template=True)
    world.app("job", 1, pod_spec(3000, nodeSelector={GROUP_LABEL: "big"}))
    # Nothing is planned past a spent budget, so this one closes while a pod of a lower tier is stopping.
    world.priority_class("low", -1)
    world.app(
        "first",
        ["held-0"],
        only_in("spare", "held", priorityClassName="low", terminationGracePeriodSeconds=600),
        stop_seconds=math.inf,
    )
    world.cloud.faults.spoil(DELETE, Fault.REFUSE)
    installation.run(
        drain_priority_config="-1:600,0:60",
        max_graceful_termination_sec=None,
        max_pod_eviction_time="1s",
        scan_interval="500ms",
        **NO_SECOND_TRY,
    )
    world.until(lambda: any(each.name == "first-0" for each in world.referee.evictions), "the first tier's eviction")
    world.pdb("db", maxUnavailable=0)
    world.api.delete("/api/v1/namespaces/default/pods/first-0", gracePeriodSeconds=0)
    await_rows(world, installation, ["held-0"], state="failed")
    await_rows(world, installation, ["pool-0", "pool-1"], state="deleted")
    world.until(lambda: ebbtide.json("history", "--state=fulfilled")["history"], "the scale-up")
    world.until(lambda: not installation.query("SELECT 1 FROM mark_changes"), "the marks to settle")
    counts = row_counts(installation)
    await_loops(world, ebbtide, 4)
    assert row_counts(installation) == counts
    ebbtide("pause", "--by=ada", "--reason=audit")

    queries = re.findall(r"```sql\n(.*?)```", AUDIT.read_text(), re.DOTALL)
    # The last is about replacements, and is tested with them.
    assert len(queries) == 11

    def answer(number, columns):
        return [tuple(row[name] for name in columns.split()) for row in installation.query(queries[number - 1])]

    calls = [node for call in world.cloud.deletes for node in call.nodes]
    assert sorted(answer(1, "node_name reason")) == [("pool-0", "underutilized"), ("pool-1", "empty")]
    assert answer(2, "node_group state deletions") == [("held", "failed", 1), ("pool", "deleted", 2)]
    states = [state for (state,) in answer(3, "to_state")]
    assert list(dict.fromkeys(states)) == ["planned", "draining", "drained", "deleting", "deleted"]
    assert answer(4, "pod_name node_name reason") == [("web-0", "pool-0", "drain")]
    assert answer(5, "namespace budget pods evicted_in_the_end") == [("default", "db", 1, 0)]
    assert answer(6, "pod_name pod_grace_seconds grace_seconds") == [("web-0", 900, 60)]
    assert answer(7, "node_name outcome") == list(zip(calls, ["refused", "accepted", "accepted"], strict=True))
    assert sorted(answer(8, "step node_group failures")) == [("delete", "pool", 1), ("drain", "held", 1)]
    assert answer(9, "node_group delta state namespace pods") == [("big", 1, "fulfilled", "default", 1)]
    assert answer(10, "actor action reason") == [("ada", "pause", "audit")]
