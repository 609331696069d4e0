"""Holds the lease in SQL, without which no plan is stored and no worker acts."""

import logging
import math
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress

from ebbtide.errors import EbbtideError
from models import loops
from scheduler.leadership.kubernetes_lease import KubernetesLease
from workers.engine.runtime import Runtime

log = logging.getLogger(__name__)

_RENEW_SECONDS = 1.5
_RETRY_SECONDS = 0.5


class DatabaseLease:
    """A thread that takes and renews the lease. With --leader-elect, it does so only within the Kubernetes Lease."""

    def __init__(self, runtime: Runtime, may_hold: Callable[[], bool], on_acquired: Callable[[], None]) -> None:
        self._runtime, self._may_hold, self._on_acquired = runtime, may_hold, on_acquired
        # With eight digits, it would pass for a loop of an older release: see `kubernetes_lease`.
        self.holder = f"{socket.gethostname()}:{os.getpid()}:{uuid.uuid4().hex[:10]}"
        # Rises each time the lease is gained. Whatever was learned in an earlier term may be out of date.
        self.term = 0
        self._good_until = 0.0
        self._stood_by_at = -math.inf
        self._stopped, self._woken = threading.Event(), threading.Event()
        elects = runtime.own_settings.leader_elect and not runtime.own_settings.dry_run
        self._kubernetes = KubernetesLease(runtime, self.holder, may_hold, self._woken.set) if elects else None
        self._thread = threading.Thread(target=self._run, name="lease", daemon=True)

    @property
    def held(self) -> bool:
        return time.monotonic() < self._good_until

    @property
    def stood_by_at(self) -> float:
        """When, on the monotonic clock, another loop or autoscaler was last seen to lead."""
        return max(self._stood_by_at, self._kubernetes.stood_by_at if self._kubernetes else -math.inf)

    def start(self) -> None:
        if self._kubernetes:
            self._kubernetes.start()
        self._thread.start()

    def stop(self) -> None:
        """Hands the lease back, so that the next loop need not wait for it to expire."""
        self._stopped.set()
        self._woken.set()
        self._thread.join(timeout=2)
        self._good_until = 0.0
        with suppress(EbbtideError), self._runtime.database.write() as tx:
            loops.release_lease(tx, self.holder, loops.mode_of(self._runtime.own_settings))
        if self._kubernetes:
            self._kubernetes.resign()

    def _run(self) -> None:
        last_error = ""
        while not self._stopped.is_set():
            try:
                if self._may_hold() and (self.held or not self._kubernetes or self._kubernetes.is_won):
                    self._renew()
                last_error = ""
            except Exception as error:
                if str(error) != last_error:
                    log.error("cannot hold the lease: %s", error, exc_info=not isinstance(error, EbbtideError))
                last_error = str(error)
            self._woken.wait(_RENEW_SECONDS if self.held else _RETRY_SECONDS)
            self._woken.clear()

    def _renew(self) -> None:
        runtime = self._runtime
        cluster_uid = runtime.cluster_uid
        with runtime.database.write() as tx:
            was_held = loops.leased(tx, loops.mode_of(runtime.own_settings), self.holder) is not None
            # Asked in here, since the wait for the database may have outlasted the right to hold it.
            seconds = min(loops.LEASE_SECONDS, self._kubernetes.seconds_left(tx) if self._kubernetes else math.inf)
            is_held = seconds > 0 and loops.hold_lease(tx, self.holder, cluster_uid, runtime.own_settings, seconds)
            if seconds <= 0:
                loops.release_lease(tx, self.holder, loops.mode_of(runtime.own_settings))
            elif not is_held:
                self._stood_by_at = tx.began
        is_new = is_held and not was_held
        self.term += is_new
        self._good_until = tx.began + seconds if is_held else 0.0
        if is_new:
            log.info("this loop holds the lease")
            self._on_acquired()
