"""What a pod asks of its node, counted as the scheduler counts it."""

from collections import Counter
from collections.abc import Sequence

from ebbtide.cluster.objects import Qos, Resources
from ebbtide.cluster.quantity import rounded_up, to_thousandths
from ebbtide.cluster.wire.common import ResourceRequirements
from ebbtide.cluster.wire.pod_spec import Container, ContainerStatus, PodSpec


def _asked(resources: ResourceRequirements | None, field: str) -> Counter[str]:
    if resources is None:
        return Counter()
    # The API server copies limits to missing requests on a pod, but not on a template.
    limits = to_thousandths(resources.limits, f"{field}.resources.limits")
    return Counter(limits | to_thousandths(resources.requests, f"{field}.resources.requests"))


def _held(container: Container, field: str, status: ContainerStatus | None, infeasible: bool) -> Counter[str]:
    """While a container is being resized in place, it holds the larger of its old size and its new."""
    asked = _asked(container.resources, f"{field}[{container.name}]")
    if status is None or status.resources is None:
        return asked
    field = f"status.containerStatuses[{container.name}]"
    held = Counter(to_thousandths(status.resources.requests, f"{field}.resources.requests"))
    held |= Counter(to_thousandths(status.allocated_resources, f"{field}.allocatedResources"))
    return held if infeasible else held | asked


def pod_requests(spec: PodSpec, statuses: Sequence[ContainerStatus], resize_infeasible: bool) -> Resources:
    """The pod's requests, without those of zero. Raises ValueError for a bad quantity."""
    status_of = {status.name: status for status in statuses}
    total: Counter[str] = Counter()
    starting: Counter[str] = Counter()
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            total += _held(container, "spec.initContainers", status_of.get(container.name), resize_infeasible)
        else:
            starting |= total + _asked(container.resources, f"spec.initContainers[{container.name}]")
    for container in spec.containers:
        total += _held(container, "spec.containers", status_of.get(container.name), resize_infeasible)
    if starting:
        total |= starting
    if spec.resources:
        for name, amount in _asked(spec.resources, "spec").items():
            # A limit stands in for a missing pod-level request, unless containers ask for that CPU or memory.
            stated = name in (spec.resources.requests or ()) or name not in total
            if name.startswith("hugepages-") or (name in ("cpu", "memory") and stated):
                total[name] = amount
    total += Counter(to_thousandths(spec.overhead, "spec.overhead"))
    return rounded_up(total)


def pod_qos(spec: PodSpec, reported: str) -> Qos:
    classes = {"BestEffort": Qos.BEST_EFFORT, "Burstable": Qos.BURSTABLE, "Guaranteed": Qos.GUARANTEED}
    if reported in classes:
        return classes[reported]
    parts = [spec.resources] if spec.resources else [c.resources for c in (*spec.containers, *spec.init_containers)]
    sizes = [(_asked(part, "spec"), to_thousandths(part.limits if part else None, "limits")) for part in parts]
    pairs = [(asked[name], limits.get(name, 0)) for asked, limits in sizes for name in ("cpu", "memory")]
    if not any(asked or limit for asked, limit in pairs):
        return Qos.BEST_EFFORT
    return Qos.GUARANTEED if all(asked == limit > 0 for asked, limit in pairs) else Qos.BURSTABLE
