"""The notices by which a cloud says that it is about to take a node away. Workers read them too."""

from dataclasses import dataclass

from ebbtide.cluster.objects import Node
from ebbtide.settings import Settings

# By key: the seconds that the node has left, if the taint says.
_TAINTS = {
    "aws-node-termination-handler/spot-itn": 120.0,
    "aws-node-termination-handler/scheduled-maintenance": None,
    "aws-node-termination-handler/asg-lifecycle-termination": None,
    "cloud.google.com/impending-node-termination": None,
}


@dataclass(frozen=True)
class Notice:
    """Why the node is interrupted, and when the cloud takes it, if that is known."""

    # It completes "it has ...".
    what: str
    deadline: float | None = None


def notice_of(node: Node, settings: Settings, first_seen: float) -> Notice | None:
    """`first_seen` stands for the time of a notice that does not say when it was given."""
    if not settings.replace_interrupted_nodes:
        return None
    for taint in node.taints:
        if taint.key in _TAINTS or taint.key in settings.interruption_taint:
            seconds = _TAINTS.get(taint.key)
            return Notice(f"the taint {taint.key}", None if seconds is None else first_seen + seconds)
    return None
