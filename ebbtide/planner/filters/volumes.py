"""What a pod's volumes allow: where they are, where they can be made, and how many a node attaches."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from ebbtide.cluster import kinds
from ebbtide.cluster.objects import Claim, Disk, Pod, StandIn, StorageCapacity, StorageClass, Volume
from ebbtide.cluster.selectors import matches
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.planner.filters.attachments import Attachments
from ebbtide.planner.filters.nodes import NodeIndex, NodeSet, Rule

# Each label that places a volume, and the one that stands in for it on a node that lacks it.
_ZONE_LABELS = {
    f"{prefix}/{name}": f"topology.kubernetes.io/{name}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for name in ("zone", "region")
}
_NO_PROVISIONER = ("", "kubernetes.io/no-provisioner")


@dataclass
class Needs:
    """What one pod's volumes ask of a node."""

    rules: list[Rule] = field(default_factory=list)
    disks: set[Disk] = field(default_factory=set)
    # Claims that get their volume once the pod has a node.
    unbound: list[Claim] = field(default_factory=list)
    # Some of those are ephemeral volumes that would be made anew if the pod were evicted.
    renews: bool = False
    # Keys of its ReadWriteOncePod claims.
    exclusive: list[str] = field(default_factory=list)
    # What is missing from the snapshot, or unreadable, so that nothing can be said.
    unknown: list[str] = field(default_factory=list)

    def refuse(self, complaint: str) -> None:
        self.rules.append(Rule(lambda: 0, complaint))


@dataclass
class _Binding:
    """An unbound claim that placed pods use."""

    node: int
    # Empty if a new volume would be made.
    volume: str
    # The key of the CSIStorageCapacity that a new volume would use up.
    capacity: str = ""
    users: int = 0


class Volumes:
    def __init__(self, index: NodeIndex, snapshot: Snapshot) -> None:
        self._index, self._snapshot = index, snapshot
        self.attachments = Attachments(index, snapshot)
        # The pod is kept so that its id stays its own.
        self._needs: dict[int, tuple[Pod, Needs]] = {}
        self._users: Counter[str] = Counter()
        self._bindings: dict[str, _Binding] = {}
        self._capacity_used: Counter[str] = Counter()
        self._spare: dict[str, list[Volume]] = defaultdict(list)
        self._set_aside: dict[str, Volume] = {}
        for volume in sorted(snapshot.volumes.values(), key=lambda volume: (volume.size, volume.name)):
            if volume.claim:
                self._set_aside[volume.claim] = volume
            elif volume.available:
                self._spare[volume.storage_class].append(volume)

    def needs(self, pod: Pod) -> Needs:
        if id(pod) not in self._needs:
            needs = Needs(disks=set(pod.shape.inline_disks))
            for name in dict.fromkeys(pod.claims):
                self._add_claim(needs, pod, name)
            self._needs[id(pod)] = pod, needs
        return self._needs[id(pod)][1]

    def attach(self, pod: Pod, number: int) -> None:
        needs = self.needs(pod)
        self.attachments.add(needs.disks, number)
        for key in needs.exclusive:
            self._users[key] += 1
        chosen = self._choose_volumes(needs, number) if needs.unbound else {}
        for claim in needs.unbound:
            if claim.key not in self._bindings:
                binding = self._bindings[claim.key] = _Binding(number, chosen.get(claim.key, ""))
                # What a pod has on its own node is in the reported figure already.
                is_new = not binding.volume and pod.node_name != self._index.nodes[number].name
                if is_new and (capacity := self._capacity_for(claim, number, Counter())):
                    binding.capacity = capacity.key
                    self._capacity_used[capacity.key] += claim.size
            self._bindings[claim.key].users += 1

    def detach(self, pod: Pod, number: int) -> None:
        needs = self.needs(pod)
        self.attachments.remove(needs.disks, number)
        for key in needs.exclusive:
            self._users[key] -= 1
        for claim in needs.unbound:
            binding = self._bindings[claim.key]
            binding.users -= 1
            if not binding.users:
                if binding.capacity:
                    self._capacity_used[binding.capacity] -= claim.size
                del self._bindings[claim.key]

    def complaint(self, needs: Needs, number: int) -> str:
        """What a node that passes `needs.rules` still lacks."""
        if complaint := self.attachments.complaint(needs.disks, number):
            return complaint
        if needs.unbound:
            chosen = self._choose_volumes(needs, number)
            own: Counter[str] = Counter()
            for claim in needs.unbound:
                # A pod that is pending anyway lands wherever the scheduler, which judges each claim alone, puts it.
                taken = own if needs.renews else Counter()
                if claim.key not in chosen and not self._can_provision(claim, number, taken):
                    return f"no volume can be found or made for PersistentVolumeClaim {claim.key}"
        return ""

    def _add_claim(self, needs: Needs, pod: Pod, name: str) -> None:
        key = f"{pod.shape.namespace}/{name}"
        claim = self._snapshot.claims.get(key)
        if claim is None or claim.unreadable:
            self._lacks(needs, pod, kinds.CLAIM, key, claim.unreadable if claim else "")
            return
        storage_class = self._snapshot.storage_classes.get(claim.storage_class)
        is_ephemeral = pod.is_ephemeral(name)
        if is_ephemeral and isinstance(pod, StandIn):
            if storage_class and storage_class.waits_for_consumer:
                # The pod that it replaces may still be on its node, with a renewed claim of its own.
                self._add_renewed(needs, replace(claim, name=f"{name} of the replacement"), storage_class)
            return
        if claim.deleting or claim.lost:
            needs.refuse(f"PersistentVolumeClaim {key} {'is being deleted' if claim.deleting else 'lost its volume'}")
        if "ReadWriteOncePod" in claim.access_modes:
            needs.exclusive.append(key)
            complaint = f"another pod uses the ReadWriteOncePod claim {key}"
            needs.rules.append(Rule(lambda: 0 if self._users[key] else self._index.all, complaint))
        if claim.bound and is_ephemeral and pod.node_name and storage_class and storage_class.waits_for_consumer:
            self._add_renewed(needs, claim, storage_class)
        elif claim.bound:
            self._add_bound(needs, pod, claim)
        elif claim.storage_class and (storage_class is None or storage_class.unreadable):
            why = storage_class.unreadable if storage_class else ""
            self._lacks(needs, pod, kinds.STORAGE_CLASS, claim.storage_class, why)
        elif storage_class and storage_class.waits_for_consumer and not claim.volume_name:
            needs.unbound.append(claim)
            needs.disks.add(Disk(storage_class.provisioner, key))
        else:
            needs.refuse(f"PersistentVolumeClaim {key} is not bound")

    def _lacks(self, needs: Needs, pod: Pod, kind: kinds.Kind, key: str, unreadable: str) -> None:
        if unreadable:
            needs.unknown.append(f"{kind.name} {key}, which can't be read ({unreadable})")
        elif kind not in self._snapshot.known or pod.node_name:
            needs.unknown.append(f"{kind.name} {key}, which was not found")
        if kind in self._snapshot.known and not unreadable:
            needs.refuse(f"{kind.name} {key} does not exist")

    def _add_renewed(self, needs: Needs, claim: Claim, storage_class: StorageClass) -> None:
        """An ephemeral volume goes with its pod, and the replacement gets a new one wherever it lands."""
        renewed = Claim(
            name=f"{claim.name} (anew)",
            namespace=claim.namespace,
            storage_class=claim.storage_class,
            access_modes=claim.access_modes,
            volume_mode=claim.volume_mode,
            size=claim.size,
            selector=claim.selector,
        )
        needs.unbound.append(renewed)
        needs.renews = True
        volume = self._snapshot.volumes.get(claim.volume_name)
        needs.disks.add(volume.disk if volume and volume.disk else Disk(storage_class.provisioner, claim.key))

    def _add_bound(self, needs: Needs, pod: Pod, claim: Claim) -> None:
        volume = self._snapshot.volumes.get(claim.volume_name)
        if volume is None or volume.unreadable:
            self._lacks(needs, pod, kinds.VOLUME, claim.volume_name, volume.unreadable if volume else "")
            return
        if volume.disk:
            needs.disks.add(volume.disk)
        complaint = f"PersistentVolume {volume.name} of claim {claim.key} can't be used there"
        needs.rules.append(Rule(partial(self._reaching, volume), complaint))

    def _reaching(self, volume: Volume) -> NodeSet:
        index = self._index
        nodes = index.all if volume.node_affinity is None else index.matching_any(volume.node_affinity)
        for key in volume.labels.keys() & _ZONE_LABELS.keys():
            zones = {zone.strip() for zone in volume.labels[key].split("__")}
            if "" in zones:
                continue
            own, newer = index.topology(key), index.topology(_ZONE_LABELS[key])
            inside = 0
            for zone in zones:
                inside |= own.domains.get(zone, 0) | (newer.domains.get(zone, 0) & ~own.labelled)
            # A node with no zone or region label at all is taken to be in a cluster of one zone.
            nowhere = index.all
            for label in _ZONE_LABELS:
                nowhere &= ~index.topology(label).labelled
            nodes &= inside | nowhere
        return nodes

    def _choose_volumes(self, needs: Needs, number: int) -> dict[str, str]:
        """The existing volume that each unbound claim would take on a node. Small claims choose first."""
        chosen: dict[str, str] = {}
        taken = {binding.volume for binding in self._bindings.values()} if self._spare else set()
        for claim in sorted(needs.unbound, key=lambda claim: claim.size):
            if binding := self._bindings.get(claim.key):
                offered = [self._snapshot.volumes[binding.volume]] if binding.volume else []
            elif claim.selected_node:
                offered = []
            elif (own := self._set_aside.get(claim.key)) and own.size >= claim.size:
                offered = [own]
            else:
                offered = [
                    v for v in self._spare.get(claim.storage_class, ()) if v.name not in taken and _suits(v, claim)
                ]
            for volume in offered:
                if volume.node_affinity is None or self._index.matching_any(volume.node_affinity) >> number & 1:
                    chosen[claim.key] = volume.name
                    taken.add(volume.name)
                    break
        return chosen

    def _can_provision(self, claim: Claim, number: int, own: Counter[str]) -> bool:
        """`own` is the capacity that the pod's other new volumes take, and is added to."""
        node, storage_class = self._index.nodes[number], self._snapshot.storage_classes[claim.storage_class]
        binding = self._bindings.get(claim.key)
        if claim.selected_node not in ("", node.name) or (binding and (binding.volume or binding.node != number)):
            return False
        if storage_class.provisioner in _NO_PROVISIONER:
            return False
        allowed = storage_class.allowed_topologies
        if allowed and not self._index.matching_any(allowed) >> number & 1:
            return False
        driver = self._snapshot.csi_drivers.get(storage_class.provisioner)
        if driver is None or not claim.size or not (driver.reports_capacity or driver.unreadable):
            return True
        if binding and binding.capacity:
            return True
        if capacity := self._capacity_for(claim, number, own):
            own[capacity.key] += claim.size
        return capacity is not None

    def _capacity_for(self, claim: Claim, number: int, own: Counter[str]) -> StorageCapacity | None:
        """The scheduler judges each claim alone, but a volume that it has no room for is then never made."""
        for capacity in self._snapshot.capacities:
            used = self._capacity_used[capacity.key] + own[capacity.key]
            if (
                capacity.storage_class == claim.storage_class
                and capacity.largest_volume >= claim.size
                and (not used or capacity.total is None or used + claim.size <= capacity.total)
                and matches(capacity.nodes, self._index.nodes[number].labels)
            ):
                return capacity
        return None


def _suits(volume: Volume, claim: Claim) -> bool:
    return (
        volume.size >= claim.size
        and volume.volume_mode == claim.volume_mode
        and set(claim.access_modes) <= set(volume.access_modes)
        and matches(claim.selector, volume.labels)
    )
