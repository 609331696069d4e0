"""What the last loop saw and decided, stored for commands that have only the database. New fields need defaults."""

from msgspec import Struct

from ebbtide.planner.results import GroupHealth


class NodeReport(Struct, omit_defaults=True, gc=False):
    uid: str
    group: str = ""
    utilization: float = 0.0
    unneeded_since: float | None = None
    # Codes and messages.
    reasons: list[tuple[str, str]] = []


class GroupReport(Struct):
    id: str
    min_size: int
    max_size: int
    target_size: int
    health: GroupHealth
    unneeded: int = 0
    unreadable: str = ""


class Report(Struct):
    nodes: dict[str, NodeReport] = {}
    groups: list[GroupReport] = []
    health: GroupHealth = GroupHealth()
    # What each running cooldown follows and when it ends, by group; "" is the whole cluster.
    cooldowns: dict[str, tuple[str, float]] = {}
    pending_pods: int = 0
    # For the first of the pending pods that get no node: a message for each group.
    unhelped: dict[str, dict[str, str]] = {}
