"""The objects of dynamic resource allocation (resource.k8s.io/v1), cut down to what ebbtide reads."""

from msgspec import Struct

from ebbtide.cluster.objects import Resource
from ebbtide.cluster.selectors import NodeTerm

# A driver, one of its pools, and a device's name in that pool.
DeviceId = tuple[str, str, str]


class Attribute(Struct, frozen=True, gc=False, array_like=True):
    # With its domain, as in "gpu.nvidia.com/productName".
    name: str
    # int, bool, string or version.
    type: str
    value: int | bool | str


class Traits(Struct, frozen=True, gc=False, cache_hash=True, omit_defaults=True):
    """All that a selector can see of a device. Both lists are in the order of their names."""

    driver: str
    attributes: tuple[Attribute, ...] = ()
    # Each name, with its domain, and its quantity as it was written.
    capacity: tuple[tuple[str, str], ...] = ()


class Device(Struct, frozen=True, gc=False, omit_defaults=True):
    name: str
    traits: Traits
    # The alpha fields that it or its slice has. No simulated pod is given such a device.
    unmodelled: tuple[str, ...] = ()


class DeviceClass(Resource, kw_only=True):
    # CEL expressions, of which a device must pass all.
    selectors: tuple[str, ...] = ()


class ResourceSlice(Resource, kw_only=True, omit_defaults=True):
    """A part of a pool. It serves one node, the nodes that `node_selector` matches, or with neither all nodes."""

    driver: str = ""
    pool: str = ""
    generation: int = 0
    # How many slices the pool has when it is complete.
    slice_count: int = 1
    node_name: str = ""
    node_selector: tuple[NodeTerm, ...] | None = None
    devices: tuple[Device, ...] = ()


class Alternative(Struct, frozen=True, gc=False):
    """One way to meet a request: its `exactly`, or an entry of its `firstAvailable`."""

    # The request's name, or REQUEST/SUBREQUEST.
    name: str
    device_class: str
    selectors: tuple[str, ...] = ()
    # None for the allocation mode All.
    count: int | None = 1
    admin_access: bool = False


class Constraint(Struct, frozen=True, gc=False):
    """A matchAttribute."""

    attribute: str
    # Names of requests or subrequests. Empty for all of them.
    requests: tuple[str, ...] = ()


class ClaimSpec(Struct, frozen=True, gc=False, cache_hash=True):
    """What a claim asks for."""

    # For each request, its alternatives in the order in which they are tried.
    requests: tuple[tuple[Alternative, ...], ...] = ()
    constraints: tuple[Constraint, ...] = ()
    # The alpha fields that it has.
    unmodelled: tuple[str, ...] = ()


class Allocation(Struct, frozen=True, gc=False):
    # Without those that were given for admin access, which stay free for others.
    devices: tuple[DeviceId, ...] = ()
    # The nodes that can use them. None for all.
    node_selector: tuple[NodeTerm, ...] | None = None


class ResourceClaim(Resource, kw_only=True):
    spec: ClaimSpec = ClaimSpec()
    allocation: Allocation | None = None
    # The UIDs of its consumers, which are usually pods.
    reserved_for: tuple[str, ...] = ()
    deleting: bool = False


class ResourceClaimTemplate(Resource, kw_only=True):
    spec: ClaimSpec = ClaimSpec()
