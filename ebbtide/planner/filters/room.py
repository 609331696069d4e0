"""Whether a node has the resources that a pod asks for.

All of a node's free resources are lanes of one integer. Placing a pod is then one subtraction, and testing it is one
addition: each lane gets a high bit to borrow from, and still has that bit only if there was enough.
"""

from ebbtide.cluster.objects import Resources
from ebbtide.planner.filters.nodes import NodeIndex, NodeSet

# Wide enough for 65,536 requests of the largest quantity on one node.
_LANE = 80
_HIGH = 1 << (_LANE - 1)


class Demand:
    """One size of pod, and the nodes already found too full for it."""

    __slots__ = ("guard", "hopeful", "packed", "probe", "read", "requests")

    def __init__(self, requests: Resources, packed: int, probe: int, guard: int, read: int) -> None:
        self.requests, self.packed, self.probe, self.guard = requests, packed, probe, guard
        self.hopeful: NodeSet = -1
        # How much of the list of freed nodes `hopeful` accounts for.
        self.read = read


class Room:
    def __init__(self, index: NodeIndex) -> None:
        self._index = index
        self.free: list[int] = []
        # Nodes that have gained room since the last search.
        self.gained: NodeSet = 0
        self._gains: list[NodeSet] = []
        self._shifts: dict[str, int] = {}
        self._highs = 0
        self._demands: dict[tuple[tuple[str, int], ...], Demand] = {}

    def push(self, allocatable: Resources) -> None:
        self.gained |= 1 << len(self.free)
        self.free.append(sum(allocatable.get(name, 0) << shift for name, shift in self._shifts.items()))

    def demand(self, requests: Resources) -> Demand:
        key = tuple(requests.items())
        if key not in self._demands:
            asked = {name: amount for name, amount in requests.items() if amount} | {"pods": 1}
            packed = sum(amount << self._shift(name) for name, amount in asked.items())
            # A node that is overcommitted on one resource still takes a pod that does not ask for it.
            guard = sum(_HIGH << self._shifts[name] for name in asked)
            self._demands[key] = Demand(asked, packed, self._highs - packed, guard, len(self._gains))
        return self._demands[key]

    def _shift(self, name: str) -> int:
        if name not in self._shifts:
            shift = self._shifts[name] = len(self._shifts) * _LANE
            self._highs |= _HIGH << shift
            for number, node in enumerate(self._index.nodes):
                self.free[number] += node.allocatable.get(name, 0) << shift
        return self._shifts[name]

    def left(self, number: int, name: str) -> int:
        """How much of a resource is free; negative if the node is overcommitted."""
        shift = self._shift(name)
        return ((self.free[number] + self._highs) >> shift) % (1 << _LANE) - _HIGH

    def used(self, number: int) -> Resources:
        allocatable = self._index.nodes[number].allocatable
        amounts = {name: allocatable.get(name, 0) - self.left(number, name) for name in self._shifts}
        return {name: amount for name, amount in amounts.items() if amount}

    def has(self, number: int, demand: Demand, reserved: int = 0) -> bool:
        return (self.free[number] - reserved + demand.probe) & demand.guard == demand.guard

    def having(self, numbers: list[int], demand: Demand) -> list[int]:
        free, probe, guard = self.free, demand.probe, demand.guard
        return [number for number in numbers if (free[number] + probe) & guard == guard]

    def first(self, demand: Demand, nodes: NodeSet) -> int:
        """The lowest-numbered of these nodes that has room, or -1. No search passes a full node twice."""
        gains = self._gains
        if self.gained:
            gains.append(self.gained)
            self.gained = 0
        if demand.read < len(gains):
            for gained in gains[demand.read :]:
                demand.hopeful |= gained
            demand.read = len(gains)
        free, probe, guard = self.free, demand.probe, demand.guard
        if demand.hopeful < 0:
            # From here on `push` reports each new node as a gain. A positive set is much quicker to combine.
            demand.hopeful = self._index.all
        nodes &= demand.hopeful
        while nodes:
            start = end = (nodes ^ (nodes - 1)).bit_length() - 1
            if (free[start] + probe) & guard == guard:
                return start
            for end in range(start + 1, min(start + 256, len(free))):
                if (free[end] + probe) & guard == guard:
                    break
            else:
                end += 1
            demand.hopeful &= ~((1 << end) - (1 << start))
            nodes &= demand.hopeful
        return -1
