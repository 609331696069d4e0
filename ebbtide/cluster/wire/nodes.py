"""Nodes."""

from msgspec import field

from ebbtide.cluster.objects import Node, Taint
from ebbtide.cluster.quantity import parse_resources
from ebbtide.cluster.wire.common import FrozenWire, Metadata, Quantities, Time, Wire, seconds

_UNREADY_TAINTS = {f"node.kubernetes.io/{name}" for name in ("not-ready", "disk-pressure", "network-unavailable")}


class _Taint(Wire):
    key: str
    effect: str
    value: str = ""
    time_added: str | None = None


class _Spec(FrozenWire, frozen=True):
    provider_id: str = field(default="", name="providerID")
    taints: tuple[_Taint, ...] = ()
    unschedulable: bool = False


class _Condition(Wire):
    type: str = ""
    status: str = ""
    last_transition_time: Time = None


class _Status(FrozenWire, frozen=True):
    capacity: Quantities = None
    allocatable: Quantities = None
    conditions: tuple[_Condition, ...] = ()


class WireNode(Wire):
    metadata: Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()

    def read(self) -> Node:
        meta, spec, status = self.metadata, self.spec, self.status
        conditions = {condition.type: condition for condition in status.conditions}
        readiness = conditions.get("Ready", _Condition())
        troubles = [c for name in ("DiskPressure", "NetworkUnavailable") if (c := conditions.get(name))]
        node = Node(
            name=meta.name,
            uid=meta.uid,
            resource_version=meta.resource_version,
            provider_id=spec.provider_id,
            created=seconds(meta.creation_timestamp),
            deleting=meta.deletion_timestamp is not None,
            labels=meta.labels or {},
            annotations=meta.annotations or {},
            taints=tuple(Taint(t.key, t.effect, t.value, t.time_added) for t in spec.taints),
            unschedulable=spec.unschedulable,
            ready=readiness.status == "True"
            and not any(trouble.status == "True" for trouble in troubles)
            and not any(taint.key in _UNREADY_TAINTS for taint in spec.taints),
            ready_changed=max(seconds(condition.last_transition_time) for condition in (readiness, *troubles)),
        )
        try:
            node.capacity = parse_resources(status.capacity, "status.capacity")
            node.allocatable = parse_resources(status.allocatable, "status.allocatable") or node.capacity
        except ValueError as error:
            node.unreadable = str(error)
        return node
