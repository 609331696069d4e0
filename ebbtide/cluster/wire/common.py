"""The parts that many kinds share."""

from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw, Struct

from ebbtide.cluster.objects import Disk
from ebbtide.cluster.selectors import NodeTerm, Requirement, Selector, equal_to

# Values are checked by the quantity parser, whose error names the value.
Quantities = dict[str, Any] | None
Labels = dict[str, str] | None
Time = Annotated[datetime, Meta(tz=True)] | None

# Kubernetes hands these in-tree volumes to CSI drivers, so they count against those drivers' limits.
MIGRATED_PROVISIONERS = {
    "kubernetes.io/aws-ebs": "ebs.csi.aws.com",
    "kubernetes.io/gce-pd": "pd.csi.storage.gke.io",
    "kubernetes.io/azure-disk": "disk.csi.azure.com",
    "kubernetes.io/cinder": "cinder.csi.openstack.org",
    "kubernetes.io/portworx-volume": "pxd.portworx.com",
}


class Wire(Struct, rename="camel", gc=False, omit_defaults=True):
    """Fields that a subclass does not declare are skipped without being built."""


class FrozenWire(Struct, rename="camel", gc=False, frozen=True):
    """A part that may be left out. msgspec shares a default only if it is frozen."""


class Metadata(Wire, kw_only=True):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    labels: Labels = None
    annotations: Labels = None
    creation_timestamp: Time = None
    deletion_timestamp: Time = None


class LabelSelector(Wire):
    match_labels: Labels = None
    match_expressions: tuple[Requirement, ...] = ()

    def read(self) -> Selector:
        return equal_to(self.match_labels) + self.match_expressions


class _NodeSelectorTerm(Wire):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Wire):
    node_selector_terms: tuple[_NodeSelectorTerm, ...] = ()

    def read(self) -> tuple[NodeTerm, ...]:
        return tuple(NodeTerm(term.match_expressions, term.match_fields) for term in self.node_selector_terms)


class ResourceRequirements(Wire):
    requests: Quantities = None
    limits: Quantities = None


class DiskSources(Wire):
    """The in-tree disks, which both a pod's volume and a PersistentVolume can name."""

    aws_elastic_block_store: dict[str, Any] | None = None
    gce_persistent_disk: dict[str, Any] | None = None
    azure_disk: dict[str, Any] | None = None
    cinder: dict[str, Any] | None = None
    portworx_volume: dict[str, Any] | None = None

    def migrated_disk(self) -> Disk | None:
        for source, plugin, field in (
            (self.aws_elastic_block_store, "aws-ebs", "volumeID"),
            (self.gce_persistent_disk, "gce-pd", "pdName"),
            (self.azure_disk, "azure-disk", "diskURI"),
            (self.cinder, "cinder", "volumeID"),
            (self.portworx_volume, "portworx-volume", "volumeID"),
        ):
            if source is not None:
                return Disk(MIGRATED_PROVISIONERS[f"kubernetes.io/{plugin}"], str(source.get(field)))
        return None


def seconds(time: datetime | None) -> float:
    return time.timestamp() if time else 0.0


def plain_json(body: bytes | Raw) -> Any:
    """Numbers stay text here, so that one too large for a float is reported like any other bad value."""
    return _without_nulls(msgspec.json.Decoder(float_hook=str).decode(body))


def _without_nulls(value: Any) -> Any:
    """Kubernetes reads a null as a field that is left out."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value if item is not None]
    return value
