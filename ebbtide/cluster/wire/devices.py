"""Device classes, slices, claims and claim templates."""

from collections.abc import Iterator
from typing import Any

from ebbtide.cluster import devices
from ebbtide.cluster.quantity import parse_quantity
from ebbtide.cluster.wire.common import FrozenWire, Metadata, NodeSelector, Wire


def _present(**fields: Any) -> tuple[str, ...]:
    return tuple(name for name, value in fields.items() if value)


class _Cel(Wire):
    expression: str


class _Selector(Wire):
    # Required, since a selector of some later kind must not be taken for none.
    cel: _Cel


def _expressions(selectors: tuple[_Selector, ...]) -> tuple[str, ...]:
    return tuple(selector.cel.expression for selector in selectors)


class _ClassSpec(FrozenWire, frozen=True):
    selectors: tuple[_Selector, ...] = ()


class WireDeviceClass(Wire):
    metadata: Metadata
    spec: _ClassSpec = _ClassSpec()

    def read(self) -> devices.DeviceClass:
        return devices.DeviceClass(name=self.metadata.name, selectors=_expressions(self.spec.selectors))


class _Attribute(Wire, rename={"number": "int", "flag": "bool"}):
    number: int | None = None
    flag: bool | None = None
    string: str | None = None
    version: str | None = None

    def read(self, name: str) -> devices.Attribute:
        given = {"int": self.number, "bool": self.flag, "string": self.string, "version": self.version}
        found = [devices.Attribute(name, kind, value) for kind, value in given.items() if value is not None]
        if len(found) != 1:
            raise ValueError(f"the attribute {name} must have one of int, bool, string and version")
        return found[0]


class _Capacity(Wire):
    value: str | int | float
    request_policy: Any = None


class _Device(Wire):
    name: str
    attributes: dict[str, _Attribute] | None = None
    capacity: dict[str, _Capacity] | None = None
    taints: Any = None
    consumes_counters: Any = None
    allow_multiple_allocations: Any = None
    binds_to_node: Any = None
    binding_conditions: Any = None
    # Where the versions before v1 have all of the above.
    basic: Any = None

    def read(self, driver: str, of_slice: tuple[str, ...]) -> devices.Device:
        def qualified(name: str) -> str:
            return name if "/" in name else f"{driver}/{name}"

        if self.basic is not None:
            raise ValueError("it is of a version before resource.k8s.io/v1")
        attributes = [each.read(qualified(name)) for name, each in (self.attributes or {}).items()]
        amounts = self.capacity or {}
        capacity = [(qualified(name), str(each.value)) for name, each in amounts.items()]
        for _, quantity in capacity:
            parse_quantity(quantity)
        alpha = _present(
            taints=self.taints,
            consumesCounters=self.consumes_counters,
            allowMultipleAllocations=self.allow_multiple_allocations,
            bindsToNode=self.binds_to_node,
            bindingConditions=self.binding_conditions,
            requestPolicy=any(each.request_policy for each in amounts.values()),
        )
        traits = devices.Traits(driver, tuple(sorted(attributes, key=lambda a: a.name)), tuple(sorted(capacity)))
        return devices.Device(self.name, traits, alpha + of_slice)


class _Pool(Wire):
    name: str
    generation: int = 0
    resource_slice_count: int = 1


class _SliceSpec(Wire):
    driver: str
    pool: _Pool
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    per_device_node_selection: bool = False
    devices: tuple[_Device, ...] = ()


class WireResourceSlice(Wire):
    metadata: Metadata
    spec: _SliceSpec

    def read(self) -> devices.ResourceSlice:
        spec = self.spec
        if not (spec.node_name or spec.node_selector or spec.all_nodes or spec.per_device_node_selection):
            raise ValueError("spec has none of nodeName, nodeSelector and allNodes")
        alpha = _present(perDeviceNodeSelection=spec.per_device_node_selection)
        return devices.ResourceSlice(
            name=self.metadata.name,
            driver=spec.driver,
            pool=spec.pool.name,
            generation=spec.pool.generation,
            slice_count=spec.pool.resource_slice_count,
            node_name=spec.node_name,
            node_selector=spec.node_selector.read() if spec.node_selector else None,
            devices=tuple(device.read(spec.driver, alpha) for device in spec.devices),
        )


class _Alternative(Wire):
    device_class_name: str
    name: str = ""
    selectors: tuple[_Selector, ...] = ()
    allocation_mode: str = ""
    count: int = 0
    admin_access: bool = False
    tolerations: Any = None
    capacity: Any = None

    def read(self, name: str) -> devices.Alternative:
        if self.allocation_mode not in ("", "ExactCount", "All"):
            raise ValueError(f"{self.allocation_mode!r:.60} is no known allocationMode")
        if self.count < 0:
            raise ValueError(f"the count of request {name} is negative")
        count = None if self.allocation_mode == "All" else self.count or 1
        return devices.Alternative(name, self.device_class_name, _expressions(self.selectors), count, self.admin_access)


class _Request(Wire):
    name: str
    exactly: _Alternative | None = None
    first_available: tuple[_Alternative, ...] = ()

    def read(self) -> tuple[devices.Alternative, ...]:
        if self.exactly:
            return (self.exactly.read(self.name),)
        if not self.first_available:
            raise ValueError(f"request {self.name} has neither exactly nor firstAvailable")
        return tuple(each.read(f"{self.name}/{each.name}") for each in self.first_available)


class _Constraint(Wire):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""


class _Wanted(FrozenWire, frozen=True):
    requests: tuple[_Request, ...] = ()
    constraints: tuple[_Constraint, ...] = ()

    def alpha_fields(self) -> Iterator[str]:
        for request in self.requests:
            for each in (request.exactly,) if request.exactly else request.first_available:
                yield from _present(tolerations=each.tolerations, capacity=each.capacity)
        yield from _present(distinctAttribute=any(not each.match_attribute for each in self.constraints))


class _ClaimSpec(FrozenWire, frozen=True):
    devices: _Wanted = _Wanted()


def _claim_spec(spec: _ClaimSpec) -> devices.ClaimSpec:
    wanted = spec.devices
    return devices.ClaimSpec(
        tuple(request.read() for request in wanted.requests),
        tuple(devices.Constraint(each.match_attribute, each.requests) for each in wanted.constraints),
        tuple(dict.fromkeys(wanted.alpha_fields())),
    )


class _Result(Wire):
    driver: str
    pool: str
    device: str
    admin_access: bool = False


class _Results(FrozenWire, frozen=True):
    results: tuple[_Result, ...] = ()


class _Allocation(Wire):
    devices: _Results = _Results()
    node_selector: NodeSelector | None = None


class _Consumer(Wire):
    uid: str = ""


class _ClaimStatus(FrozenWire, frozen=True):
    allocation: _Allocation | None = None
    reserved_for: tuple[_Consumer, ...] = ()


class WireResourceClaim(Wire):
    metadata: Metadata
    spec: _ClaimSpec = _ClaimSpec()
    status: _ClaimStatus = _ClaimStatus()

    def read(self) -> devices.ResourceClaim:
        meta, given = self.metadata, self.status.allocation
        claim = devices.ResourceClaim(
            name=meta.name,
            namespace=meta.namespace or "default",
            reserved_for=tuple(consumer.uid for consumer in self.status.reserved_for),
            deleting=meta.deletion_timestamp is not None,
        )
        if given:
            taken = tuple((r.driver, r.pool, r.device) for r in given.devices.results if not r.admin_access)
            claim.allocation = devices.Allocation(taken, given.node_selector.read() if given.node_selector else None)
        try:
            claim.spec = _claim_spec(self.spec)
        except ValueError as error:
            # Its devices are taken whatever it asked for, so the claim as a whole stays readable.
            claim.spec = devices.ClaimSpec(unmodelled=(f"a spec that can't be read ({error})",))
        return claim


class _TemplateSpec(Wire):
    spec: _ClaimSpec


class WireResourceClaimTemplate(Wire):
    metadata: Metadata
    spec: _TemplateSpec

    def read(self) -> devices.ResourceClaimTemplate:
        meta = self.metadata
        return devices.ResourceClaimTemplate(
            name=meta.name, namespace=meta.namespace or "default", spec=_claim_spec(self.spec.spec)
        )
