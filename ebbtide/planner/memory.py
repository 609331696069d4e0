"""What one plan hands to the next. It is stored as JSON, so a field's stored name never changes."""

from enum import IntEnum

from msgspec import Struct, field

from ebbtide.cluster.devices import ResourceSlice
from ebbtide.cluster.objects import Node, Shape, StorageCapacity


class Source(IntEnum):
    """Where a template comes from, best first. The numbers are stored."""

    SETTLED_NODE = 0
    YOUNG_NODE = 1
    PROVIDER = 2
    TAINTED_NODE = 3
    UNREADY_NODE = 4


class Template(Struct, omit_defaults=True):
    """A new node of a group, and the DaemonSet and mirror pods that it comes with."""

    node: Node
    daemons: tuple[Shape, ...]
    # A `Source`.
    source: int
    # The keys of the labels, left out of `node`, for which each new node gets a value of its own.
    own_labels: tuple[str, ...] = ()
    # What each new node has on its own disks.
    storage: tuple[StorageCapacity, ...] = ()
    # Those of the complete pools that are local to each new node, named as they were on the node that was copied.
    slices: tuple[ResourceSlice, ...] = ()


class Placement(Struct, array_like=True, gc=False):
    """The node that a pending pod was planned onto. Pods with the same `node` number share one."""

    pod_uid: str
    group: str
    node: int
    # In place of those two, if the pod was planned onto a node that is there already.
    existing_node: str = ""


class TemplateMismatch(Struct, gc=False, omit_defaults=True):
    """A node that was added for a pod, and differs from its group's template so that the pod can't run there."""

    group: str
    node: str
    why: str
    at: float
    # How many of the group's nodes in a row were like this.
    count: int = 1
    # The cause was a cordon or a taint that the node got after it came.
    is_incident: bool = False


class PassedOver(Struct, gc=False):
    """When a pod last lost room that the scheduler had not given it in time, and how often that has happened."""

    at: float
    count: int


class RebalanceWatch(Struct):
    """The nodes that a workload was last evicted from to rebalance, and when its newest pod had been created then."""

    newest: float
    nodes: list[str]


class ExpensiveNodes(Struct, omit_defaults=True):
    """What the last search for a cheaper fleet chose. Nodes are given by UID."""

    searched_at: float = 0.0
    # Since when each node's replacement has been worthwhile.
    since: dict[str, float] = {}
    # The nodes that stay, and are to get pods of those.
    receivers: list[str] = []
    # By group: until when it is not bought from, because a successor was not as its template promised.
    unfit_until: dict[str, float] = {}
    # The groups whose successors went unused since a wave last got its room.
    wasted: list[str] = []
    # The time of the last wave that did not pay for itself, and the bill before it.
    advanced: tuple[float, float] | None = None


class BufferMemory(Struct, omit_defaults=True):
    """What a CapacityBuffer last asked for, which it keeps while it can't be resolved, and what it has bought."""

    shape: Shape | None = None
    count: int = 0
    unresolved_since: float | None = None
    # By group: when it last bought there, and until when it does not, because the node did not suit its pod.
    bought_at: dict[str, float] = {}
    unfit_until: dict[str, float] = {}


class Memory(Struct, kw_only=True):
    """The timers and choices that must outlast one plan. A new field needs a default, and its size stays bounded."""

    # When the last plan was made. Unneeded time starts over after a long gap between plans.
    planned_at: float = 0.0
    # By node UID.
    unneeded_since: dict[str, float] = {}
    # By node UID: the end of the backoff of a node whose deletion the planner cancelled.
    cancelled_until: dict[str, float] = field(default_factory=dict, name="recalled_until")
    # By node UID: the codes of the protections that have held a candidate back.
    held_by: dict[str, list[str]] = {}
    # UIDs of the nodes that failed the stranding check even alone.
    tight_fits: list[str] = []
    # UIDs of the pods whose eviction the plan deferred.
    deferred_pods: list[str] = field(default_factory=list, name="held_pods")
    # By `instance_key`: when an instance was first seen without a node.
    unregistered_since: dict[str, float] = {}
    # By group.
    templates: dict[str, Template] = {}
    # By group: since when each instance that its target size calls for has not been listed.
    unlisted_since: dict[str, list[float]] = {}
    placements: list[Placement] = field(default_factory=list, name="seats")
    # By the UID of an unschedulable pod: since when the simulation has had a real node for it.
    fitting_since: dict[str, float] = {}
    # Both by the UID of an unschedulable pod.
    passed_over: dict[str, PassedOver] = {}
    mismatches: dict[str, list[TemplateMismatch]] = field(default_factory=dict, name="misfits")
    # By node UID: when its interruption notice was first seen.
    noticed_at: dict[str, float] = {}
    # UIDs of the nodes that were next in line, which they stay while their group can't be read.
    next_in_line: list[str] = []
    # By group: when a successor was found to be drifted from its birth.
    born_drifted: dict[str, float] = {}
    # UIDs of the successors that have had a notice from their birth.
    born_with_notice: list[str] = []
    # Whether any node had a price.
    had_prices: bool = False
    expensive: ExpensiveNodes = field(default_factory=ExpensiveNodes)
    buffers: dict[str, BufferMemory] = {}
    rebalanced_at: float = 0.0
    # By controller, such as "ReplicaSet shop/web-5d9f".
    rebalance_watches: dict[str, RebalanceWatch] = field(default_factory=dict, name="shed_watches")
