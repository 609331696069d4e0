"""A copy of the cluster that watches keep current, and that refuses to be read when they may have fallen behind."""

import logging
import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from ebbtide.backoff import doubling
from ebbtide.cluster import api, decoding, keys, kinds
from ebbtide.cluster.client import ApiError, Client
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.errors import EbbtideError
from ebbtide.settings import Settings

log = logging.getLogger(__name__)

# The server ends each watch after about this long, so that a quiet cluster can be told from a dead connection.
_WATCH_SECONDS = 30
_SILENCE_SECONDS = _WATCH_SECONDS + 10
# A watch that opens after a failure is still delivering what it missed, or about to say that it can't.
_CATCH_UP_SECONDS = 1.0
# The wait before an optional kind that was refused is asked for again. It doubles, and starts short for a kind that
# could be watched before, since that refusal is likely to pass.
_LOST_RETRY_SECONDS, _ABSENT_RETRY_SECONDS, _MOST_RETRY_SECONDS = 1.0, 30.0, 300.0
_NOT_LISTED = "not listed yet"

# Called with the kind, the object before and the object after; None stands for absent.
Listener = Callable[[kinds.Kind, Any, Any], None]


@dataclass(frozen=True)
class _Source:
    kind: kinds.Kind
    path: str
    selector: str = ""


def _sources(settings: Settings) -> list[_Source]:
    sources = [_Source(kind, kind.path) for kind in kinds.WATCHED]
    if settings.has_buffers:
        sources += [_Source(kind, kind.path) for kind in kinds.HEADROOM]
    if "priority" in settings.expander:
        path = f"/api/v1/namespaces/{settings.namespace}/configmaps"
        sources.append(_Source(kinds.CONFIG_MAP, path, f"metadata.name={keys.PRIORITY_CONFIG_MAP}"))
    return sources


def read_snapshot(client: Client, settings: Settings) -> Snapshot:
    """The cluster by one round of lists, without watches."""
    sources = _sources(settings)

    def read(source: _Source) -> list[Any] | None:
        try:
            return api.list_all(client, source.kind, source.selector, source.path)
        except ApiError as error:
            if api.is_dispensable(source.kind, error):
                return None
            raise

    with ThreadPoolExecutor(4) as pool:
        lists = zip(sources, pool.map(read, sources), strict=True)
        return Snapshot.of({source.kind: items for source, items in lists if items is not None})


class _Mirror:
    """One kind: a list, then watches from its version, and a new list whenever that version has expired."""

    def __init__(self, client: Client, source: _Source, listener: Listener, stopped: threading.Event) -> None:
        self._client, self.source, self._listener, self._stopped = client, source, listener, stopped
        self._objects: dict[Any, Any] = {}
        self._version = ""
        self._trouble = _NOT_LISTED
        self._trusted_from = 0.0
        # From the refusal of an optional kind until a watch opens. A list is not enough, as it would soon be stale.
        self.is_absent = False
        self._retry_seconds = _ABSENT_RETRY_SECONDS

    @property
    def trouble(self) -> str:
        return self._trouble or ("catching up" if time.monotonic() < self._trusted_from else "")

    def objects(self) -> list[Any]:
        # One C call, so the watch thread can't change the dictionary midway.
        return list(self._objects.values())

    def run(self) -> None:
        failures = 0
        while not self._stopped.is_set():
            began = time.monotonic()
            try:
                if not self._version:
                    self._list()
                self._watch()
            except Exception as error:
                if self.is_absent or api.is_dispensable(self.source.kind, error):
                    self._do_without(error)
                    continue
                self._trouble = str(error)
                has_expired = isinstance(error, ApiError) and error.status == 410
                level = logging.DEBUG if failures or has_expired else logging.WARNING
                log.log(level, "watching %s: %s", self.source.path, error)
                if has_expired or not isinstance(error, ApiError):
                    self._version = ""
            failures = failures + 1 if time.monotonic() - began < 1 or self._trouble else 0
            if failures:
                self._stopped.wait(doubling(0.1, failures, 3.0))

    def _do_without(self, error: Exception) -> None:
        """Its objects are kept, because a snapshot that is being taken must not find the kind known and empty."""
        is_lost = self._retry_seconds == _LOST_RETRY_SECONDS
        level = logging.DEBUG if self.is_absent else logging.WARNING if is_lost else logging.INFO
        log.log(level, "planning without %s: %s", self.source.kind.plural, error)
        self.is_absent, self._version, self._trouble = True, "", ""
        self._stopped.wait(self._retry_seconds)
        self._retry_seconds = min(2 * self._retry_seconds, _MOST_RETRY_SECONDS)

    def _list(self) -> None:
        objects: dict[Any, Any] = {}
        for page in api.pages(self._client, self.source.kind, self.source.selector, self.source.path):
            objects |= page.items
            version = page.resource_version
        before, self._objects, self._version, self._trouble = self._objects, objects, version, ""
        for key, item in objects.items():
            self._listener(self.source.kind, before.get(key), item)

    def _opened(self) -> None:
        if self.is_absent:
            log.info("planning with %s, which can now be read", self.source.kind.plural)
        self.is_absent, self._retry_seconds = False, _LOST_RETRY_SECONDS
        if self._trouble:
            self._trusted_from = time.monotonic() + _CATCH_UP_SECONDS
            self._trouble = ""

    def _watch(self) -> None:
        kind = self.source.kind
        query: dict[str, str | int] = {
            "watch": 1,
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": random.randint(_WATCH_SECONDS - 5, _WATCH_SECONDS + 5),
            "fieldSelector": self.source.selector,
        }
        for line in self._client.stream(self.source.path, query, silence=_SILENCE_SECONDS, on_open=self._opened):
            if self._stopped.is_set():
                return
            event = decoding.decode_event(kind, line)
            if event.type == "ERROR":
                raise ApiError(f"the watch on {self.source.path} expired", 410)
            if event.type == "DELETED":
                self._listener(kind, self._objects.pop(event.key, None), None)
            elif event.type != "BOOKMARK":
                before, self._objects[event.key] = self._objects.get(event.key), event.object
                self._listener(kind, before, event.object)
            self._version = event.resource_version


class Cache:
    """Lists and watches every kind that a plan reads, and hands out snapshots."""

    def __init__(self, client: Client, settings: Settings, listener: Listener) -> None:
        self._stopped = threading.Event()
        self._mirrors = [_Mirror(client, source, listener, self._stopped) for source in _sources(settings)]

    def start(self) -> None:
        for mirror in self._mirrors:
            threading.Thread(target=mirror.run, name=f"watch-{mirror.source.kind.name}", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def trouble(self) -> str:
        """Why the cache can't be trusted now, or ""."""
        troubles = ((mirror.source.kind.name, mirror.trouble) for mirror in self._mirrors)
        return next((f"the {kind} cache is not current: {why}" for kind, why in troubles if why), "")

    def is_filling(self) -> bool:
        """Whether it only waits for its first lists, and nothing has failed."""
        return {mirror.trouble for mirror in self._mirrors} - {""} == {_NOT_LISTED}

    def snapshot(self) -> Snapshot:
        if trouble := self.trouble():
            raise EbbtideError(trouble)
        return Snapshot.of({each.source.kind: each.objects() for each in self._mirrors if not each.is_absent})
