"""The embedded Redis, and the lock that keeps a state folder to one ``ebbtide run``."""

import fcntl
import os
import socket
import time
from pathlib import Path
from typing import NoReturn

from cli.processes.supervisor import Child, Supervisor
from ebbtide.errors import EbbtideError
from ebbtide.programs import find_program
from ebbtide.settings import Settings
from ebbtide.settings.locations import redis_socket, state_dir

# The children of a supervisor that was just killed hold the lock for a moment longer.
_LOCK_PATIENCE = 3.0


def lock_state_dir(settings: Settings) -> int:
    """Hold the folder until this process and its children are all gone. The kernel lets go, so no lock goes stale."""
    folder = state_dir(settings)
    try:
        lock = os.open(folder / "run.lock", os.O_RDWR | os.O_CREAT, 0o600)
        deadline = time.monotonic() + _LOCK_PATIENCE
        while not _try_lock(lock):
            if time.monotonic() > deadline:
                holder = os.read(lock, 20).decode()
                raise EbbtideError(
                    f"another `ebbtide run` (process {holder}) is using {folder}; stop it, or give another --state-dir"
                )
            time.sleep(0.02)
        os.ftruncate(lock, 0)
        os.write(lock, str(os.getpid()).encode())
    except OSError as error:
        raise EbbtideError(f"cannot use {folder} as the state folder: {error.strerror}; set --state-dir") from None
    return lock


def _try_lock(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class EmbeddedRedis:
    """A real server with no TCP port and no persistence: all state is in SQL, so it may restart empty."""

    def __init__(self, settings: Settings, lock: int) -> None:
        self._socket = redis_socket(settings)
        self._log = state_dir(settings) / "redis.log"
        self._lock = lock
        self.child = Child("redis-server", self._become_server, stops_last=True)

    def await_ready(self, supervisor: Supervisor) -> None:
        supervisor.wait_until(lambda: self.child.pid is None or self._answers())
        if self.child.pid is None:
            ending = f"the embedded Redis did not start ({self.child.ending()}); see {self._log}, or give --redis-url"
            raise EbbtideError(self.child.complaint or ending)

    def _answers(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self._socket)) == 0

    def _become_server(self) -> NoReturn:
        # Here and not in the supervisor, because installing starts threads.
        program = find_program("redis-server")
        options: dict[str, str | Path] = {
            "port": "0",
            "unixsocket": self._socket,
            "unixsocketperm": "600",
            "save": "",
            "appendonly": "no",
            # Its housekeeping is all that an idle Redis does, and ours has next to no keys.
            "hz": "2",
            "dir": self._log.parent,
        }
        words = [word for name, value in options.items() for word in (f"--{name}", str(value))]
        try:
            # Its lines are not in our log format, and a healthy start has warnings about kernel settings.
            output = os.open(self._log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            os.dup2(output, 1)
            os.dup2(output, 2)
            os.set_inheritable(self._lock, True)
            os.umask(0o077)
            # Redis refuses to start under a locale that is not installed.
            os.execve(program, [str(program), *words], os.environ | {"LC_ALL": "C"})
        except OSError as error:
            raise EbbtideError(f"cannot start {program}: {error.strerror}; give --redis-url") from None
