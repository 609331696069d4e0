"""The cluster at one moment, from the watch cache or from a dump."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ebbtide.cluster import devices, kinds, objects
from ebbtide.cluster.buffers import CapacityBuffer, PodTemplate, ResourceQuota
from ebbtide.cluster.kinds import Kind


@dataclass
class Snapshot:
    """Its dictionaries are keyed by "namespace/name", or by name for objects outside namespaces."""

    nodes: list[objects.Node] = field(default_factory=list)
    pods: list[objects.Pod] = field(default_factory=list)
    # The data of the ConfigMaps that were read, by "namespace/name".
    config_maps: dict[str, dict[str, str]] = field(default_factory=dict)
    pdbs: list[objects.Pdb] = field(default_factory=list)
    namespaces: dict[str, objects.Namespace] = field(default_factory=dict)
    priority_classes: dict[str, int] = field(default_factory=dict)
    # By the name of their kind. A kind that was not read is left out, and its pods are not taken for orphans.
    controllers: dict[str, dict[str, objects.Controller]] = field(default_factory=dict)
    deployments: dict[str, objects.Deployment] = field(default_factory=dict)
    pvcs: dict[str, objects.Pvc] = field(default_factory=dict)
    volumes: dict[str, objects.Volume] = field(default_factory=dict)
    storage_classes: dict[str, objects.StorageClass] = field(default_factory=dict)
    csi_nodes: dict[str, objects.CsiNode] = field(default_factory=dict)
    csi_drivers: dict[str, objects.CsiDriver] = field(default_factory=dict)
    capacities: list[objects.StorageCapacity] = field(default_factory=list)
    attachments: list[objects.VolumeAttachment] = field(default_factory=list)
    device_classes: dict[str, devices.DeviceClass] = field(default_factory=dict)
    slices: list[devices.ResourceSlice] = field(default_factory=list)
    resource_claims: dict[str, devices.ResourceClaim] = field(default_factory=dict)
    claim_templates: dict[str, devices.ResourceClaimTemplate] = field(default_factory=dict)
    buffers: dict[str, CapacityBuffer] = field(default_factory=dict)
    pod_templates: dict[str, PodTemplate] = field(default_factory=dict)
    quotas: list[ResourceQuota] = field(default_factory=list)
    # The kinds that were read, even if none of a kind was found.
    known: frozenset[Kind] = frozenset()

    @property
    def daemon_sets(self) -> list[objects.Controller]:
        return list(self.controllers.get(kinds.DAEMON_SET.name, {}).values())

    @classmethod
    def of(cls, found: Mapping[Kind, Iterable[Any]]) -> "Snapshot":
        """A snapshot of decoded objects. A kind that is absent is unknown, which is not the same as empty."""

        def keyed(kind: Kind) -> dict[str, Any]:
            return {item.key: item for item in found.get(kind, ())}

        return cls(
            nodes=list(found.get(kinds.NODE, ())),
            pods=list(found.get(kinds.POD, ())),
            config_maps={key: item.data for key, item in keyed(kinds.CONFIG_MAP).items() if not item.unreadable},
            pdbs=list(found.get(kinds.PDB, ())),
            namespaces=keyed(kinds.NAMESPACE),
            priority_classes={c.name: c.value for c in found.get(kinds.PRIORITY_CLASS, ()) if not c.unreadable},
            controllers={kind.name: keyed(kind) for kind in kinds.CONTROLLERS if kind in found},
            deployments=keyed(kinds.DEPLOYMENT),
            pvcs=keyed(kinds.PVC),
            volumes=keyed(kinds.VOLUME),
            storage_classes=keyed(kinds.STORAGE_CLASS),
            csi_nodes=keyed(kinds.CSI_NODE),
            csi_drivers=keyed(kinds.CSI_DRIVER),
            capacities=list(found.get(kinds.STORAGE_CAPACITY, ())),
            attachments=list(found.get(kinds.VOLUME_ATTACHMENT, ())),
            device_classes=keyed(kinds.DEVICE_CLASS),
            slices=list(found.get(kinds.RESOURCE_SLICE, ())),
            resource_claims=keyed(kinds.RESOURCE_CLAIM),
            claim_templates=keyed(kinds.CLAIM_TEMPLATE),
            buffers=keyed(kinds.CAPACITY_BUFFER),
            pod_templates=keyed(kinds.POD_TEMPLATE),
            quotas=list(found.get(kinds.RESOURCE_QUOTA, ())),
            known=frozenset(found),
        )
