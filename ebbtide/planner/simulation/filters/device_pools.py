"""The devices that each node can reach, and which of them a request selects."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from ebbtide.cluster import cel
from ebbtide.cluster.devices import Alternative, Device, DeviceClass, DeviceId, ResourceSlice
from ebbtide.cluster.pools import pools_of
from ebbtide.planner.simulation.nodes import NodeIndex, NodeSet, members

# The selectors of a request's class, and then its own.
Selectors = tuple[str, ...]


class PooledDevice(NamedTuple):
    id: DeviceId
    device: Device
    slice: ResourceSlice


class Selection(NamedTuple):
    """The devices of one node that pass some selectors, in the order in which the scheduler tries them."""

    devices: tuple[PooledDevice, ...] = ()
    # What would make the scheduler give up on the pod altogether, and not only on this node.
    error: str = ""


@dataclass
class _Reach:
    """What one node sees of the pools."""

    devices: list[PooledDevice] = field(default_factory=list)
    # Why nobody can tell which devices are all of them, or "".
    unsettled: str = ""
    # The pools in which two devices have one name.
    invalid: set[tuple[str, str]] = field(default_factory=set)
    selections: dict[Selectors, Selection] = field(default_factory=dict)


class DevicePools:
    def __init__(self, index: NodeIndex, slices: Sequence[ResourceSlice], classes: Mapping[str, DeviceClass]) -> None:
        self._index, self._classes = index, classes
        self._local: dict[int, list[ResourceSlice]] = defaultdict(list)
        # Those of network-attached devices, which several nodes reach.
        self._shared: list[ResourceSlice] = []
        for each in (each for pool in pools_of(slices) for each in pool.slices):
            if not each.node_name:
                self._shared.append(each)
            elif each.node_name in index.numbers:
                self._local[index.numbers[each.node_name]].append(each)
        # A slice that can't be read may be a pool's newest generation.
        self._unreadable = {index.numbers.get(each.node_name): each for each in slices if each.unreadable}
        self._with_local: NodeSet = sum(1 << number for number in self._local)
        self._reaches: dict[int, _Reach] = {}
        self._errors: dict[Selectors, dict[int, str]] = {}
        self._real_nodes = index.all
        self._shared_pools = {(each.driver, each.pool) for each in self._shared}

    def are_local(self, devices: Iterable[DeviceId]) -> bool:
        return self._shared_pools.isdisjoint(device[:2] for device in devices)

    def equip(self, number: int, slices: Iterable[ResourceSlice]) -> None:
        """Gives an added node copies of another node's slices, in pools of its own."""
        name = self._index.nodes[number].name
        self._local[number] = [replace(each, pool=f"{name}/{each.pool}", node_name=name) for each in slices]
        self._with_local = self._with_local & ~(1 << number) | bool(self._local[number]) << number
        self._reaches.pop(number, None)

    def equipped(self) -> NodeSet:
        """The nodes that may reach a device."""
        return self._index.all if self._shared else self._with_local & self._index.all

    def unsettled(self, number: int) -> str:
        return self._reach(number).unsettled

    def selectors(self, alternative: Alternative) -> Selectors:
        return self._classes[alternative.device_class].selectors + alternative.selectors

    def select(self, selectors: Selectors, number: int) -> Selection:
        reach = self._reach(number)
        if selectors not in reach.selections:
            reach.selections[selectors] = _select(selectors, reach)
        return reach.selections[selectors]

    def errors(self, selectors: Selectors) -> dict[int, str]:
        """By the number of each real node on which selecting fails."""
        if selectors not in self._errors:
            found = ((number, self.select(selectors, number).error) for number in members(self.real()))
            self._errors[selectors] = {number: error for number, error in found if error}
        return self._errors[selectors]

    def real(self) -> NodeSet:
        """Those of the equipped nodes that are not made up."""
        return self._real_nodes & self.equipped()

    def unreadable(self, number: int) -> str:
        each = self._unreadable.get(number)
        return f"ResourceSlice {each.name} can't be read ({each.unreadable})" if each else ""

    def _reach(self, number: int) -> _Reach:
        if number not in self._reaches:
            reach = self._reaches[number] = _Reach()
            shared = (each for each in self._shared if self._serves(each, number))
            for pool in pools_of((*self._local.get(number, ()), *shared)):
                ids, members_of_pool = pool.device_ids, ((d, each) for each in pool.slices for d in each.devices)
                reach.devices += (PooledDevice(id_, *member) for id_, member in zip(ids, members_of_pool, strict=True))
                if len(set(ids)) < len(ids):
                    reach.invalid.add((pool.driver, pool.name))
                    reach.unsettled = _invalid(pool.name)
                elif not pool.is_complete:
                    reach.unsettled = f"the pool {pool.name}, which is incomplete"
        return self._reaches[number]

    def _serves(self, shared: ResourceSlice, number: int) -> bool:
        return shared.node_selector is None or bool(self._index.matching_any(shared.node_selector) >> number & 1)


def _invalid(pool: str) -> str:
    return f"the pool {pool}, in which two devices have one name"


def _select(selectors: Selectors, reach: _Reach) -> Selection:
    found = []
    for each in reach.devices:
        for expression in selectors:
            try:
                if not cel.selects(expression, each.device.traits):
                    break
            except cel.SelectorError as error:
                _, pool, name = each.id
                return Selection(error=f"the selector {expression!r:.200}, which fails on {pool}/{name} ({error})")
        else:
            if each.id[:2] in reach.invalid:
                return Selection(error=_invalid(each.id[1]))
            found.append(each)
    return Selection(tuple(found))
