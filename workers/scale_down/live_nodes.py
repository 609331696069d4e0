"""The checks that every step makes of a node that it has just read. A node that fails one is rolled back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ebbtide.cluster import marks
from ebbtide.cluster.objects import Node, Pod
from ebbtide.planner.eviction_rules import is_expendable, is_opted_out
from ebbtide.providers.base import instance_key
from models.tables import Deletion
from workers.engine.claims import Claim
from workers.live_reads import PodsByNode, read_nodes
from workers.scale_down import results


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
    if is_opted_out(node):
        return "the node was opted out of scale-down"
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
        elif nominee := nominees.get(node.name):
            claim.then(row, results.abort(f"pod {nominee.key} was nominated to the node"))
        else:
            found.append(LiveNode(row, node, pods[node.name], unbound))
    return found
