"""The status ConfigMap, in Cluster Autoscaler's layout. It is written when it changes, and once a minute besides."""

import logging
import threading
import time
from datetime import UTC, datetime
from typing import Any

import msgspec
import yaml
from sqlalchemy import select

from ebbtide.cluster.client import MERGE_PATCH, ApiError
from ebbtide.errors import EbbtideError
from ebbtide.planner.results import GroupHealth
from models import counts, scale_ups
from models.database import Transaction
from models.report import unneeded_nodes
from models.tables import Failure
from scheduler.observability.activity import Activity
from scheduler.observability.events import Subject, timestamp
from scheduler.reconcile.run_once import LoopResult
from workers.engine.runtime import Runtime

log = logging.getLogger(__name__)

_LAST_UPDATED = "cluster-autoscaler.kubernetes.io/last-updated"
_POLL_SECONDS, _MIN_GAP_SECONDS, _REFRESH_SECONDS = 0.5, 5.0, 60.0
_LONGEST_ERROR = 500

Condition = dict[str, Any]
# For each group, and for the cluster as "": its health, scaleUp and scaleDown.
Conditions = dict[str, dict[str, Condition]]


class StatusMap:
    def __init__(self, runtime: Runtime, activity: Activity) -> None:
        self._runtime, self._activity = runtime, activity
        self._name, self._namespace = runtime.own_settings.status_config_map_name, runtime.own_settings.namespace
        self._uid = ""
        self._tried = threading.Event()
        self._written: tuple[Conditions, float] = ({}, 0.0)
        # The status that each condition has, and since when.
        self._transitions: dict[tuple[str, str], tuple[str, float]] = {}

    def start(self) -> None:
        threading.Thread(target=self._run, name="status", daemon=True).start()

    def subject(self) -> Subject:
        """`kubectl describe` finds an object's Events by its UID, which the first write tells."""
        self._tried.wait(_MIN_GAP_SECONDS)
        return Subject("ConfigMap", self._name, self._uid, self._namespace)

    def _run(self) -> None:
        seen_at, last_error = 0.0, ""
        while True:
            time.sleep(_POLL_SECONDS)
            if (done := self._activity.latest) is None or done.inputs.at == seen_at:
                continue
            try:
                self._update(done)
                seen_at, last_error = done.inputs.at, ""
            except Exception as error:
                if str(error) != last_error:
                    log.warning("cannot write the status: %s", error, exc_info=not isinstance(error, EbbtideError))
                last_error = str(error)
            self._tried.set()
            time.sleep(_MIN_GAP_SECONDS - _POLL_SECONDS)

    def _update(self, done: LoopResult) -> None:
        now = done.inputs.at
        with self._runtime.database.read() as tx:
            conditions = _conditions(tx, done)
        if conditions != self._written[0] or now >= self._written[1] + _REFRESH_SECONDS:
            self._write(self._stamped(conditions, now), now)
            self._written = (conditions, now)

    def _stamped(self, conditions: Conditions, now: float) -> Conditions:
        before, self._transitions = self._transitions, {}
        stamped: Conditions = {name: {} for name in conditions}
        for name, kinds in conditions.items():
            for kind, condition in kinds.items():
                status, since = before.get((name, kind), ("", now))
                since = since if status == condition["status"] else now
                self._transitions[name, kind] = (condition["status"], since)
                times = {"lastProbeTime": timestamp(now), "lastTransitionTime": timestamp(since)}
                stamped[name][kind] = condition | times
        return stamped

    def _write(self, conditions: Conditions, now: float) -> None:
        updated = datetime.fromtimestamp(now, UTC).strftime("%Y-%m-%d %H:%M:%S.%f +0000 UTC")
        status = {
            "time": updated,
            "autoscalerStatus": "Running",
            "clusterWide": conditions[""],
            "nodeGroups": [{"name": name, **kinds} for name, kinds in conditions.items() if name],
        }
        body = {
            "metadata": {"name": self._name, "annotations": {_LAST_UPDATED: updated}},
            "data": {"status": yaml.safe_dump(status, sort_keys=False)},
        }
        client, collection = self._runtime.client, f"/api/v1/namespaces/{self._namespace}/configmaps"
        try:
            answer = client.request("PATCH", f"{collection}/{self._name}", body=body, content_type=MERGE_PATCH)
        except ApiError as error:
            if error.status != 404:
                raise
            answer = client.request("POST", collection, body=body)
        self._uid = msgspec.json.decode(answer)["metadata"]["uid"]


def _conditions(tx: Transaction, done: LoopResult) -> Conditions:
    plan, inputs = done.plan, done.inputs
    scaling_up = {row.node_group for row in scale_ups.open_rows(tx)}
    unneeded = unneeded_nodes(plan)
    scale_up: Condition = {"status": "InProgress" if scaling_up else "NoActivity"}
    whole = {"health": _health(plan.cluster_health), "scaleUp": scale_up, "scaleDown": _scale_down(unneeded.total())}
    conditions = {"": whole}
    for group in inputs.node_groups.by_id.values():
        health = _health(plan.group_health.get(group.id, GroupHealth()), readable=not group.unreadable)
        if health["status"] == "Unhealthy":
            scale_up = {"status": "Unhealthy"}
        elif inputs.in_flight.is_backed_off(group.id, inputs.at):
            scale_up = {"status": "Backoff", "backoffInfo": _backoff_info(tx, group.id)}
        else:
            scale_up = {"status": "InProgress" if group.id in scaling_up else "NoActivity"}
        sizes = {"cloudProviderTarget": group.target_size, "minSize": group.min_size, "maxSize": group.max_size}
        conditions[group.id] = {
            "health": health | ({} if group.unreadable else sizes),
            "scaleUp": scale_up,
            "scaleDown": _scale_down(unneeded[group.id]),
        }
    return conditions


def _health(health: GroupHealth, *, readable: bool = True) -> Condition:
    registered = {
        "total": health.ready + health.unready + health.starting + health.leaving,
        "ready": health.ready,
        "notStarted": health.starting,
        "beingDeleted": health.leaving,
        "unready": {"total": health.unready},
    }
    unregistered = {"longUnregistered": health.long_unregistered, "unregistered": health.unregistered}
    status = "Healthy" if health.healthy and readable else "Unhealthy"
    return {"status": status, "nodeCounts": {"registered": registered, **unregistered}}


def _scale_down(candidates: int) -> Condition:
    return {"status": "CandidatesPresent", "candidates": candidates} if candidates else {"status": "NoCandidates"}


def _backoff_info(tx: Transaction, group_id: str) -> Condition:
    failures = select(Failure.error).where(Failure.scale_up_id.is_not(None), Failure.node_group == group_id)
    error = tx.session.scalar(failures.order_by(Failure.id.desc()).limit(1)) or ""
    return {"errorCode": counts.failure_reason(error), "errorMessage": error[:_LONGEST_ERROR]}
