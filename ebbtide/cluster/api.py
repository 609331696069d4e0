"""Fresh reads and the few writes that ebbtide makes. A failed read raises; it is never an empty answer."""

from collections.abc import Callable, Container, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Any

import msgspec

from ebbtide.cluster import decoding, kinds
from ebbtide.cluster.client import MERGE_PATCH, STRATEGIC_MERGE_PATCH, ApiError, Client
from ebbtide.cluster.marks import Patch
from ebbtide.cluster.objects import Node, Pod, Pvc

ANY_VERSION = "0"
_PAGE_SIZE = 1000
_LIST_SECONDS = 60.0
_PATCH_TRIES = 5


class Answer(StrEnum):
    EVICTED = "evicted"
    # That pod no longer exists, though another may have its name.
    GONE = "gone"
    # Its namespace is being deleted, which will remove it.
    LEAVING = "leaving"
    REFUSED = "refused"
    # No answer came, so it may have been evicted.
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class EvictionReply:
    answer: Answer
    message: str = ""


def pages(
    client: Client,
    kind: kinds.Kind,
    selector: str = "",
    path: str = "",
    names: Container[str] | None = None,
    labels: str = "",
) -> Iterator[decoding.Page]:
    query: dict[str, str | int] = {"limit": _PAGE_SIZE}
    if selector:
        query["fieldSelector"] = selector
    if labels:
        query["labelSelector"] = labels
    fetch = partial(client.request, "GET", path or kind.path, timeout=_LIST_SECONDS)
    raw = decoding.split_page(fetch(query=query))
    # The server works on the next page while this one is decoded.
    with ThreadPoolExecutor(1) as ahead:
        while raw.metadata.next_page:
            coming = ahead.submit(fetch, query=query | {"continue": raw.metadata.next_page})
            yield decoding.build_page(kind, raw, names)
            raw = decoding.split_page(coming.result())
    yield decoding.build_page(kind, raw, names)


def list_all(client: Client, kind: kinds.Kind, selector: str = "", path: str = "", labels: str = "") -> list[Any]:
    return [item for page in pages(client, kind, selector, path, labels=labels) for item in page.items.values()]


def get(client: Client, kind: kinds.Kind, path: str) -> Any | None:
    try:
        return decoding.decode_object(kind, client.request("GET", path))
    except ApiError as error:
        if error.status == 404:
            return None
        raise


def get_node(client: Client, name: str) -> Node | None:
    return get(client, kinds.NODE, f"{kinds.NODE.path}/{name}")


def nodes_named(client: Client, names: Container[str]) -> dict[str, Node]:
    return {name: node for page in pages(client, kinds.NODE, names=names) for name, node in page.items.items()}


def pods_on(client: Client, node_name: str) -> list[Pod]:
    """The pods bound to a node; for "", those bound to none."""
    return list_all(client, kinds.POD, f"spec.nodeName={node_name}")


def current_version(client: Client) -> str:
    """A resource version that is no older than any change made so far."""
    return decoding.decode_page(kinds.POD, client.request("GET", kinds.POD.path, query={"limit": 1})).resource_version


def cached_pods(
    client: Client, version: str, *, node_name: str | None = None, timeout: float = _LIST_SECONDS
) -> list[Pod]:
    """From the API server's cache, once that has reached `version`."""
    query = {"resourceVersion": version, "resourceVersionMatch": "NotOlderThan"}
    if node_name is not None:
        query["fieldSelector"] = f"spec.nodeName={node_name}"
    body = client.request("GET", kinds.POD.path, query=query, timeout=timeout)
    return list(decoding.decode_page(kinds.POD, body).items.values())


def cached_list(
    client: Client, kind: kinds.Kind, namespace: str = "", *, name: str = "", labels: str = ""
) -> list[Any]:
    """From the API server's cache, which may be a moment behind. Asking by name needs no permission to get."""
    query = {"resourceVersion": ANY_VERSION, "fieldSelector": name and f"metadata.name={name}", "labelSelector": labels}
    body = client.request("GET", kind.path_in(namespace) if namespace else kind.path, query=query)
    return list(decoding.decode_page(kind, body).items.values())


def is_dispensable(kind: kinds.Kind, error: BaseException | None) -> bool:
    """Whether a read failed only because a kind that ebbtide can do without is forbidden, or is not served."""
    return kind.is_optional and isinstance(error, ApiError) and error.status in (403, 404)


def get_pvc(client: Client, namespace: str, name: str) -> Pvc | None:
    return get(client, kinds.PVC, f"{kinds.PVC.path_in(namespace)}/{name}")


def volume_of(client: Client, namespace: str, claim_name: str) -> str:
    pvc = get_pvc(client, namespace, claim_name)
    return pvc.volume_name if pvc else ""


def cordoned_by(client: Client, node_name: str) -> set[str]:
    """The field managers that own the node's cordon."""
    metadata = msgspec.json.decode(client.request("GET", f"{kinds.NODE.path}/{node_name}"))["metadata"]
    entries = metadata.get("managedFields", [])
    return {entry["manager"] for entry in entries if "f:unschedulable" in entry.get("fieldsV1", {}).get("f:spec", {})}


def change_node(
    client: Client, node: Node, change: Callable[[Node], Patch | None], before_send: Callable[[], None]
) -> Node | None:
    """Applies `change`, working it out again whenever somebody else got there first.

    Returns the node as it then is, or None if it is gone or another has its name.
    """
    path = f"{kinds.NODE.path}/{node.name}"
    for _ in range(_PATCH_TRIES):
        if node.unreadable:
            raise ApiError(f"node {node.name} cannot be read, so it is left unchanged: {node.unreadable}")
        if (patch := change(node)) is None:
            return node
        try:
            body = client.request("PATCH", path, body=patch, content_type=MERGE_PATCH, before_send=before_send)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
        else:
            changed: Node = decoding.decode_object(kinds.NODE, body)
            return changed
        current = get_node(client, node.name)
        if current is None or current.uid != node.uid:
            return None
        node = current
    raise ApiError(f"node {node.name} kept changing while it was being patched", 409)


def patch_pod(client: Client, pod: Pod, metadata: Patch, before_send: Callable[[], None]) -> None:
    """Changes the metadata of this very pod. If it has gone, or another has its name, nothing happens."""
    path, body = f"{kinds.POD.path_in(pod.shape.namespace)}/{pod.name}", {"metadata": metadata | {"uid": pod.uid}}
    try:
        client.request("PATCH", path, body=body, content_type=STRATEGIC_MERGE_PATCH, before_send=before_send)
    except ApiError as error:
        if error.status != 404 and not (error.status == 422 and "metadata.uid" in str(error)):
            raise


def evict(
    client: Client, namespace: str, name: str, uid: str, grace_seconds: int | None, before_send: Callable[[], None]
) -> EvictionReply:
    options: dict[str, object] = {"preconditions": {"uid": uid}}
    if grace_seconds is not None:
        options["gracePeriodSeconds"] = grace_seconds
    metadata, path = {"name": name, "namespace": namespace}, f"/api/v1/namespaces/{namespace}/pods/{name}/eviction"
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options}
    try:
        client.request("POST", path, body=body, before_send=before_send)
    except ApiError as error:
        return _refused(error)
    return EvictionReply(Answer.EVICTED)


def _refused(error: ApiError) -> EvictionReply:
    # A 409 also reports a PDB that kept changing under the request, and then the pod is still there.
    if error.status == 404 or (error.status == 409 and "UID in" in str(error)):
        return EvictionReply(Answer.GONE)
    if "NamespaceTerminating" in error.causes:
        return EvictionReply(Answer.LEAVING, error.causes["NamespaceTerminating"])
    if error.status in (0, 502, 503, 504):
        return EvictionReply(Answer.UNKNOWN, str(error))
    return EvictionReply(Answer.REFUSED, error.causes.get("DisruptionBudget") or str(error))
