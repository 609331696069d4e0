"""Nodes."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime

from msgspec import field

from ebbtide.cluster.objects import Node, ScheduledEvent, Taint
from ebbtide.cluster.quantity import parse_resources
from ebbtide.cluster.wire.common import FrozenWire, Metadata, Quantities, Time, Wire, seconds

_UNREADY_TAINTS = {f"node.kubernetes.io/{name}" for name in ("not-ready", "disk-pressure", "network-unavailable")}
_ANY_EVENT = "VMEventScheduled"
_EVENT_KINDS = ("Freeze", "Reboot", "Redeploy", "Preempt", "Terminate")
# The conditions by which AKS reports a scheduled event, each with the kind that it means unless its message names one.
_EVENT_CONDITIONS = {_ANY_EVENT: "", "PreemptionScheduled": "Preempt"} | {f"{k}Scheduled": k for k in _EVENT_KINDS}
# As in "Preempt Scheduled: Mon, 02 Mar 2026 19:01:45 GMT". A rebalance recommendation sets PreemptionScheduled too.
_EVENT = re.compile(
    rf"\b({'|'.join(_EVENT_KINDS)}|SpotRebalanceRecommendation)"
    r" (Scheduled|Started|Advisory|Completed|Cancell?ed)"
    r"(?:: (\w{3}, \d{1,2} \w{3} \d{4} \d\d:\d\d:\d\d (?:GMT|UTC)))?"
)
_EVENT_IS_OVER = ("Completed", "Canceled", "Cancelled")


class _Taint(Wire):
    key: str
    effect: str
    value: str = ""
    time_added: str | None = None


class _Spec(FrozenWire, frozen=True):
    provider_id: str = field(default="", name="providerID")
    taints: tuple[_Taint, ...] = ()
    unschedulable: bool = False


class _Condition(Wire):
    type: str = ""
    status: str = ""
    message: str = ""
    last_transition_time: Time = None


class _Status(FrozenWire, frozen=True):
    capacity: Quantities = None
    allocatable: Quantities = None
    conditions: tuple[_Condition, ...] = ()


class WireNode(Wire):
    metadata: Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()

    def read(self) -> Node:
        meta, spec, status = self.metadata, self.spec, self.status
        conditions = {condition.type: condition for condition in status.conditions}
        readiness = conditions.get("Ready", _Condition())
        troubles = [c for name in ("DiskPressure", "NetworkUnavailable") if (c := conditions.get(name))]
        node = Node(
            name=meta.name,
            uid=meta.uid,
            resource_version=meta.resource_version,
            provider_id=spec.provider_id,
            created=seconds(meta.creation_timestamp),
            deleting=meta.deletion_timestamp is not None,
            labels=meta.labels or {},
            annotations=meta.annotations or {},
            taints=tuple(Taint(t.key, t.effect, t.value, t.time_added) for t in spec.taints),
            unschedulable=spec.unschedulable,
            ready=readiness.status == "True"
            and not any(trouble.status == "True" for trouble in troubles)
            and not any(taint.key in _UNREADY_TAINTS for taint in spec.taints),
            ready_changed=max(seconds(condition.last_transition_time) for condition in (readiness, *troubles)),
            taint_times=dict(_taint_times(spec.taints)),
            scheduled_events=tuple(_scheduled_events(status.conditions)),
        )
        if (any_event := conditions.get(_ANY_EVENT)) and any_event.status == "False":
            node.events_ended = seconds(any_event.last_transition_time)
        try:
            node.capacity = parse_resources(status.capacity, "status.capacity")
            node.allocatable = parse_resources(status.allocatable, "status.allocatable") or node.capacity
        except ValueError as error:
            node.unreadable = str(error)
        return node


def _taint_times(taints: Iterable[_Taint]) -> Iterator[tuple[str, float]]:
    for taint in taints:
        if taint.time_added:
            with suppress(ValueError):
                if (added := datetime.fromisoformat(taint.time_added)).tzinfo:
                    yield taint.key, added.timestamp()


def _scheduled_events(conditions: Iterable[_Condition]) -> Iterator[ScheduledEvent]:
    for condition in conditions:
        if condition.status == "True" and condition.type in _EVENT_CONDITIONS:
            since, named = seconds(condition.last_transition_time), _EVENT.findall(" ".join(condition.message.split()))
            first_word = re.split(r"\W", condition.message, maxsplit=1)[0]
            implied = first_word if first_word in _EVENT_KINDS else _EVENT_CONDITIONS[condition.type]
            for kind, stage, date in named or [(implied, "", "")]:
                if stage not in _EVENT_IS_OVER:
                    yield ScheduledEvent(condition.type, kind, since, _http_date(date), stage == "Started")


def _http_date(text: str) -> float:
    try:
        return parsedate_to_datetime(text).timestamp()
    except ValueError:
        return 0.0
