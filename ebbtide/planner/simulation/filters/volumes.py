"""What a pod's volumes allow: where they are, and where they can be made."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from ebbtide.cluster import kinds
from ebbtide.cluster.objects import Disk, Pod, Pvc, StandIn, StorageCapacity, StorageClass, Volume
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.planner.simulation.filters.base import Filter, Rule
from ebbtide.planner.simulation.filters.volume_binding import VolumeBinder
from ebbtide.planner.simulation.nodes import NodeIndex, NodeSet

# Each label that places a volume, and the one that stands in for it on a node that lacks it.
_ZONE_LABELS = {
    f"{prefix}/{name}": f"topology.kubernetes.io/{name}"
    for prefix in ("topology.kubernetes.io", "failure-domain.beta.kubernetes.io")
    for name in ("zone", "region")
}


@dataclass
class Needs:
    """What one pod's volumes ask of a node."""

    rules: list[Rule] = field(default_factory=list)
    disks: set[Disk] = field(default_factory=set)
    # PVCs that get their volume once the pod has a node.
    unbound: list[Pvc] = field(default_factory=list)
    # Some of those are ephemeral volumes that would be made anew if the pod were evicted.
    renews: bool = False
    # Keys of its ReadWriteOncePod PVCs.
    exclusive: list[str] = field(default_factory=list)
    # What is missing from the snapshot, or unreadable, so that nothing can be said.
    unknown: list[str] = field(default_factory=list)

    def refuse(self, complaint: str) -> None:
        self.rules.append(Rule(lambda: 0, complaint))


class VolumeFilter(Filter):
    def __init__(self, index: NodeIndex, snapshot: Snapshot) -> None:
        self._index, self._snapshot = index, snapshot
        # The pod is kept so that its id stays its own.
        self._needs: dict[int, tuple[Pod, Needs]] = {}
        self._users: Counter[str] = Counter()
        self._binder = VolumeBinder(index, snapshot)

    def applies_to(self, pod: Pod) -> bool:
        return bool(pod.pvcs)

    def rules(self, pod: Pod) -> list[Rule]:
        return self.needs(pod).rules

    def unmodelled(self, pod: Pod) -> list[str]:
        return self.needs(pod).unknown

    def allowed(self, pod: Pod, nodes: NodeSet) -> NodeSet:
        """Leaves out the nodes that certainly have no volume for a claim. `complaint` judges the rest, and says why."""
        for pvc in self.needs(pod).unbound:
            nodes &= self._binder.possible_nodes(pvc)
        return super().allowed(pod, nodes)

    def complaint(self, pod: Pod, number: int) -> str:
        needs = self.needs(pod)
        # A pod that is pending anyway goes wherever the scheduler, which judges each PVC alone, puts it.
        if needs.unbound and (pvc := self._binder.unserved(needs.unbound, number, together=needs.renews)):
            return f"no volume can be found or made for PersistentVolumeClaim {pvc.key}"
        return ""

    def move(self, pod: Pod, source: int, target: int) -> None:
        needs = self.needs(pod)
        for key in needs.exclusive:
            self._users[key] += (target >= 0) - (source >= 0)
        if needs.unbound and source >= 0:
            self._binder.release(needs.unbound)
        if needs.unbound and target >= 0:
            self._binder.bind(needs.unbound, target, is_home=pod.node_name == self._index.nodes[target].name)

    def equip(self, number: int, storage: Sequence[StorageCapacity]) -> None:
        """Says what an added node has on its own disks."""
        self._binder.equip(number, storage)

    def needs(self, pod: Pod) -> Needs:
        if id(pod) not in self._needs:
            needs = Needs(disks=set(pod.shape.inline_disks))
            for name in dict.fromkeys(pod.pvcs):
                self._add_pvc(needs, pod, name)
            self._needs[id(pod)] = pod, needs
        return self._needs[id(pod)][1]

    def _add_pvc(self, needs: Needs, pod: Pod, name: str) -> None:
        key = f"{pod.shape.namespace}/{name}"
        pvc = self._snapshot.pvcs.get(key)
        if pvc is None or pvc.unreadable:
            self._lacks(needs, pod, kinds.PVC, key, pvc.unreadable if pvc else "")
            return
        storage_class = self._snapshot.storage_classes.get(pvc.storage_class)
        is_ephemeral = pod.is_ephemeral(name)
        if is_ephemeral and isinstance(pod, StandIn):
            if storage_class and storage_class.waits_for_consumer:
                # The pod that it replaces may still be on its node, with a renewed PVC of its own.
                self._add_renewed(needs, replace(pvc, name=f"{name} of the replacement"), storage_class)
            return
        if pvc.deleting or pvc.lost:
            needs.refuse(f"PersistentVolumeClaim {key} {'is being deleted' if pvc.deleting else 'lost its volume'}")
        if is_ephemeral and not pod.node_name and pvc.is_of_another(pod):
            needs.refuse(f"PersistentVolumeClaim {key} was made for another pod")
        if "ReadWriteOncePod" in pvc.access_modes:
            needs.exclusive.append(key)
            complaint = f"another pod uses the ReadWriteOncePod claim {key}"
            needs.rules.append(Rule(lambda: 0 if self._users[key] else self._index.all, complaint))
        if pvc.bound and is_ephemeral and pod.node_name and storage_class and storage_class.waits_for_consumer:
            self._add_renewed(needs, pvc, storage_class)
        elif pvc.bound:
            self._add_bound(needs, pod, pvc)
        elif pvc.storage_class and (storage_class is None or storage_class.unreadable):
            why = storage_class.unreadable if storage_class else ""
            self._lacks(needs, pod, kinds.STORAGE_CLASS, pvc.storage_class, why)
        elif storage_class and storage_class.waits_for_consumer and not pvc.volume_name:
            needs.unbound.append(pvc)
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

    def _add_renewed(self, needs: Needs, pvc: Pvc, storage_class: StorageClass) -> None:
        """An ephemeral volume goes with its pod, and the replacement pod gets a new one wherever it runs."""
        unbound = {"volume_name": "", "bound": False, "selected_node": "", "deleting": False, "lost": False}
        needs.unbound.append(replace(pvc, name=f"{pvc.name} (anew)", **unbound))
        needs.renews = True
        volume = self._snapshot.volumes.get(pvc.volume_name)
        needs.disks.add(volume.disk if volume and volume.disk else Disk(storage_class.provisioner, pvc.key))

    def _add_bound(self, needs: Needs, pod: Pod, pvc: Pvc) -> None:
        volume = self._snapshot.volumes.get(pvc.volume_name)
        if volume is None or volume.unreadable:
            self._lacks(needs, pod, kinds.VOLUME, pvc.volume_name, volume.unreadable if volume else "")
            return
        if volume.disk:
            needs.disks.add(volume.disk)
        complaint = f"PersistentVolume {volume.name} of claim {pvc.key} can't be used there"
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
