"""Waiting for a condition, where a fixed sleep would be slow or flaky."""

import time
from collections.abc import Callable
from typing import TypeVar

from ebbtide.errors import EbbtideError

T = TypeVar("T")

# Generous, because a loaded machine must not fail a test; a passing wait never takes this long.
PATIENCE = 90.0


class SandboxError(EbbtideError):
    """A part of the sandbox failed, or something awaited did not happen."""


def until(condition: Callable[[], T | None], what: str, seconds: float = PATIENCE) -> T:
    """The first true value of `condition`."""
    deadline, pause = time.monotonic() + seconds, 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise SandboxError(f"waited {seconds:g} s in vain for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value
