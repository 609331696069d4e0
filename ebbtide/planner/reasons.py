"""Why a node stays, or a pod gets no node. Codes are public, and never change their meaning."""

from enum import StrEnum

from msgspec import Struct

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Pdb, Pod, Shape
from ebbtide.prices.lookup import Price
from ebbtide.providers.base import Group
from ebbtide.settings import Settings


class Code(StrEnum):
    NO_GROUP = "NoNodeGroup"
    SCALE_DOWN_OFF = "ScaleDownDisabled"
    OPTED_OUT = "ScaleDownDisabledAnnotation"
    UNREADY_KEPT = "ScaleDownUnreadyDisabled"
    CLUSTER_UNHEALTHY = "ClusterUnhealthy"
    ATOMIC_GROUP = "AtomicNodeGroup"
    GROUP_MINIMUM = "NodeGroupMinSizeReached"
    GROUP_HELD = "NodeGroupCannotShrink"
    CLUSTER_MINIMUM = "MinimalResourceLimitExceeded"
    UTILIZED = "NotUnderutilized"
    STARTING = "NodeStarting"
    BEING_DELETED = "CurrentlyBeingDeleted"
    ROLLING_BACK = "BeingGivenBack"
    UNREADABLE = "Unreadable"
    CONTROLLER_NOT_FOUND = "ControllerNotFound"
    TOO_FEW_REPLICAS = "MinReplicasReached"
    NOT_REPLICATED = "NotReplicated"
    SYSTEM_POD = "UnmovableKubeSystemPod"
    NOT_SAFE_TO_EVICT = "NotSafeToEvictAnnotation"
    AWAITS_COMPLETION = "AwaitingCompletion"
    LOCAL_STORAGE = "LocalStorageRequested"
    PDB = "NotEnoughPdb"
    OVERLAPPING_PDBS = "OverlappingPdbs"
    UNMODELLED = "UnmodelledConstraint"
    NO_PLACE = "NoPlaceToMovePods"
    TIGHT_FIT = "TightFit"
    RECEIVES_PODS = "ReceivesPods"
    PENDING_POD = "PendingPodFits"
    NOMINATED = "PodNominated"
    VOLUME_PENDING = "VolumeBeingProvisioned"
    BACKOFF = "RecentlyUnremovable"
    OUT_OF_TIME = "SimulationTimedOut"
    NOT_UNNEEDED_LONG_ENOUGH = "NotUnneededLongEnough"
    NOT_UNREADY_LONG_ENOUGH = "NotUnreadyLongEnough"
    COOLDOWN = "Cooldown"
    PAUSED = "Paused"
    NO_SLOT = "WaitingForSlot"
    WAITING_FOR_PDB = "WaitingForPdb"
    WAITING_FOR_PODS = "WaitingForPodsToLand"
    WAITING_FOR_REPLICAS = "WaitingForReplicas"
    REPLACEMENT_NOT_READY = "ReplacementPodNotReady"
    LAST_READY = "LastReadyReplica"
    PREDECESSOR_NOT_READY = "PredecessorNotReady"
    NO_READY_POD = "NoReadyPod"
    ZONE_SPREAD = "ZoneSpread"
    DO_NOT_DISRUPT = "DoNotDisruptAnnotation"
    SURGE = "Surge"
    SURGE_IMPOSSIBLE = "SurgeImpossible"
    WAITING_FOR_JOBS = "WaitingForJobs"
    OUTSIDE_WINDOW = "OutsideDisruptionWindow"
    RECENTLY_EVICTED = "RecentlyEvicted"
    INVALID_ANNOTATION = "InvalidAnnotation"
    NO_REPLACEMENT_SLOT = "WaitingForReplacementSlot"
    WAITING_FOR_SUCCESSOR = "WaitingForSuccessor"
    SUCCESSOR = "Successor"
    SUCCESSOR_UNFIT = "SuccessorUnfit"
    SUCCESSOR_DRIFTED = "SuccessorDrifted"
    PRICE_UNKNOWN = "PriceUnknown"
    SAVING_TOO_SMALL = "SavingTooSmall"
    DOES_NOT_FIT = "PodDoesNotFit"
    NO_TEMPLATE = "NoNodeTemplate"
    GROUP_MAXIMUM = "NodeGroupMaxSizeReached"
    CLUSTER_MAXIMUM = "ClusterLimitReached"
    GROUP_BACKOFF = "NodeGroupBackoff"
    GROUP_UNHEALTHY = "NodeGroupUnhealthy"
    GROUP_RESIZING = "NodeGroupResizing"
    SCALE_UP_PAUSED = "ScaleUpPaused"
    POD_TOO_NEW = "PodTooNew"
    BINPACKING_TIMED_OUT = "BinpackingTimedOut"
    PASSED_OVER = "FitsButStaysUnschedulable"
    TEMPLATE_MISMATCH = "NewNodeDidNotFit"
    HEADROOM = "HoldsHeadroom"
    BUFFER_NOT_READY = "BufferNotReady"
    BUFFER_TOO_LARGE = "BufferTooLarge"
    BUFFER_OVER_QUOTA = "LimitedByQuotas"


# What holds a node back for the sake of the workloads on it. `status` lists these, and a deletion records them.
PROTECTIONS = frozenset(
    {
        Code.WAITING_FOR_REPLICAS,
        Code.REPLACEMENT_NOT_READY,
        Code.LAST_READY,
        Code.PREDECESSOR_NOT_READY,
        Code.ZONE_SPREAD,
        Code.DO_NOT_DISRUPT,
        Code.SURGE_IMPOSSIBLE,
        Code.WAITING_FOR_JOBS,
        Code.OUTSIDE_WINDOW,
        Code.RECENTLY_EVICTED,
        Code.INVALID_ANNOTATION,
    }
)


class Reason(Struct, frozen=True, gc=False):
    """One thing that keeps a node, or keeps a pod from getting one."""

    code: Code
    # Names the objects involved.
    message: str
    # The object to look at, such as "PodDisruptionBudget shop/web". Blockers are ranked by code and subject.
    subject: str = ""
    # When it ends by itself, if that is known.
    until: float | None = None

    @property
    def with_code(self) -> str:
        """As the audit tables record it."""
        return f"{self.code}: {self.message}"


def deployment_of(shape: Shape) -> str:
    """The name of the pod's Deployment, or "". Its ReplicaSets are called NAME-HASH."""
    owner, digest = shape.owner, shape.labels.get(keys.POD_TEMPLATE_HASH) or shape.labels.get(keys.DETACHED)
    is_hashed = owner and digest and owner.kind == "ReplicaSet" and owner.name.endswith(f"-{digest}")
    return owner.name.removesuffix(f"-{digest}") if owner and is_hashed else ""


def workload_of(shape: Shape) -> str:
    """The pod's Deployment, or else its controller, such as "Deployment shop/web". Empty if it has none."""
    if deployment := deployment_of(shape):
        return f"Deployment {shape.namespace}/{deployment}"
    return f"{shape.owner.kind} {shape.namespace}/{shape.owner.name}" if shape.owner else ""


def subject_of(pod: Pod) -> str:
    """What a person would look at or edit: the pod's workload, or the pod itself if it has none."""
    return workload_of(pod.shape) or f"Pod {pod.key}"


def about(pod: Pod, code: Code, what: str, until: float | None = None) -> Reason:
    return Reason(code, f"pod {pod.key} {what}", subject_of(pod), until)


def about_workload(name: str, code: Code, what: str) -> Reason:
    return Reason(code, f"{name} {what}", name)


def about_group(group: str, code: Code, what: str) -> Reason:
    return Reason(code, f"node group {group} {what}", f"node group {group}")


def price_unknown(price: Price) -> Reason:
    return Reason(Code.PRICE_UNKNOWN, f"its price is unknown: {price.why_unknown}")


def about_pdb(pdb: Pdb, code: Code, what: str) -> Reason:
    return Reason(code, f"{pdb.title} {what}", pdb.title)


_ADVICE = {
    Code.NO_GROUP: "Put the node in a node group that ebbtide manages, if it should ever be removed.",
    Code.SCALE_DOWN_OFF: "Set --scale-down-enabled=true.",
    Code.OPTED_OUT: "Remove the node's cluster-autoscaler.kubernetes.io/scale-down-disabled annotation.",
    Code.UNREADY_KEPT: "Repair the node, or set --scale-down-unready-enabled=true.",
    Code.CLUSTER_UNHEALTHY: (
        "Repair the unready nodes, or raise --max-total-unready-percentage or --ok-total-unready-count."
    ),
    Code.ATOMIC_GROUP: "Scale the group to zero yourself, or turn off its zero-or-max option.",
    Code.GROUP_MINIMUM: "Lower the group's minimum size.",
    Code.GROUP_HELD: "End what holds the group, or remove the machine yourself.",
    Code.CLUSTER_MINIMUM: "Lower the minimum in --cores-total, --memory-total or --gpu-total.",
    Code.UTILIZED: "Lower its pods' requests, or raise --scale-down-utilization-threshold (or its GPU counterpart).",
    Code.STARTING: "Wait until it is ready. After --max-node-startup-time it counts as unready.",
    Code.BEING_DELETED: "Wait until it has gone. If no autoscaler is removing it, remove the taint.",
    Code.ROLLING_BACK: "Wait until it is back in service.",
    Code.UNREADABLE: "Correct the object that is named.",
    Code.CONTROLLER_NOT_FOUND: "Delete the orphaned pod, or restore its controller.",
    Code.TOO_FEW_REPLICAS: "Add replicas, or lower --min-replica-count.",
    Code.NOT_REPLICATED: (
        "Run the pod under a Deployment, StatefulSet or Job, or annotate it "
        "cluster-autoscaler.kubernetes.io/safe-to-evict=true."
    ),
    Code.SYSTEM_POD: "Give the pod a PodDisruptionBudget, or set --skip-nodes-with-system-pods=false.",
    Code.NOT_SAFE_TO_EVICT: "Remove the pod's cluster-autoscaler.kubernetes.io/safe-to-evict annotation.",
    Code.AWAITS_COMPLETION: "Wait until the pod finishes, or remove its safe-to-evict annotation.",
    Code.LOCAL_STORAGE: (
        "List the volume in the pod's cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes annotation, or set"
        " --skip-nodes-with-local-storage=false."
    ),
    Code.PDB: (
        "Add or repair replicas, or relax the budget. For unready pods, set unhealthyPodEvictionPolicy: AlwaysAllow."
    ),
    Code.OVERLAPPING_PDBS: "Narrow the budgets' selectors so that only one matches the pod.",
    Code.UNMODELLED: (
        "If a dump lacks the object, include it. Otherwise move the pod, or add a node for it, yourself."
    ),
    Code.NO_PLACE: "Make room on another node, or relax the pod's requests or constraints.",
    Code.HEADROOM: "Make the CapacityBuffer smaller, or delete it.",
    Code.BUFFER_NOT_READY: "Correct the CapacityBuffer or what it names, and see `ebbtide doctor`.",
    Code.BUFFER_TOO_LARGE: "Ask for fewer and larger buffer pods.",
    Code.BUFFER_OVER_QUOTA: "Raise the ResourceQuota, or make the CapacityBuffer smaller.",
    Code.TIGHT_FIT: "Make more room on the other nodes, or drain this one yourself, largest pod first.",
    Code.RECEIVES_PODS: "Nothing: other nodes go because this one stays.",
    Code.PENDING_POD: "Wait until the pod is scheduled. If it stays pending, look at its events.",
    Code.NOMINATED: "Wait until the pod is scheduled.",
    Code.VOLUME_PENDING: "Wait until the PVC is bound. If it stays pending, look at its events.",
    Code.BACKOFF: "Wait, or look in the node's history for why its last deletion ended.",
    Code.OUT_OF_TIME: "Raise --scale-down-simulation-timeout.",
    Code.NOT_UNNEEDED_LONG_ENOUGH: "Wait, or lower --scale-down-unneeded-time.",
    Code.NOT_UNREADY_LONG_ENOUGH: "Wait, or lower --scale-down-unready-time.",
    Code.COOLDOWN: "Wait, or lower --scale-down-delay-after-add, -delete or -failure.",
    Code.PAUSED: "Resume scale-down.",
    Code.NO_SLOT: "Wait, or raise --max-drain-parallelism and --max-scale-down-parallelism.",
    Code.WAITING_FOR_PDB: "Wait, or let the budget allow more disruptions.",
    Code.WAITING_FOR_PODS: "Wait until the evicted pods have been scheduled.",
    Code.WAITING_FOR_REPLICAS: "Wait, raise --default-max-unavailable, or give the workload a PodDisruptionBudget.",
    Code.REPLACEMENT_NOT_READY: "Repair the workload, so that its new pods get Ready.",
    Code.LAST_READY: "Repair the workload's other replicas.",
    Code.PREDECESSOR_NOT_READY: "Repair the StatefulSet's pod that is named.",
    Code.ZONE_SPREAD: "Make room on another node in this zone, or in one that the workload does not use yet.",
    Code.DO_NOT_DISRUPT: "Remove the karpenter.sh/do-not-disrupt annotation.",
    Code.SURGE_IMPOSSIBLE: "Remove what prevents the surge, or add a replica.",
    Code.WAITING_FOR_JOBS: "Wait. After --wait-for-jobs the deletion is rolled back.",
    Code.OUTSIDE_WINDOW: "Wait, or change --disruption-window or the ebbtide/disruption-window annotation.",
    Code.RECENTLY_EVICTED: "Wait, or lower --repeat-eviction-delay.",
    Code.INVALID_ANNOTATION: "Correct the annotation that is named.",
    Code.NO_REPLACEMENT_SLOT: "Wait, or raise --max-replacement-parallelism.",
    Code.WAITING_FOR_SUCCESSOR: "Wait until the new nodes are Ready.",
    Code.SUCCESSOR: "Nothing: it was added for the pods of a node that is being replaced.",
    Code.SUCCESSOR_UNFIT: "Make the group's new nodes match the old ones in labels, taints, size and devices.",
    Code.SUCCESSOR_DRIFTED: "Find out why the group launches instances that differ from its own template.",
    Code.PRICE_UNKNOWN: "Give its price in --price-file, or in its label eks-node-viewer/instance-price.",
    Code.SAVING_TOO_SMALL: "Add a node group that suits its pods better, or lower --min-replacement-saving.",
    Code.DOES_NOT_FIT: "Relax the pod's requests or constraints, or add a node group that meets them.",
    Code.NO_TEMPLATE: "Give the group one node by hand, or describe its nodes to the cloud provider.",
    Code.GROUP_MAXIMUM: "Raise the group's maximum size.",
    Code.CLUSTER_MAXIMUM: "Raise --max-nodes-total, or the maximum in --cores-total, --memory-total or --gpu-total.",
    Code.GROUP_BACKOFF: "Wait, or look in the history for why the group's last scale-up failed.",
    Code.GROUP_UNHEALTHY: "Repair or remove the group's unready nodes, and its instances that have no node.",
    Code.GROUP_RESIZING: "Wait until the cloud has answered.",
    Code.SCALE_UP_PAUSED: "Resume scale-up.",
    Code.POD_TOO_NEW: "Wait, or lower --new-pod-scale-up-delay or the pod's pod-scale-up-delay annotation.",
    Code.BINPACKING_TIMED_OUT: "Wait for a later loop, or raise --max-binpacking-time.",
    Code.PASSED_OVER: "Look in the pod's events for the scheduler's reason. A new pod may buy a node again.",
    Code.TEMPLATE_MISMATCH: "Make the group's new nodes match its template. A new pod may buy a node again.",
}


# Flags that lift only some reasons of a code, so the code may be there although the flag is off already.
_IF_ON = {
    Code.NOT_REPLICATED: (
        "skip_nodes_with_custom_controller_pods",
        "For a custom controller that replaces its pods, set --evictable-controller=KIND, or for all of them"
        " --skip-nodes-with-custom-controller-pods=false.",
    ),
}
# The settings that a code's advice names, and that a node group may have its own values of.
_GROUP_OPTIONS = {
    Code.UTILIZED: ("scale_down_utilization_threshold", "scale_down_gpu_utilization_threshold"),
    Code.STARTING: ("max_node_startup_time",),
}
_DEFAULTS = Settings()


def advice(code: Code, settings: Settings = _DEFAULTS, group: Group | None = None) -> str:
    """What an operator could change so that this reason no longer holds. Empty if there is nothing to say."""
    sentences = [_ADVICE.get(code, "")]
    if code in _IF_ON and getattr(settings, _IF_ON[code][0]):
        sentences.append(_IF_ON[code][1])
    for name in _GROUP_OPTIONS.get(code, ()):
        if group and getattr(group.options, name) is not None:
            sentences.append(f"Its group has its own value of --{name.replace('_', '-')}, set at the provider.")
    return " ".join(sentences)
