"""What is checked again by live reads: the node at every step, and everything in `validate`, before each cloud call."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ebbtide.cluster import api, kinds, marks
from ebbtide.cluster.objects import Node, Pod
from ebbtide.planner.disruption import DisruptionReason
from ebbtide.planner.eviction_rules import is_expendable, must_leave, node_opt_out
from ebbtide.planner.unregistered import possible_node
from ebbtide.providers.base import Group, Target, instance_key
from models import deletions
from models.database import Transaction
from models.states import State
from models.tables import Deletion
from workers import live_reads
from workers.engine.claims import Claim
from workers.group_capacity import is_alive, live_instances
from workers.live_reads import PodsByNode, read_nodes
from workers.scale_down import confirm, inevitable, results


@dataclass(frozen=True)
class LiveNode:
    """A node under deletion and its pods, as just read from the API server."""

    row: Deletion
    node: Node
    pods: list[Pod]
    # Those of the whole cluster that wait for a node.
    unbound: list[Pod]


def present_nodes(claim: Claim[Deletion], rows: Sequence[Deletion]) -> list[tuple[Deletion, Node]]:
    present = []
    for row, node in read_nodes(claim, rows):
        if node is None:
            claim.then(row, results.vanish("somebody else removed or replaced the node"))
        else:
            present.append((row, node))
    return present


def node_objection(row: Deletion, node: Node) -> str:
    if node.unreadable:
        return f"the node cannot be read: {node.unreadable}"
    if opt_out := node_opt_out(node):
        return f"the node was opted out of scale-down ({opt_out.with_code})"
    if instance_key(node.provider_id) != instance_key(row.provider_id):
        return f"the node now names another instance, {node.provider_id}"
    return ""


def read_tainted(
    claim: Claim[Deletion],
    rows: Sequence[Deletion],
    read_pods: Callable[[Claim[Deletion], Sequence[Deletion]], PodsByNode],
) -> list[LiveNode]:
    """The nodes that have our taint, and that only their pods could still keep. The others are decided here."""
    nodes = present_nodes(claim, rows)
    if not nodes:
        return []
    pods = read_pods(claim, [row for row, _ in nodes])
    unbound = [pod for pod in pods[""] if pod.deleted is None and not pod.finished]
    nominees = {pod.nominated_node: pod for pod in unbound if not is_expendable(pod, claim.settings)}
    found = []
    for row, node in nodes:
        if node.name not in pods:
            continue
        if objection := node_objection(row, node):
            claim.then(row, results.abort(objection))
        elif not marks.is_tainted_by_us(node):
            claim.then(row, results.abort("somebody lifted the taint"))
        elif inevitable.is_inevitable(row) and not inevitable.has_notice(node, claim.settings):
            claim.then(row, results.abort("the interruption notice was withdrawn"))
        elif nominee := nominees.get(node.name):
            claim.then(row, results.abort(f"pod {nominee.key} was nominated to the node"))
        else:
            found.append(LiveNode(row, node, pods[node.name], unbound))
    return found


def validate(claim: Claim[Deletion], rows: Sequence[Deletion], group: Group) -> list[tuple[Deletion, Target]]:
    """The rows that may go. The others are decided here, and leave the batch."""
    running = [row for row in rows if _is_still_there(claim, row, group)]
    passed = _still_unregistered(claim, [row for row in running if not deletions.has_node(row)], group)
    for live in read_tainted(claim, [row for row in running if deletions.has_node(row)], live_reads.current_pods):
        row, now, settings = live.row, claim.now(), inevitable.settings_for(live.row, claim.settings)
        if pod := next((pod for pod in live.pods if must_leave(pod, live.node, settings, now)), None):
            claim.then(row, results.abort(f"pod {pod.key} arrived after the drain"))
        else:
            passed.append((row, Target(group.instances[instance_key(row.provider_id)].id, live.node, row.calls > 0)))
    return passed


def above_minimum(tx: Transaction, group: Group) -> tuple[int, int]:
    """How many instances can go, and the minimum that limits them."""
    minimum = max(group.min_size, tx.group(group.id).min_size)
    return max(min(group.target_size, len(live_instances(tx, group))) - minimum, 0), minimum


def _is_still_there(claim: Claim[Deletion], row: Deletion, group: Group) -> bool:
    if is_alive(row, group):
        return True
    if row.state is State.DELETING:
        claim.then(row, confirm.accept)
    else:
        claim.then(row, results.vanish("somebody else removed the instance"))
    return False


def _still_unregistered(claim: Claim[Deletion], rows: list[Deletion], group: Group) -> list[tuple[Deletion, Target]]:
    if not rows:
        return []
    listed = api.list_all(claim.runtime.client, kinds.NODE)
    nodes = {instance_key(node.provider_id): node for node in listed}
    passed = []
    for row in rows:
        key = instance_key(row.provider_id)
        if key in nodes:
            claim.then(row, results.abort(f"the instance registered after all, as {nodes[key].name}"))
        elif row.reason == DisruptionReason.STOPPED and not group.instances[key].stopped:
            claim.then(row, results.abort("the cloud no longer says that the instance is stopped"))
        elif doubt := possible_node(group.instances[key], listed, row.created_at):
            claim.then(row, results.abort(doubt))
        else:
            passed.append((row, Target(group.instances[key].id, was_tried=row.calls > 0)))
    return passed
