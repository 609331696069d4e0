"""Turns the API server's JSON into objects. Any thread may call it, and no result keeps the input alive.

JSON that is broken or cut short raises `msgspec.DecodeError`. An object that is sound JSON and still can't be read
never raises: it comes back with `unreadable` set, so that it holds only the nodes that it concerns.
"""

import zlib
from collections.abc import Callable, Container
from typing import Any

import msgspec
from msgspec import Raw, Struct

from ebbtide.cluster import buffers, devices, kinds, objects
from ebbtide.cluster.kinds import Kind
from ebbtide.cluster.wire import buffers as wire_buffers
from ebbtide.cluster.wire import devices as wire_devices
from ebbtide.cluster.wire import nodes, pods, storage, workloads
from ebbtide.cluster.wire.common import FrozenWire, Wire, plain_json
from ebbtide.cluster.wire.shapes import shared

_FORMS: dict[Kind, tuple[type[Wire], type[Struct]]] = {
    kinds.NODE: (nodes.WireNode, objects.Node),
    kinds.POD: (pods.WirePod, objects.Pod),
    kinds.NAMESPACE: (workloads.WireNamespace, objects.Namespace),
    kinds.CONFIG_MAP: (workloads.WireConfigMap, objects.ConfigMap),
    kinds.PRIORITY_CLASS: (workloads.WirePriorityClass, objects.PriorityClass),
    kinds.PDB: (workloads.WirePdb, objects.Pdb),
    **dict.fromkeys(kinds.CONTROLLERS, (workloads.WireController, objects.Controller)),
    kinds.DAEMON_SET: (workloads.WireDaemonSet, objects.Controller),
    kinds.DEPLOYMENT: (workloads.WireDeployment, objects.Deployment),
    kinds.CAPACITY_BUFFER: (wire_buffers.WireCapacityBuffer, buffers.CapacityBuffer),
    kinds.POD_TEMPLATE: (wire_buffers.WirePodTemplate, buffers.PodTemplate),
    kinds.RESOURCE_QUOTA: (wire_buffers.WireResourceQuota, buffers.ResourceQuota),
    kinds.PVC: (storage.WirePvc, objects.Pvc),
    kinds.VOLUME: (storage.WireVolume, objects.Volume),
    kinds.STORAGE_CLASS: (storage.WireStorageClass, objects.StorageClass),
    kinds.CSI_NODE: (storage.WireCsiNode, objects.CsiNode),
    kinds.CSI_DRIVER: (storage.WireCsiDriver, objects.CsiDriver),
    kinds.STORAGE_CAPACITY: (storage.WireStorageCapacity, objects.StorageCapacity),
    kinds.VOLUME_ATTACHMENT: (storage.WireVolumeAttachment, objects.VolumeAttachment),
    kinds.DEVICE_CLASS: (wire_devices.WireDeviceClass, devices.DeviceClass),
    kinds.RESOURCE_SLICE: (wire_devices.WireResourceSlice, devices.ResourceSlice),
    kinds.RESOURCE_CLAIM: (wire_devices.WireResourceClaim, devices.ResourceClaim),
    kinds.CLAIM_TEMPLATE: (wire_devices.WireResourceClaimTemplate, devices.ResourceClaimTemplate),
}
_DECODERS: dict[Kind, Callable[[bytes | Raw], Any]] = {
    kind: msgspec.json.Decoder(wire).decode for kind, (wire, _) in _FORMS.items()
}


class Page(Struct):
    # By "namespace/name", or by name for a kind outside namespaces.
    items: dict[str, Any]
    resource_version: str
    # The `continue` token; empty on the last page.
    next_page: str


class Event(Struct):
    # ADDED, MODIFIED, DELETED, BOOKMARK or ERROR. The last two have no key and no object.
    type: str
    key: str = ""
    object: Any = None
    resource_version: str = ""


class _ListMetadata(FrozenWire, frozen=True):
    resource_version: str | None = None
    next_page: str | None = msgspec.field(default=None, name="continue")


class RawPage(Wire):
    # Required, so that a reply of some other form is never read as an empty list.
    items: list[Raw] | None
    metadata: _ListMetadata = _ListMetadata()


class _Document(Wire):
    kind: str | None = None
    api_version: str | None = None
    items: list[Raw] | None = None


class _Head(Wire):
    kind: str
    api_version: str | None = None


class _Envelope(Wire):
    type: str
    object: Raw


class _Versioned(Wire):
    metadata: _ListMetadata = _ListMetadata()


class _Name(Wire):
    name: str


class _Named(Wire):
    metadata: _Name


_named = msgspec.json.Decoder(_Named).decode


def decode_object(kind: Kind, body: bytes | Raw) -> Any:
    """One object of a kind: a Node, a Pod, or a subclass of Resource."""
    try:
        return _DECODERS[kind](body).read()
    except ValueError:
        return _decode_with_care(kind, body)


def decode_page(kind: Kind, body: bytes) -> Page:
    return build_page(kind, split_page(body))


def split_page(body: bytes) -> RawPage:
    """The cheap half of decoding a page. Unlike the others, its result keeps the input alive."""
    return msgspec.json.decode(body, type=RawPage)


def build_page(kind: Kind, page: RawPage, names: Container[str] | None = None) -> Page:
    """With `names`, only the objects of those names are built, which is most of the cost."""
    raws = [raw for raw in page.items or () if names is None or _named(raw).metadata.name in names]
    items = {_key(item): item for item in (decode_object(kind, raw) for raw in raws)}
    return Page(items, page.metadata.resource_version or "", page.metadata.next_page or "")


def decode_event(kind: Kind, line: bytes) -> Event:
    """One line of a watch."""
    envelope = msgspec.json.decode(line, type=_Envelope)
    if envelope.type == "ERROR":
        return Event(envelope.type)
    version = msgspec.json.decode(envelope.object, type=_Versioned).metadata.resource_version or ""
    if envelope.type == "BOOKMARK":
        return Event(envelope.type, resource_version=version)
    item = decode_object(kind, envelope.object)
    return Event(envelope.type, _key(item), item, version)


def decode_items(body: bytes) -> dict[Kind, dict[str, Any]]:
    """The objects in a List of mixed kinds, in a typed list such as PodList, or in a document of one object.

    A typed list makes its kind known even if it is empty. Unknown kinds are skipped.
    """
    found: dict[Kind, dict[str, Any]] = {}
    _collect(body, msgspec.json.decode(body, type=_Document), found)
    return found


def _collect(body: bytes | Raw, document: _Document, found: dict[Kind, dict[str, Any]]) -> None:
    name = document.kind or ("" if document.items is None else "List")
    kind = kinds.BY_NAME.get(name.removesuffix("List"))
    # Custom resources reuse names such as Node and Job.
    if kind and document.api_version and document.api_version.rpartition("/")[0] != kind.group:
        return
    # The same fields mean other things in earlier versions, where a resource claim could seem to ask for nothing.
    if kind in kinds.DEVICES and kind and document.api_version not in (None, kind.api_version):
        return
    if kind:
        raws = (document.items or ()) if name.endswith("List") else (body,)
        found.setdefault(kind, {}).update({_key(item): item for item in (decode_object(kind, raw) for raw in raws)})
    elif name == "List":
        _collect_mixed(document.items or [], found)


def _collect_mixed(items: list[Raw], found: dict[Kind, dict[str, Any]]) -> None:
    as_pod = _DECODERS[kinds.POD]
    found_pods: dict[str, objects.Pod] = {}
    for raw in items:
        # Nearly everything is a pod, and trying that first saves a pass to learn the kind.
        try:
            wire = as_pod(raw)
        except msgspec.ValidationError:
            wire = None
        if wire and wire.kind == "Pod" and wire.api_version == "v1":
            found_pods[f"{wire.metadata.namespace}/{wire.metadata.name}"] = wire.read()
        else:
            _collect(raw, _head(raw), found)
    if found_pods:
        found[kinds.POD] = found[kinds.POD] | found_pods if kinds.POD in found else found_pods


def _head(raw: Raw) -> _Document:
    """Raises for an item with no kind: it could be a pod, and skipping it would make its node look idle."""
    head = msgspec.json.decode(raw, type=_Head)
    is_list = head.kind.endswith("List")
    return msgspec.json.decode(raw, type=_Document) if is_list else _Document(head.kind, head.api_version)


def _key(item: objects.Node | objects.Pod | objects.Resource) -> str:
    return item.name if isinstance(item, objects.Node) else item.key


def _decode_with_care(kind: Kind, body: bytes | Raw) -> Any:
    plain = plain_json(body)
    try:
        # Only JSON can fill a field that is kept raw.
        return _DECODERS[kind](msgspec.json.encode(plain)).read()
    except ValueError as error:
        return _unreadable(kind, plain, _with_value(str(error), plain), f"unnamed-{zlib.crc32(body):08x}")


def _at(value: Any, *path: str) -> Any:
    for step in path:
        if isinstance(value, list) and step.isdigit():
            value = value[int(step)]
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


def _with_value(complaint: str, plain: Any) -> str:
    """Reword msgspec's "Expected ... - at `$.path`" so that it starts with the field and shows the value."""
    problem, found, path = complaint.removesuffix("`").partition(" - at `$.")
    if not found:
        return complaint
    path = path.removesuffix("[...]")
    value = _at(plain, *path.replace("]", "").replace("[", ".").split("."))
    return f"{path}: {value!r:.60} can't be read ({problem})"


def _unreadable(kind: Kind, plain: Any, why: str, spare_name: str) -> Any:
    """Just enough of the object to say what it is, and which node it concerns."""

    def text(*path: str) -> str:
        value = _at(plain, *path)
        return str(value) if isinstance(value, str | int) else ""

    name, uid = text("metadata", "name") or spare_name, text("metadata", "uid")
    namespace, node_name = text("metadata", "namespace"), text("spec", "nodeName")
    if kind is kinds.POD:
        shape = shared(objects.Shape(namespace=namespace or "default", unreadable=why))
        return objects.Pod(name=name, uid=uid, shape=shape, node_name=node_name)
    if kind is kinds.NODE:
        return objects.Node(name=name, uid=uid, provider_id=text("spec", "providerID"), unreadable=why)
    if kind is kinds.VOLUME_ATTACHMENT:
        return objects.VolumeAttachment(name=name, node_name=node_name, unreadable=why)
    if kind is kinds.RESOURCE_SLICE:
        return devices.ResourceSlice(name=name, node_name=node_name, unreadable=why)
    return _FORMS[kind][1](name=name, namespace=namespace, unreadable=why)
