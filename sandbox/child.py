"""A child process with a log file, which can be killed or frozen together with all that it started."""

import abc
import contextlib
import errno
import secrets
import signal
import socket
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import psutil

from sandbox import guardian
from sandbox.waiting import PATIENCE, SandboxError, until

# Below the ports that the kernel gives to outgoing connections, so a server that is down keeps its port free.
_PORTS = range(12000, 32000)


def free_port() -> int:
    while True:
        port = secrets.choice(_PORTS)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
            else:
                return port


class Child:
    def __init__(self, command: Sequence[str | Path], log: Path, **popen_options: Any) -> None:
        self.name, self.log = log.stem, log
        with log.open("ab") as output:
            self._popen = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True, **popen_options
            )
        self.pid = self._popen.pid
        self._known = [psutil.Process(self.pid)]
        guardian.guard(self._known[0])
        self._may_exit = False

    @property
    def running(self) -> bool:
        return self._popen.poll() is None

    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def family(self) -> list[psutil.Process]:
        """It and its descendants, as far as they are alive. One seen here once is still found as an orphan."""
        family = guardian.with_descendants(self._known)
        for process in set(family) - set(self._known):
            guardian.guard(process)
        self._known = family
        return family

    def check(self) -> None:
        """Raise if it has ended, though nobody signalled it or waited for it."""
        if not self._may_exit and not self.running:
            last_line = self.output().strip().rpartition("\n")[2]
            raise SandboxError(f"{self.name} exited with status {self._popen.returncode}: {last_line}")

    def allow_exit(self) -> None:
        self._may_exit = True

    def await_ready(self, is_ready: Callable[[], object]) -> None:
        def ready() -> object:
            self.check()
            return is_ready()

        until(ready, f"{self.name} to start", 2 * PATIENCE)

    def send_signal(self, number: signal.Signals) -> None:
        """Signal this process alone."""
        self.family()
        self._may_exit |= number not in (signal.SIGSTOP, signal.SIGCONT)
        self._popen.send_signal(number)

    def wait(self, seconds: float = PATIENCE) -> int:
        self._may_exit = True
        until(lambda: not self.running, f"{self.name} to exit", seconds)
        return self._popen.returncode

    def stop(self, number: signal.Signals = signal.SIGTERM) -> int:
        self.send_signal(number)
        return self.wait()

    def freeze(self) -> None:
        self._signal_family(signal.SIGSTOP)

    def thaw(self) -> None:
        self._signal_family(signal.SIGCONT)

    def kill(self) -> None:
        """SIGKILL the whole family, as the loss of its machine would."""
        killed = guardian.kill_with_descendants(self._known)
        self.wait()
        until(lambda: not any(map(guardian.is_alive, killed)), f"the children of {self.name} to die")

    def _signal_family(self, number: int) -> None:
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)


class Server(abc.ABC):
    """A program that can be killed, frozen, and started again on the same port with the same files."""

    child: Child

    @abc.abstractmethod
    def start(self) -> None:
        """Start it, and wait until it answers."""

    def kill(self) -> None:
        self.child.kill()

    def restart(self) -> None:
        self.kill()
        self.start()

    def freeze(self) -> None:
        """Connections stay open and new ones are accepted, but nothing is answered."""
        self.child.freeze()

    def thaw(self) -> None:
        self.child.thaw()

    def revive(self) -> None:
        """Undo `kill` or `freeze`, if either was done."""
        if self.child.running:
            self.thaw()
        else:
            self.restart()
