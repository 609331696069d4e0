"""One small cluster and the pods to place in it, its probes, as manifests.

Many cases share an API server. Each has its own names, and its own topology keys: affinity and spread count only
the nodes that carry a term's key, so no case can see another's pods.
"""

import copy
import random
from dataclasses import dataclass, field

NAMESPACES = {"shop": {"tier": "front"}, "blog": {"tier": "front", "team": "b"}, "batch": {}}
CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
ROOM = {"cpu": "64", "memory": "256Gi", "pods": "110"}
OVERHEADS = {"light": {"cpu": "250m"}, "heavy": {"cpu": "500m", "memory": "256Mi"}}
METERED_DRIVER = "metered.example.com"
SCHEDULERS = ("default-scheduler", "another-scheduler")


def manifest(api_version, kind, name, namespace=None, **body):
    metadata = {"name": name, "labels": {}, "annotations": {}} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def name_of(manifest):
    return manifest["metadata"]["name"]


def uid_of(pod):
    """A placeholder, which is filled in once the pod has been created."""
    return f"uid-of-{name_of(pod)}"


def owned_by(pod):
    return [{"apiVersion": "v1", "kind": "Pod", "name": name_of(pod), "uid": uid_of(pod), "controller": True}]


def shared_objects():
    """What every case may refer to."""
    namespaces = [manifest("v1", "Namespace", name) for name in NAMESPACES]
    for namespace, labels in zip(namespaces, NAMESPACES.values(), strict=True):
        namespace["metadata"]["labels"] = labels | {"resource.kubernetes.io/admin-access": "true"}
    runtimes = [
        manifest("node.k8s.io/v1", "RuntimeClass", name, handler=name, overhead={"podFixed": overhead})
        for name, overhead in OVERHEADS.items()
    ]
    driver = manifest("storage.k8s.io/v1", "CSIDriver", METERED_DRIVER, spec={"storageCapacity": True})
    return [*namespaces, *runtimes, driver]


@dataclass
class Case:
    seed: int
    themes: list[str] = field(default_factory=list)
    nodes: list[dict] = field(default_factory=list)
    # The node that the probes are being drained from, which is also in `nodes`. A pending probe has none.
    drained: dict | None = None
    residents: list[dict] = field(default_factory=list)
    others: list[dict] = field(default_factory=list)
    # The probes that are drained together with the first.
    companions: list[dict] = field(default_factory=list)
    # By kind and name: how an object differed when the planner saw it, as a merge patch. None if it was not there yet.
    earlier: dict[tuple[str, str], dict | None] = field(default_factory=dict)
    # What controllers do for each probe, once all are known.
    controllers: list = field(default_factory=list)
    # It has a slice for all nodes, so the nodes of other cases can reach that too.
    publishes_to_all: bool = False
    # What the scheduler is known to overlook here, and the planner does not. That one may then accept fewer nodes.
    overlooked: str = ""

    def __post_init__(self):
        self.dice = random.Random(self.seed)
        self.prefix = f"c{self.seed}"
        self.host_key, self.zone_key, self.rack_key = (f"{self.prefix}.test/{key}" for key in ("host", "zone", "rack"))
        self.probe = self._pod("probe", "shop")
        self._names = 0

    @property
    def destinations(self):
        return [node for node in self.nodes if node is not self.drained]

    @property
    def probes(self):
        return [self.probe, *self.companions]

    def chance(self, probability):
        return self.dice.random() < probability

    def pick(self, *options):
        return self.dice.choice(options)

    def some(self, options, least=1, most=2):
        return self.dice.sample(list(options), min(len(options), self.dice.randint(least, most)))

    def name(self, stem):
        self._names += 1
        return f"{self.prefix}-{stem}{self._names}"

    def add_node(self, stem="n"):
        name = self.name(stem)
        status = {"allocatable": dict(ROOM), "conditions": [{"type": "Ready", "status": "True"}]}
        node = manifest("v1", "Node", name, spec={"taints": []}, status=status)
        labels = node["metadata"]["labels"]
        labels[self.host_key] = name
        if self.chance(0.9):
            labels[self.zone_key] = self.pick("a", "a", "b", "b", "c", "")
        if self.chance(0.8):
            labels[self.rack_key] = self.pick("r1", "r2")
        self.nodes.append(node)
        return node

    def add_resident(self, node=None, namespace="shop"):
        """A pod on a node. On the drained node it is a DaemonSet's, since no other is left there."""
        node = node or self.dice.choice(self.nodes if self.chance(0.15) else self.destinations)
        pod = self._pod(self.name("p").removeprefix(f"{self.prefix}-"), namespace)
        pod["spec"]["nodeName"] = node["metadata"]["name"]
        if node is self.drained:
            pod["metadata"]["ownerReferences"][0]["kind"] = "DaemonSet"
        elif self.chance(0.08):
            pod["status"] = {"phase": self.pick("Succeeded", "Failed")}
        elif self.chance(0.1):
            pod["metadata"]["deletionGracePeriodSeconds"] = 86400
        self.residents.append(pod)
        return pod

    def add_companion(self, *, replica):
        pod = self._pod(self.name("probe").removeprefix(f"{self.prefix}-"), "shop")
        if replica:
            pod = copy.deepcopy(self.probe | {"metadata": self.probe["metadata"] | {"name": name_of(pod)}})
        self.companions.append(pod)
        return pod

    def was(self, manifest, changes):
        self.earlier[manifest["kind"], name_of(manifest)] = changes

    def add(self, api_version, kind, name, namespace=None, **body):
        self.others.append(manifest(api_version, kind, name, namespace, **body))
        return self.others[-1]

    def _pod(self, stem, namespace):
        name = f"{self.prefix}-{stem}"
        spec = {"containers": [{"name": "main", "image": "app"}]}
        pod = manifest("v1", "Pod", name, namespace, spec=spec)
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name, "controller": True}
        pod["metadata"]["ownerReferences"] = [owner]
        pod["metadata"]["labels"]["app"] = self.pick("web", "web", "db")
        if self.chance(0.7):
            pod["metadata"]["labels"]["rev"] = self.pick("1", "2")
        return pod
