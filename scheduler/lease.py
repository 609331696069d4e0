"""Holds the lease in SQL, without which no plan is stored and no worker acts."""

import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress

from ebbtide.errors import EbbtideError
from models import loops
from workers.runtime import Runtime

log = logging.getLogger(__name__)

_RENEW_SECONDS = 1.5
_RETRY_SECONDS = 0.5


class Lease:
    def __init__(self, runtime: Runtime, may_hold: Callable[[], bool], on_acquired: Callable[[], None]) -> None:
        self._runtime, self._may_hold, self._on_acquired = runtime, may_hold, on_acquired
        self.holder = f"{socket.gethostname()}:{os.getpid()}:{uuid.uuid4().hex[:8]}"
        # Rises each time the lease is gained. Whatever was learned in an earlier term may be out of date.
        self.term = 0
        self._good_until = 0.0
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="lease", daemon=True)

    @property
    def held(self) -> bool:
        return time.monotonic() < self._good_until

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Hands the lease back, so that a successor need not wait for it to expire."""
        self._stopped.set()
        self._thread.join(timeout=2)
        self._good_until = 0.0
        with suppress(EbbtideError), self._runtime.database.write() as tx:
            loops.release_lease(tx, self.holder, loops.mode_of(self._runtime.own_settings))

    def _run(self) -> None:
        last_error = ""
        while not self._stopped.is_set():
            try:
                if self._may_hold():
                    self._renew()
                last_error = ""
            except Exception as error:
                if str(error) != last_error:
                    log.error("cannot hold the lease: %s", error, exc_info=not isinstance(error, EbbtideError))
                last_error = str(error)
            self._stopped.wait(_RENEW_SECONDS if self.held else _RETRY_SECONDS)

    def _renew(self) -> None:
        runtime = self._runtime
        cluster_uid = runtime.cluster_uid
        with runtime.database.write() as tx:
            was_held = loops.leased(tx, loops.mode_of(runtime.own_settings), self.holder) is not None
            is_held = loops.hold_lease(tx, self.holder, cluster_uid, runtime.own_settings)
        is_new = is_held and not was_held
        self.term += is_new
        self._good_until = tx.began + loops.LEASE_SECONDS if is_held else 0.0
        if is_new:
            log.info("this loop holds the lease")
            self._on_acquired()
