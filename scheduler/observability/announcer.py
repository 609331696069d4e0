"""Sends the Events, from a thread of its own and at a modest rate, so that nothing ever waits for the Events API."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable

import msgspec

from ebbtide.backoff import doubling
from ebbtide.cluster.client import ApiError, RateLimit
from ebbtide.errors import EbbtideError
from models import loops
from models.states import Mode
from scheduler.leadership.database_lease import DatabaseLease
from scheduler.observability import row_events
from scheduler.observability.activity import Activity
from scheduler.observability.events import Event, Subject
from scheduler.observability.plan_events import PlanEvents
from scheduler.observability.row_events import Place
from scheduler.reconcile.run_once import LoopResult
from workers.engine.runtime import Runtime

log = logging.getLogger(__name__)

_PLACES = "event_places"
_RATE, _BURST = 10.0, 25
# Drains keep the API server busy, and are the more urgent. So meanwhile Events go slower, until they are this late.
_RATE_BESIDE_DRAINS, _MOST_DELAY_SECONDS = 2.0, 60.0
_POLL_SECONDS = 2.0
_TRIES = 5
_COMPLAINT_SECONDS = 60.0


class Announcer:
    """Turns new rows and plans into Events, and remembers in the database how far it has come."""

    def __init__(
        self, runtime: Runtime, lease: DatabaseLease, activity: Activity, status_map: Callable[[], Subject | None]
    ) -> None:
        self._runtime, self._lease, self._activity, self._status_map = runtime, lease, activity, status_map
        # Apart from the client's own limit, whose tokens the loop needs.
        allowed = runtime.own_settings.kube_client_qps
        self._limit = RateLimit(min(_RATE, allowed) if allowed > 0 else _RATE, _BURST)
        self._limit_beside_drains = RateLimit(_RATE_BESIDE_DRAINS, _BURST)
        self._plans = PlanEvents(runtime.own_settings)
        self._complain_after = 0.0
        # The database's clock, on which rows are dated, less the monotonic one.
        self._clock_offset = 0.0

    def start(self) -> None:
        threading.Thread(target=self._run, name="events", daemon=True).start()

    def _run(self) -> None:
        while True:
            try:
                if self._activity.latest:
                    self._follow(self._lease.term)
            except Exception as error:
                self._complain(error)
            time.sleep(_POLL_SECONDS / 4)

    def _follow(self, term: int) -> None:
        """Goes on from where the last loop stopped. The sources alternate, so that a long backlog starves no other."""
        with self._runtime.database.read() as tx:
            stored = loops.load(tx, Mode.LIVE, _PLACES, dict[str, Place]) or {}
        places = {name: stored.get(name, (0.0, 0)) for name in row_events.READERS}
        queues: dict[str, deque[Event]] = {name: deque() for name in (*places, "plan")}
        reached, stored = dict(places), dict(places)
        poll_at = polled_for = planned_for = 0.0
        while (done := self._activity.latest) and self._lease.term == term:
            if time.monotonic() >= poll_at:
                places |= {name: place for name, place in reached.items() if not queues[name]}
                if places != stored:
                    self._store(stored := dict(places))
                # While nothing is under way, only a new run of the loop can have added rows.
                is_behind = (polled_for != done.inputs.at or _is_under_way(done)) and self._read(queues, reached)
                polled_for = 0.0 if is_behind or any(queues.values()) else done.inputs.at
                poll_at = time.monotonic() + (_POLL_SECONDS / 10 if is_behind else _POLL_SECONDS)
            if not queues["plan"] and planned_for != done.inputs.at:
                queues["plan"].extend(self._plans.page(done))
                planned_for = 0.0 if queues["plan"] else done.inputs.at
            if not any(queues.values()):
                time.sleep(max(poll_at - time.monotonic(), 0))
            for queue in filter(None, queues.values()):
                self._send(queue.popleft())

    def _read(self, queues: dict[str, deque[Event]], reached: dict[str, Place]) -> bool:
        """Refills the empty queues. Returns whether there were new rows, so that there may be more."""
        before = dict(reached)
        if empty := [name for name in reached if not queues[name]]:
            with self._runtime.database.read() as tx:
                for name in empty:
                    events, reached[name] = row_events.READERS[name](tx, reached[name])
                    queues[name].extend(events)
            self._clock_offset = tx.now - tx.began
        return reached != before

    def _store(self, places: dict[str, Place]) -> None:
        with self._runtime.database.write() as tx:
            if loops.leased(tx, holder=self._lease.holder):
                loops.store(tx, Mode.LIVE, _PLACES, msgspec.json.encode(places).decode())

    def _send(self, event: Event) -> None:
        subject = event.subject or self._status_map()
        age = time.monotonic() + self._clock_offset - event.at
        if subject is None or age > row_events.NEWS_SECONDS:
            return
        if age < _MOST_DELAY_SECONDS and (done := self._activity.latest) and _is_draining(done):
            self._limit_beside_drains.wait()
        path = f"/api/v1/namespaces/{subject.namespace or 'default'}/events"
        for attempt in range(1, _TRIES + 1):
            self._limit.wait()
            try:
                self._runtime.client.request("POST", path, body=event.manifest(subject), limited=False)
                return
            except ApiError as error:
                # It is there already, or its namespace is going.
                if error.status in (404, 409) or "NamespaceTerminating" in error.causes:
                    return
                self._complain(error)
                if 400 <= error.status < 500 and error.status != 429:
                    return
            time.sleep(doubling(1.0, attempt, 15.0))

    def _complain(self, error: Exception) -> None:
        if time.monotonic() >= self._complain_after:
            self._complain_after = time.monotonic() + _COMPLAINT_SECONDS
            log.warning("cannot send Events: %s", error, exc_info=not isinstance(error, EbbtideError))


def _is_draining(done: LoopResult) -> bool:
    return bool(done.plan.start) or any(each.stage.is_draining for each in done.inputs.in_flight.deletions)


def _is_under_way(done: LoopResult) -> bool:
    in_flight = done.inputs.in_flight
    return bool(done.changed or in_flight.deletions or in_flight.resizing or done.inputs.provisioning)
