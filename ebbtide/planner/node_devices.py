"""The pools of devices that are local to each node, and how full they are."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from functools import cached_property

from ebbtide.cluster import kinds
from ebbtide.cluster.devices import Allocation, DeviceId, ResourceClaim, ResourceSlice
from ebbtide.cluster.objects import Node, Pod
from ebbtide.cluster.pools import Pool, pools_of
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.planner.reasons import Code, Reason

Slices = tuple[ResourceSlice, ...]


def pools_by_driver(slices: Iterable[ResourceSlice]) -> Counter[str]:
    return Counter(driver for driver, _ in {(each.driver, each.pool) for each in slices})


class NodeDevices:
    """What the snapshot says, whatever the simulation has moved."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._pools: dict[str, list[Pool]] = defaultdict(list)
        self._slices: dict[str, Slices] = {}
        self._doubts: dict[str, Reason] = {}
        # The nodes with a pool that their driver is still publishing.
        self.incomplete: set[str] = set()
        for pool in pools_of(snapshot.slices):
            if not (name := pool.node_name):
                continue
            if not pool.is_complete:
                self.incomplete.add(name)
                first = pool.slices[0]
                what = f"pool {pool.name} of {pool.driver} has {len(pool.slices)} of its {first.slice_count} slices"
                self._doubt(name, first, what)
            elif any(each.devices for each in pool.slices):
                self._pools[name].append(pool)
                self._slices[name] = self.slices(name) + pool.slices
        for each in snapshot.slices:
            if each.unreadable and each.node_name:
                self._doubt(each.node_name, each, f"slice {each.name} can't be read: {each.unreadable}")

    def slices(self, node_name: str) -> Slices:
        """Those of its complete pools."""
        return self._slices.get(node_name, ())

    def doubt(self, node_name: str) -> Reason | None:
        """Why it may have devices besides those."""
        return self._doubts.get(node_name)

    def unseen_use(self, node: Node) -> Reason | None:
        """Why its devices may be busier than its pods and slices show. Nothing runs on an unready node."""
        return self._unseen_uses.get(node.name) if node.ready else None

    def shares(self, node_name: str, counted: Container[str], ignored: Container[str]) -> Iterator[tuple[float, str]]:
        """The allocated share of each of its pools, with the pool's driver. Its pods are given by UID.

        A device that only `ignored` pods use is taken out of the pool. One that no `counted` pod uses is free.
        """
        for pool in self._pools.get(node_name, ()):
            devices = pool.device_ids
            used = overhead = 0
            for claims in filter(None, map(self._holders.get, devices)):
                # A resource claim with no consumer, or with one that is not a pod of this node, holds it all the same.
                consumers = [uid for claim in claims for uid in claim.reserved_for or ("",)]
                users = [uid for uid in consumers if uid in counted or not self._is_on(uid, node_name)]
                if any(uid not in ignored for uid in users):
                    used += 1
                elif users:
                    overhead += 1
            yield used / (len(devices) - overhead) if used else 0.0, pool.driver

    def _doubt(self, node_name: str, about: ResourceSlice, what: str) -> None:
        message = f"its utilization is unknown, because {what}"
        self._doubts[node_name] = Reason(Code.UNREADABLE, message, f"ResourceSlice {about.name}")

    @cached_property
    def _holders(self) -> dict[DeviceId, list[ResourceClaim]]:
        holders = defaultdict(list)
        for claim in self._snapshot.resource_claims.values():
            for device in claim.allocation.devices if claim.allocation else ():
                holders[device].append(claim)
        return holders

    @cached_property
    def _unseen_uses(self) -> dict[str, Reason]:
        found = {}
        published = {(each.driver, each.pool) for each in self._snapshot.slices}
        for claim in self._snapshot.resource_claims.values():
            if not claim.allocation or not claim.allocation.devices:
                continue
            pods = [self._pods.get(uid) for uid in claim.reserved_for]
            withdrawn = [driver for driver, pool, _ in claim.allocation.devices if (driver, pool) not in published]
            if any(pod is None for pod in pods):
                what = "for a consumer that is not a known pod"
            elif withdrawn and kinds.RESOURCE_SLICE in self._snapshot.known and any(map(_is_at_work, pods)):
                what = f"from a pool that {withdrawn[0]} no longer publishes"
            else:
                continue
            message = f"its utilization is unknown, because resource claim {claim.key} holds devices there {what}"
            found[_node_of(claim.allocation)] = Reason(Code.UNREADABLE, message, f"ResourceClaim {claim.key}")
        return found

    def _is_on(self, uid: str, node_name: str) -> bool:
        return uid in self._pods and self._pods[uid].node_name == node_name

    @cached_property
    def _pods(self) -> dict[str, Pod]:
        return {pod.uid: pod for pod in self._snapshot.pods if pod.shape.resource_claims and pod.uid}


def _is_at_work(pod: Pod | None) -> bool:
    return pod is not None and pod.deleted is None and not pod.finished and not pod.shape.is_daemon


def _node_of(allocation: Allocation) -> str:
    """Empty unless its devices are local to a node."""
    rules = (rule for term in allocation.node_selector or () for rule in term.fields)
    return next((name for rule in rules if rule.operator == "In" for name in rule.values), "")
