"""Which pods get their replacement pod before they are evicted. Workers use this too."""

from ebbtide.cluster import keys, kinds
from ebbtide.cluster.objects import Deployment, Pdb, Pod
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.planner.reasons import Code, Reason, about, deployment_of
from ebbtide.planner.simulation.nodes import HARD_TAINT, tolerates
from ebbtide.planner.workloads import Availability
from ebbtide.settings import Settings

_SHARED_MODES = {"ReadWriteMany", "ReadOnlyMany"}


def wants_surge(pod: Pod, settings: Settings) -> bool:
    """An annotation that can't be read counts too, so that `choose_surge` reports it."""
    wish = _wish(pod)
    return settings.surge_before_eviction if wish is None else wish != "false"


def choose_surge(
    pod: Pod, availability: Availability, pdbs: list[Pdb], snapshot: Snapshot, settings: Settings
) -> Deployment | Reason | None:
    """The Deployment to surge, or why the pod can't although it should. None if it needs no surge.

    With `Code.SURGE_IMPOSSIBLE` the pod is treated like any other. Any other code keeps its node.
    """
    if not wants_surge(pod, settings) or not pod.ready or pod.deleted is not None or not _is_needed(availability, pdbs):
        return None
    if _wish(pod) not in (None, "true"):
        return about(pod, Code.INVALID_ANNOTATION, f"has {keys.SURGE}={_wish(pod)!r:.60}, which is not true or false")
    if deployment_of(pod.shape) and kinds.DEPLOYMENT not in snapshot.known:
        what = "is to surge, but Deployments could not be read: allow listing them, or include them in the dump"
        return about(pod, Code.UNREADABLE, what)
    if obstacle := surge_obstacle(pod, pdbs, snapshot):
        return about(pod, Code.SURGE_IMPOSSIBLE, f"can't surge, because {obstacle}")
    return find_deployment(pod, snapshot)


def find_deployment(pod: Pod, snapshot: Snapshot) -> Deployment | None:
    return snapshot.deployments.get(f"{pod.shape.namespace}/{deployment_of(pod.shape)}")


def surge_obstacle(pod: Pod, pdbs: list[Pdb], snapshot: Snapshot) -> str:
    """Why the pod may not run twice, or would gain nothing by it. Empty if it can surge."""
    deployment = find_deployment(pod, snapshot)
    if not deployment_of(pod.shape) or (deployment is None and kinds.DEPLOYMENT in snapshot.known):
        return "it belongs to no Deployment"
    if deployment and (obstacle := _deployment_obstacle(deployment)):
        return f"its Deployment {obstacle}"
    for name in pod.lasting_pvcs:
        pvc = snapshot.pvcs.get(f"{pod.shape.namespace}/{name}")
        if _SHARED_MODES.isdisjoint(modes := pvc.access_modes if pvc else ()):
            return f"its PVC {name} is for a single-node volume ({', '.join(modes) or 'access modes unknown'})"
    if tolerates(pod.shape.tolerations, HARD_TAINT):
        return f"it tolerates the taint {keys.HARD_TAINT}, so its new pod could start on the same node"
    return next((f"{pdb.title} {why}" for pdb in pdbs if (why := _pdb_obstacle(pod, pdb, len(pdbs)))), "")


def _wish(pod: Pod) -> str | None:
    text = pod.annotations.get(keys.SURGE)
    return None if text is None else text.strip().lower()


def _is_needed(availability: Availability, pdbs: list[Pdb]) -> bool:
    if availability.replicas <= 1 or availability.ready + availability.unavailable <= 1:
        return True
    # Whether a PDB requires every replica. An absolute minAvailable expects even the pods that are on their way out.
    return any(pdb.desired >= max(availability.replicas, pdb.expected - availability.leaving) for pdb in pdbs)


def _deployment_obstacle(deployment: Deployment) -> str:
    obstacles = (
        (deployment.unreadable, f"can't be read: {deployment.unreadable}"),
        (deployment.recreates, "has the strategy Recreate"),
        (deployment.max_surge <= 0, "has maxSurge: 0"),
        (deployment.paused, "has its rollout paused"),
        (deployment.is_rolling_out, "has a rollout under way"),
    )
    return next((why for holds, why in obstacles if holds), "")


def _pdb_obstacle(pod: Pod, pdb: Pdb, count: int) -> str:
    obstacles = (
        (pdb.unreadable or pdb.stale, "can't be read, or is out of date"),
        (count > 1, "is not its only one"),
        (pdb.forbids_all and _wish(pod) != "true", f"has maxUnavailable: 0, which only {keys.SURGE}=true opens"),
        (pdb.healthy < pdb.desired, "lacks healthy pods, so one more would not let it go"),
        (any(rule.key == keys.POD_TEMPLATE_HASH for rule in pdb.selector or ()), "selects on pod-template-hash"),
    )
    return next((why for holds, why in obstacles if holds), "")
