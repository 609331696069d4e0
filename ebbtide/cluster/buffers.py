"""Cluster Autoscaler's CapacityBuffer, the PodTemplates that one can name, and the quotas that limit it."""

from typing import Any

from msgspec import Struct, field

from ebbtide.cluster.objects import Resource, Resources, Shape

ACTIVE_CAPACITY = "buffer.x-k8s.io/active-capacity"
READY_FOR_PROVISIONING, PROVISIONING, LIMITED_BY_QUOTAS = "ReadyForProvisioning", "Provisioning", "LimitedByQuotas"


class ScalableRef(Struct, frozen=True, gc=False, rename="camel"):
    kind: str
    name: str
    api_group: str = ""


class BufferStatus(Struct, frozen=True, gc=False):
    template: str = ""
    template_generation: int | None = None
    replicas: int | None = None
    strategy: str = ""
    # Whole, since a write has to send those of other controllers back.
    conditions: tuple[dict[str, Any], ...] = ()


class CapacityBuffer(Resource, kw_only=True):
    resource_version: str = ""
    generation: int = 0
    is_deleted: bool = False
    strategy: str = ACTIVE_CAPACITY
    # The name of a PodTemplate in its namespace.
    template: str = ""
    scalable: ScalableRef | None = None
    replicas: int | None = None
    percentage: int | None = None
    limits: Resources = field(default_factory=dict)
    status: BufferStatus = BufferStatus()


class ResourceQuota(Resource, kw_only=True):
    # What further pods may request, with "pods" for their number. Empty if it applies to some pods only.
    left: Resources = field(default_factory=dict)


class PodTemplate(Resource, kw_only=True):
    generation: int = 0
    shape: Shape | None = None
