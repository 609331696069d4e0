"""The notices by which a cloud says that it is about to take a node away. Workers read them too."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Node, ScheduledEvent, Taint
from ebbtide.settings import Settings
from ebbtide.settings.spellings import taint_pattern

_AWS_SPOT_SECONDS, _GCE_SPOT_SECONDS, _AZURE_SPOT_SECONDS = 120.0, 30.0, 30.0
# Azure's other events, a Freeze and a rebalance recommendation, leave the machine running.
_INTERRUPTING_EVENTS = ("Preempt", "Terminate", "Redeploy", "Reboot")
# A node that outlives a time by this much shows that the time is wrong, and a past deadline would drain it at once.
_STALE_SECONDS = 600.0
# How long AKS is given to remove its taint once an event is over.
_UNTAINT_SECONDS = 300.0


@dataclass(frozen=True)
class Notice:
    """Why the node is interrupted, and when the cloud takes it, if that is known."""

    # It completes "it has ...".
    what: str
    deadline: float | None = None


def notice_of(node: Node, settings: Settings, first_seen: float) -> Notice | None:
    """The notice with the earliest deadline. `first_seen` stands for the time of one that does not say its own."""
    if not settings.replace_interrupted_nodes:
        return None
    notices = _notices(node, settings, first_seen)
    return min(notices, key=lambda notice: math.inf if notice.deadline is None else notice.deadline, default=None)


def is_incident_taint(taint: Taint, settings: Settings) -> bool:
    """Whether the taint says what has happened to one node, so that a new node will not have it."""
    return taint.key in keys.INCIDENT_TAINTS or _is_named(taint, settings)


def _notices(node: Node, settings: Settings, first_seen: float) -> Iterator[Notice]:
    for event in node.scheduled_events:
        if event.kind in _INTERRUPTING_EVENTS:
            yield Notice(f"the condition {event.condition} ({event.kind})", _event_deadline(event, node, first_seen))
    for taint in node.taints:
        if _is_named(taint, settings) or _is_clouds_notice(taint, node, first_seen):
            seconds = _seconds_left(taint.key, node)
            given = _given_at(node.taint_times.get(taint.key, 0.0), node, first_seen)
            yield Notice(f"the taint {taint.key}", None if seconds is None else given + seconds)
    if node.labels.get(keys.GKE_ACTIVE_MAINTENANCE) == "ONGOING":
        deadline = first_seen + _GCE_SPOT_SECONDS if _is_gke_spot(node) else None
        yield Notice(f"the label {keys.GKE_ACTIVE_MAINTENANCE}=ONGOING", deadline)


def _is_named(taint: Taint, settings: Settings) -> bool:
    return any(
        key == taint.key and value in (None, taint.value) and effect in (None, taint.effect)
        for key, value, effect in map(taint_pattern, settings.interruption_taint)
    )


def _is_clouds_notice(taint: Taint, node: Node, first_seen: float) -> bool:
    if taint.key not in keys.AKS_REMEDIATOR_TAINTS:
        return taint.key in keys.NOTICE_TAINTS
    # AKS may taint a node for a Freeze too. So the taint counts only if no event, present or just over, explains it.
    is_just_over = node.events_ended > 0 and abs(first_seen - node.events_ended) < _UNTAINT_SECONDS
    return not any(event.kind for event in node.scheduled_events) and not is_just_over


def _seconds_left(key: str, node: Node) -> float | None:
    if key == keys.AWS_SPOT_TAINT:
        return _AWS_SPOT_SECONDS
    return _GCE_SPOT_SECONDS if key == keys.GKE_TERMINATION_TAINT and _is_gke_spot(node) else None


def _is_gke_spot(node: Node) -> bool:
    return any(node.labels.get(key) == "true" for key in keys.GKE_SPOT_LABELS)


def _event_deadline(event: ScheduledEvent, node: Node, first_seen: float) -> float | None:
    given = _given_at(event.since, node, first_seen)
    if event.has_started:
        return given
    if _is_plausible(event.not_before, node, first_seen):
        return event.not_before
    return given + _AZURE_SPOT_SECONDS if event.kind == "Preempt" else None


def _given_at(stated: float, node: Node, first_seen: float) -> float:
    return min(stated, first_seen) if _is_plausible(stated, node, first_seen) else first_seen


def _is_plausible(stated: float, node: Node, first_seen: float) -> bool:
    return stated > 0 and stated >= max(node.created, first_seen - _STALE_SECONDS)
