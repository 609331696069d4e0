"""What runs on each node: how much is requested, and which pods would have to go.

Pods are taken shape by shape, so that what holds for a shape is worked out once.
"""

from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter

from ebbtide.cluster.objects import Budget, Node, Pod, Shape
from ebbtide.planner import drainability
from ebbtide.planner.draft import Draft
from ebbtide.planner.leaving import is_expendable, is_long_terminating, must_leave
from ebbtide.planner.standing import gpu_resource, option


class Tenants:
    __slots__ = ("budgets", "cpu", "doubtful", "load", "memory", "movers", "node")

    def __init__(self, node: Node) -> None:
        self.node = node
        # The requests that count towards utilization.
        self.cpu = self.memory = 0
        # The pods that need a new place, largest first; their total size; and a budget for each that has one.
        self.movers: list[Pod] = []
        self.load = 0.0
        self.budgets: list[Budget] = []
        # The pods that must leave, and that something may forbid to.
        self.doubtful: list[Pod] = []


def take_stock(draft: Draft) -> dict[str, Tenants]:
    by_node = {name: Tenants(verdict.node) for name, verdict in draft.verdicts.items()}
    by_shape: dict[Shape, list[Pod]] = defaultdict(list)
    for pod in draft.snapshot.pods:
        if pod.node_name in by_node and (pod.phase not in ("Succeeded", "Failed") or pod.shape.unreadable):
            by_shape[pod.shape].append(pod)
    for pods in by_shape.values():
        pods.sort(key=attrgetter("name"))
    for shape in sorted(by_shape, key=lambda shape: (-draft.sizes[shape], by_shape[shape][0].key)):
        _add_shape(shape, by_shape[shape], by_node, draft)
    return by_node


def _add_shape(shape: Shape, pods: list[Pod], by_node: dict[str, Tenants], draft: Draft) -> None:
    settings, now, size, budgets = draft.settings, draft.now, draft.sizes[shape], draft.budgets.covering(shape)[:1]
    requests = {} if is_expendable(pods[0], settings) else shape.requests
    cpu, memory = requests.get("cpu", 0), requests.get("memory", 0)
    # The answers for the last pod hold for the next if it is as ordinary, and has the same annotations.
    annotations, leaves, moves, is_clear = None, False, False, False
    for pod in pods:
        tenants = by_node[pod.node_name]
        is_ordinary = pod.ready and pod.deleted is None and pod.phase == "Running"
        if is_ordinary or not is_long_terminating(pod, now):
            tenants.cpu += cpu
            tenants.memory += memory
        if not is_ordinary or pod.annotations != annotations:
            annotations = pod.annotations if is_ordinary else None
            leaves = must_leave(pod, tenants.node, settings, now)
            moves = leaves and drainability.needs_place(pod, draft.snapshot)
            moves = moves and not drainability.awaits_completion(pod) and not shape.unreadable
            # Whether a kube-system pod may move depends on its age.
            is_clear = moves and is_ordinary and shape.namespace != "kube-system"
            is_clear = is_clear and not drainability.blockers(pod, draft.snapshot, draft.budgets, settings, now)
        if moves:
            tenants.movers.append(pod)
            tenants.load += size
            tenants.budgets += budgets
        if leaves and not is_clear:
            tenants.doubtful.append(pod)


def utilization(tenants: Tenants, draft: Draft) -> tuple[float, str]:
    """The largest share of allocatable that is requested, and its resource. A GPU node is judged by its GPUs alone."""
    node, settings = tenants.node, draft.settings
    pods, ignored = draft.pods_on[node.name], []
    skip_daemons = option(draft.group(node.name), settings, "ignore_daemonsets_utilization")
    skip_mirrors = settings.ignore_mirror_pods_utilization
    if skip_daemons or skip_mirrors:
        ignored = [p for p in pods if (skip_daemons and p.shape.is_daemon) or (skip_mirrors and p.shape.is_mirror)]

    def share(resource: str, requested: int) -> float:
        overhead = _requested(ignored, resource, draft)
        used, offered = requested - overhead, node.allocatable.get(resource, 0) - overhead
        return used / offered if offered > 0 else float(used > 0)

    if gpu := gpu_resource(node, draft.fleet):
        return share(gpu, _requested(pods, gpu, draft)) if node.allocatable.get(gpu) else 0.0, gpu
    cpu, memory = share("cpu", tenants.cpu), share("memory", tenants.memory)
    return (cpu, "cpu") if cpu >= memory else (memory, "memory")


def _requested(pods: Iterable[Pod], resource: str, draft: Draft) -> int:
    return sum(
        pod.shape.requests.get(resource, 0)
        for pod in pods
        if not is_expendable(pod, draft.settings) and not is_long_terminating(pod, draft.now)
    )
