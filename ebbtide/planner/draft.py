"""A plan in the making: the working state that each step of `make_plan` reads and adds to."""

from collections import Counter
from dataclasses import dataclass, field

from ebbtide.cluster.objects import Node, Pod, Shape
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.planner.budgets import Ledger
from ebbtide.planner.leaving import is_expendable
from ebbtide.planner.model import Departure, Fleet, Flight, Memory, Plan, Verdict
from ebbtide.planner.simulation import Simulation
from ebbtide.planner.standing import Standing, assess_health, standing_of, unregistered_since
from ebbtide.providers.base import Group
from ebbtide.settings import Settings


class Sizes(dict[Shape, float]):
    """How large each shape is: its requests as shares of the average node that has that resource, added up."""

    def __init__(self, nodes: list[Node]) -> None:
        total: Counter[str] = Counter()
        having: Counter[str] = Counter()
        for amounts, count in Counter(tuple(node.allocatable.items()) for node in nodes).items():
            total.update({name: amount * count for name, amount in amounts})
            having.update({name: count for name, amount in amounts if amount})
        self._average = {name: total[name] / count for name, count in having.items()}

    def __missing__(self, shape: Shape) -> float:
        size = self[shape] = sum(n / self._average.get(name, n) for name, n in shape.requests.items() if n)
        return size

    def of(self, pod: Pod) -> float:
        return self[pod.shape]


@dataclass
class Draft:
    # The inputs, which nobody changes. `previous` is the memory that the last plan left.
    snapshot: Snapshot
    fleet: Fleet
    flight: Flight
    previous: Memory
    settings: Settings
    now: float
    preview: bool = False

    # The outputs. The plan's health and verdicts, and `memory.unregistered_since`, are there from the start.
    plan: Plan = field(init=False)
    memory: Memory = field(init=False)

    # By node name.
    verdicts: dict[str, Verdict] = field(init=False)
    standing: dict[str, Standing] = field(init=False)
    departures: dict[str, Departure] = field(init=False)
    # The unfinished pods that are really on each node, whatever the simulation has moved.
    pods_on: dict[str, list[Pod]] = field(init=False)
    # The pods that wait for a scheduler, without the expendable, gated and terminating ones.
    unbound: list[Pod] = field(init=False)

    # It has no expendable pods. Departing and leaving nodes are closed; starting and unready ones take no pods.
    # After the reservations it holds those too, and after scale-down the planned moves.
    simulation: Simulation = field(init=False)
    # It has the claims of the drains in flight, and after scale-down also of those that start now.
    budgets: Ledger = field(init=False)
    sizes: Sizes = field(init=False)
    # After the reservations: the unschedulable pods that fit nowhere, by falling priority. All are real pods.
    pending: list[Pod] = field(default_factory=list)
    # After the reservations: the pods, real or stand-ins, that have room reserved because they are being evicted.
    in_flight: list[Pod] = field(default_factory=list)
    # After the reservations: the pending pods that replace evicted ones, and have room on a real node.
    replacements: list[Pod] = field(default_factory=list)
    # After scale-down: the names of the unneeded nodes.
    going: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        fleet, settings, now = self.fleet, self.settings, self.now
        nodes = sorted(self.snapshot.nodes, key=lambda node: node.name)
        by_uid = {departure.node_uid: departure for departure in self.flight.departures}
        self.departures = {node.name: by_uid[node.uid] for node in nodes if node.uid in by_uid}
        self.standing = {n.name: standing_of(n, self.departures.get(n.name), fleet, settings, now) for n in nodes}
        self.verdicts = {node.name: Verdict(node=node, group=fleet.group_of.get(node.name, "")) for node in nodes}
        self.budgets = Ledger(self.snapshot.budgets, self.flight.displaced)
        self.sizes = Sizes(nodes)
        unregistered = unregistered_since(nodes, fleet, self.previous.unregistered_since, now)
        self.memory = Memory(planned_at=now, unregistered_since=unregistered)
        self.plan = Plan(verdicts=list(self.verdicts.values()))
        self.plan.cluster_health, self.plan.group_health = assess_health(
            self.standing, unregistered, fleet, settings, now
        )
        self._sort_pods()

    def _sort_pods(self) -> None:
        self.pods_on, self.unbound = {name: [] for name in self.verdicts}, []
        for pod in self.snapshot.pods:
            if pod.phase in ("Succeeded", "Failed"):
                continue
            if (neighbours := self.pods_on.get(pod.node_name)) is not None:
                neighbours.append(pod)
            elif (
                not pod.node_name
                and pod.deleted is None
                and not pod.shape.gated
                and not is_expendable(pod, self.settings)
            ):
                self.unbound.append(pod)

    def group(self, node_name: str) -> Group | None:
        return self.fleet.groups.get(self.fleet.group_of.get(node_name, ""))

    def named(self, *standings: Standing) -> list[str]:
        """The names of the real nodes that stand so."""
        return [name for name, standing in self.standing.items() if standing in standings]

    def wake_at(self, time: float) -> None:
        """Say that waiting until then would change the plan."""
        if time > self.now and not self.preview:
            self.plan.due = min(time, self.plan.due or time)
