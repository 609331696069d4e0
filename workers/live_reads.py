"""Reads a chunk's nodes and their pods from the API server, in the way that loads it least.

A consistent list that the server can't answer from its cache makes it decode every pod in etcd, however few match.
So these reads name a version, which lets the cache's index of nodes answer.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

from ebbtide.cluster import api, kinds
from ebbtide.cluster.client import ApiError
from ebbtide.cluster.objects import Node, Pod
from models.tables import Deletion, MarkChange
from workers.engine.claims import Claim

N = TypeVar("N", Deletion, MarkChange)
# By node, with the unbound ones under "". A row whose read failed is retried later, and left out.
PodsByNode = dict[str, list[Pod]]

# One request is about as much work for the API server as listing this many more objects.
_OBJECTS_A_REQUEST = 30
# Below this, going through every pod is quicker than waiting for the cache.
_FEW_PODS = 500
_SECONDS_TO_DECODE_A_POD = 1e-4


def read_nodes(claim: Claim[N], rows: Sequence[N]) -> list[tuple[N, Node | None]]:
    """Each row's node, or None if it is gone or replaced. A row whose read failed is retried later, and left out."""
    client = claim.runtime.client
    found: list[tuple[N, Node | None]] = []
    if len(rows) > 1 and len(rows) * _OBJECTS_A_REQUEST > claim.config.node_count:
        by_name = api.nodes_named(client, {row.node_name for row in rows})
        found = [(row, by_name.get(row.node_name)) for row in rows]
    else:
        reads = claim.runtime.each(lambda name: api.get_node(client, name), [row.node_name for row in rows])
        for row, read in zip(rows, reads, strict=True):
            with claim.alone(row):
                found.append((row, read.result()))
    return [(row, node if node and node.uid == row.node_uid else None) for row, node in found]


def recent_pods(claim: Claim[Deletion], rows: Sequence[Deletion]) -> PodsByNode:
    """As the API server's cache has them, which may be a moment behind. Good enough to drain by, not to delete by."""
    client = claim.runtime.client
    if _is_much_of_the_cluster(claim, rows):
        return _grouped(api.cached_pods(client, api.ANY_VERSION), rows)
    return _node_by_node(claim, rows, api.ANY_VERSION, api.cached_pods(client, api.ANY_VERSION, node_name=""))


def current_pods(claim: Claim[Deletion], rows: Sequence[Deletion]) -> PodsByNode:
    """With every change that was made before this call."""
    client, pod_count = claim.runtime.client, claim.config.pod_count
    if pod_count > _FEW_PODS and not _is_much_of_the_cluster(claim, rows):
        version = api.current_version(client)
        # With an etcd that can't report its progress, a cache reaches that version only at the next change of a pod.
        patience = min(max(pod_count * _SECONDS_TO_DECODE_A_POD, 0.25), 2.0)
        try:
            unbound = api.cached_pods(client, version, node_name="", timeout=patience)
        except ApiError as error:
            if error.status not in (0, 504):
                raise
        else:
            return _node_by_node(claim, rows, version, unbound)
    if len(rows) > 1:
        return _grouped(api.list_all(client, kinds.POD), rows)
    return {name: api.pods_on(client, name) for name in ("", rows[0].node_name)}


def _is_much_of_the_cluster(claim: Claim[Deletion], rows: Sequence[Deletion]) -> bool:
    config = claim.config
    pods_a_node = config.pod_count / max(config.node_count, 1)
    return len(rows) > 1 and len(rows) * (_OBJECTS_A_REQUEST + pods_a_node) > config.pod_count


def _grouped(pods: list[Pod], rows: Sequence[Deletion]) -> PodsByNode:
    by_node = defaultdict(list)
    for pod in pods:
        by_node[pod.node_name].append(pod)
    return {name: by_node[name] for name in ["", *(row.node_name for row in rows)]}


def _node_by_node(claim: Claim[Deletion], rows: Sequence[Deletion], version: str, unbound: list[Pod]) -> PodsByNode:
    """The unbound pods were read first, so one that is bound meanwhile is seen twice rather than not at all."""
    runtime, pods = claim.runtime, {"": unbound}
    reads = runtime.each(lambda row: api.cached_pods(runtime.client, version, node_name=row.node_name), rows)
    for row, read in zip(rows, reads, strict=True):
        with claim.alone(row):
            pods[row.node_name] = read.result()
    return pods
