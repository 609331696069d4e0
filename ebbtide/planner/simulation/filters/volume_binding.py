"""Gives each unbound PVC a spare volume, or the room for a new one, once its pod has a node."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Pvc, StorageCapacity, Volume
from ebbtide.cluster.selectors import SelectorIndex, matches
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.planner.simulation.nodes import NodeIndex, NodeSet

_NO_PROVISIONER = ("", "kubernetes.io/no-provisioner")


@dataclass
class _Binding:
    """An unbound PVC that placed pods use."""

    node: int
    # Empty if a new volume would be made.
    volume: str
    # The key of the CSIStorageCapacity that a new volume would use up.
    capacity: str = ""
    users: int = 0


class VolumeBinder:
    def __init__(self, index: NodeIndex, snapshot: Snapshot) -> None:
        self._index, self._snapshot = index, snapshot
        self._bindings: dict[str, _Binding] = {}
        # The names of the volumes in those.
        self._taken: Counter[str] = Counter()
        self._capacity_used: Counter[str] = Counter()
        # By number, for added nodes only: the storage that its template says it has.
        self._brought: dict[int, Sequence[StorageCapacity]] = {}
        # By node number and storage class.
        self._capacities: dict[int, dict[str, list[StorageCapacity]]] = defaultdict(dict)
        self._spare_on: dict[int, dict[str, list[Volume]]] = defaultdict(dict)
        self._widths: dict[str, int] = {}
        # For each kind of claim, the nodes that were found to have no volume for it, and have gained none since.
        self._exhausted: dict[Hashable, NodeSet] = {}
        # By the key of a capacity: the nodes that are known to draw on it.
        self._drawing_on: dict[str, NodeSet] = defaultdict(int)
        self._reported: dict[str, SelectorIndex[StorageCapacity]] = defaultdict(SelectorIndex)
        for capacity in snapshot.capacities:
            self._reported[capacity.storage_class].add(capacity.nodes, capacity)
        self._spare: dict[str, SelectorIndex[Volume]] = {}
        self._set_aside: dict[str, Volume] = {}
        for volume in sorted(snapshot.volumes.values(), key=_smallest_first):
            if volume.pvc:
                self._set_aside[volume.pvc] = volume
            elif volume.available:
                spare = self._spare.setdefault(volume.storage_class, SelectorIndex())
                for labels in [()] if volume.node_affinity is None else (term.labels for term in volume.node_affinity):
                    spare.add(labels, volume)

    def possible_nodes(self, pvc: Pvc) -> NodeSet:
        """All the nodes on which the claim can get a volume, and perhaps others."""
        index = self._index
        if pvc.key in self._bindings or pvc.key in self._set_aside:
            return index.all
        if pvc.selected_node:
            return 1 << index.numbers[pvc.selected_node] if pvc.selected_node in index.numbers else 0
        nodes = index.all if pvc.storage_class in self._spare else self._provisioned_on(pvc.storage_class)
        return nodes & ~self._exhausted.get(_kind(pvc), 0)

    def unserved(self, pvcs: list[Pvc], number: int, *, together: bool) -> Pvc | None:
        """The first claim that gets no volume on a node. With `together`, there must be room for all new ones."""
        chosen = self._choose_volumes(pvcs, number)
        own: Counter[str] = Counter()
        for pvc in pvcs:
            if pvc.key not in chosen and not self._can_provision(pvc, number, own if together else Counter()):
                self._note_if_exhausted(pvc, number)
                return pvc
        return None

    def bind(self, pvcs: list[Pvc], number: int, *, is_home: bool) -> None:
        """`is_home` says that the pod really runs on that node, so that the reported capacity accounts for it."""
        chosen = self._choose_volumes(pvcs, number)
        for pvc in pvcs:
            if pvc.key not in self._bindings:
                binding = self._bindings[pvc.key] = _Binding(number, chosen.get(pvc.key, ""))
                if binding.volume:
                    self._taken[binding.volume] += 1
                elif not is_home and (capacity := self._capacity_for(pvc, number, Counter())):
                    binding.capacity = capacity.key
                    self._capacity_used[capacity.key] += pvc.size
            self._bindings[pvc.key].users += 1

    def release(self, pvcs: list[Pvc]) -> None:
        for pvc in pvcs:
            binding = self._bindings[pvc.key]
            binding.users -= 1
            if binding.users:
                continue
            del self._bindings[pvc.key]
            if binding.volume:
                self._taken[binding.volume] -= 1
                self._replenish(self._reach(self._snapshot.volumes[binding.volume]))
            elif binding.capacity:
                self._capacity_used[binding.capacity] -= pvc.size
                self._replenish(self._drawing_on[binding.capacity])

    def equip(self, number: int, storage: Sequence[StorageCapacity]) -> None:
        """Says what an added node has on its own disks. Its number may have been another node's."""
        self._brought[number] = storage
        self._capacities.pop(number, None)
        self._spare_on.pop(number, None)
        self._replenish(1 << number)

    def _note_if_exhausted(self, pvc: Pvc, number: int) -> None:
        """Only what would hold for any claim of its kind, whatever else that one's pod mounts."""
        if pvc.key in self._bindings or pvc.key in self._set_aside or pvc.selected_node:
            return
        if not self._choose_volumes([pvc], number) and not self._can_provision(pvc, number, Counter()):
            self._exhausted[_kind(pvc)] = self._exhausted.get(_kind(pvc), 0) | 1 << number

    def _replenish(self, nodes: NodeSet) -> None:
        self._exhausted = {kind: rest for kind, known in self._exhausted.items() if (rest := known & ~nodes)}

    def _reach(self, volume: Volume) -> NodeSet:
        return self._index.all if volume.node_affinity is None else self._index.matching_any(volume.node_affinity)

    def _provisioned_on(self, name: str) -> NodeSet:
        storage_class = self._snapshot.storage_classes[name]
        if storage_class.provisioner in _NO_PROVISIONER:
            return 0
        allowed = storage_class.allowed_topologies
        return self._index.matching_any(allowed) if allowed else self._index.all

    def _choose_volumes(self, pvcs: list[Pvc], number: int) -> dict[str, str]:
        """The existing volume that each unbound PVC would take on a node. Small PVCs choose first."""
        chosen: dict[str, str] = {}
        for pvc in sorted(pvcs, key=lambda pvc: pvc.size):
            offered: Iterable[Volume]
            if binding := self._bindings.get(pvc.key):
                offered = [self._snapshot.volumes[binding.volume]] if binding.volume else []
            elif pvc.selected_node:
                offered = []
            elif (own := self._set_aside.get(pvc.key)) and own.size >= pvc.size:
                offered = [own]
            else:
                unused = (each for each in self._spare_near(pvc.storage_class, number) if not self._taken[each.name])
                offered = (each for each in unused if each.name not in chosen.values() and _suits(each, pvc))
            if volume := next((each for each in offered if self._reach(each) >> number & 1), None):
                chosen[pvc.key] = volume.name
        return chosen

    def _spare_near(self, storage_class: str, number: int) -> list[Volume]:
        """The spare volumes that a node's labels allow, taken or not."""
        if storage_class not in self._spare:
            return []
        known = self._spare_on[number]
        if storage_class not in known:
            found = self._spare[storage_class].matching(self._index.nodes[number].labels)
            # Of equal ones the scheduler takes any, so assume the one that other nodes would miss most.
            known[storage_class] = sorted(found, key=lambda each: (each.size, -self._width(each), each.name))
        return known[storage_class]

    def _width(self, volume: Volume) -> int:
        """How many nodes reach it."""
        if volume.name not in self._widths:
            self._widths[volume.name] = self._reach(volume).bit_count()
        return self._widths[volume.name]

    def _can_provision(self, pvc: Pvc, number: int, own: Counter[str]) -> bool:
        """`own` is the capacity that the pod's other new volumes take, and is added to."""
        node, storage_class = self._index.nodes[number], self._snapshot.storage_classes[pvc.storage_class]
        binding = self._bindings.get(pvc.key)
        if pvc.selected_node not in ("", node.name) or (binding and (binding.volume or binding.node != number)):
            return False
        if not self._provisioned_on(pvc.storage_class) >> number & 1:
            return False
        driver = self._snapshot.csi_drivers.get(storage_class.provisioner)
        if driver is None or not pvc.size or not (driver.reports_capacity or driver.unreadable):
            return True
        if binding and binding.capacity:
            return True
        if capacity := self._capacity_for(pvc, number, own):
            own[capacity.key] += pvc.size
        return capacity is not None

    def _capacity_for(self, pvc: Pvc, number: int, own: Counter[str]) -> StorageCapacity | None:
        """The scheduler judges each PVC alone, but a volume that it has no room for is then never made."""
        known = self._capacities[number]
        if pvc.storage_class not in known:
            known[pvc.storage_class] = self._find_capacities(pvc.storage_class, number)
            for capacity in known[pvc.storage_class]:
                self._drawing_on[capacity.key] |= 1 << number
        for capacity in known[pvc.storage_class]:
            used = self._capacity_used[capacity.key] + own[capacity.key]
            has_room = not used or capacity.total is None or used + pvc.size <= capacity.total
            if has_room and capacity.largest_volume >= pvc.size:
                return capacity
        return None

    def _find_capacities(self, storage_class: str, number: int) -> list[StorageCapacity]:
        labels, of_class = self._index.nodes[number].labels, self._reported[storage_class]
        reported = of_class.matching(labels)
        if number not in self._brought:
            return reported
        as_template = labels | {keys.TEMPLATE_NODE: "true"}
        promised = [each for each in of_class.matching(as_template) if not matches(each.nodes, labels)]
        if not reported and not promised:
            promised = [each for each in self._brought[number] if each.storage_class == storage_class]
        # Each new node has all of it, so each gets a key of its own to be charged under.
        return reported + [replace(each, name=f"{each.name} on node {number}") for each in promised]


def _suits(volume: Volume, pvc: Pvc) -> bool:
    has_modes = volume.volume_mode == pvc.volume_mode and set(pvc.access_modes) <= set(volume.access_modes)
    return has_modes and volume.size >= pvc.size and matches(pvc.selector, volume.labels)


def _kind(pvc: Pvc) -> Hashable:
    return pvc.storage_class, pvc.size, pvc.access_modes, pvc.volume_mode, pvc.selector


def _smallest_first(volume: Volume) -> tuple[int, str]:
    return volume.size, volume.name
