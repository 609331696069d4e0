"""The placement simulation that scale-down, scale-up and rebalancing share. It agrees with kube-scheduler's filters.

Nodes are named. Pods are told apart by identity, and are never changed: where a pod is, only the simulation knows.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from enum import Enum, auto
from functools import cached_property

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Node, Pod, Resources, Shape, Taint
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.planner.filters.neighbours import Cohort, Neighbours, Presence
from ebbtide.planner.filters.nodes import CORDON, NodeIndex, NodeSet, Reach, Rule, members, tolerates
from ebbtide.planner.filters.room import Demand, Room
from ebbtide.planner.filters.volumes import Volumes

_HARD_TAINT = Taint(keys.HARD_TAINT, "NoSchedule")
# Names, or what `Simulation.node_set` made of them. None is every node.
Among = NodeSet | Iterable[str] | None


class _Change(Enum):
    TOGGLED = auto()
    ADDED = auto()


def _may_wait_for_others(shape: Shape) -> bool:
    """Whether placing other pods can open a node to this one."""
    return bool(shape.affinity or shape.spread)


class _Awaited(Pod, kw_only=True):
    # Any time will do: it takes the pod off the fast paths, which are for those that are fully present.
    deleted: float | None = 0.0


class _Profile(Cohort):
    """A cohort, with what has been worked out about placing its pods."""

    __slots__ = ("demand", "is_simple", "reach", "rules", "version")
    demand: Demand
    reach: Reach
    rules: list[Rule]
    # Nothing but its reach, its size and its claims decide where such a pod fits.
    is_simple: bool
    version: int


class Simulation:
    def __init__(
        self, snapshot: Snapshot, nodes: Iterable[Node] | None = None, expendable: Callable[[Pod], bool] | None = None
    ) -> None:
        """Start with every unfinished pod on its node, but for the expendable ones, which others may preempt.

        `nodes` replaces those of the snapshot. `find` prefers nodes in the order given, and added nodes last.
        A node that is unready, unreadable or being deleted takes no pods, nor does one with an unreadable pod.
        """
        self._snapshot = snapshot
        self._index = NodeIndex()
        self._room = Room(self._index)
        self._neighbours = Neighbours(self._index, snapshot.namespaces, self._number_of)
        self._profiles: dict[Hashable, _Profile] = {}
        self._reaches: dict[Hashable, Reach] = {}
        # By id: the node's number, or -1, for each pod that may not be where the snapshot has it.
        self._moved: dict[int, int] = {}
        # The pods that have ever been moved to each node.
        self._arrivals: list[list[Pod]] = []
        self._closed: NodeSet = 0
        self._unusable: NodeSet = 0
        self._open: NodeSet = 0
        self._preemptible: Counter[int] = Counter()
        # A pod and the number of the node that it was on, or a change to a node and its number.
        self._trail: list[tuple[Pod | _Change, int]] = []
        for node in snapshot.nodes if nodes is None else nodes:
            self._push(node)
        self._volumes = Volumes(self._index, snapshot)
        self._load(expendable)

    # Looking

    def __contains__(self, name: str) -> bool:
        return name in self._index.numbers

    def node(self, name: str) -> Node:
        return self._index.nodes[self._index.numbers[name]]

    def pods_on(self, name: str) -> list[Pod]:
        number = self._index.numbers[name]
        pods = {id(pod): pod for pod in (*self._bound.get(name, ()), *self._arrivals[number])}
        return [pod for pod in pods.values() if self._number_of(pod) == number]

    def where(self, pod: Pod) -> str | None:
        number = self._number_of(pod)
        return self._index.nodes[number].name if number >= 0 else None

    def usage(self, name: str) -> Resources:
        """The requests of the pods on a node, and their count as "pods". A resource that none asks for is left out."""
        return self._room.used(self._index.numbers[name])

    def free(self, name: str, resource: str) -> int:
        """Negative if the node is overcommitted."""
        return self._room.left(self._index.numbers[name], resource)

    def node_set(self, names: Iterable[str]) -> NodeSet:
        """These nodes in the form that `among` takes fastest. Sets combine with ``|``, ``&`` and ``& ~``."""
        numbers, nodes = self._index.numbers, 0
        for name in names:
            nodes |= 1 << numbers[name]
        return nodes

    def names(self, nodes: NodeSet) -> list[str]:
        return [self._index.nodes[number].name for number in members(nodes & self._index.all)]

    # Asking. A pod that is on a node gets in its own way, so `unplace` it first.

    def find(self, pod: Pod, among: Among = None) -> str | None:
        """The first node that the pod fits on."""
        number = self._first(pod, self._prepared(pod), self._open & self._as_set(among))
        return self._index.nodes[number].name if number >= 0 else None

    def fits(self, pod: Pod, name: str) -> bool:
        number = self._index.numbers[name]
        return self._room.has(number, self._profile(pod).demand) and self.find(pod, 1 << number) is not None

    def reach(self, pod: Pod) -> NodeSet:
        """The open nodes that the pod's selector, node affinity and tolerations allow."""
        return self._prepared(pod).reach.allowed() & self._open

    def reach_of_any(self, pods: Iterable[Pod]) -> NodeSet:
        nodes = 0
        for pod in pods:
            nodes |= self.reach(pod)
        return nodes

    def why_not(self, pod: Pod, name: str) -> str:
        """The first thing that keeps the pod off the node, such as "not enough cpu"; empty if it fits."""
        return next(iter(self.refusals(pod, (name,))), "")

    def refusals(self, pod: Pod, among: Among = None, *, itemize: bool = True) -> dict[str, int]:
        """How many nodes each complaint keeps the pod off. A node counts once, under its first.

        For a pod that is known to fit nowhere, leaving out `itemize` saves a pass over the nodes that lack room.
        """
        nodes = self._as_set(among)
        found: Counter[str] = Counter()
        for refused, complaint in self._refused(pod):
            if nodes & refused:
                found[complaint] += (nodes & refused).bit_count()
                nodes &= ~refused
        if nodes and not itemize:
            return {**found, "no room for it or its volumes" if pod.claims else "not enough room": nodes.bit_count()}
        demand = self._profile(pod).demand
        singles = [(f"not enough {name}", self._room.demand({name: n})) for name, n in demand.requests.items()]
        singles.insert(0, ("too many pods", self._room.demand({})))
        numbers = list(members(nodes))
        for complaint, single in singles:
            roomy = self._room.having(numbers, single)
            found[complaint] += len(numbers) - len(roomy)
            numbers = roomy
        found.update(self._complaint(pod, demand, number) for number in numbers)
        return {complaint: count for complaint, count in found.items() if complaint and count}

    def unmodelled(self, pod: Pod) -> list[str]:
        """What the pod's placement depends on that `find` can't judge, and so leaves out of its answer."""
        return [*pod.shape.unmodelled, *(self._volumes.needs(pod).unknown if pod.claims else ())]

    # Changing

    def place(self, pod: Pod, name: str) -> None:
        """Put a pod on a node, whether or not it fits."""
        self._trail.append((pod, self._relocate(pod, self._index.numbers[name])))

    def unplace(self, pod: Pod) -> None:
        """Take a pod off its node, if it is on one."""
        self._trail.append((pod, self._relocate(pod, -1)))

    def postpone(self, name: str) -> None:
        """Let the unbound pods that were put on a node keep other pods away, and do nothing else for them."""
        for pod in self.pods_on(name):
            if not pod.node_name:
                self.unplace(pod)
                self.place(_Awaited(name=pod.name, shape=pod.shape, claims=pod.claims), name)

    def move(
        self, pods: Sequence[Pod], among: Among = None, *, give_up: bool = False, together: bool = False
    ) -> tuple[list[tuple[Pod, str]], list[Pod]]:
        """Put each pod, which is nowhere or on a closed node, on the first node that it fits, as if all left at once.

        Returns the pods that were placed, with their nodes, and those that fit nowhere. With `give_up` it stops at the
        first of those, and the caller should roll back. With `together` a pod follows the one before it if it can,
        which is several times faster and leaves slightly larger gaps.
        """
        waiting = list(zip(pods, self._prepared_together(pods), strict=True))
        # A pod that no rule counts can leave when its turn comes, which makes giving up cheap.
        for pod, profile in waiting:
            if profile.censuses or pod.claims or pod.deleted is not None:
                self.unplace(pod)
        nodes = self._open & self._as_set(among)
        placed: list[tuple[Pod, str]] = []
        while True:
            left = []
            for pod, profile in self._place_all(waiting, nodes, placed, together=together):
                if give_up and not _may_wait_for_others(pod.shape):
                    return placed, [pod]
                left.append((pod, profile))
            if len(left) == len(waiting) or not any(_may_wait_for_others(pod.shape) for pod, _ in left):
                return placed, [pod for pod, _ in left]
            waiting = left

    def close(self, name: str) -> None:
        """Taint a node for deletion. It takes no pod whatever that tolerates, and still counts as a topology domain."""
        self._set_closed(self._index.numbers[name], closed=True)

    def reopen(self, name: str) -> None:
        self._set_closed(self._index.numbers[name], closed=False)

    def add_node(self, node: Node, daemons: Iterable[Shape] = (), like: str = "") -> None:
        """Add a made-up node, with a pod of each daemon shape that its labels and taints admit.

        It needs a name and a hostname label of its own. It has the attach limits of the node called `like`.
        """
        number = self._push(node)
        self._trail.append((_Change.ADDED, number))
        self._volumes.attachments.limit(number, self._snapshot.csi_nodes.get(like))
        for shape in daemons:
            pod = Pod(name=f"{shape.owner.name if shape.owner else 'static'}-{node.name}", shape=shape)
            if self._prepared(pod).reach.allowed() >> number & 1:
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
            elif what is _Change.TOGGLED:
                self._toggle(number)
            else:
                self._pop()

    @cached_property
    def _bound(self) -> dict[str, list[Pod]]:
        by_node = defaultdict(list)
        for pod in self._snapshot.pods:
            by_node[pod.node_name].append(pod)
        return by_node

    def _push(self, node: Node) -> int:
        number = self._index.push(node)
        self._room.push(node.allocatable)
        self._arrivals.append([])
        if node.ready and not node.unreadable and not node.deleting:
            self._open |= 1 << number
        else:
            self._unusable |= 1 << number
        return number

    def _pop(self) -> None:
        self._index.pop()
        self._room.free.pop()
        self._arrivals.pop()
        self._open &= self._index.all
        self._unusable &= self._index.all

    def _load(self, expendable: Callable[[Pod], bool] | None) -> None:
        numbers, free, profiles = self._index.numbers, self._room.free, self._profiles
        for pod in self._snapshot.pods:
            shape = pod.shape
            profile = (pod.deleted is None and profiles.get(shape)) or self._profile(pod)
            number = numbers.get(pod.node_name)
            if number is None:
                continue
            profile.pods.append(pod)
            if pod.phase in ("Succeeded", "Failed"):
                self._moved[id(pod)] = -1
                continue
            if shape.unreadable:
                self._unusable |= 1 << number
                self._open &= ~self._unusable
            if shape.priority is not None and expendable and expendable(pod):
                self._moved[id(pod)] = -1
                self._preemptible[number] += profile.demand.packed
                profile.preemptible_on |= 1 << number
                continue
            free[number] -= profile.demand.packed
            if pod.claims or shape.inline_disks:
                self._volumes.attach(pod, number)

    def _profile(self, pod: Pod) -> _Profile:
        shape, presence = pod.shape, Presence.FULL
        if pod.deleted is not None:
            presence = Presence.AWAITED if isinstance(pod, _Awaited) else Presence.TERMINATING
        key = shape if presence is Presence.FULL else (shape, presence)
        profile = self._profiles.get(key)
        if profile is None:
            profile = self._profiles[key] = _Profile(shape, presence)
            profile.demand, profile.version = self._room.demand(shape.requests), -1
            self._neighbours.enrol(profile)
        return profile

    def _prepared(self, pod: Pod) -> _Profile:
        shape = pod.shape
        profile = self._profiles.get(shape) or self._profile(Pod(name="", shape=shape))
        if profile.version != self._neighbours.version:
            key = shape.node_selector, shape.node_affinity, shape.tolerations
            reach = self._reaches.get(key) or self._reaches.setdefault(key, Reach(self._index, shape))

            def untainted() -> NodeSet:
                ignores = tolerates(shape.tolerations, _HARD_TAINT) and tolerates(shape.tolerations, CORDON)
                return reach.tolerated() if ignores else reach.tolerated() & ~self._closed

            profile.reach, profile.version = reach, self._neighbours.version
            profile.rules = self._neighbours.rules(shape, reach, untainted)
            if shape.unreadable:
                profile.rules.append(Rule(lambda: 0, "the pod can't be read"))
            profile.is_simple = shape.preempts and not (profile.rules or shape.inline_disks)
        return profile

    def _prepared_together(self, pods: Sequence[Pod]) -> list[_Profile]:
        known, version = self._profiles.get, self._neighbours.version
        profiles = [p if (p := known(pod.shape)) and p.version == version else self._prepared(pod) for pod in pods]
        # A new anti-affinity among them bears on the rules of those that came before it.
        return profiles if version == self._neighbours.version else self._prepared_together(pods)

    def _number_of(self, pod: Pod) -> int:
        number = self._moved.get(id(pod))
        return self._index.numbers.get(pod.node_name, -1) if number is None else number

    def _relocate(self, pod: Pod, number: int) -> int:
        """Returns where the pod was."""
        profile = (pod.deleted is None and self._profiles.get(pod.shape)) or self._profile(pod)
        old, room = self._number_of(pod), self._room
        has_volumes = pod.claims or pod.shape.inline_disks
        if old >= 0:
            room.free[old] += profile.demand.packed
            if not self._closed >> old & 1:
                room.gained |= 1 << old
            for census in profile.censuses:
                census.remove(old)
            if has_volumes:
                self._volumes.detach(pod, old)
        elif id(pod) not in self._moved:
            profile.pods.append(pod)
        self._moved[id(pod)] = number
        if number >= 0:
            room.free[number] -= profile.demand.packed
            self._arrivals[number].append(pod)
            for census in profile.censuses:
                census.add(number)
            if has_volumes:
                self._volumes.attach(pod, number)
        return old

    def _place_all(
        self, pods: list[tuple[Pod, _Profile]], nodes: NodeSet, placed: list[tuple[Pod, str]], *, together: bool
    ) -> Iterator[tuple[Pod, _Profile]]:
        """Adds to `placed`, and yields the pods that fit nowhere."""
        free, moved, numbers, trail = self._room.free, self._moved, self._index.numbers, self._trail
        number, name, reach = -1, "", None
        for pod, profile in pods:
            demand = profile.demand
            # A large plan spends most of its time here, so for a pod that needs nothing but room this is spelled out.
            if (
                profile.reach is reach
                and profile.is_simple
                and (free[number] + demand.probe) & demand.guard == demand.guard
                and not (profile.censuses or pod.claims)
                and id(pod) not in moved
                and (old := numbers.get(pod.node_name)) is not None
            ):
                free[old] += demand.packed
                free[number] -= demand.packed
                moved[id(pod)] = number
                self._arrivals[number].append(pod)
            elif (first := self._first(pod, profile, nodes)) >= 0:
                old = self._relocate(pod, first)
                number, name, reach = first, self._index.nodes[first].name, profile.reach if together else None
            else:
                yield pod, profile
                continue
            trail.append((pod, old))
            placed.append((pod, name))

    def _set_closed(self, number: int, *, closed: bool) -> None:
        if self._closed >> number & 1 != closed:
            self._toggle(number)
            self._trail.append((_Change.TOGGLED, number))

    def _toggle(self, number: int) -> None:
        self._room.gained |= self._closed & (1 << number)
        self._closed ^= 1 << number
        self._open = self._index.all & ~(self._closed | self._unusable)

    def _as_set(self, among: Among) -> NodeSet:
        if among is None:
            return self._index.all
        return among & self._index.all if isinstance(among, int) else self.node_set(among)

    def _first(self, pod: Pod, profile: _Profile, nodes: NodeSet) -> int:
        nodes &= profile.reach.allowed()
        for rule in profile.rules:
            nodes &= rule.allowed()
        if not (pod.claims or pod.shape.inline_disks) and pod.shape.preempts:
            return self._room.first(profile.demand, nodes)
        needs = self._volumes.needs(pod)
        nodes &= ~self._volumes.attachments.full_for(needs.disks)
        for rule in needs.rules:
            nodes &= rule.allowed()
        while (number := self._room.first(profile.demand, nodes)) >= 0 and self._complaint(pod, profile.demand, number):
            nodes ^= 1 << number
        return number

    def _complaint(self, pod: Pod, demand: Demand, number: int) -> str:
        """The checks that are made one node at a time."""
        if not pod.shape.preempts and not self._room.has(number, demand, self._preemptible[number]):
            return "full of expendable pods, which it does not preempt"
        return self._volumes.complaint(self._volumes.needs(pod), number) if pod.claims or pod.shape.inline_disks else ""

    def _refused(self, pod: Pod) -> Iterator[tuple[NodeSet, str]]:
        profile = self._prepared(pod)
        yield self._closed, "being removed"
        yield self._unusable, "not ready, or not readable"
        yield from profile.reach.refusals()
        for rule in (*(self._volumes.needs(pod).rules if pod.claims else ()), *profile.rules):
            yield ~rule.allowed(), rule.complaint
