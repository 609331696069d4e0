"""Which pods the scheduler can't tell apart, though their shapes or their claims differ.

A StatefulSet or an indexed Job gives each pod labels and claims of its own. The pods keep those, and the simulation
judges each by them. This only says which pods would get the same answers.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property

import msgspec
from msgspec.structs import replace

from ebbtide.cluster.objects import Node, Pod, PodClaim, Pvc, Shape, StorageCapacity
from ebbtide.cluster.selectors import Selector
from ebbtide.cluster.snapshot import Snapshot

_encode = msgspec.json.Encoder(order="deterministic").encode


def _is_place(label: str) -> bool:
    return label.endswith(("/zone", "/region"))


class _ReadLabels:
    """What some selectors can see of a pod's labels. To `In` and `NotIn`, a value that they don't name is no label."""

    def __init__(self) -> None:
        self.is_used = False
        # The keys whose presence is read, those whose every value is, and the single values that are named.
        self.keys: set[str] = set()
        self.compared: set[str] = set()
        self.pairs: set[tuple[str, str]] = set()

    def add(self, selector: Selector | None) -> None:
        self.is_used = True
        for rule in selector or ():
            if rule.operator in ("In", "NotIn"):
                self.pairs.update((rule.key, value) for value in rule.values)
            elif rule.operator in ("Exists", "DoesNotExist"):
                self.keys.add(rule.key)
            else:
                self.compared.add(rule.key)

    def reads_value(self, key: str, value: str) -> bool:
        return (key, value) in self.pairs or key in self.compared


class Likeness:
    """Holds for one snapshot, since the next may have a selector that reads another label."""

    def __init__(self, snapshot: Snapshot, others: Iterable[Shape] = ()) -> None:
        """`others` are the shapes that the simulation may be given besides those of the snapshot."""
        self._snapshot = snapshot
        self._read_in: dict[str, _ReadLabels] = defaultdict(_ReadLabels)
        self._read_anywhere = _ReadLabels()
        self._known: dict[Shape, Hashable] = {}
        daemons = (each.template for each in snapshot.daemon_sets if each.template)
        for shape in {*(pod.shape for pod in snapshot.pods), *daemons, *others}:
            for spread in shape.spread:
                self._read_in[shape.namespace].add(spread.selector)
            for term in (*shape.affinity, *shape.anti_affinity):
                if term.namespace_selector is not None:
                    self._read_anywhere.add(term.selector)
                for namespace in term.namespaces:
                    self._read_in[namespace].add(term.selector)

    def of(self, pod: Pod) -> Hashable:
        """Equal for pods that fit on the same nodes, and that bear on other pods in the same way."""
        volumes = tuple(self._of_claim(pod, name) for name in dict.fromkeys(pod.pvcs))
        return self.of_shape(pod.shape), volumes, self._of_generated(pod) if pod.generated_claims else ()

    def of_shape(self, shape: Shape) -> Hashable:
        """The same, leaving the pod's own claims aside. The controller makes no difference."""
        if shape not in self._known:
            here, anywhere = self._read_in[shape.namespace], self._read_anywhere
            labels: dict[str, str] = {}
            for key, value in shape.labels.items():
                if here.reads_value(key, value) or anywhere.reads_value(key, value):
                    labels[key] = f"={value}"
                elif key in here.keys or key in anywhere.keys:
                    labels[key] = "exists"
            namespace = shape.namespace if here.is_used or anywhere.is_used else ""
            plain = replace(shape, namespace=namespace, labels=labels, owner=None, owner_group="", resource_claims=())
            devices = tuple(self._of_entry(entry, shape.namespace) for entry in shape.resource_claims)
            self._known[shape] = (_encode(plain), devices) if devices else _encode(plain)
        return self._known[shape]

    def of_storage(self, node: Node, own_labels: Iterable[str], brought: Sequence[StorageCapacity]) -> Hashable:
        """Equal for templates whose copies can use the same volumes, and as many of them."""
        labels = frozenset(each for each in node.labels.items() if each[0] in self._storage_keys or _is_place(each[0]))
        csi = self._snapshot.csi_nodes.get(node.name)
        return labels, frozenset(own_labels), _encode((replace(csi, name="") if csi else None, brought))

    def _of_entry(self, entry: PodClaim, namespace: str) -> Hashable:
        template = self._snapshot.claim_templates.get(f"{namespace}/{entry.template}")
        return template.spec if template and not template.unreadable else (namespace, entry.claim, entry.template)

    def _of_generated(self, pod: Pod) -> Hashable:
        """A pending pod is judged by the resource claims that were made for it, which may predate their template."""
        keys = () if pod.node_name else (f"{pod.shape.namespace}/{name}" for _, name in pod.generated_claims)
        claims = ((key, self._snapshot.resource_claims.get(key)) for key in keys)
        return tuple(c.spec if c and not (c.allocation or c.deleting or c.unreadable) else key for key, c in claims)

    def _of_claim(self, pod: Pod, name: str) -> Hashable:
        key = f"{pod.shape.namespace}/{name}"
        if (pvc := self._snapshot.pvcs.get(key)) is None or key in self._particular_claims:
            return key
        if pod.is_ephemeral(name) and pvc.is_of_another(pod):
            return key
        unnamed = replace(pvc, name="", namespace="", volume_name="", owner_uid="")
        return _encode(unnamed), pod.is_ephemeral(name), self._of_volume(pvc)

    def _of_volume(self, pvc: Pvc) -> Hashable:
        volume = self._snapshot.volumes.get(pvc.volume_name)
        if volume is None or volume.unreadable:
            return pvc.volume_name
        places = frozenset(label for label in volume.labels.items() if _is_place(label[0]))
        return volume.node_affinity, places, volume.disk.driver if volume.disk else None

    @cached_property
    def _particular_claims(self) -> set[str]:
        """Those that several pods mount, that have a volume set aside, or whose volume is attached to a node."""
        snapshot = self._snapshot
        users = Counter(f"{pod.shape.namespace}/{name}" for pod in snapshot.pods for name in pod.pvcs)
        attached = {attachment.volume_name for attachment in snapshot.attachments}
        set_aside = {volume.pvc for volume in snapshot.volumes.values()}
        return {
            key
            for key, pvc in snapshot.pvcs.items()
            if users[key] > 1 or pvc.volume_name in attached or (key in set_aside and not pvc.bound)
        }

    @cached_property
    def _storage_keys(self) -> set[str]:
        snapshot = self._snapshot
        terms = [term for volume in snapshot.volumes.values() for term in volume.node_affinity or ()]
        terms += [term for each in snapshot.storage_classes.values() for term in each.allowed_topologies]
        selectors = [*(term.labels for term in terms), *(each.nodes or () for each in snapshot.capacities)]
        return {rule.key for selector in selectors for rule in selector}
