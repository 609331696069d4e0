"""A simulated cloud: groups of instances that boot, register as Nodes, and shut down.

Nothing in it is idempotent, and it does what it is told: asking twice, or for too much, is a violation.
"""

import threading
import time
from dataclasses import dataclass, field
from enum import Enum, auto

from ebbtide.cluster import keys
from ebbtide.providers.base import InstanceState
from sandbox import faults, manifests
from sandbox.api import Object, in_parallel
from sandbox.kubelets import Kubelets
from sandbox.referee import Referee
from sandbox.timers import Timers

ID_PREFIX = "sandbox://"
# The node lifecycle controller, which is not run, would add it.
_NOT_READY = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}


class Launch(Enum):
    """What becomes of a group's new instances."""

    NORMAL = auto()
    # Listed as being created, with an error.
    OUT_OF_STOCK = auto()
    # Running, without a Node.
    NEVER_REGISTERS = auto()
    # Counted in the target size, and never listed.
    NEVER_APPEARS = auto()
    # Running, with a Node that is not Ready.
    NEVER_READY = auto()


class CloudRefusal(Exception):
    """The cloud's answer to a request that it can't carry out."""


@dataclass
class Instance:
    # Also the name of its Node.
    name: str
    state: InstanceState
    launch: Launch = Launch.NORMAL
    # Set it, and the instance stays DELETING until `Cloud.let_go`.
    lingers: bool = False


@dataclass
class Group:
    """Every field may be changed at any time."""

    name: str
    min_size: int
    max_size: int
    capacity: dict[str, str]
    labels: dict[str, str]
    taints: list[Object]
    offers_template: bool
    launch: Launch = Launch.NORMAL
    instances: dict[str, Instance] = field(default_factory=dict)
    launched: int = 0
    # Of a node, for an hour. While no group has one, the cloud has no pricing call.
    price: float | None = None
    # How many each node publishes, and how long after it is Ready a new node does so.
    devices: int = 0
    publish_seconds: float = 1.0

    @property
    def target_size(self) -> int:
        return sum(instance.state != InstanceState.DELETING for instance in list(self.instances.values()))

    def node(self, name: str, *, is_ready: bool = True) -> Object:
        labels = {keys.HOSTNAME: name, "kubernetes.io/os": "linux", manifests.GROUP_LABEL: self.name, **self.labels}
        ready = manifests.condition("Ready", is_ready) | {"lastHeartbeatTime": manifests.now()}
        return {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": labels},
            "spec": {"providerID": ID_PREFIX + name, "taints": self.taints + ([] if is_ready else [_NOT_READY])},
            "status": {"capacity": self.capacity, "allocatable": self.capacity, "conditions": [ready]},
        }


@dataclass(frozen=True)
class Call:
    """A request as it arrived, whatever became of it."""

    at: float
    method: str
    group: str = ""
    nodes: tuple[str, ...] = ()
    delta: int = 0


class Cloud:
    def __init__(self, kubelets: Kubelets, referee: Referee, timers: Timers) -> None:
        self.groups: dict[str, Group] = {}
        self.calls: list[Call] = []
        self.faults = faults.CloudFaults()
        # How long a read and a changing call take to be answered, and an instance to start and to go.
        self.read_seconds, self.call_seconds, self.boot_seconds, self.shutdown_seconds = 0.0, 0.0, 0.3, 0.3
        # The instances that the autoscaler's calls did delete, in order.
        self.deleted: list[str] = []
        self._kubelets, self._referee, self._timers = kubelets, referee, timers
        self._removed_by_others: set[str] = set()
        self._lock = threading.RLock()

    @property
    def deletes(self) -> list[Call]:
        return [call for call in self.calls if call.method == faults.DELETE]

    @property
    def increases(self) -> list[Call]:
        return [call for call in self.calls if call.method == faults.INCREASE]

    @property
    def bill(self) -> float:
        """For an hour, of the groups that have a price. An instance is paid for until it is gone."""
        return sum(len(group.instances) * (group.price or 0.0) for group in list(self.groups.values()))

    def group_of(self, name: str) -> Group | None:
        group = self.groups.get(name.rpartition("-")[0])
        return group if group and name in group.instances else None

    def instance(self, name: str) -> Instance:
        return self.groups[name.rpartition("-")[0]].instances[name]

    def record(self, method: str, group: str = "", nodes: tuple[str, ...] = (), delta: int = 0) -> None:
        self.calls.append(Call(time.monotonic(), method, group, nodes, delta))

    # What a test, or somebody at the cloud's console, does

    def add_running(self, group: Group, count: int) -> list[str]:
        """Add instances that have already registered."""
        with self._lock:
            names = [self._add(group, InstanceState.RUNNING, Launch.NORMAL).name for _ in range(count)]
        self.groups[group.name] = group
        for name in names:
            self._referee.instance_runs(name)
        in_parallel(self._kubelets.register, map(group.node, names))
        if group.devices:
            in_parallel(lambda name: self._kubelets.publish(name, group.devices), names)
        return names

    def remove_by_someone_else(self, name: str) -> None:
        with self._lock:
            group = self.group_of(name)
            if group and group.instances[name].state != InstanceState.DELETING:
                self._removed_by_others.add(name)
                self._shut_down(group, group.instances[name], by_autoscaler=False)

    def let_go(self, name: str) -> None:
        """End an instance's lingering."""
        self.instance(name).lingers = False

    # What the autoscaler asks

    def delete(self, group: Group, names: tuple[str, ...]) -> None:
        self._referee.note_activity()
        with self._lock:
            for name in names:
                instance = group.instances.get(name)
                if instance and instance.state != InstanceState.DELETING:
                    self.deleted.append(name)
                    self._shut_down(group, instance, by_autoscaler=True)
                    if group.target_size < group.min_size and instance.launch == Launch.NORMAL:
                        self._referee.violation(f"deleting {name} took {group.name} below its minimum")
                elif name not in self._removed_by_others:
                    self._referee.violation(f"{name} was deleted twice, or through the wrong group")

    def increase(self, group: Group, delta: int) -> None:
        self._referee.note_activity()
        with self._lock:
            if group.target_size + delta > group.max_size:
                self._referee.violation(f"{group.name} was asked to grow past its maximum")
                raise CloudRefusal("the size would be above the maximum")
            for _ in range(delta):
                instance = self._add(group, InstanceState.CREATING, group.launch)
                if instance.launch in (Launch.NORMAL, Launch.NEVER_REGISTERS, Launch.NEVER_READY):
                    self._timers.after(self.boot_seconds, self._boot, group, instance)

    def decrease(self, group: Group, count: int) -> None:
        """Take back instances that were asked for and don't exist."""
        self._referee.note_activity()
        with self._lock:
            unmade = [i for i in group.instances.values() if i.launch in (Launch.NEVER_APPEARS, Launch.OUT_OF_STOCK)]
            unmade = [instance for instance in unmade if instance.state == InstanceState.CREATING]
            if count > len(unmade):
                self._referee.violation(f"{group.name} was asked for a size below its live instances")
                raise CloudRefusal("the size would be below the number of instances")
            for instance in unmade[:count]:
                del group.instances[instance.name]

    def _add(self, group: Group, state: InstanceState, launch: Launch) -> Instance:
        instance = Instance(f"{group.name}-{group.launched}", state, launch)
        group.launched += 1
        group.instances[instance.name] = instance
        return instance

    def _boot(self, group: Group, instance: Instance) -> None:
        with self._lock:
            if instance.state == InstanceState.DELETING:
                return
            instance.state = InstanceState.RUNNING
            self._referee.instance_runs(instance.name)
        if instance.launch != Launch.NEVER_REGISTERS:
            self._kubelets.register(group.node(instance.name, is_ready=instance.launch == Launch.NORMAL))
            self._referee.note_activity()
            if group.devices and instance.launch == Launch.NORMAL:
                self._timers.after(group.publish_seconds, self._kubelets.publish, instance.name, group.devices)
            if instance.name in self._referee.removed_at:
                self._kubelets.power_off(instance.name)

    def _shut_down(self, group: Group, instance: Instance, *, by_autoscaler: bool) -> None:
        instance.state = InstanceState.DELETING
        self._referee.instance_ends(instance.name, by_autoscaler=by_autoscaler)
        self._timers.after(self.shutdown_seconds, self._power_off, group, instance)

    def _power_off(self, group: Group, instance: Instance) -> None:
        if instance.lingers:
            self._timers.after(0.2, self._power_off, group, instance)
            return
        self._referee.instance_powers_off(instance.name)
        self._kubelets.power_off(instance.name)
        with self._lock:
            del group.instances[instance.name]
