"""What each CapacityBuffer asks for: which pod, and how many."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from ebbtide.cluster import kinds
from ebbtide.cluster.buffers import ACTIVE_CAPACITY, READY_FOR_PROVISIONING, CapacityBuffer, ScalableRef
from ebbtide.cluster.objects import Controller, Deployment, Pod, Shape
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.cluster.wire.buffers import template_shape
from ebbtide.planner.context import PlanContext
from ebbtide.planner.headroom.quotas import Quotas
from ebbtide.planner.reasons import workload_of

MOST_PODS = 5_000
# How long a buffer that can't be read or resolved keeps the room that it had.
GRACE_SECONDS = 24 * 3600.0
NOT_LISTED = "CapacityBuffers can't be listed"
_SCALABLE = (kinds.DEPLOYMENT, kinds.REPLICA_SET, kinds.STATEFUL_SET, kinds.REPLICATION_CONTROLLER, kinds.JOB)


@dataclass(frozen=True)
class Demand:
    """With `trouble`, the shape and the count are those last known, and buy no node."""

    key: str
    shape: Shape | None = None
    count: int = 0
    trouble: str = ""
    # It asks for more than MOST_PODS.
    is_capped: bool = False
    # The key of the ResourceQuota that lowers its count.
    quota: str = ""


class _Unresolved(Exception):
    pass


def find_demands(context: PlanContext) -> list[Demand]:
    snapshot, resolver = context.snapshot, _Resolver(context.snapshot)
    if kinds.CAPACITY_BUFFER not in snapshot.known:
        return [each for key in context.previous.buffers if (each := _last_known(key, NOT_LISTED, context)).count]
    resolve = resolver.by_spec if context.settings.capacity_buffer_controller_enabled else resolver.by_status
    # A count from another controller has had the quotas taken off already.
    demands, quotas = [], Quotas(snapshot.quotas if context.settings.capacity_buffer_controller_enabled else ())
    for key, buffer in sorted(snapshot.buffers.items()):
        if buffer.is_deleted or buffer.strategy != ACTIVE_CAPACITY:
            continue
        try:
            if buffer.unreadable:
                raise _Unresolved(f"it can't be read: {buffer.unreadable}")
            shape, count = resolve(buffer)
            allowed, quota = quotas.take(shape, min(count, MOST_PODS))
            demands.append(Demand(key, _as_buffer_pod(shape), allowed, is_capped=count > MOST_PODS, quota=quota))
        except _Unresolved as error:
            demands.append(_last_known(key, str(error), context))
    return demands


def _last_known(key: str, trouble: str, context: PlanContext) -> Demand:
    known = context.previous.buffers.get(key)
    if known is None or context.now > (known.unresolved_since or context.now) + GRACE_SECONDS:
        return Demand(key, trouble=trouble)
    return Demand(key, known.shape, known.count, trouble)


def _as_buffer_pod(shape: Shape) -> Shape:
    """It has no controller, priority or volumes. A real pod's volumes would tie the headroom to that pod's zone."""
    return replace(
        shape,
        owner=None,
        owner_group="",
        detached_from=None,
        priority=None,
        is_daemon=False,
        is_mirror=False,
        gated=False,
        ephemeral_volumes=(),
        inline_disks=(),
        unmodelled=tuple(what for what in shape.unmodelled if "inline disk" not in what),
    )


def count_of(buffer: CapacityBuffer, shape: Shape, workload_replicas: int | None) -> int:
    """As the API's comments have it. Cluster Autoscaler's code takes the smaller of the two, and rounds down."""
    asked = [] if buffer.replicas is None else [buffer.replicas]
    if buffer.percentage is not None and workload_replicas is not None:
        asked.append(max(-(-buffer.percentage * workload_replicas // 100), 1) if buffer.percentage else 0)
    allowed = [limit // each for name, limit in buffer.limits.items() if (each := shape.requests.get(name))]
    if asked or allowed:
        return min([max(asked), *allowed] if asked else allowed)
    raise _Unresolved("it needs replicas, a percentage of a scalableRef, or limits on a resource that its pod requests")


class _Resolver:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def by_spec(self, buffer: CapacityBuffer) -> tuple[Shape, int]:
        if bool(buffer.template) == bool(buffer.scalable):
            raise _Unresolved("it needs exactly one of podTemplateRef and scalableRef")
        if buffer.scalable:
            shape, replicas = self._workload(buffer.namespace, buffer.scalable)
            return shape, count_of(buffer, shape, replicas)
        shape = self._template(buffer.namespace, buffer.template)
        return shape, count_of(buffer, shape, None)

    def by_status(self, buffer: CapacityBuffer) -> tuple[Shape, int]:
        """For when another controller resolves the buffers."""
        status = buffer.status
        states = (each.get("status") for each in status.conditions if each.get("type") == READY_FOR_PROVISIONING)
        if "False" in states or not status.template or status.replicas is None:
            raise _Unresolved("no controller has marked it ready, and --capacity-buffer-controller-enabled is off")
        return self._template(buffer.namespace, status.template), status.replicas

    def _template(self, namespace: str, name: str) -> Shape:
        title = f"PodTemplate {namespace}/{name}"
        if (template := self._snapshot.pod_templates.get(f"{namespace}/{name}")) is None:
            raise self._missing(title, kinds.POD_TEMPLATE)
        return _readable(template.shape or Shape(namespace=namespace, unreadable=template.unreadable), title)

    def _workload(self, namespace: str, ref: ScalableRef) -> tuple[Shape, int]:
        """Its newest pod shows what admission adds, such as a sidecar or default requests."""
        snapshot, key = self._snapshot, f"{namespace}/{ref.name}"
        name = kinds.owner_kind(ref.kind, f"{ref.api_group}/")
        title, kind = f"{name} {key}", next((each for each in _SCALABLE if each.name == name), None)
        pods = self._pods.get(title, [])
        if kind is None:
            pods = [pod for pod in pods if pod.shape.owner_group == ref.api_group != ""]
            if not pods:
                raise _Unresolved(f"{title} is of no built-in scalable kind, and is the controller of no pod")
            return _readable(_newest(pods), title), len(pods)
        workload: Deployment | Controller | None = (
            snapshot.deployments.get(key) if kind is kinds.DEPLOYMENT else snapshot.controllers.get(name, {}).get(key)
        )
        if workload is None:
            raise self._missing(title, kind)
        if workload.unreadable:
            raise _Unresolved(f"{title} can't be read: {workload.unreadable}")
        if not pods and not workload.idle_template:
            raise _Unresolved(f"{title} has no pod to copy")
        shape = _newest(pods) if pods else template_shape(namespace, workload.idle_template)
        replicas = workload.parallelism if isinstance(workload, Controller) and kind is kinds.JOB else workload.replicas
        return _readable(shape, title), 1 if replicas is None else replicas

    def _missing(self, title: str, kind: kinds.Kind) -> _Unresolved:
        is_known = kind in self._snapshot.known
        return _Unresolved(f"{title} does not exist" if is_known else f"{title} is unknown: no {kind.name} was read")

    @cached_property
    def _pods(self) -> dict[str, list[Pod]]:
        """By their controller, and by their Deployment too."""
        namespaces, found = {each.namespace for each in self._snapshot.buffers.values()}, defaultdict(list)
        for pod in self._snapshot.pods:
            shape = pod.shape
            if shape.namespace in namespaces and shape.owner and pod.deleted is None and not pod.finished:
                for title in {workload_of(shape), f"{shape.owner.kind} {shape.namespace}/{shape.owner.name}"}:
                    found[title].append(pod)
        return found


def _newest(pods: list[Pod]) -> Shape:
    """One that has a node comes first, or a rollout that can't be scheduled would give up the headroom."""
    return max(pods, key=lambda pod: (bool(pod.node_name), pod.created, pod.name)).shape


def _readable(shape: Shape, title: str) -> Shape:
    if shape.unreadable:
        raise _Unresolved(f"the pod of {title} can't be read: {shape.unreadable}")
    return shape
