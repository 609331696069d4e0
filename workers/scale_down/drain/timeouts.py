"""The priority tiers of --drain-priority-config, and the grace periods and time limits that follow from them."""

from ebbtide.cluster.objects import Pod
from ebbtide.planner.eviction_rules import STOP_SLACK_SECONDS
from ebbtide.settings import Settings

# Stands in for a cap of 0, which means none.
_UNCAPPED_SECONDS = 24 * 3600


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


def deferral_seconds(settings: Settings) -> float:
    """How long a drain defers evictions for larger pods: the time in which one of those is evicted and terminates."""
    return settings.max_pod_eviction_time + max(cap for _, cap in _tiers(settings)) + STOP_SLACK_SECONDS


def termination_seconds(settings: Settings) -> float:
    """The time for the pods of every tier to terminate, one tier after another."""
    return sum(cap + STOP_SLACK_SECONDS for _, cap in _tiers(settings))


def eviction_seconds(settings: Settings) -> float:
    retries = len(_tiers(settings)) * settings.max_pod_eviction_time
    return deferral_seconds(settings) + retries + settings.max_pod_startup_time + termination_seconds(settings)
