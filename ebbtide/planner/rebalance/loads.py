"""What each node holds once the evictions in flight are over, and how that compares with a profile's thresholds."""

import bisect
from collections import Counter
from collections.abc import Callable, Iterable
from statistics import fmean

from ebbtide.cluster.objects import Node, Pod, Shape
from ebbtide.planner.rebalance.policy import Profile

# Absorbs the rounding of a mean, so that nodes that are all alike are none of them above it.
_ROUNDING = 1e-9


class Load:
    def __init__(self, node: Node, pods: list[Pod]) -> None:
        self.node, self.pods = node, pods
        self.used: Counter[str] = Counter()
        for shape, count in Counter(pod.shape for pod in pods).items():
            self.add(shape, count)

    def add(self, shape: Shape, count: int = 1) -> None:
        self.used["pods"] += count
        for resource, amount in shape.requests.items():
            self.used[resource] += amount * count

    def percent(self, resource: str, extra: int = 0) -> float:
        offered = self.node.allocatable.get(resource, 0)
        return (self.used[resource] + extra) * 100 / offered if offered else 0.0


def asked(pod: Pod, resource: str) -> int:
    return 1 if resource == "pods" else pod.shape.requests.get(resource, 0)


class Band:
    """The percentages below which a node is under-used, and above which it is over-used."""

    def __init__(self, profile: Profile, loads: list[Load]) -> None:
        self.low, self.high = profile.thresholds, profile.targets
        if profile.deviation:
            mean = {resource: fmean(load.percent(resource) for load in loads) for resource in self.low}
            self.low = {resource: max(mean[resource] - span, 0) for resource, span in self.low.items()}
            self.high = {resource: min(mean[resource] + span, 100) for resource, span in self.high.items()}

    def is_under(self, load: Load) -> bool:
        return all(load.percent(resource) <= limit + _ROUNDING for resource, limit in self.low.items())

    def over(self, load: Load) -> list[str]:
        """The resources that are above their targets."""
        return [resource for resource, limit in self.high.items() if load.percent(resource) > limit + _ROUNDING]

    def has_room(self, load: Load, pod: Pod) -> bool:
        # The simulation leaves expendable pods out, and moving a pod should not preempt them.
        return all(
            load.percent(resource, asked(pod, resource)) <= self.high.get(resource, 100) + _ROUNDING
            for resource in (*self.high, "pods", *pod.shape.requests)
        )

    def weight(self, load: Load) -> float:
        return sum(load.percent(resource) for resource in self.high)


class Destinations:
    """The under-used nodes, emptiest first, which is where the scheduler sends a pod unless told otherwise."""

    def __init__(self, loads: Iterable[Load], band: Band) -> None:
        self._weight = band.weight
        self._loads = sorted(loads, key=band.weight)

    def first(self, suits: Callable[[Load], bool]) -> Load | None:
        return next(filter(suits, self._loads), None)

    def add(self, load: Load, pod: Pod) -> None:
        self._loads.remove(load)
        load.add(pod.shape)
        bisect.insort(self._loads, load, key=self._weight)
