"""Which pods must leave a node before it goes, and in what order. The planner and the workers share these."""

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Node, Pod
from ebbtide.settings import Settings

# How long past the end of its grace period a pod is given to disappear.
STOP_SLACK_SECONDS = 30


def is_expendable(pod: Pod, settings: Settings) -> bool:
    priority = pod.shape.priority
    return priority is not None and priority < settings.expendable_pods_priority_cutoff


def is_long_terminating(pod: Pod, now: float) -> bool:
    return pod.deleted is not None and now > pod.deleted + pod.shape.grace_seconds + STOP_SLACK_SECONDS


def must_leave(pod: Pod, node: Node, settings: Settings, now: float) -> bool:
    """Whether the node may not be powered off under this pod."""
    shape = pod.shape
    if shape.unreadable:
        return True
    if shape.is_daemon or shape.is_mirror or pod.finished or is_expendable(pod, settings):
        return False
    if is_long_terminating(pod, now):
        # Its containers were killed long ago. A finalizer, though, says that something still needs a working node.
        return pod.has_finalizers and node.ready
    return True


def eviction_rank(pod: Pod) -> tuple[bool, int, int]:
    """Lowest first: no priority, then rising priority, then BestEffort, Burstable, Guaranteed."""
    priority = pod.shape.priority
    return priority is not None, priority or 0, pod.shape.qos


def opt_out(node: Node) -> bool:
    return node.annotations.get(keys.SCALE_DOWN_DISABLED) == "true"
