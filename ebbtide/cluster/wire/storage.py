"""PVCs, volumes, and the objects that say where a volume can be made or attached."""

from typing import Any

from ebbtide.cluster import objects
from ebbtide.cluster.quantity import parse_resources
from ebbtide.cluster.selectors import NodeTerm, Requirement
from ebbtide.cluster.wire import common
from ebbtide.cluster.wire.common import FrozenWire, LabelSelector, Metadata, NodeSelector, Quantities, Wire

_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"


class _Phase(FrozenWire, frozen=True):
    phase: str = ""


class _PvcSpec(Wire):
    volume_name: str = ""
    storage_class_name: str = ""
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    resources: common.ResourceRequirements | None = None
    selector: LabelSelector | None = None


class _Owner(Wire):
    uid: str = ""
    controller: bool = False


class _PvcMetadata(Metadata, kw_only=True):
    owner_references: tuple[_Owner, ...] = ()


class WirePvc(Wire):
    metadata: _PvcMetadata
    spec: _PvcSpec
    status: _Phase = _Phase()

    def read(self) -> objects.Pvc:
        meta, spec, annotations = self.metadata, self.spec, self.metadata.annotations or {}
        asked = parse_resources(spec.resources.requests if spec.resources else None, "spec.resources.requests")
        completed = "pv.kubernetes.io/bind-completed" in annotations or self.status.phase == "Bound"
        return objects.Pvc(
            name=meta.name,
            namespace=meta.namespace or "default",
            volume_name=spec.volume_name,
            bound=bool(spec.volume_name) and completed,
            storage_class=annotations.get(_BETA_CLASS, spec.storage_class_name),
            access_modes=spec.access_modes,
            volume_mode=spec.volume_mode,
            size=asked.get("storage", 0),
            selector=spec.selector.read() if spec.selector else (),
            selected_node=annotations.get("volume.kubernetes.io/selected-node", ""),
            deleting=meta.deletion_timestamp is not None,
            lost=self.status.phase == "Lost",
            owner_uid=next((owner.uid for owner in meta.owner_references if owner.controller), ""),
        )


class _Csi(Wire):
    driver: str
    volume_handle: str


class _VolumeAffinity(FrozenWire, frozen=True):
    required: NodeSelector | None = None


class _PvcReference(Wire):
    name: str = ""
    namespace: str = ""


class _VolumeSpec(common.DiskSources):
    csi: _Csi | None = None
    node_affinity: _VolumeAffinity = _VolumeAffinity()
    storage_class_name: str = ""
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    capacity: Quantities = None
    claim_ref: _PvcReference | None = None


class WireVolume(Wire):
    metadata: Metadata
    spec: _VolumeSpec
    status: _Phase = _Phase()

    def read(self) -> objects.Volume:
        meta, spec = self.metadata, self.spec
        # A volume goes on naming its PVC after that has gone, and a later PVC may have the same name.
        claim = None if self.status.phase in ("Released", "Failed") or meta.deletion_timestamp else spec.claim_ref
        return objects.Volume(
            name=meta.name,
            labels=meta.labels or {},
            node_affinity=spec.node_affinity.required.read() if spec.node_affinity.required else None,
            disk=objects.Disk(spec.csi.driver, spec.csi.volume_handle) if spec.csi else spec.migrated_disk(),
            storage_class=(meta.annotations or {}).get(_BETA_CLASS, spec.storage_class_name),
            access_modes=spec.access_modes,
            volume_mode=spec.volume_mode,
            size=parse_resources(spec.capacity, "spec.capacity").get("storage", 0),
            pvc=f"{claim.namespace}/{claim.name}" if claim else "",
            available=self.status.phase == "Available" and not meta.deletion_timestamp,
        )


class _TopologyLabel(Wire):
    key: str
    values: tuple[str, ...] = ()


class _Topology(Wire):
    match_label_expressions: tuple[_TopologyLabel, ...] = ()


class WireStorageClass(Wire):
    metadata: Metadata
    provisioner: str = ""
    volume_binding_mode: str = ""
    allowed_topologies: tuple[_Topology, ...] = ()

    def read(self) -> objects.StorageClass:
        return objects.StorageClass(
            name=self.metadata.name,
            provisioner=common.MIGRATED_PROVISIONERS.get(self.provisioner, self.provisioner),
            waits_for_consumer=self.volume_binding_mode == "WaitForFirstConsumer",
            allowed_topologies=tuple(
                NodeTerm(tuple(Requirement(label.key, "In", label.values) for label in term.match_label_expressions))
                for term in self.allowed_topologies
            ),
        )


class _Count(FrozenWire, frozen=True):
    count: int | None = None


class _NodeDriver(Wire):
    name: str
    allocatable: _Count = _Count()
    topology_keys: tuple[str, ...] = ()


class _CsiNodeSpec(FrozenWire, frozen=True):
    drivers: tuple[_NodeDriver, ...] = ()


class WireCsiNode(Wire):
    metadata: Metadata
    spec: _CsiNodeSpec = _CsiNodeSpec()

    def read(self) -> objects.CsiNode:
        limits = {d.name: d.allocatable.count for d in self.spec.drivers if d.allocatable.count is not None}
        topology_keys = tuple(key for driver in self.spec.drivers for key in driver.topology_keys)
        return objects.CsiNode(name=self.metadata.name, limits=limits, topology_keys=topology_keys)


class _CsiDriverSpec(FrozenWire, frozen=True):
    storage_capacity: bool = False


class WireCsiDriver(Wire):
    metadata: Metadata
    spec: _CsiDriverSpec = _CsiDriverSpec()

    def read(self) -> objects.CsiDriver:
        return objects.CsiDriver(name=self.metadata.name, reports_capacity=self.spec.storage_capacity)


class WireStorageCapacity(Wire):
    metadata: Metadata
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: Any = None
    maximum_volume_size: Any = None

    def read(self) -> objects.StorageCapacity:
        sizes = parse_resources({"capacity": self.capacity, "maximumVolumeSize": self.maximum_volume_size}, "")
        return objects.StorageCapacity(
            name=self.metadata.name,
            namespace=self.metadata.namespace,
            storage_class=self.storage_class_name,
            nodes=self.node_topology.read() if self.node_topology else None,
            largest_volume=sizes.get("maximumVolumeSize", sizes.get("capacity", 0)),
            total=sizes.get("capacity"),
        )


class _AttachmentSource(FrozenWire, frozen=True):
    persistent_volume_name: str = ""


class _AttachmentSpec(Wire):
    node_name: str
    source: _AttachmentSource = _AttachmentSource()


class WireVolumeAttachment(Wire):
    metadata: Metadata
    spec: _AttachmentSpec

    def read(self) -> objects.VolumeAttachment:
        name, volume = self.metadata.name, self.spec.source.persistent_volume_name
        return objects.VolumeAttachment(name=name, node_name=self.spec.node_name, volume_name=volume)
