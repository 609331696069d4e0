"""Whether a pod may be evicted to rebalance: DefaultEvictor's rules, and those that no policy lifts."""

from collections import Counter
from functools import cached_property

from ebbtide.cluster.objects import Owner, Pod
from ebbtide.cluster.selectors import matches
from ebbtide.planner.context import PlanContext
from ebbtide.planner.eviction_rules import awaits_completion, is_awaited_job, pod_opt_out
from ebbtide.planner.pdb import PdbTracker
from ebbtide.planner.rebalance.policy import CRITICAL_PRIORITY, Profile, Protection
from ebbtide.settings import Settings

EVICT = "descheduler.alpha.kubernetes.io/evict"
PREFER_NO_EVICTION = "descheduler.alpha.kubernetes.io/prefer-no-eviction"
_CONFIG_SOURCE = "kubernetes.io/config.source"


def opts_out(pod: Pod, settings: Settings, now: float) -> bool:
    return bool(pod_opt_out(pod, now) or awaits_completion(pod) or is_awaited_job(pod, settings))


class EvictionFilter:
    """Decides which pods one profile may evict."""

    def __init__(self, profile: Profile, context: PlanContext, pdbs: PdbTracker) -> None:
        self.profile, self._evictor, self._context, snapshot = profile, profile.evictor, context, context.snapshot
        self._snapshot, self._pdbs, self._now = snapshot, pdbs, context.now
        threshold = profile.evictor.priority_threshold
        # None if the PriorityClass that the policy names does not exist.
        self.threshold = snapshot.priority_classes.get(threshold) if isinstance(threshold, str) else threshold

    def allows(self, pod: Pod) -> bool:
        if not self._can_move(pod) or not self._in_chosen_namespace(pod):
            return False
        return EVICT in pod.annotations or not (self._is_protected(pod) or self._is_filtered_out(pod))

    def _can_move(self, pod: Pod) -> bool:
        shape = pod.shape
        is_static = shape.is_mirror or pod.annotations.get(_CONFIG_SOURCE, "api") != "api"
        # A DaemonSet would put its pod straight back, whatever the policy allows.
        if is_static or shape.is_daemon or shape.unreadable or shape.detached_from:
            return False
        context = self._context
        return not opts_out(pod, context.settings, self._now) and not context.untimely(
            [pod], context.nodes[pod.node_name]
        )

    def _in_chosen_namespace(self, pod: Pod) -> bool:
        name, selector = pod.shape.namespace, self._evictor.namespaces
        if name in self.profile.excluded_namespaces:
            return False
        known = self._snapshot.namespaces.get(name)
        return not selector or (known is not None and not known.unreadable and matches(selector, known.labels))

    def _is_protected(self, pod: Pod) -> bool:
        shape, on = pod.shape, self._evictor.protections
        ceiling = min(CRITICAL_PRIORITY if self.threshold is None else self.threshold, CRITICAL_PRIORITY)
        return (
            not self._would_be_replaced(pod)
            # As in the descheduler, lifting this protection lifts the priority threshold with it.
            or (Protection.CRITICAL in on and shape.priority is not None and shape.priority >= ceiling)
            or (Protection.LOCAL_STORAGE in on and shape.has_node_storage)
            or (Protection.PVCS in on and any(self._guards(pod, pvc) for pvc in pod.pvcs))
            or (Protection.NO_PDB in on and not self._pdbs.covering(shape))
            or (Protection.RESOURCE_CLAIMS in on and bool(shape.resource_claims))
        )

    def _would_be_replaced(self, pod: Pod) -> bool:
        owner = pod.shape.owner
        if owner is None:
            return False
        known = self._snapshot.controllers.get(owner.kind)
        return known is None or f"{pod.shape.namespace}/{owner.name}" in known

    def _guards(self, pod: Pod, name: str) -> bool:
        if pod.is_ephemeral(name):
            return False
        pvc, classes = self._snapshot.pvcs.get(f"{pod.shape.namespace}/{name}"), self._evictor.storage_classes
        return not classes or pvc is None or not pvc.storage_class or pvc.storage_class in classes

    def _is_filtered_out(self, pod: Pod) -> bool:
        evictor, shape = self._evictor, pod.shape
        age = evictor.min_pod_age
        return (
            not matches(evictor.pods, shape.labels)
            or (evictor.no_eviction_is_mandatory and PREFER_NO_EVICTION in pod.annotations)
            or (age is not None and (not pod.started or self._now < pod.started + age))
            or (evictor.min_replicas > 1 and self._replicas[shape.namespace, shape.owner] < evictor.min_replicas)
        )

    @cached_property
    def _replicas(self) -> Counter[tuple[str, Owner | None]]:
        living = (pod.shape for pod in self._snapshot.pods if pod.deleted is None and not pod.finished)
        return Counter((shape.namespace, shape.owner) for shape in living)
