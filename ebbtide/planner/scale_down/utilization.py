"""What runs on each node: how much is requested, and which pods would have to go.

Pods are taken shape by shape, so that what holds for a shape is worked out once.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from operator import attrgetter, itemgetter

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Deployment, Node, Pdb, Pod, Shape
from ebbtide.planner import eviction_rules
from ebbtide.planner.accelerators import accelerators_in, gpu_resource
from ebbtide.planner.budgets import Budgets
from ebbtide.planner.context import PlanContext
from ebbtide.planner.eviction_rules import is_expendable, is_long_terminating, must_leave
from ebbtide.planner.group_options import option
from ebbtide.planner.workloads import is_stateful
from ebbtide.settings import Settings


class NodePods:
    """The pods of one node, sorted by what removing the node would mean for them."""

    __slots__ = (
        "cpu",
        "jobs",
        "largest",
        "load",
        "maybe_blocking",
        "memory",
        "node",
        "pdbs",
        "reschedulable",
        "surges",
    )

    def __init__(self, node: Node) -> None:
        self.node = node
        # The requests that count towards utilization.
        self.cpu = self.memory = 0
        # The pods that need a new node, largest first; the size of that and of all; and a PDB for each that has one.
        self.reschedulable: list[Pod] = []
        self.largest = self.load = 0.0
        self.pdbs: list[Pdb] = []
        # The pods that must leave, and whose eviction something may forbid.
        self.maybe_blocking: list[Pod] = []
        # The pods that are left to finish, and those of `reschedulable` that surge.
        self.jobs: list[Pod] = []
        self.surges: list[Pod] = []


def sort_pods(
    nodes: Iterable[Node], pods: list[Pod], context: PlanContext, pdbs: Budgets, *, awaits_jobs: bool = True
) -> dict[str, NodePods]:
    settings = context.settings if awaits_jobs else replace(context.settings, wait_for_jobs=0.0)
    by_node = {node.name: NodePods(node) for node in nodes}
    by_shape: dict[Shape, list[Pod]] = defaultdict(list)
    for pod in pods:
        if pod.node_name in by_node and (pod.phase not in ("Succeeded", "Failed") or pod.shape.unreadable):
            by_shape[pod.shape].append(pod)
    for alike in by_shape.values():
        alike.sort(key=attrgetter("name"))
    for shape in sorted(by_shape, key=lambda shape: (-context.sizes[shape], by_shape[shape][0].key)):
        _add_alike(by_shape[shape], by_node, context, pdbs, settings)
    return by_node


def _add_alike(
    pods: list[Pod], by_node: dict[str, NodePods], context: PlanContext, pdbs: Budgets, settings: Settings
) -> None:
    snapshot, now, shape = context.snapshot, context.now, pods[0].shape
    size, covering = context.sizes[shape], pdbs.covering(shape)[:1]
    requests = {} if is_expendable(pods[0], settings) else shape.requests
    cpu, memory = requests.get("cpu", 0), requests.get("memory", 0)
    # The answers for the last pod hold for the next if both are running and Ready, with the same annotations.
    annotations, is_job, leaves, moves, surges, is_evictable = None, False, False, False, False, False
    for pod in pods:
        own = by_node[pod.node_name]
        is_ordinary = pod.ready and pod.deleted is None and pod.phase == "Running"
        if is_ordinary or not is_long_terminating(pod, now):
            own.cpu += cpu
            own.memory += memory
        if not is_ordinary or pod.annotations != annotations:
            annotations = pod.annotations if is_ordinary else None
            leaves = must_leave(pod, own.node, settings, now)
            is_job = leaves and not shape.unreadable and eviction_rules.is_awaited_job(pod, settings)
            moves = leaves and not is_job and eviction_rules.needs_rescheduling(pod, snapshot)
            moves = moves and not eviction_rules.awaits_completion(pod) and not shape.unreadable
            surges = moves and isinstance(pdbs.surge_of(pod), Deployment)
            depends_on_age = shape.namespace == "kube-system" or keys.DO_NOT_DISRUPT in pod.annotations
            depends_on_name = is_stateful(shape)
            is_evictable = moves and is_ordinary and not depends_on_age and not depends_on_name
            is_evictable = is_evictable and not eviction_rules.blockers(pod, snapshot, pdbs, settings, now)
        if moves:
            own.reschedulable.append(pod)
            own.largest, own.load = own.largest or size, own.load + size
            own.pdbs += covering
        if surges:
            own.surges.append(pod)
        if is_job:
            own.jobs.append(pod)
        elif leaves and not is_evictable:
            own.maybe_blocking.append(pod)


def utilization(own: NodePods, pods: list[Pod], context: PlanContext) -> tuple[float, str, float]:
    """The largest share of allocatable that `pods` request, its resource, and the threshold for that resource.

    A pool of devices counts as a resource that is named after its driver. CPU and memory don't count on a node with
    accelerators.
    """
    node, settings, group, ignored = own.node, context.settings, context.group(own.node.name), []
    skip_daemons = option(group, settings, "ignore_daemonsets_utilization")
    skip_mirrors = settings.ignore_mirror_pods_utilization
    if skip_daemons or skip_mirrors:
        ignored = [p for p in pods if (skip_daemons and p.shape.is_daemon) or (skip_mirrors and p.shape.is_mirror)]

    def counted(some: list[Pod]) -> Iterator[Pod]:
        return (p for p in some if not is_expendable(p, settings) and not is_long_terminating(p, context.now))

    def requested(some: list[Pod], resource: str) -> int:
        return sum(pod.shape.requests.get(resource, 0) for pod in counted(some))

    def share(resource: str, total: int) -> float:
        overhead = requested(ignored, resource)
        used, offered = total - overhead, node.allocatable.get(resource, 0) - overhead
        return used / offered if offered > 0 else float(used > 0)

    pools: list[tuple[float, str]] = []
    if slices := context.devices.slices(node.name):
        pools += context.devices.shares(node.name, {p.uid for p in counted(pods)}, {p.uid for p in ignored})
    if gpu := gpu_resource(node, context.node_groups, slices):
        # If only a label says that it has any, they may go by a name that is not known here.
        others = [name for name, n in node.allocatable.items() if n and "/" in name]
        names = accelerators_in(node.allocatable) or (() if any(gpu == driver for _, driver in pools) else others)
        shares = [(share(name, requested(pods, name)), name) for name in names]
        used, gpu = max(shares, default=(0.0, gpu))
        used, gpu = max([(used, gpu), *pools], key=itemgetter(0))
        return used, gpu, option(group, settings, "scale_down_gpu_utilization_threshold")
    cpu, memory = share("cpu", own.cpu), share("memory", own.memory)
    used, resource = max([(cpu, "cpu"), (memory, "memory"), *pools], key=itemgetter(0))
    return used, resource, option(group, settings, "scale_down_utilization_threshold")
