"""The slices that a template carries, so that a group can grow for a pod with a resource claim."""

from msgspec.structs import replace

from ebbtide.cluster import kinds
from ebbtide.cluster.devices import Attribute, Device, ResourceSlice, Traits
from ebbtide.cluster.objects import Node
from ebbtide.cluster.pools import pools_of
from ebbtide.planner.accelerators import accelerator_slices, gpu_resource
from ebbtide.planner.context import PlanContext
from ebbtide.planner.expected_pools import may_be_same_type
from ebbtide.planner.memory import Template
from ebbtide.planner.node_devices import Slices, pools_by_driver

# For each group. The memory is written after every plan, and a device can have 32 attributes.
MOST_REMEMBERED_DEVICES = 256


def of_node(node: Node, lacking: list[str], old: Template | None, context: PlanContext) -> Slices:
    """Its own, and the remembered ones of the drivers that it is `lacking` or that can't be read."""
    own = tuple(replace(s, devices=tuple(map(_anonymous, s.devices))) for s in context.devices.slices(node.name))
    if old is None or not old.slices or not may_be_same_type(node, old.node):
        return own
    if kinds.RESOURCE_SLICE not in context.snapshot.known:
        return old.slices
    drivers = {each.driver for each in old.slices}.intersection(lacking)
    return (*(s for s in own if s.driver not in drivers), *(s for s in old.slices if s.driver in drivers))


def of_offer(offered: Node, seen: Slices) -> Slices:
    """What was `seen` on a node of the same machine type says more than what is declared."""
    drivers = pools_by_driver(seen)
    declared = (_declared(offered, driver, count) for driver, count in offered.declared_devices)
    return (*seen, *(each for each in declared if each.driver not in drivers))


def is_outdated(template: Template, offered: Node, context: PlanContext) -> bool:
    """Whether the group has been given an instance type without the template's accelerators.

    Another type alone says little, since a group that mixes several offers only one of them.
    """
    if not accelerator_slices(template.slices) or may_be_same_type(template.node, offered):
        return False
    return not (offered.declared_devices or gpu_resource(offered, context.node_groups))


def to_remember(slices: Slices) -> Slices:
    """Whole pools: accelerators first, and then the smallest."""
    if sum(len(each.devices) for each in slices) <= MOST_REMEMBERED_DEVICES:
        return slices
    kept: Slices = ()
    room = MOST_REMEMBERED_DEVICES
    for pool in sorted(pools_of(slices), key=lambda pool: (not accelerator_slices(pool.slices), len(pool.device_ids))):
        if (size := len(pool.device_ids)) <= room:
            kept, room = kept + pool.slices, room - size
    return kept


def _anonymous(device: Device) -> Device:
    """No new node has the card that a UUID names. UUIDs that were equal stay so, for the sake of matchAttribute."""
    attributes = tuple(
        replace(each, value=f"{each.value}-new")
        if each.type == "string" and each.name.lower().endswith("uuid")
        else each
        for each in device.traits.attributes
    )
    return replace(device, traits=replace(device.traits, attributes=attributes))


def _declared(node: Node, driver: str, count: int) -> ResourceSlice:
    """The devices that Cluster Autoscaler makes up, with the one attribute that NVIDIA's device class tests."""
    traits = Traits(driver, (Attribute(f"{driver}/type", "string", "gpu"),))
    devices = tuple(Device(f"gpu-{number}", traits) for number in range(count))
    name = node.name
    return ResourceSlice(name=f"{name}-{driver}", driver=driver, pool=name, node_name=name, devices=devices)
