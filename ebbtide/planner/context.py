"""The inputs of one plan, with the indexes that several phases need."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from ebbtide.cluster.objects import Node, Pod, Shape
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.planner.disruption import POLICIES
from ebbtide.planner.eviction_rules import is_expendable
from ebbtide.planner.eviction_times import recently_evicted, window_objection
from ebbtide.planner.group_options import startup_ends
from ebbtide.planner.inputs import InFlight, NodeGroups, OpenDeletion
from ebbtide.planner.memory import Memory
from ebbtide.planner.node_devices import NodeDevices
from ebbtide.planner.reasons import Reason
from ebbtide.planner.simulation.device_counts import device_requests
from ebbtide.planner.simulation.likeness import Likeness
from ebbtide.planner.workloads import Workloads
from ebbtide.prices.lookup import Price, Prices
from ebbtide.providers.base import Group
from ebbtide.settings import Settings


class PodSizes(dict[Shape, float]):
    """One number to compare pods by: their requests as shares of the average node that has that resource, added up."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        machines = (node for node in snapshot.nodes if not node.is_virtual)
        total: Counter[str] = Counter()
        having: Counter[str] = Counter()
        for amounts, count in Counter(tuple(node.allocatable.items()) for node in machines).items():
            total.update({name: amount * count for name, amount in amounts})
            having.update({name: count for name, amount in amounts if amount})
        self._average = {name: total[name] / count for name, count in having.items()}
        local = [each for each in snapshot.slices if each.node_name]
        self._devices = sum(len(each.devices) for each in local) / (len({each.node_name for each in local}) or 1) or 1

    def __missing__(self, shape: Shape) -> float:
        size = sum(n / self._average.get(name, n) for name, n in shape.requests.items() if n)
        if shape.resource_claims:
            requests = list(device_requests(shape, self._snapshot))
            # A pod that only some devices will do for must go before one for which any will, so it counts double.
            weight = 2 if any(all(each.selectors for each in request) for request in requests) else 1
            size += weight * sum(min(each.count or self._devices for each in r) for r in requests) / self._devices
        self[shape] = size
        return size

    def of(self, pod: Pod) -> float:
        return self[pod.shape]


@dataclass(frozen=True)
class PlanContext:
    """What `make_plan` was given. It is read-only, and holds nothing that a phase decides."""

    snapshot: Snapshot
    node_groups: NodeGroups
    in_flight: InFlight
    # The memory that the last plan left.
    previous: Memory
    settings: Settings
    now: float
    preview: bool
    explain: str
    stopwatch: Callable[[], float]
    is_hurried: Callable[[], bool] = lambda: False

    @property
    def has_history(self) -> bool:
        """Whether verdicts that come from watching the cluster apply. A preview has them only beside a loop."""
        return not self.preview or bool(self.previous.planned_at)

    @cached_property
    def nodes(self) -> dict[str, Node]:
        """By name, and in the order of their names."""
        return {node.name: node for node in sorted(self.snapshot.nodes, key=lambda node: node.name)}

    @cached_property
    def members(self) -> dict[str, list[Node]]:
        """The nodes of each group. Those in no group are under ""."""
        members: dict[str, list[Node]] = {group: [] for group in ("", *self.node_groups.by_id)}
        for name, node in self.nodes.items():
            members.setdefault(self.group_id(name), []).append(node)
        return members

    @cached_property
    def deletions(self) -> dict[str, OpenDeletion]:
        """By node name. The deletion of an earlier node of the same name is left out."""
        by_uid = {deletion.node_uid: deletion for deletion in self.in_flight.deletions}
        return {name: by_uid[node.uid] for name, node in self.nodes.items() if node.uid in by_uid}

    @cached_property
    def pods_on(self) -> dict[str, list[Pod]]:
        """The unfinished pods that are really on each node, whatever the simulation has moved."""
        pods_on: dict[str, list[Pod]] = {name: [] for name in self.nodes}
        for pod in self.snapshot.pods:
            if pod.node_name in pods_on and pod.phase not in ("Succeeded", "Failed"):
                pods_on[pod.node_name].append(pod)
        return pods_on

    @cached_property
    def unbound(self) -> list[Pod]:
        """The pods that wait for a scheduler, without the expendable, gated and terminating ones."""
        waiting = (pod for pod in self.snapshot.pods if not pod.node_name and pod.deleted is None and not pod.finished)
        return [pod for pod in waiting if not pod.shape.gated and not is_expendable(pod, self.settings)]

    @cached_property
    def devices(self) -> NodeDevices:
        return NodeDevices(self.snapshot)

    @cached_property
    def sizes(self) -> PodSizes:
        return PodSizes(self.snapshot)

    @cached_property
    def prices(self) -> Prices:
        return Prices(self.node_groups.prices)

    @cached_property
    def node_prices(self) -> dict[str, Price]:
        return {name: self.prices.of(node, self.group_id(name)) for name, node in self.nodes.items()}

    @cached_property
    def likeness(self) -> Likeness:
        remembered = (shape for template in self.previous.templates.values() for shape in template.daemons)
        return Likeness(self.snapshot, (*remembered, *(entry.shape for entry in self.in_flight.evicted)))

    @cached_property
    def workloads(self) -> Workloads:
        return Workloads(self.snapshot, self.in_flight.open_evictions, self.settings, self.now)

    @cached_property
    def _recently_evicted(self) -> dict[str, Reason]:
        past, delay = self.in_flight.past_evictions, self.settings.repeat_eviction_delay
        return recently_evicted(past, self.workloads, delay, self.now)

    def untimely(self, pods: list[Pod], node: Node) -> list[Reason]:
        """Why this is not the time to evict these pods: a closed window, or the repeat delay."""
        recent = self._recently_evicted
        found = [recent[pod.uid] for pod in pods if pod.uid in recent] if recent else []
        window = window_objection(pods, node, self.snapshot.namespaces, self.settings, self.now)
        return [*found, window] if window else found

    def is_doomed(self, node_name: str) -> bool:
        """Whether it has a deletion that only forestalls the cloud."""
        deletion = self.deletions.get(node_name)
        return deletion is not None and POLICIES[deletion.reason].is_inevitable

    def is_new(self, node: Node) -> bool:
        """Whether it is within its start-up time."""
        return self.now < startup_ends(node, self.group(node.name), self.settings)

    def group_id(self, node_name: str) -> str:
        return self.node_groups.group_of.get(node_name, "")

    def group(self, node_name: str) -> Group | None:
        return self.node_groups.by_id.get(self.group_id(node_name))
