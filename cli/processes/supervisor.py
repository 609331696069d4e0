"""Forks children, restarts those that die, and leaves none behind.

Children are forked and not executed, so the libraries are imported once and their memory is shared. That is safe only
while the supervisor has no thread, connection or gRPC channel; so whatever needs one runs in a child too.
"""

import contextlib
import ctypes
import gc
import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import FrameType
from typing import NoReturn, Self

from setproctitle import setproctitle

from ebbtide.errors import EbbtideError

log = logging.getLogger(__name__)

# Inside the ten seconds that Docker allows the supervisor itself. A step that is cut short is redone after a restart.
STOP_GRACE = 8.0
FIRST_BACKOFF, LONGEST_BACKOFF = 0.1, 5.0
# A child that lived this long did not die of its start-up, so its backoff starts over.
SETTLED_AFTER = 10.0
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PR_SET_PDEATHSIG = 1
_LONGEST_COMPLAINT = 4096


class _StopRequestedError(Exception):
    """A stop signal came. It unwinds the `with` block of the Supervisor."""


@dataclass(eq=False)
class Child:
    """A supervised process: what it runs, and how its latest run went."""

    # What `ps` and the log call it.
    title: str
    work: Callable[[], object]
    # The others need it while they stop.
    stops_last: bool = False
    pid: int | None = None
    status: int = 0
    # The message of the EbbtideError that ended it, and the pipe that carries it.
    complaint: str = ""
    complaints: int = -1
    started: float = 0.0
    backoff: float = FIRST_BACKOFF
    restart_at: float | None = None

    def ending(self) -> str:
        if self.complaint:
            return self.complaint
        return f"killed by signal {-self.status}" if self.status < 0 else f"exit status {self.status}"


class Supervisor:
    """A context manager. However the block ends, a stop signal included, every child has been stopped."""

    def __init__(self) -> None:
        self._children: list[Child] = []
        self._stop_requests = 0

    def __enter__(self) -> Self:
        for number in _STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as nohup leaves it
                signal.signal(number, self._request_stop)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        self._stop(child for child in self._children if not child.stops_last)
        self._stop(self._children)
        return kind is _StopRequestedError

    def start(self, child: Child) -> Child:
        if self._stop_requests:
            raise _StopRequestedError
        if child not in self._children:
            self._children.append(child)
        reader, writer = os.pipe()
        parent = os.getpid()
        # The collector writes to every object that it visits, which would copy the shared pages into each child.
        gc.freeze()
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        try:
            if (pid := os.fork()) == 0:
                _live(child, parent, writer)
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
            os.close(writer)
        os.set_blocking(reader, False)
        child.pid, child.complaints, child.started, child.restart_at = pid, reader, time.monotonic(), None
        return child

    def wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._pause(0.005)

    def finish(self, child: Child) -> None:
        """Wait for a one-off child. Its failure is the caller's."""
        self.wait_until(lambda: child.pid is None)
        self._children.remove(child)
        if child.status:
            raise EbbtideError(child.complaint or f"{child.title} failed: {child.ending()}")

    def watch(self) -> NoReturn:
        """Keep every child running until a stop signal comes."""
        while True:
            self._pause(0.2)
            for child in self._children:
                if child.pid is None:
                    self._revive(child)

    def _revive(self, child: Child) -> None:
        now = time.monotonic()
        if child.restart_at is None:
            if now - child.started > SETTLED_AFTER:
                child.backoff = FIRST_BACKOFF
            log.warning("%s ended (%s); starting it again in %gs", child.title, child.ending(), child.backoff)
            child.restart_at, child.backoff = now + child.backoff, min(child.backoff * 2, LONGEST_BACKOFF)
        elif now >= child.restart_at:
            self.start(child)

    def _pause(self, seconds: float) -> None:
        time.sleep(seconds)
        if self._stop_requests:
            raise _StopRequestedError
        self._reap()

    def _reap(self) -> None:
        # Any process, not only ours: as a container's first process, this one inherits orphans.
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                for child in self._children:
                    if child.pid == ended[0]:
                        _bury(child, ended[1])

    def _stop(self, children: Iterable[Child]) -> None:
        living = [child for child in children if child.pid]
        deadline = time.monotonic() + STOP_GRACE
        _send(signal.SIGTERM, living)
        while any(child.pid for child in living):
            if time.monotonic() > deadline or self._stop_requests > 1:
                _send(signal.SIGKILL, living)
            time.sleep(0.01)
            self._reap()

    def _request_stop(self, number: int, frame: FrameType | None) -> None:
        self._stop_requests += 1


def _send(number: signal.Signals, children: Iterable[Child]) -> None:
    for child in children:
        if child.pid:
            os.kill(child.pid, number)


def _bury(child: Child, wait_status: int) -> None:
    assert child.pid
    # Whatever it started, such as a kubeconfig's credential plugin, goes with it.
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    child.pid, child.status, child.complaint = None, os.waitstatus_to_exitcode(wait_status), ""
    with contextlib.suppress(BlockingIOError):
        child.complaint = os.read(child.complaints, _LONGEST_COMPLAINT).decode(errors="replace")
    os.close(child.complaints)


def _live(child: Child, parent: int, complaints: int) -> NoReturn:
    status = 1
    try:
        # In a group of its own, Ctrl-C reaches only the supervisor, which then stops the children in order.
        os.setpgid(0, 0)
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL.value)
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        if os.getppid() == parent:  # else it died before the kernel was asked to tell us
            setproctitle(child.title)
            gc.enable()
            child.work()
            status = 0
    except EbbtideError as error:
        os.write(complaints, str(error).encode(errors="replace")[:_LONGEST_COMPLAINT])
    except SystemExit as request:
        status = int(bool(request.code))
    except Exception:
        log.exception("%s failed", child.title)
    finally:
        # Never return into the supervisor's stack.
        os._exit(status)
