"""Throws seeded random faults at ebbtide on a cluster that keeps changing, and checks its promises from outside.

The seed fixes the draws. Which node a fault meets also depends on timing, so two runs are alike but not equal.
"""

import argparse
import contextlib
import json
import random
import sys
import time
from collections import Counter
from pathlib import Path

import psutil

from benchmarks.soak import audit
from benchmarks.soak.cluster import APPS, WAVE, WAVES, build, change_the_cluster
from benchmarks.soak.faults import WEIGHTS
from benchmarks.soak.replacement_faults import AllFaults
from benchmarks.soak.room import RoomWatch
from sandbox.api import ApiError
from sandbox.api_proxy import ApiProxy
from sandbox.installation import Installation
from sandbox.manifests import app_of
from sandbox.plane import Plane
from sandbox.postgres_server import PostgresServer
from sandbox.redis_server import RedisServer
from sandbox.waiting import SandboxError
from sandbox.world import World

CALM_SECONDS = 300
_SURGES = "SELECT state FROM evictions WHERE surged_at IS NOT NULL"
_REPLACED = """SELECT reason FROM replaced_nodes WHERE ended_as = 'replaced'
    AND replacement_id IN (SELECT replacement_id FROM scale_ups WHERE state = 'fulfilled')"""
_ORDERS = "SELECT state FROM scale_ups WHERE replacement_id IS NOT NULL"
_KEPT = (
    *("node_deletions", "deletion_events", "deletion_batches", "evictions", "scale_ups", "failures"),
    *("node_replacements", "replacement_events"),
)


def throw(options, dice, world, faults):
    thrown, steps = Counter(), Counter({name: dice.randrange(len(WAVE)) for name in WAVES})
    while thrown.total() < options.faults:
        world.check()
        faults.cure()
        (name,) = dice.choices(list(WEIGHTS), list(WEIGHTS.values()))
        # What a fault aims at may go just before it lands.
        with contextlib.suppress(ApiError, psutil.NoSuchProcess, KeyError):
            if getattr(faults, name)():
                thrown[name] += 1
                time.sleep(dice.expovariate(1 / options.pause))
                change_the_cluster(dice, world, faults, steps)
    return thrown


def calm_down(world, installation, faults):
    """Returns the work that was open when the faults stopped, and did not end without a restart."""
    faults.cure(everything=True)
    faults.proxy.clear()
    world.cloud.faults.clear()
    for name in WAVES:
        # So that the end finds pods that need nodes, in groups that have just been through faults.
        world.scale(name, 3)
    overdue = audit.open_work(installation)
    with contextlib.suppress(SandboxError):
        world.until(lambda: not overdue & audit.open_work(installation), "the open work to end", CALM_SECONDS)
    overdue &= audit.open_work(installation)
    # For as long as nodes expire, there is no calm.
    faults.restart(max_node_age=None)
    with contextlib.suppress(SandboxError):
        world.settle(10, CALM_SECONDS)
        world.until(lambda: not audit.unsettled(world, installation, faults), "all to clear up", CALM_SECONDS)
    return sorted(overdue)


def soak(options, stack):
    world = stack.enter_context(World(plane := stack.enter_context(Plane())))
    proxy, redis = (stack.enter_context(contextlib.closing(part)) for part in (ApiProxy(plane), RedisServer()))
    postgres = stack.enter_context(contextlib.closing(PostgresServer())) if options.database == "postgresql" else None
    database_url = postgres.create_database() if postgres else ""
    installation = stack.enter_context(Installation(world, database_url=database_url, redis_url=redis.url))
    installation.flags["kubeconfig"] = proxy.kubeconfig
    room = RoomWatch()
    world.referee.nodes.listeners.append(room.on_node)
    world.referee.pods.listeners.append(room.on_pod)
    build(world)
    dice, began = random.Random(options.seed), time.monotonic()
    faults = AllFaults(dice, world, installation, proxy, redis, postgres, sorted(APPS))
    world.until(installation.deletions, "the first plan")

    thrown = throw(options, dice, world, faults)
    overdue = calm_down(world, installation, faults)
    # Stopped, so that the tables and the cluster are compared at one moment.
    installation.kill()
    violations = [*(f"{row} did not end" for row in overdue), *audit.violations(world, installation, faults, room)]
    replaced = Counter(row["reason"] for row in installation.query(_REPLACED))
    if min(replaced["expired"], replaced["interrupted"]) < options.faults // 200:
        violations.append("too few nodes were replaced by successors for the run to prove anything")
    if len(world.cloud.deleted) < options.faults / 20:
        violations.append("too few nodes were deleted for the run to prove anything")
    if len(world.cloud.increases) < options.faults / 10:
        violations.append("too few scale-ups reached the cloud for the run to prove anything")
    if options.keep:
        _keep(installation, room, options.keep)
    return {
        "database": options.database,
        "seed": options.seed,
        "seconds": round(time.monotonic() - began),
        "faults": thrown.total(),
        "by_kind": dict(thrown.most_common()),
        "deletions": Counter(row["state"] for row in installation.deletions() if row["reason"] != "external"),
        "external_removals": sum(row["reason"] == "external" for row in installation.deletions()),
        "scale_ups": Counter(row["state"] for row in installation.query("SELECT state FROM scale_ups")),
        "increase_calls": len(world.cloud.increases),
        "deleted_by_reason": Counter(row["reason"] for row in installation.deletions("deleted")),
        "evictions": len(world.referee.evictions),
        "evictions_of_protected_pods": Counter(app_of(each.pod) for each in audit.protected_evictions(world)),
        "surges": Counter(row["state"] for row in installation.query(_SURGES)),
        "waits_for_jobs": sum("WaitingForJobs" in row["detail"] for row in installation.deletions()),
        "replacements": Counter(row["state"] for row in installation.query("SELECT state FROM node_replacements")),
        "replaced_by_successors": replaced,
        "orders_of_successors": Counter(row["state"] for row in installation.query(_ORDERS)),
        "reclaimed_by_the_cloud": len(faults.reclaimed),
        "moves_judged": room.judged,
        "moves_without_room": Counter("deadline" if each.is_out_of_time else "other" for each in room.shortages),
        "delete_calls": len(world.cloud.deletes),
        "pods_after_the_last_look": len(faults.too_late),
        "groups_resized_during_a_call": len(faults.resized_during_a_call),
        "violations": violations,
    }


def _keep(installation, room, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "shortages.txt").write_text("".join(f"{each}\n" for each in room.shortages))
    (folder / "ebbtide.log").write_text("".join(path.read_text() for path in sorted(installation.folder.glob("*.log"))))
    for table in _KEPT:
        rows = installation.query(f"SELECT * FROM {table} ORDER BY id")
        (folder / f"{table}.jsonl").write_text("".join(json.dumps(row, default=str) + "\n" for row in rows))


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--database", choices=("sqlite", "postgresql"), default="sqlite")
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--pause", type=float, default=0.7, help="mean seconds between faults")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="where to leave the logs and tables")
    with contextlib.ExitStack() as stack:
        result = soak(parser.parse_args(), stack)
    print(json.dumps(result))
    return bool(result["violations"])


if __name__ == "__main__":
    sys.exit(main())
