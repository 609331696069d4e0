"""Options that several process commands take, and the checks behind them."""

import argparse
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ebbtide.errors import EbbtideError
from ebbtide.settings.validation import host_and_port


def from_one_to(most: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not (text.isdecimal() and 1 <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"expected a whole number from 1 to {most}")
        return int(text)

    return read


def add_heartbeat(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--heartbeat-file", type=Path, metavar="PATH", help="touch this file while reaching Redis, for a health check"
    )


def touch_on(celery_signal: Any, path: Path | None) -> None:
    if path is None:
        return
    try:
        # Proves that it can be written, and leaves no file that a health check would take for a heartbeat.
        path.touch()
        path.unlink()
    except OSError as error:
        raise EbbtideError(f"cannot write --heartbeat-file {path}: {error.strerror}") from None
    celery_signal.connect(lambda **_: path.touch(), weak=False)


def require_free(address: str, flag: str) -> None:
    """Fail now, in one line, where a child would otherwise fail over and over."""
    host, port = host_and_port(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((host, port))
    except OSError as error:
        raise EbbtideError(f"cannot listen on {address}: {error.strerror}; give another {flag}") from None
