"""Groups ResourceSlices into pools, as the scheduler sees them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from ebbtide.cluster.devices import DeviceId, ResourceSlice


@dataclass(frozen=True, eq=False)
class Pool:
    """The slices of a pool's newest generation, in the order of their names."""

    slices: tuple[ResourceSlice, ...]

    @property
    def driver(self) -> str:
        return self.slices[0].driver

    @property
    def name(self) -> str:
        return self.slices[0].pool

    @property
    def node_name(self) -> str:
        """The node that all its devices are local to, if there is one."""
        names = {each.node_name for each in self.slices}
        return names.pop() if len(names) == 1 else ""

    @property
    def is_complete(self) -> bool:
        """Otherwise its driver is still publishing it."""
        return len(self.slices) == self.slices[0].slice_count

    @property
    def device_ids(self) -> list[DeviceId]:
        return [(each.driver, each.pool, device.name) for each in self.slices for device in each.devices]


def pools_of(slices: Iterable[ResourceSlice]) -> list[Pool]:
    """In the order of their drivers and names. A slice that can't be read is in none."""
    by_pool: dict[tuple[str, str], list[ResourceSlice]] = defaultdict(list)
    for each in sorted(slices, key=lambda each: (each.driver, each.pool, each.name)):
        if not each.unreadable:
            by_pool[each.driver, each.pool].append(each)
    return [Pool(_newest(found)) for found in by_pool.values()]


def _newest(slices: list[ResourceSlice]) -> tuple[ResourceSlice, ...]:
    generation = max(each.generation for each in slices)
    return tuple(each for each in slices if each.generation == generation)
