"""What the search knows of a pod: its requests, and how many of its workload's pods may share a node.

The search takes time for each different size, so in a large cluster it is told less. The simulation still checks all.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Shape
from ebbtide.cluster.selectors import matches
from ebbtide.planner.context import PodSizes
from ebbtide.planner.cost.fleet import Amounts, amounts_asked, resources_of
from ebbtide.planner.simulation.device_counts import DeviceCounts

# With more different requests than this, as under a vertical autoscaler, those that begin alike count as one.
_MOST_REQUESTS = 200
_BINARY_DIGITS = (64, 6, 5, 4, 3, 2)
# Small pods then count as their mean and this much more, since a node has many. Large ones count as their largest.
_SAFETY, _LARGE = 1.01, 0.25
# With more limits than this, those of the workloads that have a pod on few nodes are met afterwards, pod by pod.
_MOST_LIMITS, _NODES_A_POD = 100, 20


class SearchSizes:
    """By shape."""

    def __init__(self, pods: Counter[Shape], sizes: PodSizes, devices: DeviceCounts, nodes: int) -> None:
        requests = {shape: devices.requests(shape) for shape in pods}
        self.resources = resources_of(requests.values())
        exact = {shape: amounts_asked(asked, self.resources) for shape, asked in requests.items()}
        self.requests = _merged(exact, pods, sizes)
        numbers: dict[Hashable, int] = {}
        found = ((shape, limit) for shape in pods if (limit := _limit_per_node(shape)))
        # `PodSize.workload` and `most_per_node`.
        self.limits = {shape: (numbers.setdefault(key, len(numbers) + 1), most) for shape, (key, most) in found}
        are_few = len(numbers) <= _MOST_LIMITS
        self.searched_limits = {s: each for s, each in self.limits.items() if are_few or pods[s] * _NODES_A_POD > nodes}


def _limit_per_node(shape: Shape) -> tuple[Hashable, int] | None:
    """What keeps such pods off each other's node, and how many it lets share one."""
    if shape.host_ports:
        return shape.host_ports[0], 1
    for term in shape.anti_affinity:
        if term.topology_key == keys.HOSTNAME and matches(term.selector, shape.labels):
            return (shape.namespace, term.selector), 1
    # An emptied node still counts as a domain, so no other may have more than the skew.
    for spread in shape.spread:
        if spread.topology_key == keys.HOSTNAME and matches(spread.selector, shape.labels):
            return (shape.namespace, spread.selector), spread.max_skew
    return None


def _merged(exact: dict[Shape, Amounts], pods: Counter[Shape], sizes: PodSizes) -> dict[Shape, Amounts]:
    distinct = set(exact.values())
    for digits in _BINARY_DIGITS:
        cells = {amounts: tuple(_leading(amount, digits) for amount in amounts) for amounts in distinct}
        if len(set(cells.values())) <= _MOST_REQUESTS:
            break
    members = defaultdict(list)
    for shape, amounts in exact.items():
        members[cells[amounts]].append(shape)
    merged: dict[Shape, Amounts] = {}
    for shapes in members.values():
        columns, counts = list(zip(*map(exact.__getitem__, shapes), strict=True)), [pods[shape] for shape in shapes]
        means = (sum(map(int.__mul__, column, counts)) * _SAFETY / sum(counts) for column in columns)
        most = tuple(map(max, columns))
        is_large = sizes[shapes[0]] > _LARGE
        merged |= dict.fromkeys(shapes, most if is_large else tuple(map(min, most, map(round, means))))
    return merged


def _leading(amount: int, digits: int) -> int:
    dropped = max(amount.bit_length() - digits, 0)
    return amount >> dropped << dropped
