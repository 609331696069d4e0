"""Kubernetes objects, cut down to what ebbtide reads. Times are Unix seconds.

Objects and the containers inside them are shared between snapshots and between pods, so nobody changes one.
"""

from enum import IntEnum

from msgspec import Struct

from ebbtide.cluster import keys
from ebbtide.cluster.selectors import NodeTerm, Selector

# CPU in millicores and everything else in whole units, rounded up as the scheduler does.
Resources = dict[str, int]


class Taint(Struct, frozen=True, gc=False):
    key: str
    effect: str
    value: str = ""
    # As the API server wrote it: a patch replaces the whole list, and must hand other people's taints back whole.
    time_added: str | None = None


class ScheduledEvent(Struct, frozen=True, gc=False):
    """What Azure is about to do to a machine, as a condition of its node reports it. A time that is not given is 0."""

    condition: str
    # Azure's event type, such as Preempt or Freeze. Empty if the condition does not say.
    kind: str = ""
    since: float = 0.0
    not_before: float = 0.0
    has_started: bool = False


class Node(Struct, gc=False, kw_only=True):
    """What ebbtide reads of a Node."""

    name: str
    uid: str = ""
    resource_version: str = ""
    provider_id: str = ""
    created: float = 0.0
    deleting: bool = False
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False
    capacity: Resources = {}
    allocatable: Resources = {}
    # Ready, with neither DiskPressure nor NetworkUnavailable as a condition or a taint.
    ready: bool = True
    ready_changed: float = 0.0
    # By key, when each taint was added. Few taints say.
    taint_times: dict[str, float] = {}
    scheduled_events: tuple[ScheduledEvent, ...] = ()
    # When the condition VMEventScheduled turned false, if it is false.
    events_ended: float = 0.0
    # Only of a provider's template: each driver that will publish GPUs in a slice, and how many.
    declared_devices: tuple[tuple[str, int], ...] = ()
    # Why part of the object could not be read. Such a node stays, and takes no pods.
    unreadable: str = ""

    @property
    def zone(self) -> str:
        return self.labels.get(keys.ZONES[0]) or self.labels.get(keys.ZONES[1], "")

    @property
    def is_virtual(self) -> bool:
        """A virtual kubelet's node stands for a service, and reports thousands of cores that nobody pays for."""
        return keys.VIRTUAL_NODE in self.labels.items()


class Owner(Struct, frozen=True, gc=False):
    # As `kinds.owner_kind` spells it.
    kind: str
    name: str
    uid: str = ""


class Qos(IntEnum):
    BEST_EFFORT = 0
    BURSTABLE = 1
    GUARANTEED = 2


class Toleration(Struct, frozen=True, gc=False):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        return self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value)


class HostPort(Struct, frozen=True, gc=False):
    port: int
    protocol: str = "TCP"
    # Empty for every address.
    address: str = ""


class PodTerm(Struct, frozen=True, gc=False):
    """A required pod affinity or anti-affinity, with its label keys and its default namespace filled in."""

    topology_key: str
    selector: Selector | None
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None


class Spread(Struct, frozen=True, gc=False):
    """A topology spread constraint of the kind DoNotSchedule, with its label keys filled in."""

    topology_key: str
    selector: Selector | None
    max_skew: int = 1
    min_domains: int = 1
    honours_affinity: bool = True
    honours_taints: bool = False


class Disk(Struct, frozen=True, gc=False):
    """What counts against a node's attach limit."""

    driver: str
    handle: str


class PodClaim(Struct, frozen=True, gc=False, omit_defaults=True):
    """An entry of a pod's spec.resourceClaims. It names either a ResourceClaim or a template for one."""

    name: str
    claim: str = ""
    template: str = ""


class Shape(Struct, eq=False, kw_only=True, weakref=True, omit_defaults=True):
    """What the pods of one controller share. Equal shapes are one object, so identity is a fast key."""

    namespace: str
    labels: dict[str, str] = {}
    requests: Resources = {}
    owner: Owner | None = None
    # The API group of a custom controller. It is not in `owner`, which must equal what earlier releases stored.
    owner_group: str = ""
    priority: int | None = None
    qos: Qos = Qos.BEST_EFFORT
    grace_seconds: int = 30
    is_daemon: bool = False
    is_mirror: bool = False
    # Its preemptionPolicy is not Never.
    preempts: bool = True
    # It has scheduling gates, so no scheduler looks at it yet.
    gated: bool = False
    node_selector: Selector = ()
    # Required terms, of which one must match. A bound DaemonSet pod's are dropped: they only name its node.
    node_affinity: tuple[NodeTerm, ...] | None = None
    tolerations: tuple[Toleration, ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    # It has a topology spread constraint of either kind, or a preferred anti-affinity, by zone.
    prefers_zones: bool = False
    # The Deployment, if a surge has detached the pod. `owner` is then the ReplicaSet that it was detached from.
    detached_from: Owner | None = None
    # Names of its hostPath volumes, and of its emptyDir volumes that are not in memory.
    local_volumes: tuple[str, ...] = ()
    # Whether it has any hostPath or emptyDir volume, in memory or not.
    has_node_storage: bool = False
    resource_claims: tuple[PodClaim, ...] = ()
    # Names of its generic ephemeral volumes. The PVC of each is called POD-VOLUME, and goes with the pod.
    ephemeral_volumes: tuple[str, ...] = ()
    # Disks that the pod names itself, without a PVC.
    inline_disks: tuple[Disk, ...] = ()
    # What its placement depends on that the simulation does not model.
    unmodelled: tuple[str, ...] = ()
    # Why part of the pod could not be read. Such a pod holds its node.
    unreadable: str = ""

    @property
    def has_named_claim(self) -> bool:
        """Unlike a resource claim that is made from a template, it outlasts the pod, and others may share it."""
        return bool(self.resource_claims) and any(entry.claim for entry in self.resource_claims)


class Pod(Struct, gc=False, kw_only=True):
    """What is particular to one pod. All that it shares with its controller's other pods is in `shape`."""

    name: str
    shape: Shape
    uid: str = ""
    node_name: str = ""
    nominated_node: str = ""
    # Only those that speak to autoscalers and deschedulers.
    annotations: dict[str, str] = {}
    # The PersistentVolumeClaims that it mounts, those of ephemeral volumes included.
    pvcs: tuple[str, ...] = ()
    # For each entry of its resource claims that names a template: the entry's name, and the claim made for it.
    generated_claims: tuple[tuple[str, str], ...] = ()
    phase: str = "Running"
    ready: bool = True
    ready_since: float = 0.0
    # PodScheduled is False with the reason Unschedulable.
    unschedulable: bool = False
    created: float = 0.0
    # status.startTime, or 0.
    started: float = 0.0
    # metadata.deletionTimestamp: the end of the grace period.
    deleted: float | None = None
    has_finalizers: bool = False

    @property
    def key(self) -> str:
        return f"{self.shape.namespace}/{self.name}"

    @property
    def lasting_pvcs(self) -> tuple[str, ...]:
        """Those that its replacement pod will mount too."""
        return tuple(name for name in self.pvcs if not self.is_ephemeral(name))

    def is_ephemeral(self, pvc: str) -> bool:
        return any(pvc == f"{self.name}-{volume}" for volume in self.shape.ephemeral_volumes)

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


class StandIn(Pod, kw_only=True):
    """A replacement pod that does not exist yet, under the name of the pod that it replaces."""


class Resource(Struct, gc=False, kw_only=True):
    """What all the remaining kinds have."""

    name: str
    namespace: str = ""
    # Why the object could not be read. Its other fields then mean nothing.
    unreadable: str = ""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class Pdb(Resource, kw_only=True):
    """A PodDisruptionBudget."""

    selector: Selector | None = None
    allowed: int = 0
    healthy: int = 0
    desired: int = 0
    expected: int = 0
    # maxUnavailable is 0 or 0%, by which its owner means "never".
    forbids_all: bool = False
    # unhealthyPodEvictionPolicy is AlwaysAllow.
    always_allows_unhealthy: bool = False
    # Its controller has not yet seen the latest spec.
    stale: bool = False
    # Names of the pods whose eviction it has already paid for.
    disrupted: frozenset[str] = frozenset()

    @property
    def title(self) -> str:
        return f"PodDisruptionBudget {self.key}"


class Controller(Resource, kw_only=True):
    """A ReplicaSet, ReplicationController, StatefulSet, Job or DaemonSet."""

    replicas: int | None = None
    # Those of the Deployment that a ReplicaSet belongs to. The two differ during a rollout.
    deployment_replicas: int | None = None
    selector: Selector = ()
    # The nodeName in its pod template.
    pinned_to: str = ""
    # A Job that replaces a pod only once it has ended.
    awaits_end: bool = False
    # A StatefulSet's first ordinal, and whether it creates a pod only once those before it are Ready.
    first_ordinal: int = 0
    is_ordered: bool = False
    # The pod that a DaemonSet puts on each node.
    template: Shape | None = None
    # A Job's.
    parallelism: int | None = None
    # The JSON of its pod template, while it has no pod that a CapacityBuffer could copy.
    idle_template: bytes = b""


class Deployment(Resource, kw_only=True):
    """What decides whether its pods can surge, and what a CapacityBuffer needs of it."""

    uid: str = ""
    recreates: bool = False
    # As a number of pods.
    max_surge: int = 0
    min_ready_seconds: int = 0
    paused: bool = False
    is_rolling_out: bool = False
    replicas: int = 1
    # As a Controller's.
    idle_template: bytes = b""


class Namespace(Resource, kw_only=True):
    labels: dict[str, str] = {}
    # Its annotation ebbtide/disruption-window.
    disruption_window: str | None = None


class PriorityClass(Resource, kw_only=True):
    value: int = 0


class ConfigMap(Resource, kw_only=True):
    data: dict[str, str] = {}


class Pvc(Resource, kw_only=True):
    """A PersistentVolumeClaim."""

    volume_name: str = ""
    # The binding to `volume_name` is complete.
    bound: bool = False
    storage_class: str = ""
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    size: int = 0
    # Which existing volumes it would take.
    selector: Selector = ()
    # The node that its volume is being made for.
    selected_node: str = ""
    deleting: bool = False
    lost: bool = False
    # Of its controller, which for an ephemeral volume is the pod.
    owner_uid: str = ""

    def is_of_another(self, pod: Pod) -> bool:
        return bool(self.owner_uid and pod.uid) and self.owner_uid != pod.uid


class Volume(Resource, kw_only=True):
    """A PersistentVolume."""

    labels: dict[str, str] = {}
    node_affinity: tuple[NodeTerm, ...] | None = None
    disk: Disk | None = None
    storage_class: str = ""
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    size: int = 0
    # The key of the PVC that it is bound to, or set aside for.
    pvc: str = ""
    available: bool = False


class StorageClass(Resource, kw_only=True):
    provisioner: str = ""
    waits_for_consumer: bool = False
    allowed_topologies: tuple[NodeTerm, ...] = ()


class CsiNode(Resource, kw_only=True):
    # The most volumes that each driver attaches, for those that have a limit.
    limits: dict[str, int] = {}
    # The node labels by which its drivers say where a volume is.
    topology_keys: tuple[str, ...] = ()


class CsiDriver(Resource, kw_only=True):
    reports_capacity: bool = False


class StorageCapacity(Resource, kw_only=True):
    """A CSIStorageCapacity."""

    storage_class: str = ""
    nodes: Selector | None = None
    largest_volume: int = 0
    # The room for all new volumes together, if it is reported.
    total: int | None = None


class VolumeAttachment(Resource, kw_only=True):
    node_name: str = ""
    volume_name: str = ""
