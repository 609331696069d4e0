"""What the planner answers. Times are Unix seconds; nodes are named unless a field says UID."""

from dataclasses import dataclass, field

from msgspec import Struct

from ebbtide.cluster.objects import Node, Pod
from ebbtide.planner.disruption import DisruptionReason, Due
from ebbtide.planner.memory import Template
from ebbtide.planner.reasons import Code, Reason
from ebbtide.prices.lookup import Price


class Verdict(Struct, kw_only=True, gc=False):
    """Whether one node stays or goes, and why."""

    node: Node
    group: str = ""
    utilization: float = 0.0
    # The resource, or the driver of the pool, that is the fullest.
    utilization_resource: str = ""
    price: Price = Price()
    # Whether the node could go. If so, `reasons` holds what it still waits for: unneeded time, a cooldown, a slot.
    unneeded: bool = False
    # Why it would go, if it is a candidate.
    disruption: DisruptionReason | None = None
    reasons: list[Reason] = []
    # Every pod that needs a new node, and that node.
    moves: list[tuple[Pod, str]] = []
    # Whether any pod must be evicted or awaited.
    needs_drain: bool = False
    # The pods that are left to finish under --wait-for-jobs, and those that get their replacement pod first.
    jobs: list[Pod] = []
    surges: list[Pod] = []
    # The protections that have held it back since it became a candidate.
    held_by: list[Code] = []
    # Why it is to be replaced, whether or not it can be.
    due: Due | None = None
    # It is due for replacement, or soon will be, so pods are steered away from it.
    next_in_line: bool = False
    # The pods of an interrupted node that may not be evicted, and stay until the cloud takes it.
    staying: list[Pod] = []


@dataclass(frozen=True)
class Impact:
    """What the removal of some nodes would mean for one workload, which is the reason's subject."""

    reason: Reason
    nodes: list[str]
    # For an outage: what would prevent it.
    prevention: str = ""


@dataclass(frozen=True)
class ScaleUpPlan:
    """Nodes to add to one group."""

    group: str
    delta: int
    # The target size that the plan started from.
    size_before: int
    pods: list[Pod]
    why: str


@dataclass(frozen=True)
class Successor:
    """A node that a replacement is to add, or waits for. Its name is made up, and is a destination in `moves`."""

    name: str
    group: str
    zone: str = ""
    # An earlier plan has ordered it.
    is_ordered: bool = False
    capacity: dict[str, int] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Drop:
    """Why an old node leaves its replacement without being replaced."""

    why: str
    is_failure: bool = False
    # Planned afresh at once, it would end the same way, and perhaps buy again.
    backs_off: bool = False


@dataclass
class ReplacementPlan:
    """A replacement to begin, or what becomes of an open one."""

    # None for a new one.
    id: int | None = None
    # The old nodes that have not started to drain, and that it keeps room for.
    old_nodes: list[Verdict] = field(default_factory=list)
    successors: list[Successor] = field(default_factory=list)
    scale_ups: list[ScaleUpPlan] = field(default_factory=list)
    # By node UID.
    dropped: dict[str, Drop] = field(default_factory=dict)
    # The groups to back off because a successor came without its GPUs, each with why.
    failed_groups: dict[str, str] = field(default_factory=dict)
    # Whether a scale-up of it is open or about to be, or a successor is starting.
    awaits_successors: bool = False


@dataclass(frozen=True)
class UnregisteredInstance:
    """An instance that failed, or has had no Node for the provision time. It is stored in the loop's report."""

    id: str
    group: str
    # None if it stays.
    disruption: DisruptionReason | None
    # Why it goes, or why it stays.
    why: str


@dataclass(frozen=True)
class RebalanceEviction:
    """A pod to evict from an over-used node, and where it is expected to go."""

    pod: Pod
    to: str
    why: str
    grace_seconds: int | None = None


@dataclass(frozen=True)
class GroupHealth:
    """Nodes and instances by state, for one group or the whole cluster. It is stored in the loop's report."""

    ready: int = 0
    unready: int = 0
    starting: int = 0
    leaving: int = 0
    unregistered: int = 0
    long_unregistered: int = 0
    healthy: bool = True


class BufferReport(Struct, kw_only=True):
    """The room that one CapacityBuffer has. It is stored in the loop's report."""

    # As NAMESPACE/NAME.
    name: str
    pods: int
    # How many of them have room on each node, and on nodes that are upcoming or that this plan adds.
    nodes: dict[str, int]
    upcoming: int
    # The nodes that scale-down would try but for it, and the price of those that have one. None if none has.
    held: list[str]
    hourly_cost: float | None
    unpriced_nodes: int
    # Why it can't be resolved.
    trouble: str
    # Why it is not filled, as codes and messages.
    reasons: list[tuple[str, str]]

    @property
    def placed(self) -> int:
        return sum(self.nodes.values())


@dataclass(kw_only=True)
class PhaseResult:
    """What any phase of the planner may decide. Each phase returns a subclass with its own decisions."""

    # Nodes that scale-down must keep, each with why.
    kept: list[tuple[str, Reason]] = field(default_factory=list)
    # Times at which the phase would decide otherwise, even if nothing else changed.
    recheck_at: list[float] = field(default_factory=list)
    # Faults in the configuration that it had to work around.
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Plan:
    """Everything that one run of the planner decided."""

    # One for every node. Its reasons, like those in `unhelped`, are in the order of `ranking`.
    verdicts: list[Verdict] = field(default_factory=list)
    # The nodes that get a slot now, and those with `jobs`, which are tainted without one.
    start: list[Verdict] = field(default_factory=list)
    # The nodes that are due to go, and wait only for a slot, a PDB, or other pods to be scheduled.
    waiting: list[Verdict] = field(default_factory=list)
    # Pods of draining nodes that are not to be evicted yet, because larger ones must be scheduled first.
    deferred: list[Pod] = field(default_factory=list)
    # Open deletions to cancel, by node UID, each with why.
    cancellations: dict[str, str] = field(default_factory=dict)
    # The IDs of the open evictions whose replacement pods are Ready.
    replaced: list[int] = field(default_factory=list)
    # The nodes that have a pod which is detached for a surge.
    surging_on: set[str] = field(default_factory=set)
    # Only in a preview.
    impacts: list[Impact] = field(default_factory=list)
    unregistered: list[UnregisteredInstance] = field(default_factory=list)
    # By group: how many nodes have been asked for before this plan, and have no Node yet.
    upcoming: dict[str, int] = field(default_factory=dict)
    # By group, for those that have a template: what a new node would be, and what it would cost.
    templates: dict[str, Template] = field(default_factory=dict)
    new_node_prices: dict[str, Price] = field(default_factory=dict)
    # Those for pending pods, buffers and minimum sizes. Successors are in `replacements`.
    scale_ups: list[ScaleUpPlan] = field(default_factory=list)
    replacements: list[ReplacementPlan] = field(default_factory=list)
    # For each pending pod that gets no node, by its key: why each group can't take it. The group "" is the pod's own.
    unhelped: dict[str, dict[str, Reason]] = field(default_factory=dict)
    # The node, existing or upcoming, that each other pending pod fits on, by its key.
    expected: dict[str, str] = field(default_factory=dict)
    buffers: list[BufferReport] = field(default_factory=list)
    rebalance_evictions: list[RebalanceEviction] = field(default_factory=list)
    cluster_health: GroupHealth = field(default_factory=GroupHealth)
    group_health: dict[str, GroupHealth] = field(default_factory=dict)
    # What each running cooldown follows and when it ends, by group; "" is the whole cluster.
    cooldowns: dict[str, tuple[str, float]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # The earliest time at which waiting alone would change this plan.
    due: float | None = None
