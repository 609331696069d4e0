"""One scrape. What describes the installation comes from the leading loop alone, so sums over loops are right.

A source that does not answer in time is reported as down, and its series are left out.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future

from prometheus_client import ProcessCollector
from prometheus_client.core import Metric
from prometheus_client.registry import Collector
from redis import RedisError

from ebbtide.errors import EbbtideError
from models import loops
from scheduler.leadership.database_lease import DatabaseLease
from scheduler.observability import plan_metrics, stored_metrics
from scheduler.observability.activity import Activity
from scheduler.observability.families import gauge, gauges
from workers.engine.queues import ACTIONS, LOOP
from workers.engine.runtime import Runtime

log = logging.getLogger(__name__)

# Well inside Prometheus's usual ten seconds.
_PATIENCE_SECONDS = 3.0

Answer = Future[list[Metric] | None]


class _Source:
    """Scrapes share a read that is still running, so a server that hangs holds one thread however often it is asked."""

    def __init__(self, read: Callable[[], list[Metric]]) -> None:
        self._read = read
        self._lock = threading.Lock()
        self._answer: Answer | None = None

    def ask(self) -> Answer:
        with self._lock:
            if self._answer is None or self._answer.done():
                self._answer = Future()
                threading.Thread(target=self._run, args=(self._answer,), name="scrape", daemon=True).start()
            return self._answer

    def _run(self, answer: Answer) -> None:
        try:
            answer.set_result(self._read())
        except Exception as error:
            if not isinstance(error, EbbtideError | RedisError):
                log.exception("cannot read the metrics")
            answer.set_result(None)


class Scrape(Collector):
    def __init__(self, runtime: Runtime, lease: DatabaseLease, activity: Activity) -> None:
        self._runtime, self._lease, self._activity = runtime, lease, activity
        self._settings = runtime.own_settings
        self._sources = {"database": _Source(self._read_database), "redis": _Source(self._read_redis)}
        self._process = ProcessCollector(registry=None)

    def collect(self) -> Iterator[Metric]:
        give_up_at = time.monotonic() + _PATIENCE_SECONDS
        up = {}
        for name, answer in {name: source.ask() for name, source in self._sources.items()}.items():
            try:
                families = answer.result(give_up_at - time.monotonic())
            except TimeoutError:
                families = None
            up[name] = families is not None
            yield from families or ()
        yield gauges("ebbtide_up", "Whether a server answered this scrape", "server", up)
        yield gauge("ebbtide_leader", "Whether this loop is the one that plans", self._lease.held)
        yield gauge("ebbtide_dry_run", "Whether this loop is a dry run", self._settings.dry_run)
        if done := self._activity.latest:
            yield from plan_metrics.collect(done, self._settings)
        yield from self._activity.collect()
        yield from self._process.collect()

    def _read_database(self) -> list[Metric]:
        with self._runtime.database.read() as tx:
            return stored_metrics.collect(tx) if loops.leased(tx, holder=self._lease.holder) else []

    def _read_redis(self) -> list[Metric]:
        with self._runtime.redis.pipeline(transaction=False) as pipeline:
            for queue in (ACTIONS, LOOP):
                pipeline.llen(queue)
            depths = dict(zip((ACTIONS, LOOP), pipeline.execute(), strict=True))
        if not self._lease.held:
            return []
        return [gauges("ebbtide_queue_depth", "Tasks that no worker has taken yet", "queue", depths)]
