"""The promises, checked from outside once the faults have stopped."""

import time
from collections import Counter, defaultdict
from typing import NamedTuple

from benchmarks.soak import audit_replacements
from benchmarks.soak.room import MAINTENANCE_TAINT, SPOT_TAINT
from ebbtide.cluster import keys
from sandbox.cloud import Launch
from sandbox.manifests import app_of, is_ready


class Promise(NamedTuple):
    kind: str
    replicas: int
    ready: int


# These workloads keep their size. They rely on the default budget or, with one replica, on surge.
PROTECTED = {
    "plain": Promise("Deployment", 8, ready=6),
    "pair": Promise("Deployment", 2, ready=1),
    "members": Promise("StatefulSet", 3, ready=2),
    "solo": Promise("Deployment", 1, ready=1),
    "pinned": Promise("Deployment", 1, ready=1),
}
JOB, OPTED_OUT = "batch", "stubborn"
# How long a pod that was lost with its instance excuses one Ready pod fewer. A fault can hold up the next for 30 s.
_EXCUSED_SECONDS = 45


def open_work(installation):
    tables = ("node_deletions", "scale_ups", "node_replacements")
    rows = {table: installation.query(f"SELECT id FROM {table} WHERE finished_at IS NULL") for table in tables}
    return {f"row {row['id']} of {table}" for table in tables for row in rows[table]}


def unsettled(world, installation, faults):
    """What must clear up by itself, given time."""
    rows = installation.query("SELECT node_name, state FROM node_deletions WHERE finished_at IS NULL")
    scale_ups = installation.query("SELECT id, state FROM scale_ups WHERE finished_at IS NULL")
    replacements = installation.query("SELECT id, state FROM node_replacements WHERE finished_at IS NULL")
    fences = installation.query("SELECT mode FROM loops WHERE fenced_until IS NOT NULL")
    labelled = [
        name for name, node in world.nodes.items() if keys.EXCLUDE_FROM_LOAD_BALANCERS in node["metadata"]["labels"]
    ]
    detached = [name for name, pod in world.pods.items() if keys.DETACHED in pod["metadata"].get("labels", {})]
    closed = {*world.tainted(), *labelled, *(set(world.cordoned()) - faults.cordoned_by_operator)}
    groups = [group for group in world.cloud.groups.values() if group.name not in faults.resized_during_a_call]
    instances = [each for group in groups for each in list(group.instances.values())]
    return [
        *(f"the deletion of {row['node_name']} is still {row['state']}" for row in rows),
        *(f"scale-up {row['id']} is still {row['state']}" for row in scale_ups),
        *(f"replacement {row['id']} is still {row['state']}" for row in replacements),
        *("older loops are still fenced off" for _ in fences),
        *(f"{name} still has a notice" for key in (SPOT_TAINT, MAINTENANCE_TAINT) for name in world.tainted(key)),
        *(f"{name} is still closed" for name in sorted(closed)),
        *(f"the pod {name} has no node" for name in world.pending()),
        *(f"the failed instance {each.name} is still there" for each in instances if each.launch is not Launch.NORMAL),
        *(f"the pod {name} is still detached" for name in detached),
    ]


def violations(world, installation, faults, room):
    seen = [text for text in world.referee.violations if not text.endswith(tuple(faults.too_late))]
    lifted = (faults.cordoned_by_operator & world.nodes.keys()) - set(world.cordoned())
    return [
        *seen,
        *(f"the operator's cordon on {name} was lifted" for name in sorted(lifted)),
        *unsettled(world, installation, faults),
        *_deletions(world, installation, faults),
        *_calls(world, installation),
        *_evictions(world, installation),
        *_availability(world, faults, room),
        *audit_replacements.violations(installation, room),
        *_timelines(installation),
    ]


def _deletions(world, installation, faults):
    recorded = Counter(row["node_name"] for row in installation.deletions("deleted"))
    for name in world.cloud.deleted:
        if recorded[name] != 1:
            yield f"the cloud deleted {name}, and {recorded[name]} rows say so"
    for name in recorded.keys() - set(world.cloud.deleted) - faults.removed_by_others:
        yield f"a row says that {name} was deleted, and the cloud does not"
    gone = [row for row in installation.deletions() if row["state"] in ("deleted", "vanished")]
    records = Counter(row["node_uid"] for row in gone)
    for row in (row for row in gone if row["reason"] == "external" and records[row["node_uid"]] > 1):
        yield f"a row puts the end of {row['node_name']} down to somebody else, and another row records it too"


def _calls(world, installation):
    members = defaultdict(list)
    query = "SELECT m.batch_id, d.node_name FROM batch_members m JOIN node_deletions d ON d.id = m.deletion_id"
    for row in installation.query(query):
        members[row["batch_id"]].append(row["node_name"])
    batches = Counter(tuple(sorted(names)) for names in members.values())
    for names in Counter(tuple(sorted(call.nodes)) for call in world.cloud.deletes) - batches:
        yield f"no batch records the call that deleted {names}"
    # A throttled call is made again for the same row.
    query = (
        "SELECT node_group FROM scale_ups WHERE called_at IS NOT NULL UNION ALL "
        "SELECT node_group FROM failures WHERE step = 'grow' AND error LIKE '%RESOURCE_EXHAUSTED%'"
    )
    increases = Counter(row["node_group"] for row in installation.query(query))
    for group in Counter(call.group for call in world.cloud.increases) - increases:
        yield f"{group} had more increases than rows"


def _evictions(world, installation):
    # If the answer was lost and then the node too, nothing can tell what became of the request.
    query = """SELECT e.pod_uid FROM evictions e LEFT JOIN node_deletions d ON d.id = e.deletion_id
        WHERE e.state = 'evicted' OR (e.state = 'requested' AND d.state = 'vanished')"""
    recorded = {row["pod_uid"] for row in installation.query(query)}
    for eviction in world.referee.evictions:
        if eviction.pod["metadata"]["uid"] not in recorded:
            yield f"no row records the eviction of {eviction.name} from {eviction.node}"


def protected_evictions(world):
    return [each for each in world.referee.evictions if app_of(each.pod) in PROTECTED and is_ready(each.pod)]


def _availability(world, faults, room):
    to_room_time = time.time() - time.monotonic()
    losses = [(at, app) for at, app, node in world.referee.losses if node in faults.removed_by_others]
    for each in protected_evictions(world):
        app = app_of(each.pod)
        excused = sum(lost == app and 0 <= each.at - at < _EXCUSED_SECONDS for at, lost in losses)
        # A notice's deadline ends a surge.
        excused += PROTECTED[app].replicas == 1 and each.node in room.spot_notices
        if each.ready_left < PROTECTED[app].ready - excused:
            yield f"the eviction of {each.name} from {each.node} left {each.ready_left} pods of {app} Ready"
    for each in world.referee.evictions:
        if app_of(each.pod) == JOB and not room.has_notice(each.node, each.at + to_room_time):
            yield f"the Job's pod {each.name} was evicted"
        if app_of(each.pod) == OPTED_OUT:
            yield f"the pod {each.name} was evicted although it opted out"


def _timelines(installation):
    reached = {}
    for event in installation.query("SELECT * FROM deletion_events ORDER BY id"):
        if event["from_state"] != reached.get(event["deletion_id"]):
            yield f"the events of deletion {event['deletion_id']} skip a transition"
        reached[event["deletion_id"]] = event["to_state"]
    for row in installation.deletions():
        if reached.get(row["id"]) != row["state"]:
            yield f"the events of deletion {row['id']} don't end in its state"
