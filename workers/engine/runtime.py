"""What one process's tasks share: its connections, its threads, and the settings that the loop stored."""

import json
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache, cached_property
from typing import TypeVar

from ebbtide.cluster.client import Client, connect
from ebbtide.providers.base import Provider
from ebbtide.providers.registry import open_provider
from ebbtide.settings import Settings, locations
from ebbtide.settings.environment import from_environment
from models import loops
from models.database import Database, Transaction
from workers.engine.broker import open_redis
from workers.engine.heartbeat import Heartbeat

T = TypeVar("T")
U = TypeVar("U")

_REQUEST_THREADS, _BULK_THREADS = 24, 32


class Runtime:
    """The database, Redis, the API server and the cloud, as one process uses them."""

    def __init__(self, settings: Settings) -> None:
        self.own_settings = settings
        self.database = Database(locations.database_url(settings))
        self.redis = open_redis(locations.redis_url(settings))
        self.client: Client = connect(settings)
        self.heartbeat = Heartbeat(self.database)
        self._pool = ThreadPoolExecutor(_REQUEST_THREADS, thread_name_prefix="request")
        self._bulk_pool = ThreadPoolExecutor(_BULK_THREADS, thread_name_prefix="bulk")
        self._lock = threading.Lock()
        self._policy = ("", settings)
        self._provider: tuple[object, Provider] | None = None

    @cached_property
    def cluster_uid(self) -> str:
        return self.client.cluster_uid()

    def leader_config(self, tx: Transaction) -> loops.LeaderConfig | None:
        return loops.leader_config(tx, self._settings_for)

    def _settings_for(self, policy: str) -> Settings:
        known, settings = self._policy
        if policy != known:
            settings = self.own_settings.with_policy(json.loads(policy))
            self._policy = (policy, settings)
            self.client.limit.rate, self.client.limit.burst = settings.kube_client_qps, settings.kube_client_burst
        return settings

    def provider(self, settings: Settings) -> Provider:
        groups = (settings.cloud_provider, settings.nodes, settings.node_group_auto_discovery)
        with self._lock:
            if self._provider is None or self._provider[0] != groups:
                self._provider = (groups, open_provider(settings, lambda: self.client))
            return self._provider[1]

    def each(self, request: Callable[[T], U], items: Sequence[T], *, bulk: bool = False) -> list[Future[U]]:
        """Runs the requests side by side and waits for all. Each keeps its own result or error.

        Bulk requests queue apart, so that a node that is nearly gone does not wait behind many drains' evictions.
        """
        futures = [(self._bulk_pool if bulk else self._pool).submit(request, item) for item in items]
        wait(futures)
        return futures


_creating = threading.Lock()
_create = cache(lambda: Runtime(from_environment(os.environ)))


def current() -> Runtime:
    with _creating:
        return _create()
