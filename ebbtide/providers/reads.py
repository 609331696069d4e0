"""Reading many node groups: in parallel, through a cache, and so that one group's failure spares the others."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Generic, TypeVar

from cachetools import TLRUCache

from ebbtide.providers.base import Group, InstanceState, ProviderError

logger = logging.getLogger(__name__)
K = TypeVar("K")
V = TypeVar("V")

_QUIET_SECONDS, _BUSY_SECONDS, _FAILURE_SECONDS = 60.0, 10.0, 10.0
_READERS = 8


class Cache(Generic[K, V]):
    """Caches what `load` returns. A failure is kept briefly too, so that a throttled cloud is not asked more."""

    def __init__(
        self, load: Callable[[K], V], seconds: float | Callable[[V], float], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._load, self._seconds = load, seconds
        self._answers: TLRUCache[K, V | ProviderError] = TLRUCache(10_000, self._expiry, clock)
        self._lock = threading.Lock()

    def get(self, key: K, *, fresh: bool = False) -> V:
        try:
            with self._lock:
                if fresh:
                    del self._answers[key]
                answer = self._answers[key]
        except KeyError:
            answer = self._reload(key)
        if isinstance(answer, ProviderError):
            raise ProviderError(str(answer))
        return answer

    def _reload(self, key: K) -> V | ProviderError:
        answer: V | ProviderError
        try:
            answer = self._load(key)
        except ProviderError as error:
            answer = error
        with self._lock:
            self._answers[key] = answer
        return answer

    def _expiry(self, _key: K, answer: V | ProviderError, now: float) -> float:
        if isinstance(answer, ProviderError):
            return now + _FAILURE_SECONDS
        return now + (self._seconds(answer) if callable(self._seconds) else self._seconds)


def group_cache(
    load: Callable[[], list[Group]], clock: Callable[[], float] = time.monotonic
) -> Cache[None, list[Group]]:
    """Caches the list of groups for a minute, or for a few seconds while some group is changing."""
    return Cache(
        lambda _: load(), lambda groups: _QUIET_SECONDS if all(map(_is_quiet, groups)) else _BUSY_SECONDS, clock
    )


def _is_quiet(group: Group) -> bool:
    running = all(instance.state is InstanceState.RUNNING for instance in group.instances.values())
    return running and len(group.instances) == group.target_size and not group.unreadable


class Listed(dict[str, V]):
    """What a listing found, by group. Asking for any other group raises the provider's own error."""

    def __init__(self, found: dict[str, V], missing: Callable[[str], ProviderError]) -> None:
        super().__init__(found)
        self._missing = missing

    def __missing__(self, group_id: str) -> V:
        raise self._missing(group_id)


def read_each(group_ids: Iterable[str], read: Callable[[str], Group]) -> list[Group]:
    def read_alone(group_id: str) -> Group:
        try:
            return read(group_id)
        except ProviderError as error:
            return Group(group_id, 0, 0, 0, unreadable=str(error))

    with ThreadPoolExecutor(_READERS, thread_name_prefix="provider") as pool:
        return list(pool.map(read_alone, sorted(set(group_ids))))


@lru_cache(maxsize=1000)
def warn_once(message: str) -> None:
    logger.warning("%s", message)
