"""What a descheduler policy asks for. `ebbtide.descheduler` reads one from its file."""

from dataclasses import dataclass, field
from enum import StrEnum

from ebbtide.cluster.selectors import Selector

CRITICAL_PRIORITY = 2_000_000_000


class Protection(StrEnum):
    LOCAL_STORAGE = "PodsWithLocalStorage"
    DAEMON_SET = "DaemonSetPods"
    CRITICAL = "SystemCriticalPods"
    FAILED_BARE = "FailedBarePods"
    PVCS = "PodsWithPVC"
    NO_PDB = "PodsWithoutPDB"
    RESOURCE_CLAIMS = "PodsWithResourceClaims"


DEFAULT_PROTECTIONS = frozenset(
    {Protection.LOCAL_STORAGE, Protection.DAEMON_SET, Protection.CRITICAL, Protection.FAILED_BARE}
)


@dataclass(frozen=True)
class Evictor:
    """DefaultEvictor's arguments: which pods may be evicted."""

    protections: frozenset[Protection] = DEFAULT_PROTECTIONS
    # If there are any, Protection.PVCS covers only these.
    storage_classes: frozenset[str] = frozenset()
    # Only pods below it are evicted. Text names a PriorityClass.
    priority_threshold: int | str = CRITICAL_PRIORITY
    pods: Selector = ()
    namespaces: Selector = ()
    destinations: Selector = ()
    min_replicas: int = 0
    min_pod_age: float | None = None
    no_eviction_is_mandatory: bool = False


@dataclass(frozen=True)
class Profile:
    """LowNodeUtilization's arguments, and the evictor beside it. Thresholds are percentages, by resource."""

    name: str
    thresholds: dict[str, float]
    targets: dict[str, float]
    # They are distances from the mean of all nodes.
    deviation: bool = False
    number_of_nodes: int = 0
    excluded_namespaces: frozenset[str] = frozenset()
    per_node: int | None = None
    evictor: Evictor = field(default_factory=Evictor)


@dataclass(frozen=True)
class Policy:
    """Its limits hold for each round, over all profiles; None is no limit."""

    profiles: tuple[Profile, ...] = ()
    nodes: Selector = ()
    per_node: int | None = None
    per_namespace: int | None = None
    total: int | None = None
    grace_seconds: int | None = None
