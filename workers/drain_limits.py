"""Tiers, turns, grace periods and time limits of a drain."""

from ebbtide.cluster.objects import Pod
from ebbtide.planner.leaving import STOP_SLACK_SECONDS, eviction_rank
from ebbtide.settings import Settings

# Stands in for a cap of 0, which means none.
_UNCAPPED_SECONDS = 24 * 3600
_SLOW_LOOP_SECONDS = 10.0


def _tiers(settings: Settings) -> list[tuple[int, int]]:
    tiers = sorted(settings.drain_priority_config) or [(0, settings.max_graceful_termination_sec)]
    return [(priority, cap or _UNCAPPED_SECONDS) for priority, cap in tiers]


def _tier_of(pod: Pod, settings: Settings) -> tuple[int, int]:
    """The priority and grace cap of the highest tier that is not above the pod, or else of the lowest."""
    tiers = _tiers(settings)
    return max((tier for tier in tiers if tier[0] <= (pod.shape.priority or 0)), default=tiers[0])


def grace_seconds(pod: Pod, settings: Settings) -> int:
    return min(pod.shape.grace_seconds, _tier_of(pod, settings)[1])


def lowest_tier(pods: list[Pod], settings: Settings) -> list[Pod]:
    """The pods that stop before any other is evicted. Those with no priority are among the first, as in any drain."""
    tiers = [_tiers(settings)[0] if pod.shape.priority is None else _tier_of(pod, settings) for pod in pods]
    lowest = min(tiers)
    return [pod for pod, tier in zip(pods, tiers, strict=True) if tier == lowest]


def by_turn(pods: list[Pod], held_uids: set[str], waited: float, settings: Settings) -> tuple[list[Pod], list[Pod]]:
    """The pods to evict now, and those that wait. One that the loop holds back also holds those evicted after it."""
    if waited >= turn_seconds(settings):
        return pods, []
    lowest = min((eviction_rank(pod) for pod in pods if pod.uid in held_uids and pod.deleted is None), default=None)
    due: list[Pod] = []
    held: list[Pod] = []
    for pod in pods:
        waits = lowest and pod.deleted is None and (pod.uid in held_uids or eviction_rank(pod) > lowest)
        (held if waits else due).append(pod)
    return due, held


def turn_seconds(settings: Settings) -> float:
    """How long a drain lets its pods wait for larger ones: the time in which one of those is evicted and stops."""
    return settings.max_pod_eviction_time + max(cap for _, cap in _tiers(settings)) + STOP_SLACK_SECONDS


def replacement_seconds(settings: Settings) -> float:
    """Time for a whole loop to run, even if only beat starts it and the last one has just begun."""
    return 2 * settings.scan_interval + _SLOW_LOOP_SECONDS


def longest_drain(settings: Settings) -> float:
    """Every wait of a drain, each to its own limit, and as much again for DaemonSet pods and slow servers."""
    tiers = sum(settings.max_pod_eviction_time + 2 * (cap + STOP_SLACK_SECONDS) for _, cap in _tiers(settings))
    others = replacement_seconds(settings) + settings.max_volume_detach_time + settings.node_deletion_delay_timeout
    return settings.node_delete_delay_after_taint + turn_seconds(settings) + tiers + others
