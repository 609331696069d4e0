"""Whether a pod that has to leave its node may be made to."""

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Controller, Pod, Shape
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.planner.budgets import Ledger
from ebbtide.planner.reasons import Code, Reason
from ebbtide.settings import Settings

_KNOWN_CONTROLLERS = ("ReplicaSet", "ReplicationController", "Job", "StatefulSet")
# These make a pod's replacement as soon as it starts to terminate. Others may wait until it has gone.
_PROMPT_CONTROLLERS = ("ReplicaSet", "ReplicationController", "Job")


def controller_of(shape: Shape, snapshot: Snapshot) -> Controller | None:
    owner = shape.owner
    return snapshot.controllers.get(owner.kind, {}).get(f"{shape.namespace}/{owner.name}") if owner else None


def needs_place(pod: Pod, snapshot: Snapshot) -> bool:
    """Whether a pod that must leave has a replacement still to come."""
    owner = pod.shape.owner
    if pod.deleted is None or owner is None:
        return pod.deleted is None
    controller = controller_of(pod.shape, snapshot)
    return owner.kind not in _PROMPT_CONTROLLERS or (controller is not None and controller.awaits_end)


def awaits_completion(pod: Pod) -> bool:
    return pod.annotations.get(keys.SAFE_TO_EVICT) == "on-completion"


def workload(pod: Pod) -> str:
    """What to change in order to change the pod."""
    owner = pod.shape.owner
    return f"{owner.kind} {pod.shape.namespace}/{owner.name}" if owner else f"Pod {pod.key}"


def about(pod: Pod, code: Code, what: str) -> Reason:
    return Reason(code, f"pod {pod.key} {what}", workload(pod))


def blockers(pod: Pod, snapshot: Snapshot, budgets: Ledger, settings: Settings, now: float) -> list[Reason]:
    """Everything that forbids evicting a pod that must leave, or awaiting its end."""
    if pod.shape.unreadable:
        return [about(pod, Code.UNREADABLE, f"can't be read: {pod.shape.unreadable}")]
    found = [_controller_blocker(pod, snapshot, settings)]
    if awaits_completion(pod):
        found.append(about(pod, Code.AWAITS_COMPLETION, "is annotated safe-to-evict=on-completion and still runs"))
        return [reason for reason in found if reason]
    annotated = pod.annotations.get(keys.SAFE_TO_EVICT)
    if annotated == "false":
        found.append(about(pod, Code.NOT_SAFE_TO_EVICT, "is annotated safe-to-evict=false"))
    if annotated != "true":
        found += [_replication_blocker(pod, settings), _system_blocker(pod, budgets, settings, now)]
        found.append(_storage_blocker(pod, settings))
    found.append(budgets.refusal(pod))
    return [reason for reason in found if reason]


def _controller_blocker(pod: Pod, snapshot: Snapshot, settings: Settings) -> Reason | None:
    owner, controller = pod.shape.owner, controller_of(pod.shape, snapshot)
    if controller and controller.pinned_to:
        what = f"belongs to {workload(pod)}, whose template binds every replacement to node {controller.pinned_to}"
        return about(pod, Code.UNMODELLED, what)
    if owner is None or owner.kind not in snapshot.controllers or not settings.skip_nodes_with_custom_controller_pods:
        return None
    if controller is None:
        return about(pod, Code.CONTROLLER_NOT_FOUND, f"belongs to {workload(pod)}, which does not exist")
    if controller.unreadable:
        return about(pod, Code.UNREADABLE, f"belongs to {workload(pod)}, which can't be read: {controller.unreadable}")
    fewest = settings.min_replica_count if owner.kind in ("ReplicaSet", "ReplicationController") else 0
    if controller.replicas is not None and controller.replicas < fewest:
        what = f"belongs to {workload(pod)}, which has {controller.replicas} of the {fewest} replicas needed"
        return about(pod, Code.TOO_FEW_REPLICAS, what)
    return None


def _replication_blocker(pod: Pod, settings: Settings) -> Reason | None:
    owner = pod.shape.owner
    if owner is None:
        return about(pod, Code.NOT_REPLICATED, "has no controller to replace it")
    if settings.skip_nodes_with_custom_controller_pods and owner.kind not in _KNOWN_CONTROLLERS:
        return about(pod, Code.NOT_REPLICATED, f"belongs to {workload(pod)}, a kind that may not replace it")
    return None


def _system_blocker(pod: Pod, budgets: Ledger, settings: Settings, now: float) -> Reason | None:
    if pod.shape.namespace != "kube-system" or not settings.skip_nodes_with_system_pods or budgets.covering(pod.shape):
        return None
    if pod.created and now > pod.created + settings.blocking_system_pod_distruption_timeout:
        return None
    return about(pod, Code.SYSTEM_POD, "is a young kube-system pod with no PodDisruptionBudget")


def _storage_blocker(pod: Pod, settings: Settings) -> Reason | None:
    if not pod.shape.local_volumes or not settings.skip_nodes_with_local_storage:
        return None
    exempt = pod.annotations.get(keys.SAFE_TO_EVICT_LOCAL_VOLUMES, "").split(",")
    volumes = [name for name in pod.shape.local_volumes if name not in exempt]
    return (
        about(pod, Code.LOCAL_STORAGE, f"keeps data on the node, in volume {', '.join(volumes)}") if volumes else None
    )
