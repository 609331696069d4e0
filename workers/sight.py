"""Reads of a chunk's nodes and their pods, and what in them speaks against going on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ebbtide.cluster import api, marks
from ebbtide.cluster.objects import Node, Pod
from ebbtide.planner.leaving import is_expendable, opt_out
from ebbtide.providers.base import instance_key
from models.tables import Deletion, MarkChange
from workers import outcomes
from workers.claims import Claim
from workers.pod_reads import OBJECTS_A_REQUEST, PodsByNode

N = TypeVar("N", Deletion, MarkChange)


@dataclass(frozen=True)
class Sight:
    row: Deletion
    node: Node
    pods: list[Pod]
    # Those of the whole cluster that wait for a node.
    unbound: list[Pod]


def read_nodes(claim: Claim[N], rows: Sequence[N]) -> list[tuple[N, Node | None]]:
    """Each row's node, or None if it is gone or replaced. A row whose read failed is blamed and left out."""
    client = claim.runtime.client
    found: list[tuple[N, Node | None]] = []
    if len(rows) > 1 and len(rows) * OBJECTS_A_REQUEST > claim.mandate.node_count:
        by_name = api.nodes_named(client, {row.node_name for row in rows})
        found = [(row, by_name.get(row.node_name)) for row in rows]
    else:
        reads = claim.runtime.each(lambda name: api.get_node(client, name), [row.node_name for row in rows])
        for row, read in zip(rows, reads, strict=True):
            with claim.alone(row):
                found.append((row, read.result()))
    return [(row, node if node and node.uid == row.node_uid else None) for row, node in found]


def present_nodes(claim: Claim[Deletion], rows: Sequence[Deletion]) -> list[tuple[Deletion, Node]]:
    present = []
    for row, node in read_nodes(claim, rows):
        if node is None:
            claim.then(row, outcomes.vanish("somebody else removed or replaced the node"))
        else:
            present.append((row, node))
    return present


def node_objection(row: Deletion, node: Node) -> str:
    if node.unreadable:
        return f"the node cannot be read: {node.unreadable}"
    if opt_out(node):
        return "the node was opted out of scale-down"
    if instance_key(node.provider_id) != instance_key(row.provider_id):
        return f"the node now names another instance, {node.provider_id}"
    return ""


def look(
    claim: Claim[Deletion],
    rows: Sequence[Deletion],
    read_pods: Callable[[Claim[Deletion], Sequence[Deletion]], PodsByNode],
) -> list[Sight]:
    """The tainted nodes that nothing but their pods could still hold. The others are decided here."""
    nodes = present_nodes(claim, rows)
    if not nodes:
        return []
    pods = read_pods(claim, [row for row, _ in nodes])
    nominees = {
        pod.nominated_node: pod
        for pod in pods[""]
        if pod.deleted is None and not pod.finished and not is_expendable(pod, claim.settings)
    }
    unbound = [pod for pod in pods[""] if pod.deleted is None and not pod.finished]
    sights = []
    for row, node in nodes:
        if node.name not in pods:
            continue
        if objection := node_objection(row, node):
            claim.then(row, outcomes.abort(objection))
        elif not marks.is_closed_by_us(node):
            claim.then(row, outcomes.abort("somebody lifted the taint"))
        elif nominee := nominees.get(node.name):
            claim.then(row, outcomes.abort(f"pod {nominee.key} was nominated to the node"))
        else:
            sights.append(Sight(row, node, pods[node.name], unbound))
    return sights
