"""Records made through the models' own functions, at any age."""

from contextlib import contextmanager

from ebbtide.cluster.objects import Node, Pod, Shape
from ebbtide.planner.disruption import DisruptionReason, Due
from ebbtide.planner.results import ReplacementPlan, ScaleUpPlan, Verdict
from models import deletions, evictions, replacements, scale_ups
from models.states import CallOutcome, EvictionReason, EvictionState, ScaleUpState, State
from models.tables import Batch, BatchMember, Deletion, NodeGroup

DAY = 86400
PATHS = {
    "planned": [],
    "draining": ["draining"],
    "deleting": ["draining", "drained", "deleting"],
    "stuck": ["draining", "drained", "deleting", "stuck"],
    "deleted": ["draining", "drained", "deleting", "deleted"],
    "failed": ["draining", "rolling_back", "failed"],
}


@contextmanager
def ago(database, seconds):
    with database.write() as tx:
        tx.now -= seconds
        for group in ("a", "b"):
            tx.session.merge(NodeGroup(id=group, min_size=0, max_size=9))
        yield tx


def pod(key, node=""):
    namespace, name = key.split("/")
    return Pod(name=name, uid=f"uid-{key}", node_name=node, shape=Shape(namespace=namespace))


def deletion(tx, node, state, *, pods=(), detail="half empty", dry_run=False):
    """The node's group is its first letter."""
    names = {"node_name": node, "node_uid": f"uid-{node}", "node_group": node[0], "provider_id": f"i-{node}"}
    row = deletions.begin(tx, Deletion(reason="underutilized", detail=detail, dry_run=dry_run, **names))
    tx.session.flush()
    for key in pods:
        eviction(tx, key, node, EvictionReason.DRAIN).deletion_id = row.id
    if state == "failed":
        deletions.record_failure(tx, row, "drain", 3, "a budget refused")
    for step in PATHS[state]:
        deletions.move(tx, row, State(step), f"now {step}")
    if "deleting" in PATHS[state]:
        times = dict.fromkeys(("created_at", "send_by", "settles_at"), tx.now)
        tx.session.add(batch := Batch(node_group=node[0], size=1, outcome=CallOutcome.ACCEPTED, **times))
        tx.session.flush()
        tx.session.add(BatchMember(batch_id=batch.id, deletion_id=row.id, outcome=CallOutcome.ACCEPTED))
    return row


def eviction(tx, key, node, reason=EvictionReason.REBALANCE):
    row = evictions.describe(pod(key, node), node[0], reason, 30, tx.now)
    row.detail = "its node is over its target" if reason is EvictionReason.REBALANCE else ""
    tx.session.add(row)
    evictions.move(tx, row, EvictionState.EVICTED)
    return row


def scale_up(tx, group, *pods, state="fulfilled"):
    row = scale_ups.begin(tx, ScaleUpPlan(group, 2, 1, [pod(key) for key in pods], "pods are pending"), dry_run=False)
    for step in ["calling", "provisioning", *(["fulfilled"] if state == "fulfilled" else [])]:
        scale_ups.move(tx, row, ScaleUpState(step), f"now {step}")
    return row


def replacement(tx, *nodes, reason="expired", why="it is too old", dry_run=False):
    """It has ordered nothing yet."""
    due = Due(DisruptionReason(reason), why)
    old = [Verdict(node=Node(name=n, uid=f"uid-{n}"), group=n[0], disruption=due.reason, due=due) for n in nodes]
    return replacements.begin(tx, ReplacementPlan(old_nodes=old), dry_run=dry_run)


def successor(tx, row, group, state, *registered):
    """A scale-up by one node, for the replacement `row`."""
    (added,) = replacements.order(tx, row, ReplacementPlan(scale_ups=[ScaleUpPlan(group, 1, 1, [], "to replace")]))
    tx.session.flush()
    added.instances = added.registered = [f"i-{node}" for node in registered]
    for step in dict.fromkeys(["calling", "provisioning", state]):
        if step == "failed":
            scale_ups.record_failure(tx, added, "provision", 1, "out of stock")
        scale_ups.move(tx, added, ScaleUpState(step), f"now {step}")
    return added


def drain(tx, row, node, state, **options):
    """The deletion of an old node of the replacement `row`."""
    begun = deletion(tx, node, state, **options)
    begun.reason = row.reason
    replacements.attach(tx, next(old for old in row.old_nodes if old.node_name == node), begun)
    return begun
