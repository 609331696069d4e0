"""Where each node stands in its life, and the health that follows from that."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import Any

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Node
from ebbtide.planner.model import Departure, Fleet, GroupHealth, Stage
from ebbtide.providers.base import Group, instance_key
from ebbtide.settings import Settings

GPU_RESOURCES = ("nvidia.com/gpu", "amd.com/gpu", "gpu.intel.com/xe", "habana.ai/gaudi", "microsoft.com/directx")


class Standing(StrEnum):
    SERVING = "serving"
    # Young, and not ready yet.
    STARTING = "starting"
    UNREADY = "unready"
    # Being drained, or drained and waiting for its cloud call. It can be given back.
    DEPARTING = "departing"
    # Its deletion was called off. It has room for pending pods.
    RETURNING = "returning"
    # Being deleted, or tainted for that by somebody else.
    LEAVING = "leaving"


_STANDING_AT = {
    Stage.DRAINING: Standing.DEPARTING,
    Stage.DRAINED: Standing.DEPARTING,
    Stage.RETURNING: Standing.RETURNING,
}


def option(group: Group | None, settings: Settings, name: str) -> Any:
    """A group's own value of a setting, or else the setting."""
    own = getattr(group.options, name) if group else None
    return getattr(settings, name) if own is None else own


def gpu_resource(node: Node, fleet: Fleet) -> str:
    """The resource of a GPU node's GPUs, even if none is allocatable yet. Empty for any other node."""
    for name in GPU_RESOURCES:
        if node.allocatable.get(name):
            return name
    return "" if node.labels.keys().isdisjoint((fleet.gpu_label, *keys.GPU_LABELS)) else GPU_RESOURCES[0]


def is_startup_taint(key: str, settings: Settings) -> bool:
    return key in settings.startup_taint or key.startswith(
        (*keys.STARTUP_TAINT_PREFIXES, *settings.startup_taint_prefix)
    )


def is_ready(node: Node, settings: Settings) -> bool:
    return node.ready and not any(is_startup_taint(taint.key, settings) for taint in node.taints)


def standing_of(node: Node, departure: Departure | None, fleet: Fleet, settings: Settings, now: float) -> Standing:
    if node.deleting or node.name in fleet.dying:
        return Standing.LEAVING
    if departure:
        return _STANDING_AT.get(departure.stage, Standing.LEAVING)
    if any(taint.key == keys.HARD_TAINT for taint in node.taints):
        return Standing.LEAVING
    ready = is_ready(node, settings)
    group = fleet.groups.get(fleet.group_of.get(node.name, ""))
    if now < node.created + option(group, settings, "max_node_startup_time"):
        # A GPU node is ready some minutes before its driver reports the GPUs.
        gpu = gpu_resource(node, fleet)
        if not ready or (gpu and not node.allocatable.get(gpu)):
            return Standing.STARTING
    return Standing.SERVING if ready else Standing.UNREADY


def unregistered_since(
    nodes: Iterable[Node], fleet: Fleet, before: Mapping[str, float], now: float
) -> dict[str, float]:
    """When each instance that has no node was first seen so, by `instance_key`."""
    registered = {instance_key(node.provider_id) for node in nodes}
    return {
        key: min(before.get(key, now), now)
        for group in fleet.groups.values()
        for key in group.living()
        if key not in registered
    }


def assess_health(
    standing: Mapping[str, Standing], unregistered: Mapping[str, float], fleet: Fleet, settings: Settings, now: float
) -> tuple[GroupHealth, dict[str, GroupHealth]]:
    """The health of the cluster, and of each group."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for name, state in standing.items():
        counts[fleet.group_of.get(name, "")][state] += 1
    for group in fleet.groups.values():
        limit = option(group, settings, "max_node_provision_time")
        for key in group.instances.keys() & unregistered.keys():
            counts[group.id]["long_unregistered" if now > unregistered[key] + limit else "unregistered"] += 1
    by_group = {group: _health(counts[group], settings) for group in fleet.groups}
    return _health(sum(counts.values(), Counter()), settings), by_group


def _health(count: Counter[str], settings: Settings) -> GroupHealth:
    unready, nodes = count[Standing.UNREADY], sum(count[state] for state in Standing)
    return GroupHealth(
        ready=count[Standing.SERVING] + count[Standing.RETURNING],
        unready=unready,
        starting=count[Standing.STARTING],
        leaving=count[Standing.DEPARTING] + count[Standing.LEAVING],
        unregistered=count["unregistered"],
        long_unregistered=count["long_unregistered"],
        healthy=unready <= settings.ok_total_unready_count
        or unready * 100 <= settings.max_total_unready_percentage * nodes,
    )
