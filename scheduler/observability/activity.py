"""What this process's loop has been doing, for the metrics and the health check."""

import math
import time
from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics
from prometheus_client.core import Metric, UnknownMetricFamily

from ebbtide.cluster.client import ApiError
from ebbtide.errors import EbbtideError
from ebbtide.providers.base import ProviderError
from ebbtide.settings import Settings
from scheduler.leadership.database_lease import DatabaseLease
from scheduler.observability.plan_metrics import CPU_LIMIT, MEMORY_LIMIT, limits_met
from scheduler.reconcile.run_once import LoopResult

# The first that matches names an error.
_ERROR_TYPES = {
    ApiError: "apiCallError",
    ProviderError: "cloudProviderError",
    EbbtideError: "transientError",
    Exception: "internalError",
}
_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800)


class Activity:
    def __init__(self, settings: Settings, lease: DatabaseLease) -> None:
        self._settings, self._lease = settings, lease
        self._started = self._began = time.monotonic()
        self._ended = self._succeeded = -math.inf
        self._latest: tuple[int, LoopResult | None] = (0, None)
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._skipped = {(way, limit): 0 for way in ("up", "down") for limit in (CPU_LIMIT, MEMORY_LIMIT)}
        self._registry = own = CollectorRegistry()
        self._errors = Counter("cluster_autoscaler_errors", "Loops that failed", ["type"], registry=own)
        self._last = Gauge("cluster_autoscaler_last_activity", "When it last happened", ["activity"], registry=own)
        name, what = "cluster_autoscaler_function_duration_seconds", "Time in a loop and its parts"
        self._durations = Histogram(name, what, ["function"], buckets=_BUCKETS, registry=own)
        for name in _ERROR_TYPES.values():
            self._errors.labels(name)

    @property
    def latest(self) -> LoopResult | None:
        """The last successful run, while this loop has led ever since."""
        term, done = self._latest
        return done if self._lease.held and term == self._lease.term else None

    def watch(self, run: Callable[[], LoopResult]) -> LoopResult:
        self._began, term = time.monotonic(), self._lease.term
        if self._latest[0] == term:
            self._durations.labels("loopWait").observe(self._began - self._ended)
        self._last.labels("main").set_to_current_time()
        try:
            done = run()
        except Exception as error:
            self._errors.labels(next(name for kind, name in _ERROR_TYPES.items() if isinstance(error, kind))).inc()
            raise
        finally:
            self._ended = time.monotonic()
            self._durations.labels("main").observe(self._ended - self._began)
        self._succeeded, self._latest = self._ended, (term, done)
        self._durations.labels("updateClusterState").observe(done.inputs.monotonic - self._began)
        self._durations.labels("autoscaling").observe(self._ended - done.inputs.monotonic)
        for activity in ("mainSuccessful", "autoscaling", "scaleUp", "scaleDown"):
            self._last.labels(activity).set_to_current_time()
        for key in limits_met(done.plan) & self._skipped.keys():
            self._skipped[key] += 1
        return done

    def collect(self) -> Iterator[Metric]:
        yield from self._registry.collect()
        # As a counter, the library would add _total to its name.
        skipped = UnknownMetricFamily(
            "cluster_autoscaler_skipped_scale_events_count", "Loops that met a limit", labels=["direction", "reason"]
        )
        for key, count in self._skipped.items():
            skipped.add_metric(key, count)
        yield skipped

    def trouble(self) -> str:
        """Why the health check fails, if it does. Standing by is healthy only while somebody else is seen to lead."""
        settings, now = self._settings, time.monotonic()
        waiting_since = max(self._started, self._lease.stood_by_at)
        if self._succeeded < waiting_since:
            limits = [("no loop has succeeded yet", waiting_since, settings.max_startup_time)]
        else:
            limits = [
                ("no loop has run", max(self._began, self._succeeded), settings.max_inactivity),
                ("no loop has succeeded", self._succeeded, settings.max_failing_time),
            ]
        return next((f"{what} in {now - since:.0f} s" for what, since, limit in limits if now - since > limit), "")
