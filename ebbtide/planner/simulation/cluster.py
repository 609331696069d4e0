"""The placement simulation that scale-down, scale-up and rebalancing share. It agrees with kube-scheduler's filters.

Nodes are named. Pods are told apart by identity, and are never changed: where a pod is, only the simulation knows.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_
from typing import Literal

from ebbtide.cluster import keys
from ebbtide.cluster.devices import ResourceSlice
from ebbtide.cluster.objects import Node, Pod, Shape, StorageCapacity
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.planner.simulation.buffer_pods import BufferPod
from ebbtide.planner.simulation.device_counts import DEVICE_CLASS_PREFIX
from ebbtide.planner.simulation.filters.attach_limits import AttachLimitFilter
from ebbtide.planner.simulation.filters.base import Filter
from ebbtide.planner.simulation.filters.devices import DeviceFilter
from ebbtide.planner.simulation.filters.node_affinity import EligibleNodes, NodeAffinityFilter
from ebbtide.planner.simulation.filters.pod_affinity import AwaitedPod, Cohort, PodAffinityFilter
from ebbtide.planner.simulation.filters.resources import Demand, ResourceFilter
from ebbtide.planner.simulation.filters.volumes import VolumeFilter
from ebbtide.planner.simulation.nodes import NodeIndex, NodeSet, members

# Names, or what `Simulation.node_set` made of them. None is every node.
Among = NodeSet | Iterable[str] | None
# By the id of a pod: the node that has been chosen for it.
Homes = dict[int, str]
_Change = Literal["toggled", "added"]


def _may_wait_for_others(shape: Shape) -> bool:
    """Whether placing other pods can open a node to this one."""
    return bool(shape.affinity or shape.spread)


@dataclass(slots=True)
class _Profile:
    """What has been worked out for pods that are alike, so that most of them need not go through the filters."""

    filters: list[Filter]
    cohort: Cohort
    demand: Demand
    eligible: EligibleNodes
    # No filter applies but those that apply to every pod.
    is_plain: bool
    # Moreover, `eligible` and `demand` alone decide where it fits, as of this version of the pod affinity filter.
    is_simple: bool = False
    version: int = -1


class Simulation:
    """A cluster in which pods can be moved, and nodes tainted or added, and all of it rolled back."""

    def __init__(
        self, snapshot: Snapshot, nodes: Iterable[Node] | None = None, expendable: Callable[[Pod], bool] | None = None
    ) -> None:
        """Start with every unfinished pod on its node, but for the expendable ones, which others may preempt.

        `nodes` replaces those of the snapshot. `find` prefers nodes in the order given, and added nodes last.
        A node that is unready, unreadable or being deleted takes no pods, nor does one with an unreadable pod.
        """
        self._snapshot = snapshot
        self._index = NodeIndex()
        # Those that headroom's phase has placed.
        self.buffer_pods: list[BufferPod] = []
        self._profiles: dict[Hashable, _Profile] = {}
        # By id: the node's number, or -1, for each pod that may not be where the snapshot has it.
        self._moved: dict[int, int] = {}
        # The pods that have ever been moved to each node.
        self._arrivals: list[list[Pod]] = []
        self._unusable: NodeSet = 0
        self._open: NodeSet = 0
        # A pod and the number of the node that it was on, or a change to a node and its number.
        self._trail: list[tuple[Pod | _Change, int]] = []
        for node in snapshot.nodes if nodes is None else nodes:
            self._push(node)
        index = self._index
        self._node_affinity, self._resources = NodeAffinityFilter(index), ResourceFilter(index)
        self._pod_affinity = PodAffinityFilter(index, snapshot, self._node_affinity, self._number_of)
        volumes = self._volumes = VolumeFilter(index, snapshot)
        attach_limits = AttachLimitFilter(index, snapshot, lambda pod: volumes.needs(pod).disks)
        self._devices = DeviceFilter(index, snapshot, self._node_affinity)
        self.device_counts = self._devices.counts
        # In kube-scheduler's order, which decides the complaint that a node is reported under.
        self._filters: list[Filter] = [
            self._node_affinity,
            self._resources,
            attach_limits,
            volumes,
            self._pod_affinity,
            self._devices,
        ]
        self._load(expendable)

    # Looking

    def node(self, name: str) -> Node:
        return self._index.nodes[self._index.numbers[name]]

    def pods_on(self, name: str) -> list[Pod]:
        number = self._index.numbers[name]
        pods = {id(pod): pod for pod in (*self._bound.get(name, ()), *self._arrivals[number])}
        return [pod for pod in pods.values() if self._number_of(pod) == number]

    def where(self, pod: Pod) -> str | None:
        number = self._number_of(pod)
        return self._index.nodes[number].name if number >= 0 else None

    def free(self, name: str, resource: str) -> int:
        """Negative if the node is overcommitted. The resource may be one that `DeviceCounts.requests` gives."""
        if resource.startswith(DEVICE_CLASS_PREFIX):
            return self.device_counts.free(self._index.numbers[name], resource)
        return self._resources.left(self._index.numbers[name], resource)

    def node_set(self, names: Iterable[str]) -> NodeSet:
        """These nodes in the form that `among` takes fastest. Sets combine with ``|``, ``&`` and ``& ~``."""
        return reduce(or_, (1 << self._index.numbers[name] for name in names), 0)

    def number(self, name: str) -> int:
        """The node's bit in a `NodeSet`."""
        return self._index.numbers[name]

    def names(self, nodes: NodeSet) -> list[str]:
        return [self._index.nodes[number].name for number in members(nodes & self._index.all)]

    def zones(self) -> dict[str, NodeSet]:
        """The nodes of each zone, as `Node.zone` names it."""
        current, old = (self._index.topology(key) for key in keys.ZONES)
        found = dict(current.domains)
        for zone, nodes in old.domains.items():
            found[zone] = found.get(zone, 0) | (nodes & ~current.labelled)
        return {zone: nodes for zone, nodes in found.items() if zone and nodes}

    # Asking. A pod that is on a node gets in its own way, so `unplace` it first.

    def find(self, pod: Pod, among: Among = None) -> str | None:
        """The first node that the pod fits on."""
        number = self._first(pod, self._prepared(pod), self._open & self._as_set(among))
        return self._index.nodes[number].name if number >= 0 else None

    def fits(self, pod: Pod, name: str) -> bool:
        return self._fits(pod, self._profile(pod), self._index.numbers[name])

    def has_room(self, pod: Pod, name: str) -> bool:
        return self._resources.has(self._index.numbers[name], self._profile(pod).demand)

    def has_devices(self, pod: Pod, name: str) -> bool:
        number = self._index.numbers[name]
        return bool(self._devices.allowed(pod, 1 << number)) and not self._devices.complaint(pod, number)

    def topology_keys(self, pod: Pod) -> set[str]:
        """The node labels by which other pods can let this one in, or keep it out."""
        return {key for rule in self._pod_affinity.rules(pod) for key in rule.topology_keys}

    def bars_copies(self, pod: Pod, name: str, own_labels: Iterable[str]) -> bool:
        """Whether other pods keep this one off a node, and off any copy that differs in hostname and `own_labels`."""
        rules, number, own = self._pod_affinity.rules(pod), self._index.numbers[name], {keys.HOSTNAME, *own_labels}
        wide = (rule for rule in rules if rule.topology_keys and own.isdisjoint(rule.topology_keys))
        return any(not rule.allowed() >> number & 1 for rule in wide)

    def eligible_nodes(self, pod: Pod) -> NodeSet:
        """The schedulable nodes that the pod's selector, node affinity and tolerations allow."""
        return self._profile(pod).eligible.allowed() & self._open

    def is_eligible(self, pod: Pod, name: str) -> bool:
        return bool(self.eligible_nodes(pod) >> self._index.numbers[name] & 1)

    def eligible_for_any(self, pods: Iterable[Pod]) -> NodeSet:
        return reduce(or_, map(self.eligible_nodes, pods), 0)

    def why_not(self, pod: Pod, name: str) -> str:
        """The first thing that keeps the pod off the node, such as "not enough cpu"; empty if it fits."""
        number, profile = self._index.numbers[name], self._profile(pod)
        for refused, complaint in self._refusals(pod, 1 << number):
            if refused >> number & 1:
                return complaint
        return self._resources.lack(number, profile.demand) or _complaint(pod, profile, number)

    def refusals(self, pod: Pod, among: Among = None, *, itemize: bool = True) -> dict[str, int]:
        """How many nodes each complaint keeps the pod off. A node counts once, under its first.

        For a pod that is known to fit nowhere, leaving out `itemize` saves a pass over the nodes that lack room.
        """
        nodes = self._as_set(among)
        found: Counter[str] = Counter()
        profile, resources = self._profile(pod), self._resources
        for refused, complaint in self._refusals(pod, nodes):
            if nodes & refused:
                found[complaint] += (nodes & refused).bit_count()
                nodes &= ~refused
        if nodes and not itemize:
            extras = "devices" if pod.shape.resource_claims else "volumes" if pod.pvcs else ""
            return {**found, f"no room for it or its {extras}" if extras else "not enough room": nodes.bit_count()}
        numbers = list(members(nodes))
        for complaint, single in resources.parts(profile.demand):
            roomy = resources.having(numbers, single)
            found[complaint] += len(numbers) - len(roomy)
            numbers = roomy
        found.update(_complaint(pod, profile, number) for number in numbers)
        return {complaint: count for complaint, count in found.items() if complaint and count}

    def unmodelled(self, pod: Pod) -> Sequence[str]:
        """What the pod's placement depends on that `find` can't judge, and so leaves out of its answer."""
        if (profile := self._profile(pod)).is_plain:
            return pod.shape.unmodelled
        return [*pod.shape.unmodelled, *(what for each in profile.filters for what in each.unmodelled(pod))]

    # Changing

    def place(self, pod: Pod, name: str) -> None:
        """Put a pod on a node, whether or not it fits."""
        self._trail.append((pod, self._relocate(pod, self._index.numbers[name])))

    def unplace(self, pod: Pod) -> None:
        """Take a pod off its node, if it is on one."""
        self._trail.append((pod, self._relocate(pod, -1)))

    def lift_buffer_pods(self) -> None:
        """Shows the cluster as the scheduler sees it."""
        for pod in self.buffer_pods:
            self.unplace(pod)

    def postpone(self, name: str) -> None:
        """Let the unbound pods that were put on a node keep other pods away, and do nothing else for them."""
        for pod in self.pods_on(name):
            if not pod.node_name:
                self.unplace(pod)
                self.place(AwaitedPod(name=pod.name, shape=pod.shape, pvcs=pod.pvcs), name)

    def move(
        self,
        pods: Sequence[Pod],
        among: Among = None,
        *,
        give_up: bool = False,
        together: bool = False,
        homes: Homes | None = None,
    ) -> tuple[list[tuple[Pod, str]], list[Pod]]:
        """Put each pod, which is nowhere or on a tainted node, on the first node that it fits, as if all left at once.

        Returns the pods that were placed, with their nodes, and those that fit nowhere. With `give_up` it stops at the
        first of those, and the caller should roll back. With `together` a pod follows the one before it if it can,
        which is several times faster and leaves slightly larger gaps. A pod tries its node in `homes` first.
        """
        waiting = list(zip(pods, self._prepared_together(pods), strict=True))
        # A pod that no rule counts can leave when its turn comes, which makes giving up cheap.
        for pod, profile in waiting:
            if profile.cohort.counters or not profile.is_plain or pod.deleted is not None:
                self.unplace(pod)
        nodes = self._open & self._as_set(among)
        placed: list[tuple[Pod, str]] = []
        if homes:
            waiting = list(self._place_at_homes(waiting, homes, placed))
        while True:
            left = []
            for pod, profile in self._place_all(waiting, nodes, placed, together=together):
                if give_up and not _may_wait_for_others(pod.shape):
                    return placed, [pod]
                left.append((pod, profile))
            if len(left) == len(waiting) or not any(_may_wait_for_others(pod.shape) for pod, _ in left):
                return placed, [pod for pod, _ in left]
            waiting = left

    def taint(self, name: str) -> None:
        """Taint a node for deletion. It takes no pod whatever that tolerates, and still counts as a topology domain."""
        if not self._index.deleting >> (number := self._index.numbers[name]) & 1:
            self._toggle(number)
            self._trail.append(("toggled", number))

    def untaint(self, name: str) -> None:
        if self._index.deleting >> (number := self._index.numbers[name]) & 1:
            self._toggle(number)
            self._trail.append(("toggled", number))

    def add_node(
        self,
        node: Node,
        daemons: Iterable[Shape] = (),
        like: str = "",
        storage: Sequence[StorageCapacity] = (),
        slices: Sequence[ResourceSlice] = (),
    ) -> None:
        """Add a made-up node, with a pod of each daemon shape that its labels and taints admit.

        It needs a name and a hostname label of its own. It has the attach limits of the node called `like`,
        and copies of the devices in `slices`.
        """
        number = self._push(node)
        self._trail.append(("added", number))
        for each in self._filters:
            each.add_node(number, like)
        self._volumes.equip(number, storage)
        self._devices.equip(number, slices)
        for shape in daemons:
            pod = Pod(name=f"{shape.owner.name if shape.owner else 'static'}-{node.name}", shape=shape)
            if self._profile(pod).eligible.allowed() >> number & 1:
                self.place(pod, node.name)

    def checkpoint(self) -> int:
        """A mark to roll back to. It costs nothing, and needs no releasing."""
        return len(self._trail)

    def rollback(self, checkpoint: int) -> None:
        """Undo every change since a checkpoint, at about the cost of making them."""
        while len(self._trail) > checkpoint:
            what, number = self._trail.pop()
            if isinstance(what, Pod):
                self._relocate(what, number)
            elif what == "toggled":
                self._toggle(number)
            else:
                self._pop()

    @cached_property
    def _bound(self) -> dict[str, list[Pod]]:
        by_node = defaultdict(list)
        for pod in self._snapshot.pods:
            by_node[pod.node_name].append(pod)
        return by_node

    def _refusals(self, pod: Pod, nodes: NodeSet) -> Iterator[tuple[NodeSet, str]]:
        """The sets of nodes that are ruled out whatever room they have, each with why. It may omit all but `nodes`."""
        profile = self._prepared(pod)
        if nodes & ~self._open:
            yield self._index.deleting, "being removed"
            yield self._unusable, "not ready, or not readable"
        if nodes & ~profile.eligible.allowed():
            yield from self._node_affinity.refusals(pod)
        for each in () if profile.is_simple else profile.filters:
            if each is not self._node_affinity:
                yield from each.refusals(pod)
        if pod.shape.unreadable:
            yield -1, "the pod can't be read"

    def _push(self, node: Node) -> int:
        number = self._index.push(node)
        self._arrivals.append([])
        if node.ready and not node.unreadable and not node.deleting:
            self._open |= 1 << number
        else:
            self._unusable |= 1 << number
        return number

    def _pop(self) -> None:
        self._index.pop()
        self._arrivals.pop()
        self._open &= self._index.all
        self._unusable &= self._index.all

    def _load(self, expendable: Callable[[Pod], bool] | None) -> None:
        numbers, free = self._index.numbers, self._resources.free
        for pod in self._snapshot.pods:
            shape, profile, number = pod.shape, self._profile(pod), numbers.get(pod.node_name)
            if number is None:
                continue
            profile.cohort.pods.append(pod)
            if pod.phase in ("Succeeded", "Failed"):
                self._moved[id(pod)] = -1
                continue
            if shape.unreadable:
                self._unusable |= 1 << number
                self._open &= ~self._unusable
            if shape.priority is not None and expendable and expendable(pod):
                self._moved[id(pod)] = -1
                self._resources.preemptible[number] += profile.demand.packed
                profile.cohort.preemptible_on |= 1 << number
            elif profile.is_plain:
                free[number] -= profile.demand.packed
            else:
                for each in profile.filters:
                    each.move(pod, -1, number)

    def _profile(self, pod: Pod) -> _Profile:
        shape = pod.shape
        key = shape if pod.deleted is None and not pod.pvcs else (shape, type(pod), pod.deleted is None, not pod.pvcs)
        if (profile := self._profiles.get(key)) is None:
            filters = [each for each in self._filters if each.applies_to(pod)]
            is_plain = filters == [self._node_affinity, self._resources, self._pod_affinity]
            cohort, demand = self._pod_affinity.cohort(pod), self._resources.demand_of(shape)
            eligible = self._node_affinity.eligible(shape)
            profile = self._profiles[key] = _Profile(filters, cohort, demand, eligible, is_plain)
        return profile

    def _prepared(self, pod: Pod) -> _Profile:
        profile = self._profile(pod)
        if profile.version != self._pod_affinity.version:
            profile.version, has_rules = self._pod_affinity.version, self._pod_affinity.rules(pod)
            profile.is_simple = profile.is_plain and pod.shape.preempts and not (has_rules or pod.shape.unreadable)
        return profile

    def _prepared_together(self, pods: Sequence[Pod]) -> list[_Profile]:
        version, profiles = self._pod_affinity.version, [self._prepared(pod) for pod in pods]
        # A new anti-affinity among them bears on the rules of those that came before it.
        return profiles if version == self._pod_affinity.version else self._prepared_together(pods)

    def _number_of(self, pod: Pod) -> int:
        number = self._moved.get(id(pod))
        return self._index.numbers.get(pod.node_name, -1) if number is None else number

    def _relocate(self, pod: Pod, number: int, profile: _Profile | None = None) -> int:
        """Returns where the pod was."""
        profile, old = profile or self._profile(pod), self._number_of(pod)
        if old < 0 and id(pod) not in self._moved:
            profile.cohort.pods.append(pod)
        self._moved[id(pod)] = number
        if number >= 0:
            self._arrivals[number].append(pod)
        if profile.is_plain:
            self._resources.carry(profile.demand, old, number)
            if profile.cohort.counters:
                profile.cohort.move(old, number)
        else:
            for each in profile.filters:
                each.move(pod, old, number)
        return old

    def _place_at_homes(
        self, pods: list[tuple[Pod, _Profile]], homes: Homes, placed: list[tuple[Pod, str]]
    ) -> Iterator[tuple[Pod, _Profile]]:
        """Adds to `placed`, and yields the pods that have no home that they fit on."""
        numbers, trail = self._index.numbers, self._trail
        for pod, profile in pods:
            if (name := homes.get(id(pod))) and self._fits(pod, profile, number := numbers[name]):
                trail.append((pod, self._relocate(pod, number, profile)))
                placed.append((pod, name))
            else:
                yield pod, profile

    def _fits(self, pod: Pod, profile: _Profile, number: int) -> bool:
        if not self._resources.has(number, profile.demand):
            return False
        if profile.is_simple and profile.version == self._pod_affinity.version:
            return bool((self._open & profile.eligible.allowed()) >> number & 1)
        return self.find(pod, 1 << number) is not None

    def _place_all(
        self, pods: list[tuple[Pod, _Profile]], nodes: NodeSet, placed: list[tuple[Pod, str]], *, together: bool
    ) -> Iterator[tuple[Pod, _Profile]]:
        """Adds to `placed`, and yields the pods that fit nowhere."""
        free, moved, numbers, trail = self._resources.free, self._moved, self._index.numbers, self._trail
        number, name, eligible = -1, "", None
        for pod, profile in pods:
            demand = profile.demand
            # A large plan spends most of its time here, so for a pod that needs nothing but room this is spelled out.
            if (
                profile.eligible is eligible
                and profile.is_simple
                and (free[number] + demand.probe) & demand.guard == demand.guard
                and not profile.cohort.counters
                and id(pod) not in moved
                and (old := numbers.get(pod.node_name)) is not None
            ):
                free[old] += demand.packed
                free[number] -= demand.packed
                moved[id(pod)] = number
                self._arrivals[number].append(pod)
            elif (first := self._first(pod, profile, nodes)) >= 0:
                old = self._relocate(pod, first, profile)
                number, name = first, self._index.nodes[first].name
                eligible = profile.eligible if together else None
            else:
                yield pod, profile
                continue
            trail.append((pod, old))
            placed.append((pod, name))

    def _toggle(self, number: int) -> None:
        index = self._index
        self._resources.gained |= index.deleting & (1 << number)
        index.deleting ^= 1 << number
        self._open = index.all & ~(index.deleting | self._unusable)

    def _as_set(self, among: Among) -> NodeSet:
        if among is None:
            return self._index.all
        return among & self._index.all if isinstance(among, int) else self.node_set(among)

    def _first(self, pod: Pod, profile: _Profile, nodes: NodeSet) -> int:
        if profile.is_simple:
            return self._resources.first(profile.demand, nodes & profile.eligible.allowed())
        if pod.shape.unreadable:
            return -1
        for each in profile.filters:
            if each is not self._resources and not (nodes := each.allowed(pod, nodes)):
                return -1
        if profile.is_plain and pod.shape.preempts:
            return self._resources.first(profile.demand, nodes)
        while (number := self._resources.first(profile.demand, nodes)) >= 0 and _complaint(pod, profile, number):
            nodes ^= 1 << number
        return number


def _complaint(pod: Pod, profile: _Profile, number: int) -> str:
    for each in profile.filters:
        if complaint := each.complaint(pod, number):
            return complaint
    return ""
