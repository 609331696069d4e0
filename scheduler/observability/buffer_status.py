"""Writes the status of each CapacityBuffer, from a thread of its own, so that no plan waits for it."""

import logging
import threading
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from ebbtide.cluster import kinds
from ebbtide.cluster.buffers import (
    ACTIVE_CAPACITY,
    LIMITED_BY_QUOTAS,
    PROVISIONING,
    READY_FOR_PROVISIONING,
    CapacityBuffer,
)
from ebbtide.cluster.client import MERGE_PATCH, ApiError
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.errors import EbbtideError
from ebbtide.planner.reasons import Code
from ebbtide.planner.results import BufferReport
from ebbtide.settings import Settings
from scheduler.observability.activity import Activity
from scheduler.reconcile.run_once import LoopResult
from workers.engine.runtime import Runtime

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
_LONGEST_MESSAGE = 1000


def status_patch(
    buffer: CapacityBuffer, report: BufferReport, snapshot: Snapshot, settings: Settings, now: float
) -> dict[str, Any]:
    """The fields of its status that have to change."""
    old, patch = buffer.status, dict[str, Any]()
    if settings.capacity_buffer_controller_enabled:
        template = None if report.trouble else snapshot.pod_templates.get(f"{buffer.namespace}/{buffer.template}")
        fields = (
            ("podTemplateRef", {"name": old.template} if old.template else None, template and {"name": template.name}),
            ("podTemplateGeneration", old.template_generation, template and template.generation),
            ("replicas", old.replicas, None if report.trouble else report.pods),
            ("provisioningStrategy", old.strategy, ACTIVE_CAPACITY),
        )
        patch = {name: new for name, present, new in fields if new != present}
    conditions = {str(each.get("type")): each for each in old.conditions}
    stamp = datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    for kind, is_true, reason, message in _conditions(report, settings):
        before, status = conditions.get(kind, {}), str(is_true)
        conditions[kind] = {
            "type": kind,
            "status": status,
            "reason": reason,
            "message": message[:_LONGEST_MESSAGE],
            "observedGeneration": buffer.generation,
            "lastTransitionTime": before.get("lastTransitionTime", stamp) if before.get("status") == status else stamp,
        }
    if tuple(conditions.values()) != old.conditions:
        patch["conditions"] = list(conditions.values())
    return patch


def _conditions(report: BufferReport, settings: Settings) -> Iterator[tuple[str, bool, str, str]]:
    if settings.capacity_buffer_controller_enabled:
        reason = "error" if report.trouble else "AttributesSetSuccessfully"
        yield READY_FOR_PROVISIONING, not report.trouble, reason, report.trouble or "ready"
        if over := dict(report.reasons).get(Code.BUFFER_OVER_QUOTA):
            yield LIMITED_BY_QUOTAS, True, "ResourceQuotaExceeded", over
        elif not report.trouble:
            yield LIMITED_BY_QUOTAS, False, "ResourceQuotasAllow", "no ResourceQuota lowers its count"
    if not settings.capacity_buffer_pod_injection_enabled:
        return
    if report.trouble:
        yield PROVISIONING, False, "NotReadyForProvisioning", report.trouble
    elif not report.pods:
        yield PROVISIONING, False, "BufferIsEmpty", "it asks for no pod"
    else:
        room = f"{report.placed} of {report.pods} buffer pods have room"
        yield PROVISIONING, True, "FakePodsInjected", "; ".join((room, *(why for _, why in report.reasons[:1])))


class BufferStatusWriter:
    def __init__(self, runtime: Runtime, activity: Activity) -> None:
        self._runtime, self._activity = runtime, activity
        self._errors: set[str] = set()

    def start(self) -> None:
        threading.Thread(target=self._run, name="buffer-status", daemon=True).start()

    def _run(self) -> None:
        seen_at = 0.0
        while True:
            time.sleep(_POLL_SECONDS)
            if (done := self._activity.latest) and done.inputs.at != seen_at:
                seen_at, errors = done.inputs.at, set()
                for report in done.plan.buffers:
                    try:
                        self._write(report, done)
                    except Exception as error:
                        errors.add(str(error))
                        if str(error) not in self._errors:
                            is_a_bug = not isinstance(error, EbbtideError)
                            log.warning("cannot write a CapacityBuffer's status: %s", error, exc_info=is_a_bug)
                self._errors = errors

    def _write(self, report: BufferReport, done: LoopResult) -> None:
        snapshot = done.inputs.snapshot
        buffer = snapshot.buffers.get(report.name)
        # Without a version, a write could replace conditions that were never read. `latest` says that it still leads.
        if buffer is None or not buffer.resource_version or self._activity.latest is None:
            return
        if patch := status_patch(buffer, report, snapshot, self._runtime.own_settings, done.inputs.at):
            path = f"{kinds.CAPACITY_BUFFER.path_in(buffer.namespace)}/{buffer.name}/status"
            body = {"metadata": {"resourceVersion": buffer.resource_version}, "status": patch}
            try:
                self._runtime.client.request("PATCH", path, body=body, content_type=MERGE_PATCH)
            except ApiError as error:
                # It has gone or changed, and the next plan will know.
                if error.status not in (404, 409):
                    raise
