"""Devices as plain numbers, for whatever orders or packs pods before the simulation judges them."""

import math
from collections import Counter
from collections.abc import Container, Iterator

from ebbtide.cluster.devices import Alternative, DeviceId
from ebbtide.cluster.objects import Resources, Shape
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.planner.simulation.filters.device_pools import DevicePools, Selectors
from ebbtide.planner.simulation.nodes import NodeIndex, NodeSet, members

# Kubernetes' own prefix for the devices of a class, counted as a resource.
DEVICE_CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"

Request = tuple[Alternative, ...]


def device_requests(shape: Shape, snapshot: Snapshot) -> Iterator[Request]:
    """Those of all its claims. A shared claim is counted for each of its pods."""
    for entry in shape.resource_claims:
        key = f"{shape.namespace}/{entry.claim or entry.template}"
        if source := snapshot.resource_claims.get(key) if entry.claim else snapshot.claim_templates.get(key):
            yield from source.spec.requests


def _devices_asked(shape: Shape, snapshot: Snapshot) -> Resources:
    """How many devices of each class the pod needs at least. A choice between classes is left out."""
    asked: Counter[str] = Counter()
    for request in device_requests(shape, snapshot):
        if len({each.device_class for each in request}) == 1 and not request[0].admin_access:
            asked[DEVICE_CLASS_PREFIX + request[0].device_class] += min(each.count or 1 for each in request)
    return asked


class DeviceCounts:
    def __init__(self, index: NodeIndex, snapshot: Snapshot, pools: DevicePools, taken: Container[DeviceId]) -> None:
        self._index, self._snapshot, self._pools, self._taken = index, snapshot, pools, taken
        # By the number of each node, as of a version of the index: how many devices pass the selectors.
        self._matching: dict[Selectors, tuple[int, dict[int, int]]] = {}

    def requests(self, shape: Shape) -> Resources:
        """The pod's requests, with its devices among them."""
        return shape.requests | _devices_asked(shape, self._snapshot) if shape.resource_claims else shape.requests

    def free(self, number: int, resource: str) -> int:
        found = self._snapshot.device_classes.get(resource.removeprefix(DEVICE_CLASS_PREFIX))
        devices = self._pools.select(found.selectors, number).devices if found else ()
        return sum(each.id not in self._taken and not each.device.unmodelled for each in devices)

    def suitable_nodes(self, shape: Shape) -> NodeSet:
        """The nodes that have enough devices for each of the pod's requests, whether or not those are free."""
        nodes = self._index.all
        for request in device_requests(shape, self._snapshot):
            enough = {n for each in request for n, count in self._counts(each).items() if count >= (each.count or 1)}
            nodes &= sum(1 << number for number in enough)
        return nodes

    def choice(self, shape: Shape) -> float:
        """How many times the cluster's devices could serve its most particular request."""
        requests = device_requests(shape, self._snapshot)
        return min((sum(map(self._servings, request)) for request in requests), default=math.inf)

    def _servings(self, alternative: Alternative) -> int:
        return sum(count // (alternative.count or count) for count in self._counts(alternative).values() if count)

    def _counts(self, alternative: Alternative) -> dict[int, int]:
        if alternative.device_class not in self._snapshot.device_classes:
            return {}
        selectors, version = self._pools.selectors(alternative), self._index.version
        if self._matching.get(selectors, (None,))[0] != version:
            counts = {n: len(self._pools.select(selectors, n).devices) for n in members(self._pools.equipped())}
            self._matching[selectors] = version, counts
        return self._matching[selectors][1]
