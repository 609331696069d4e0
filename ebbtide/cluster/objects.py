"""Kubernetes objects, cut down to what ebbtide reads. Times are Unix seconds.

Objects and the containers inside them are shared between snapshots and between pods, so nobody changes one.
"""

from enum import IntEnum

from msgspec import Struct

# CPU in millicores and everything else in whole units, rounded up as the scheduler does.
Resources = dict[str, int]


class Taint(Struct, frozen=True, gc=False):
    key: str
    effect: str
    value: str = ""
    # As the API server wrote it: a patch replaces the whole list, and must hand other people's taints back whole.
    time_added: str | None = None


class Node(Struct, gc=False, kw_only=True):
    name: str
    uid: str = ""
    resource_version: str = ""
    provider_id: str = ""
    created: float = 0.0
    deleting: bool = False
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False
    capacity: Resources = {}
    allocatable: Resources = {}
    # Ready, with neither DiskPressure nor NetworkUnavailable as a condition or a taint.
    ready: bool = True
    ready_changed: float = 0.0
    # Why part of the object could not be read. Such a node stays, and takes no pods.
    unreadable: str = ""


class Owner(Struct, frozen=True, gc=False):
    kind: str
    name: str
    uid: str = ""


class Qos(IntEnum):
    BEST_EFFORT = 0
    BURSTABLE = 1
    GUARANTEED = 2


class Shape(Struct, eq=False, gc=False, kw_only=True):
    """What the pods of one controller share. Equal shapes are one object, so identity is a fast key."""

    namespace: str
    labels: dict[str, str] = {}
    requests: Resources = {}
    owner: Owner | None = None
    priority: int | None = None
    qos: Qos = Qos.BEST_EFFORT
    grace_seconds: int = 30
    is_daemon: bool = False
    is_mirror: bool = False
    # Why part of the pod could not be read. Such a pod holds its node.
    unreadable: str = ""


class Pod(Struct, gc=False, kw_only=True):
    name: str
    shape: Shape
    uid: str = ""
    node_name: str = ""
    nominated_node: str = ""
    annotations: dict[str, str] = {}
    # The PersistentVolumeClaims that it mounts, those of ephemeral volumes included.
    claims: tuple[str, ...] = ()
    phase: str = "Running"
    ready: bool = True
    # PodScheduled is False with the reason Unschedulable.
    unschedulable: bool = False
    created: float = 0.0
    # metadata.deletionTimestamp: the end of the grace period.
    deleted: float | None = None
    has_finalizers: bool = False

    @property
    def key(self) -> str:
        return f"{self.shape.namespace}/{self.name}"

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")
