"""Runs the simulation's delayed steps on a few threads."""

import heapq
import itertools
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from sandbox.api import PARALLEL_REQUESTS, ApiError

_RETRY_SECONDS = 0.3
# 0 is no answer. A server that is starting says 401 or 403 until it has loaded its credentials and roles.
_SERVER_AWAY = (0, 401, 403, 429, 500, 503, 504)


class Timers:
    def __init__(self) -> None:
        # The first unexpected error of any step.
        self.error: Exception | None = None
        self._due: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self._changed = threading.Condition()
        self._closed = False
        self._pool = ThreadPoolExecutor(PARALLEL_REQUESTS, thread_name_prefix="sandbox-step")
        threading.Thread(target=self._dispatch, name="sandbox-timers", daemon=True).start()

    def after(self, seconds: float, step: Callable[..., object], *arguments: object) -> None:
        """Run a step later, and again for as long as the API server is away. After `math.inf` is never."""
        if math.isfinite(seconds):
            bound: Callable[[], object] = partial(step, *arguments)
            with self._changed:
                heapq.heappush(self._due, (time.monotonic() + seconds, next(self._order), bound))
                self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._pool.shutdown(cancel_futures=True)

    def _dispatch(self) -> None:
        with self._changed:
            while not self._closed:
                wait = self._due[0][0] - time.monotonic() if self._due else None
                if wait is not None and wait <= 0:
                    self._pool.submit(self._run, heapq.heappop(self._due)[2])
                else:
                    self._changed.wait(wait)

    def _run(self, step: Callable[[], object]) -> None:
        try:
            step()
        except Exception as error:
            if isinstance(error, ApiError) and error.status in _SERVER_AWAY:
                self.after(_RETRY_SECONDS, step)
            else:
                self.error = self.error or error
