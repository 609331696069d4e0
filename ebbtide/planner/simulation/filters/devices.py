"""Dynamic resource allocation: whether a node has the devices that a pod's resource claims ask for."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from ebbtide.cluster.devices import (
    Allocation,
    ClaimSpec,
    ResourceClaim,
    ResourceSlice,
)
from ebbtide.cluster.objects import Pod
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.planner.simulation.device_counts import DeviceCounts
from ebbtide.planner.simulation.filters.base import Filter, Rule
from ebbtide.planner.simulation.filters.device_claims import Need, Needs, needs_of, own_claims
from ebbtide.planner.simulation.filters.device_errors import SchedulerErrors
from ebbtide.planner.simulation.filters.device_pools import DevicePools
from ebbtide.planner.simulation.filters.device_search import (
    Choice,
    DeviceSearch,
    SearchTooLong,
    allocation_of,
)
from ebbtide.planner.simulation.filters.node_affinity import NodeAffinityFilter
from ebbtide.planner.simulation.nodes import NodeIndex, NodeSet

MOST_CONSUMERS = 256


class _Claim(NamedTuple):
    """The state of one claim in the simulation."""

    allocation: Allocation | None = None
    # How many pods that are on a node use it.
    users: int = 0


class _Move(NamedTuple):
    pod: Pod
    source: int
    target: int
    # Each claim that it changed, as it was before.
    before: list[tuple[Hashable, _Claim]]


class DeviceFilter(Filter):
    """Keeps track of which claim has which device, as pods move."""

    def __init__(self, index: NodeIndex, snapshot: Snapshot, node_affinity: NodeAffinityFilter) -> None:
        self._index, self._snapshot, self._node_affinity = index, snapshot, node_affinity
        self._pools = DevicePools(index, snapshot.slices, snapshot.device_classes)
        allocations = (claim.allocation for claim in snapshot.resource_claims.values() if claim.allocation)
        self._taken = Counter(device for allocation in allocations for device in allocation.devices)
        self.counts = DeviceCounts(index, snapshot, self._pools, self._taken)
        # The pod is kept so that its id stays its own.
        self._needs: dict[int, tuple[Pod, Needs]] = {}
        self._claims: dict[Hashable, _Claim] = {}
        # The UIDs of the pods that use each claim in the snapshot.
        self._consumers: dict[Hashable, set[str]] = {}
        self._loaded: set[int] = set()
        # By node: a claim of one of its pods that the snapshot lacks, so that nobody knows which devices are free.
        self._unaccounted: dict[int, str] = {}
        # A move that the next one reverses is undone exactly, since a new search could choose other devices.
        self._moves: list[_Move] = []
        # The nodes on which these claims have found no devices since any was last freed there.
        self._lacking: dict[tuple[ClaimSpec, ...], NodeSet] = {}
        self._errors = SchedulerErrors(self._pools)

    def applies_to(self, pod: Pod) -> bool:
        return bool(pod.shape.resource_claims)

    def rules(self, pod: Pod) -> list[Rule]:
        needs = self.needs(pod)
        rules = [Rule(lambda: 0, complaint) for complaint in needs.refusals]
        for need in needs.claims:
            if allocation := self._allocation(need.key):
                rules.append(Rule(partial(self._reaching, allocation), f"{need.title} has its devices elsewhere"))
                if self._consumer_count(need.key, pod) >= MOST_CONSUMERS:
                    rules.append(Rule(lambda: 0, f"{need.title} has {MOST_CONSUMERS} consumers"))
            elif need.refusal:
                rules.insert(0, Rule(lambda: 0, need.refusal))
            elif need.spec.requests and not needs.unknown:
                rules.append(Rule(self._pools.equipped, "no devices"))
        return rules

    def allowed(self, pod: Pod, nodes: NodeSet) -> NodeSet:
        return super().allowed(pod, nodes) & ~self._lacking.get(tuple(n.spec for n in self._unallocated(pod)), 0)

    def complaint(self, pod: Pod, number: int) -> str:
        wanted = self._unallocated(pod)
        found = self._search(wanted, number)
        if not isinstance(found, str):
            return ""
        specs = tuple(need.spec for need in wanted)
        self._lacking[specs] = self._lacking.get(specs, 0) | 1 << number
        return found

    def unmodelled(self, pod: Pod) -> list[str]:
        needs = self.needs(pod)
        if needs.unknown or needs.refusals:
            return needs.unknown
        home = self._index.numbers.get(pod.node_name)
        # An error on any node that the scheduler looks at fails the pod, even if another node would do.
        nodes = self._node_affinity.eligible(pod.shape).allowed() & ~self._index.deleting
        errors = (
            error
            for need in needs.claims
            if not need.refusal
            for number, error in self._errors.by_node(need.spec).items()
            if nodes >> number & 1 and number != home
        )
        return [error] if (error := next(errors, "") or self._held_alpha_device(pod)) else []

    def move(self, pod: Pod, source: int, target: int) -> None:
        if id(pod) not in self._loaded and pod.node_name and source < 0 and self._is_home(pod, target):
            self._load(pod, target)
        elif self._moves and (last := self._moves[-1]).pod is pod and (last.target, last.source) == (source, target):
            for key, claim in reversed(self._moves.pop().before):
                self._set(key, claim)
        else:
            before: list[tuple[Hashable, _Claim]] = []
            for key, claim in self._changes(pod, source, target):
                before.append((key, self._claim(key)))
                self._set(key, claim)
            self._moves.append(_Move(pod, source, target, before))

    def equip(self, number: int, slices: Sequence[ResourceSlice]) -> None:
        """Says which devices an added node has."""
        self._pools.equip(number, slices)
        self._forget_lacking(1 << number)

    def needs(self, pod: Pod) -> Needs:
        if id(pod) not in self._needs:
            self._needs[id(pod)] = pod, needs_of(pod, self._snapshot)
        return self._needs[id(pod)][1]

    # The state of the claims

    def _existing(self, key: Hashable) -> ResourceClaim | None:
        return self._snapshot.resource_claims.get(key) if isinstance(key, str) else None

    def _claim(self, key: Hashable) -> _Claim:
        if key not in self._claims:
            claim = self._existing(key)
            self._claims[key] = _Claim(claim.allocation if claim else None)
        return self._claims[key]

    def _set(self, key: Hashable, claim: _Claim) -> None:
        old, self._claims[key] = self._claim(key).allocation, claim
        if old is claim.allocation:
            return
        if old:
            self._taken.subtract(old.devices)
            for device in old.devices:
                if not self._taken[device]:
                    del self._taken[device]
            self._forget_lacking(self._reaching(old) if self._pools.are_local(old.devices) else -1)
        if claim.allocation:
            self._taken.update(claim.allocation.devices)

    def _forget_lacking(self, nodes: NodeSet) -> None:
        for specs in self._lacking:
            self._lacking[specs] &= ~nodes

    def _allocation(self, key: Hashable) -> Allocation | None:
        allocation, users = self._claim(key)
        # For a moment after its last pod has left a draining node, a claim still has its devices there.
        if allocation and not users and key not in self._consumers:
            nodes = self._reaching(allocation)
            return None if nodes and not nodes & ~self._index.deleting else allocation
        return allocation

    def _unallocated(self, pod: Pod) -> list[Need]:
        needs = self.needs(pod)
        return (
            [] if needs.unknown or needs.refusals else [need for need in needs.claims if not self._allocation(need.key)]
        )

    def _reaching(self, allocation: Allocation) -> NodeSet:
        terms = allocation.node_selector
        return self._index.all if terms is None else self._index.matching_any(terms)

    def _other_consumers(self, key: Hashable) -> set[str]:
        """Those that the claim is reserved for, and that the simulation can't move."""
        claim = self._existing(key)
        return set(claim.reserved_for) - self._consumers.get(key, set()) if claim else set()

    def _consumer_count(self, key: Hashable, pod: Pod) -> int:
        return self._claim(key).users + len(self._other_consumers(key) - {pod.uid})

    # Moving

    def _is_home(self, pod: Pod, number: int) -> bool:
        return number >= 0 and self._index.nodes[number].name == pod.node_name

    def _load(self, pod: Pod, home: int) -> None:
        self._loaded.add(id(pod))
        for key in own_claims(pod):
            self._consumers.setdefault(key, set()).add(pod.uid)
            claim = self._claim(key)
            self._claims[key] = claim._replace(users=claim.users + 1)
            if claim.allocation is None:
                self._unaccounted[home] = f"it is not known which devices ResourceClaim {key} has there"
        named = {name for name, _ in pod.generated_claims}
        if any(entry.template and entry.name not in named for entry in pod.shape.resource_claims):
            self._unaccounted[home] = f"it is not known which devices pod {pod.key} has there"

    def _keys_on(self, pod: Pod, number: int) -> Sequence[Hashable]:
        if number < 0:
            return ()
        return own_claims(pod) if self._is_home(pod, number) else [need.key for need in self.needs(pod).claims]

    def _changes(self, pod: Pod, source: int, target: int) -> Iterator[tuple[Hashable, _Claim]]:
        """Each change must have been made before the next is asked for."""
        for key in self._keys_on(pod, source):
            allocation, users = self._claim(key)
            yield key, _Claim(allocation if users > 1 or self._stays_allocated(key) else None, users - 1)
        given = self._allocate(pod, target) if target >= 0 else {}
        for key in self._keys_on(pod, target):
            allocation, users = self._claim(key)
            yield key, _Claim(given.get(key, allocation), users + 1)

    def _stays_allocated(self, key: Hashable) -> bool:
        """Whether a claim keeps its devices when its last pod in the simulation leaves."""
        claim = self._existing(key)
        if claim is None or claim.allocation is None or claim.allocation is not self._claim(key).allocation:
            return False
        consumers = self._consumers.get(key)
        if not consumers or self._other_consumers(key):
            return True
        # One pod's replacement can join it elsewhere while another pod is still leaving, and so keep it allocated.
        return len(consumers) > 1 and self._reaching(claim.allocation).bit_count() > 1

    def _allocate(self, pod: Pod, number: int) -> dict[Hashable, Allocation]:
        """A pod that is put where it does not fit gets no devices."""
        if self._is_home(pod, number):
            claims = (self._snapshot.resource_claims.get(key) for key in own_claims(pod))
            lost = [claim for claim in claims if claim and claim.allocation and not self._claim(claim.key).allocation]
            return {claim.key: claim.allocation for claim in lost if claim.allocation}
        wanted = self._unallocated(pod)
        found = self._search(wanted, number)
        if isinstance(found, str):
            return {}
        name = self._index.nodes[number].name
        return {need.key: allocation_of(chosen, name) for need, chosen in zip(wanted, found, strict=True)}

    # Searching

    def _search(self, wanted: list[Need], number: int) -> list[list[Choice]] | str:
        """The devices for each claim, or a complaint."""
        if refusal := next((need.refusal for need in wanted if need.refusal), ""):
            return refusal
        alternatives = [each for need in wanted for request in need.spec.requests for each in request]
        if alternatives and (unknown := self._unaccounted.get(number) or self._pools.unreadable(number)):
            return unknown
        if error := next(filter(None, (self._errors.on(need.spec, number) for need in wanted)), ""):
            return f"the pod would use {error}"
        selected = {each: self._pools.select(self._pools.selectors(each), number).devices for each in alternatives}
        search = DeviceSearch([need.spec for need in wanted], selected, self._taken)
        try:
            if (found := search.run()) is not None:
                return found
        except SearchTooLong:
            return "too many ways to choose devices"
        if alpha := sorted({what for found in selected.values() for each in found for what in each.device.unmodelled}):
            return f"its devices have {', '.join(alpha)}, which the simulation does not model"
        for request in (request for need in wanted for request in need.spec.requests):
            if not any(map(search.could_serve, request)):
                classes = " or ".join(dict.fromkeys(each.device_class for each in request))
                is_there = any(len(selected[each]) >= (each.count or 1) for each in request)
                return f"not enough {'free' if is_there else 'matching'} devices of class {classes}"
        return "no free devices that meet all requests and constraints together"

    def _held_alpha_device(self, pod: Pod) -> str:
        """Such a device may be a share or a partition, which a plain one can't stand in for."""
        home = self._index.numbers.get(pod.node_name)
        if home is None:
            return ""
        claims = (self._snapshot.resource_claims.get(key) for key in own_claims(pod))
        held = {device for claim in claims if claim and claim.allocation for device in claim.allocation.devices}
        alpha = (each for each in self._pools.select((), home).devices if each.device.unmodelled and each.id in held)
        return next((f"the device {each.id[2]}, which has {', '.join(each.device.unmodelled)}" for each in alpha), "")
