"""How much of a node is requested."""

from collections.abc import Iterable

from ebbtide.cluster.objects import Node, Pod
from ebbtide.planner.draft import Draft
from ebbtide.planner.leaving import is_expendable, is_long_terminating
from ebbtide.planner.standing import gpu_resource, option


def utilization(node: Node, draft: Draft) -> tuple[float, str]:
    """The largest share of allocatable that is requested, and its resource. A GPU node is judged by its GPUs alone."""
    settings, pods = draft.settings, draft.pods_on[node.name]
    counted = [
        pod
        for pod in pods
        if (pod.deleted is None or not is_long_terminating(pod, draft.now))
        and (pod.shape.priority is None or not is_expendable(pod, settings))
    ]
    skip_daemons = option(draft.group(node.name), settings, "ignore_daemonsets_utilization")
    skip_mirrors = settings.ignore_mirror_pods_utilization
    ignored = []
    if skip_daemons or skip_mirrors:
        ignored = [p for p in counted if (skip_daemons and p.shape.is_daemon) or (skip_mirrors and p.shape.is_mirror)]

    def share(resource: str) -> float:
        overhead = _requested(ignored, resource)
        used, offered = _requested(counted, resource) - overhead, node.allocatable.get(resource, 0) - overhead
        return used / offered if offered > 0 else float(used > 0)

    if gpu := gpu_resource(node, draft.fleet):
        return share(gpu) if node.allocatable.get(gpu) else 0.0, gpu
    cpu, memory = share("cpu"), share("memory")
    return (cpu, "cpu") if cpu >= memory else (memory, "memory")


def _requested(pods: Iterable[Pod], resource: str) -> int:
    return sum([pod.shape.requests.get(resource, 0) for pod in pods])
