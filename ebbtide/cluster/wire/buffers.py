"""CapacityBuffers, pod templates and quotas."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw

from ebbtide.cluster.buffers import (
    ACTIVE_CAPACITY,
    BufferStatus,
    CapacityBuffer,
    PodTemplate,
    ResourceQuota,
    ScalableRef,
)
from ebbtide.cluster.objects import Shape
from ebbtide.cluster.quantity import parse_resources
from ebbtide.cluster.wire.common import FrozenWire, Metadata, Quantities, Wire, plain_json
from ebbtide.cluster.wire.pod_spec import PodTemplateSpec
from ebbtide.cluster.wire.shapes import Recipe, shape_of

_Count = Annotated[int, Meta(ge=0)] | None


class _Reference(FrozenWire, frozen=True):
    name: str = ""


class _Spec(FrozenWire, frozen=True):
    provisioning_strategy: str = ""
    pod_template_ref: _Reference = _Reference()
    scalable_ref: ScalableRef | None = None
    replicas: _Count = None
    percentage: _Count = None
    limits: Quantities = None


class _Status(FrozenWire, frozen=True):
    pod_template_ref: _Reference = _Reference()
    pod_template_generation: int | None = None
    replicas: _Count = None
    provisioning_strategy: str = ""
    conditions: tuple[dict[str, Any], ...] = ()


class WireCapacityBuffer(Wire):
    metadata: Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()

    def read(self) -> CapacityBuffer:
        meta, spec, status = self.metadata, self.spec, self.status
        buffer = CapacityBuffer(
            name=meta.name,
            namespace=meta.namespace or "default",
            resource_version=meta.resource_version,
            generation=meta.generation,
            is_deleted=meta.deletion_timestamp is not None,
            strategy=spec.provisioning_strategy or ACTIVE_CAPACITY,
            template=spec.pod_template_ref.name,
            scalable=spec.scalable_ref,
            replicas=spec.replicas,
            percentage=spec.percentage,
            status=BufferStatus(
                status.pod_template_ref.name,
                status.pod_template_generation,
                status.replicas,
                status.provisioning_strategy,
                status.conditions,
            ),
        )
        try:
            buffer.limits = parse_resources(spec.limits, "spec.limits")
        except ValueError as error:
            buffer.unreadable = str(error)
        return buffer


class _QuotaSpec(FrozenWire, frozen=True):
    hard: Quantities = None
    scopes: tuple[str, ...] = ()
    scope_selector: Any = None


class _QuotaStatus(FrozenWire, frozen=True):
    used: Quantities = None


class WireResourceQuota(Wire):
    metadata: Metadata
    spec: _QuotaSpec = _QuotaSpec()
    status: _QuotaStatus = _QuotaStatus()

    def read(self) -> ResourceQuota:
        quota = ResourceQuota(name=self.metadata.name, namespace=self.metadata.namespace or "default")
        if self.spec.scopes or self.spec.scope_selector:
            return quota
        for name, hard in (self.spec.hard or {}).items():
            # A pod's limit is at least its request, so a quota on limits bounds the requests too.
            resource = name.removeprefix("requests.").removeprefix("limits.").replace("count/pods", "pods")
            most = parse_resources({resource: hard}, "spec.hard").get(resource, 0)
            used = parse_resources({resource: (self.status.used or {}).get(name)}, "status.used").get(resource, 0)
            quota.left[resource] = max(min(most - used, quota.left.get(resource, most)), 0)
        return quota


def template_shape(namespace: str, template: bytes) -> Shape:
    """The pod that a template's JSON describes, before admission."""
    try:
        wire = msgspec.convert(plain_json(template), PodTemplateSpec)
    except ValueError as error:
        return Shape(namespace=namespace, unreadable=str(error))
    return shape_of(Recipe(namespace, wire.metadata.labels, (), wire.spec))


class WirePodTemplate(Wire):
    metadata: Metadata
    template: Raw = Raw(b"{}")

    def read(self) -> PodTemplate:
        meta, namespace = self.metadata, self.metadata.namespace or "default"
        shape = template_shape(namespace, bytes(self.template))
        return PodTemplate(name=meta.name, namespace=namespace, generation=meta.generation, shape=shape)
