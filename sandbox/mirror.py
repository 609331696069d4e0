"""A watch-fed copy of one kind of object, which outlasts a restart of the API server."""

import contextlib
import threading
from collections.abc import Callable

import msgspec
import urllib3

from sandbox.api import Api, ApiError, Object

# Takes an object before and after a change; None stands for its absence.
Listener = Callable[[Object | None, Object | None], None]


def key_of(item: Object) -> str:
    """The name, preceded by "namespace/" outside `default`."""
    meta = item["metadata"]
    namespace = meta.get("namespace", "default")
    return str(meta["name"]) if namespace == "default" else f"{namespace}/{meta['name']}"


class Mirror:
    def __init__(self, api: Api, collection: str) -> None:
        self.listeners: list[Listener] = []
        self.error: Exception | None = None
        self._api, self._collection = api, collection
        self._objects: dict[str, Object] = {}
        self._closed = threading.Event()
        self._stream: urllib3.BaseHTTPResponse | None = None
        self._thread = threading.Thread(target=self._follow, name="sandbox-watch", daemon=True)

    def start(self) -> None:
        self._version = self._list()
        self._thread.start()

    def copy(self) -> dict[str, Object]:
        return self._objects.copy()

    def get(self, key: str) -> Object | None:
        return self._objects.get(key)

    def close(self) -> None:
        self._closed.set()
        while self._thread.is_alive():
            if self._stream:
                # Raises if the stream has ended by itself.
                with contextlib.suppress(OSError, RuntimeError, ValueError):
                    self._stream.shutdown()
            self._thread.join(0.05)

    def _follow(self) -> None:
        while not self._closed.is_set():
            try:
                self._version = self._version or self._list()
                self._watch()
            except (ApiError, urllib3.exceptions.HTTPError):
                self._closed.wait(0.2)
            except Exception as error:
                self.error = error
                return

    def _list(self) -> str:
        listing = self._api.get(self._collection)
        listed = {key_of(item): item for item in listing["items"]}
        for key in self._objects.keys() | listed.keys():
            self._apply(key, listed.get(key))
        return str(listing["metadata"]["resourceVersion"])

    def _watch(self) -> None:
        self._stream = self._api.open_stream(f"{self._collection}?watch=1&resourceVersion={self._version}")
        with self._stream:
            for line in self._stream:
                event = msgspec.json.decode(line)
                if event["type"] == "ERROR":
                    self._version = ""
                    return
                item = event["object"]
                self._apply(key_of(item), None if event["type"] == "DELETED" else item)
                self._version = item["metadata"]["resourceVersion"]

    def _apply(self, key: str, after: Object | None) -> None:
        before = self._objects.get(key)
        if before and after and before["metadata"]["uid"] != after["metadata"]["uid"]:
            self._apply(key, None)
            before = None
        if after:
            after["metadata"].pop("managedFields", None)
            self._objects[key] = after
        else:
            self._objects.pop(key, None)
        for listener in self.listeners:
            listener(before, after)
