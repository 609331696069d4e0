"""A small process that cleans up after the sandbox's owner, however that ends.

It reads what to clean up from a pipe, which the kernel closes even when the owner is killed.
"""

import contextlib
import functools
import json
import shutil
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import IO

import psutil


def guard(process: psutil.Process) -> None:
    """See that a process and its descendants end with this one."""
    _tell({"pid": process.pid})


def scratch_folder(purpose: str) -> Path:
    """A private folder that goes when this process does. Its path is short enough for a Unix socket."""
    folder = tempfile.mkdtemp(prefix=f"ebbtide-{purpose}-")
    _tell({"folder": folder})
    return Path(folder)


def with_descendants(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    """Those of `processes` that are alive, each followed by its descendants."""
    found: list[psutil.Process] = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process not in found and process.is_running():
                found += [process, *process.children(recursive=True)]
    return [process for process in dict.fromkeys(found) if is_alive(process)]


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill_with_descendants(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    # Stopped first, so that no supervisor replaces a child between the listing and the kill.
    family = with_descendants(processes)
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.suspend()
    family = with_descendants(family)
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    return family


def _tell(message: dict[str, int | str]) -> None:
    _pipe().write(json.dumps(message).encode() + b"\n")


@functools.cache
def _pipe() -> IO[bytes]:
    # In a session of its own, Ctrl-C and signals to the owner's process group don't reach it.
    command = [sys.executable, "-P", __file__]
    guardian = Popen(command, bufsize=0, stdin=PIPE, stdout=DEVNULL, start_new_session=True)
    assert guardian.stdin
    return guardian.stdin


def _clean_up_after_owner() -> None:
    processes, folders = [], []
    for message in map(json.loads, sys.stdin):
        if "folder" in message:
            folders.append(message["folder"])
        else:
            # A psutil.Process knows its start time, so a later process with the same ID is safe from it.
            with contextlib.suppress(psutil.NoSuchProcess):
                processes.append(psutil.Process(message["pid"]))
    psutil.wait_procs(kill_with_descendants(processes), timeout=1)
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _clean_up_after_owner()
