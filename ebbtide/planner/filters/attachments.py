"""How many disks each node has attached, and may."""

from collections import Counter, defaultdict
from collections.abc import Collection

from ebbtide.cluster.objects import CsiNode, Disk
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.planner.filters.nodes import NodeIndex, NodeSet


class Attachments:
    def __init__(self, index: NodeIndex, snapshot: Snapshot) -> None:
        """Every node of the snapshot must be in the index by now."""
        self._csi_nodes = {
            number: csi for name, number in index.numbers.items() if (csi := snapshot.csi_nodes.get(name))
        }
        # How many users a disk has on each node. A disk counts once however many they are.
        self._users: dict[Disk, dict[int, int]] = defaultdict(dict)
        self._counts: Counter[tuple[int, str]] = Counter()
        self._full: dict[str, NodeSet] = defaultdict(int)
        # A volume counts until it is detached, which can be well after its pod has gone.
        for attachment in snapshot.attachments:
            volume = snapshot.volumes.get(attachment.volume_name)
            if volume and volume.disk and attachment.node_name in index.numbers:
                self.add((volume.disk,), index.numbers[attachment.node_name])

    def limit(self, number: int, csi_node: CsiNode | None) -> None:
        """Set the limits of a node that has just been added."""
        self._csi_nodes.pop(number, None)
        if csi_node:
            self._csi_nodes[number] = csi_node

    def add(self, disks: Collection[Disk], number: int) -> None:
        for disk in disks:
            users = self._users[disk]
            users[number] = users.get(number, 0) + 1
            if users[number] == 1:
                self._count(number, disk.driver, 1)

    def remove(self, disks: Collection[Disk], number: int) -> None:
        for disk in disks:
            users = self._users[disk]
            users[number] -= 1
            if not users[number]:
                del users[number]
                self._count(number, disk.driver, -1)

    def full_for(self, disks: Collection[Disk]) -> NodeSet:
        """Nodes that certainly can't attach these disks. `complaint` judges the rest."""
        nodes = 0
        for disk in disks:
            nodes |= self._full[disk.driver] & ~sum(1 << number for number in self._users[disk])
        return nodes

    def complaint(self, disks: Collection[Disk], number: int) -> str:
        csi = self._csi_nodes.get(number)
        if csi is None or not disks:
            return ""
        if csi.unreadable:
            return f"its CSINode can't be read ({csi.unreadable})"
        drivers = sorted(disk.driver for disk in disks if number not in self._users[disk])
        for driver in drivers:
            if driver in csi.limits and self._counts[number, driver] + drivers.count(driver) > csi.limits[driver]:
                return f"attach limit of {driver} reached"
        return ""

    def _count(self, number: int, driver: str, change: int) -> None:
        self._counts[number, driver] += change
        csi, count = self._csi_nodes.get(number), self._counts[number, driver]
        if csi and driver in csi.limits:
            is_full = count >= max(csi.limits[driver], 1)
            self._full[driver] = self._full[driver] & ~(1 << number) | is_full << number
