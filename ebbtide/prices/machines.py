"""What a node's price depends on, as its labels and its group tell it."""

import re

from msgspec import Struct
from msgspec.structs import astuple

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Node

ON_DEMAND, SPOT = "on-demand", "spot"
CAPACITY_TYPES = (ON_DEMAND, SPOT, "reserved", "capacity-block")
_SPELLINGS = dict.fromkeys(("ondemand", "regular", "standard", "normal"), ON_DEMAND) | {"preemptible": SPOT}


class Machine(Struct, frozen=True, omit_defaults=True, gc=False):
    """The fields are the columns of a price file. In a row of prices, an empty one matches any value."""

    instance_type: str = ""
    node_group: str = ""
    capacity_type: str = ""
    zone: str = ""


def instance_type_of(node: Node) -> str:
    return next(filter(None, map(node.labels.get, keys.INSTANCE_TYPES)), "")


def machine_of(node: Node, group: str) -> Machine:
    return Machine(instance_type_of(node), group, capacity_type_of(node), node.zone)


def group_names(node: Node, group: str) -> tuple[str, ...]:
    """What people call the node's group, narrowest first: its ID, the last part of that, and its group labels."""
    return tuple(filter(None, (group, group.rpartition("/")[2], *map(node.labels.get, keys.GROUP_LABELS))))


def capacity_type_of(node: Node) -> str:
    """Spot if any label says so, since a spot node must not pass for a steady one. With no label, it is on-demand."""
    labels = node.labels
    named = [spelled_capacity_type(labels[key]) for key in keys.CAPACITY_TYPES if labels.get(key)]
    is_marked = keys.CLUSTER_API_SPOT in labels or any(labels.get(key) == on for key, on in keys.SPOT_LABELS.items())
    return SPOT if is_marked or SPOT in named else next(iter(named), ON_DEMAND)


def spelled_capacity_type(text: str) -> str:
    """One spelling for the clouds' several, such as ON_DEMAND and regular."""
    word = re.sub(r"[\s_]+", "-", text.strip().lower())
    return _SPELLINGS.get(word, word)


def folded(machine: Machine) -> tuple[str, ...]:
    """Its fields as they are compared, since spreadsheets and clouds change the case of names."""
    return tuple(map(str.lower, astuple(machine)))


def described(machine: Machine) -> str:
    what = f"instance type {machine.instance_type}" if machine.instance_type else "a node with no instance type"
    group = f" in group {machine.node_group}" if machine.node_group else ""
    zone = f" in {machine.zone}" if machine.zone else ""
    return f"{what} ({machine.capacity_type}){group}{zone}"
