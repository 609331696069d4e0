"""The settings that a node group can override."""

from typing import Any

from ebbtide.cluster.objects import Node
from ebbtide.providers.base import Group
from ebbtide.settings import Settings


def option(group: Group | None, settings: Settings, name: str) -> Any:
    """A group's own value of a setting, or else the setting."""
    own = getattr(group.options, name) if group else None
    return getattr(settings, name) if own is None else own


def startup_ends(node: Node, group: Group | None, settings: Settings) -> float:
    return node.created + float(option(group, settings, "max_node_startup_time"))
