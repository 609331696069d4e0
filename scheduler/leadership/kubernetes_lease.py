"""Holds Cluster Autoscaler's own Lease, by client-go's rules, so that the two never act together.

After each renewal this loop may lead for a fixed time, and the lease in SQL never reaches past that. It ends early
enough that every request that a worker was allowed to send has left before a rival may take the Lease.
"""

import logging
import math
import re
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec
from sqlalchemy import select

from ebbtide.cluster.client import ApiError
from ebbtide.errors import EbbtideError
from ebbtide.settings import Settings
from models import loops
from models.database import Transaction
from models.states import Mode, State
from models.tables import Deletion, Eviction, Loop, MarkChange, NodeGroup, ScaleUp
from workers.engine.claims import CLAIM_SECONDS
from workers.engine.runtime import Runtime

log = logging.getLogger(__name__)

Record = dict[str, Any]

# A worker stops sending a second before its claim ends. That allows for client-go, which counts whole seconds.
_TAIL_SECONDS = CLAIM_SECONDS
# A supervisor kills the process soon after this.
_RESIGN_SECONDS = 4.0
# How a loop that knows no replacements names itself.
_OLDER_LOOP = re.compile(r"[^:]+:\d+:[0-9a-f]{8}")


def timing(settings: Settings) -> tuple[int, float]:
    """The Lease's duration, lengthened if it is too short, and how long a renewal lets this loop lead."""
    least_lead = min(settings.leader_elect_renew_deadline, 3 * settings.leader_elect_retry_period)
    duration = max(int(settings.leader_elect_lease_duration), math.ceil(least_lead + _TAIL_SECONDS))
    return duration, min(settings.leader_elect_renew_deadline, duration - _TAIL_SECONDS)


class KubernetesLease:
    """A thread that takes and renews the Lease, or stands by while a rival holds it."""

    def __init__(self, runtime: Runtime, identity: str, may_run: Callable[[], bool], on_change: Callable[[], None]):
        settings = runtime.own_settings
        self._runtime, self._identity, self._may_run, self._on_change = runtime, identity, may_run, on_change
        self._name = settings.leader_elect_resource_name
        namespace = settings.leader_elect_resource_namespace or settings.namespace
        self._collection = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._path = f"{self._collection}/{self._name}"
        self._duration, self._lead_seconds = timing(settings)
        self._retry_seconds = settings.leader_elect_retry_period
        self._request_seconds = max(settings.leader_elect_renew_deadline / 2, 1.0)
        # The Lease as this process last wrote it, for as long as that is the last known of it.
        self._written: Record | None = None
        # Clocks differ, so a rival's Lease runs from when its content was last seen to change.
        self._observed: tuple[Record, float] = ({}, 0.0)
        # Until when this loop may lead, and which loop had last held the lease in SQL at that renewal.
        self._grant = (0.0, "")
        # Until when a loop that this one took the Lease from may still be leading.
        self._not_before = 0.0
        # When somebody else was last seen to hold the Lease.
        self.stood_by_at = -math.inf
        self._resigning, self._stopped = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="election", daemon=True)

    def start(self) -> None:
        self._thread.start()

    @property
    def is_won(self) -> bool:
        return self._not_before <= time.monotonic() < self._grant[0] and not self._resigning.is_set()

    def seconds_left(self, tx: Transaction) -> float:
        """How far past this transaction's time the lease in SQL may reach."""
        ends, predecessor = self._grant
        # A loop that has led since may have handed the Lease back, and then no earlier renewal counts.
        if self._resigning.is_set() or _last_holder(tx)[0] not in (predecessor, self._identity):
            return 0.0
        return ends - time.monotonic()

    def resign(self) -> None:
        """Hands the Lease back once no worker's request can still take effect. Failing that, it is left to expire."""
        self._resigning.set()
        try:
            is_over = self._written is not None and self._await_quiet()
            self._stopped.set()
            self._thread.join(timeout=1)
            if is_over and not self._thread.is_alive() and (lease := self._written):
                now = _timestamp()
                spec = {"holderIdentity": "", "leaseDurationSeconds": 1, "acquireTime": now, "renewTime": now}
                self._request("PUT", self._path, lease | {"spec": lease["spec"] | spec}, seconds=2.0)
                log.info("handed back the Lease %s", self._name)
        except EbbtideError as error:
            log.warning("the Lease %s is left to expire: %s", self._name, error)
        finally:
            self._stopped.set()

    def _await_quiet(self) -> bool:
        give_up_at = time.monotonic() + _RESIGN_SECONDS
        while time.monotonic() < give_up_at:
            with self._runtime.database.write() as tx:
                if _last_holder(tx)[0] != self._identity:
                    return False
                loops.release_lease(tx, self._identity, Mode.LIVE)
                if not _may_be_acting(tx):
                    return True
            time.sleep(0.1)
        raise EbbtideError("a worker's request may still be on its way")

    def _run(self) -> None:
        last_error = ""
        while not self._stopped.is_set():
            pause, was_won = self._retry_seconds, self.is_won
            try:
                if self._may_run():
                    pause = min(pause, self._take_or_renew())
                last_error = ""
            except Exception as error:
                if str(error) != last_error:
                    known = isinstance(error, EbbtideError)
                    log.error("cannot hold the Lease %s: %s", self._name, error, exc_info=not known)
                last_error = str(error)
            if self.is_won != was_won:
                self._on_change()
            self._stopped.wait(pause)

    def _take_or_renew(self) -> float:
        """Returns the time after which it is worth trying again, if that is known."""
        with self._runtime.database.read() as tx:
            loops.require_cluster(tx, self._runtime.cluster_uid)
            (predecessor, its_seconds), is_fenced = _last_holder(tx), loops.is_fenced(tx)
        if lease := self._written:
            self._written = None
            try:
                self._write(lease, predecessor)
                return math.inf
            except ApiError as error:
                if error.status not in (404, 409):
                    raise
        lease = self._read()
        spec = lease.get("spec", {})
        if (holder := spec.get("holderIdentity")) and holder != self._identity:
            self._grant = (0.0, "")
            left = self._seconds_until_expiry(spec)
            if holder == predecessor:
                # One of this database's own loops. Its workers are ours, and obey nothing but the lease in SQL.
                left = its_seconds
            elif left > 0 and is_fenced and _OLDER_LOOP.fullmatch(holder):
                self._oust(holder, spec)
                left = 0.0
            if left > 0:
                self.stood_by_at = time.monotonic()
                return left + 0.01
        if not self._resigning.is_set():
            self._write(lease, predecessor)
        return math.inf

    def _oust(self, holder: str, spec: Record) -> None:
        """An older loop keeps the Lease even while the database refuses it, and then nobody would lead.

        It may as well be leading on another database, so this loop takes the Lease and then waits out its duration.
        """
        seconds = self._request_seconds + float(spec.get("leaseDurationSeconds", self._duration))
        self.stood_by_at = time.monotonic()
        self._not_before = self.stood_by_at + seconds
        log.warning("%s is too old for the open replacements, so this loop leads in %.0f s", holder, seconds)

    def _seconds_until_expiry(self, spec: Record) -> float:
        if spec != self._observed[0]:
            if spec["holderIdentity"] != self._observed[0].get("holderIdentity"):
                log.info("standing by while %s holds the Lease %s", spec["holderIdentity"], self._name)
            self._observed = (spec, time.monotonic())
        return self._observed[1] + float(spec.get("leaseDurationSeconds", self._duration)) - time.monotonic()

    def _read(self) -> Record:
        try:
            return self._request("GET", self._path)
        except ApiError as error:
            if error.status != 404:
                raise
        return {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": self._name}}

    def _write(self, lease: Record, predecessor: str) -> None:
        """The Lease carries the version that was read, so the write fails if anybody has changed it since."""
        sent_at, now = time.monotonic(), _timestamp()
        exists, before = "resourceVersion" in lease["metadata"], lease.get("spec", {})
        spec = before | {"holderIdentity": self._identity, "leaseDurationSeconds": self._duration, "renewTime": now}
        if is_new := before.get("holderIdentity") != self._identity:
            spec |= {"acquireTime": now, "leaseTransitions": before.get("leaseTransitions", 0) + exists}
        method, path = ("PUT", self._path) if exists else ("POST", self._collection)
        self._written = self._request(method, path, lease | {"spec": spec})
        self._grant, self._observed = (sent_at + self._lead_seconds, predecessor), ({}, 0.0)
        if is_new:
            log.info("took the Lease %s as %s", self._name, self._identity)

    def _request(self, method: str, path: str, body: Record | None = None, seconds: float = 0.0) -> Record:
        client = self._runtime.client
        answer = client.request(method, path, body=body, timeout=seconds or self._request_seconds, limited=False)
        return msgspec.json.decode(answer, type=Record)


def _last_holder(tx: Transaction) -> tuple[str, float]:
    """The loop that held the lease in SQL last, and the seconds that it has left."""
    loop = tx.session.get(Loop, Mode.LIVE)
    return (loop.holder, loop.lease_expires_at - tx.now) if loop else ("", 0.0)


def _may_be_acting(tx: Transaction) -> bool:
    kinds = (Deletion, ScaleUp, Eviction, MarkChange)
    running = [select(kind.id).where(kind.next_step_at > tx.now, kind.claimed) for kind in kinds]
    # The step of a cancelled deletion goes on sending until its rollback is due.
    cancelled = select(Deletion.id).where(Deletion.next_step_at > tx.now, Deletion.state == State.ROLLING_BACK)
    unsettled = select(NodeGroup.id).where(NodeGroup.settles_at > tx.now)
    return any(tx.session.scalar(select(query.exists())) for query in (*running, cancelled, unsettled))


def _timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
