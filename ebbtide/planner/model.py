"""What the planner is given, and what it answers. Times are Unix seconds; nodes are named unless a field says UID."""

from dataclasses import dataclass, field
from enum import StrEnum

from msgspec import Struct

from ebbtide.cluster.objects import Node, Pod, Shape
from ebbtide.planner.reasons import Reason
from ebbtide.providers.base import Group


@dataclass(frozen=True)
class Fleet:
    """The node groups, and which node is in which."""

    groups: dict[str, Group]
    group_of: dict[str, str]
    # Nodes whose instance the cloud is already deleting.
    dying: frozenset[str] = frozenset()
    # The provider's templates, for groups that may need one.
    templates: dict[str, Node] = field(default_factory=dict)
    gpu_label: str = ""


class Stage(StrEnum):
    # Pods may still be on the node. It can be given back.
    DRAINING = "draining"
    # Empty and waiting for its cloud call. It can be given back.
    DRAINED = "drained"
    # The cloud may have been told, and has not confirmed.
    DELETING = "deleting"
    # The cloud has accepted, or the deletion is stuck. It holds no slot.
    LEAVING = "leaving"
    # On its way back into service.
    RETURNING = "returning"


@dataclass(frozen=True)
class Departure:
    """An open deletion."""

    node_uid: str
    node_name: str
    group: str
    instance_id: str
    stage: Stage
    needs_drain: bool
    # An operator asked for it.
    requested: bool = False


@dataclass(frozen=True)
class Displaced:
    """A pod that is being evicted, or was a short while ago. The snapshot may not show that yet, or the pod at all."""

    uid: str
    name: str
    node_name: str
    shape: Shape
    at: float
    by_rebalance: bool = False
    claims: tuple[str, ...] = ()


@dataclass(frozen=True)
class Setbacks:
    """Failures in a row, and the time of the last."""

    count: int
    last: float


@dataclass(frozen=True)
class GroupHistory:
    grown: float | None = None
    shrunk: float | None = None
    failed: float | None = None
    # No increase is asked for before then.
    backoff_until: float | None = None


@dataclass(frozen=True)
class Flight:
    """Work in flight, and the recent past that cooldowns count from."""

    departures: list[Departure] = field(default_factory=list)
    displaced: list[Displaced] = field(default_factory=list)
    # For each group with an increase that reads may not show yet, the target size that it will have.
    promised: dict[str, int] = field(default_factory=dict)
    # Groups whose last increase has no outcome yet. They get no other until it has.
    resizing: frozenset[str] = frozenset()
    # UIDs of the pods that an increase has already been delivered for, and its group.
    served: dict[str, str] = field(default_factory=dict)
    history: dict[str, GroupHistory] = field(default_factory=dict)
    # Failed deletions, by node UID.
    setbacks: dict[str, Setbacks] = field(default_factory=dict)
    # Nodes that an operator asked to retire, whatever their utilization, dwell and cooldowns.
    retire: frozenset[str] = frozenset()
    paused: bool = False
    growth_paused: bool = False


class Template(Struct):
    """A new node of a group, and the pods that it comes with."""

    node: Node
    daemons: tuple[Shape, ...]
    # A `growth.templates.Source`.
    source: int


class Seat(Struct, array_like=True, gc=False):
    """A pending pod's place on a node that is bought. Pods with the same `node` share one."""

    pod_uid: str
    group: str
    node: int


class Misfit(Struct, gc=False):
    """A node that came for a pod, and is not what its template promised."""

    group: str
    node: str
    why: str
    at: float


class ShedWatch(Struct):
    """The nodes that a workload was last evicted from to rebalance, and when its newest pod had been created then."""

    newest: float
    nodes: list[str]


class Memory(Struct, kw_only=True):
    """What one plan hands to the next, stored as JSON. A new field needs a default, and its size stays bounded."""

    # When the last plan was made. Dwell does not last across a long gap, in which nobody watched.
    planned_at: float = 0.0
    # By node UID.
    unneeded_since: dict[str, float] = {}
    # By node UID: the end of the rest of a node that was given back.
    recalled_until: dict[str, float] = {}
    # UIDs of the nodes whose pods fit elsewhere only if the scheduler happens to pack them well.
    tight_fits: list[str] = []
    # UIDs of the plan's `held` pods.
    held_pods: list[str] = []
    # By `instance_key`: when an instance was first seen without a node.
    unregistered_since: dict[str, float] = {}
    # By group.
    templates: dict[str, Template] = {}
    # By group: since when each instance that its size calls for has not been listed.
    unlisted_since: dict[str, list[float]] = {}
    seats: list[Seat] = []
    # By the UID of an unschedulable pod: since when the simulation has had a real node for it.
    fitting_since: dict[str, float] = {}
    # By the UID of an unschedulable pod.
    misfits: dict[str, list[Misfit]] = {}
    rebalanced_at: float = 0.0
    # By workload.
    shed_watches: dict[str, ShedWatch] = {}


class Cause(StrEnum):
    EMPTY = "empty"
    UNDERUTILIZED = "underutilized"
    UNREADY = "unready"
    REQUESTED = "requested"
    UNREGISTERED = "unregistered"


class Verdict(Struct, kw_only=True, gc=False):
    node: Node
    group: str = ""
    utilization: float = 0.0
    # Whether the node could go. If so, `reasons` holds what it still waits for: dwell, a cooldown, a slot.
    unneeded: bool = False
    cause: Cause | None = None
    reasons: list[Reason] = []
    # Every pod that needs a new place, and its node.
    moves: list[tuple[Pod, str]] = []
    # Whether any pod must be evicted or awaited.
    needs_drain: bool = False


@dataclass(frozen=True)
class Increase:
    group: str
    delta: int
    # The target size that the plan started from.
    size_before: int
    pods: list[Pod]
    why: str


@dataclass(frozen=True)
class Shed:
    """An eviction that rebalances."""

    pod: Pod
    to: str
    why: str
    grace_seconds: int | None = None


@dataclass(frozen=True)
class GroupHealth:
    """Nodes and instances by state, for one group or the whole cluster."""

    ready: int = 0
    unready: int = 0
    starting: int = 0
    leaving: int = 0
    unregistered: int = 0
    long_unregistered: int = 0
    healthy: bool = True


@dataclass
class Plan:
    # One for every node.
    verdicts: list[Verdict] = field(default_factory=list)
    # The nodes that get a slot now.
    start: list[Verdict] = field(default_factory=list)
    # The nodes that are due to go, and wait only for a slot or for a budget to refill.
    waiting: list[Verdict] = field(default_factory=list)
    # Pods of draining nodes that are not to be evicted yet, because larger ones must land first.
    held: list[Pod] = field(default_factory=list)
    # Open deletions to call off, by node UID, each with why.
    recalls: dict[str, str] = field(default_factory=dict)
    increases: list[Increase] = field(default_factory=list)
    # For each pending pod that gets no node, by its key: why each group can't take it. The group "" is the pod's own.
    unhelped: dict[str, dict[str, Reason]] = field(default_factory=dict)
    # The node, existing or upcoming, that each other pending pod fits on, by its key.
    expected: dict[str, str] = field(default_factory=dict)
    sheds: list[Shed] = field(default_factory=list)
    cluster_health: GroupHealth = field(default_factory=GroupHealth)
    group_health: dict[str, GroupHealth] = field(default_factory=dict)
    # When each running cooldown ends, by group; "" is the whole cluster.
    cooldowns: dict[str, tuple[str, float]] = field(default_factory=dict)
    # Faults in the configuration that the plan had to work around.
    warnings: list[str] = field(default_factory=list)
    # The earliest time at which waiting alone would change this plan.
    due: float | None = None
