"""The process's standard output: what is printed arrives whole, or the command fails and says why."""

import io
import os
import signal
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_STDOUT = 1


class _Output(io.FileIO):
    """Exits when a write fails, because argparse would swallow an OSError and Rich would handle it its own way."""

    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            return os.write(_STDOUT, data)
        except OSError as error:
            # Python flushes once more as it exits, and would complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), _STDOUT)
            if isinstance(error, BrokenPipeError):
                raise SystemExit(128 + signal.SIGPIPE) from None
            raise SystemExit(f"ebbtide: cannot write to standard output: {error.strerror}") from None


def install() -> None:
    if sys.stdout is None:
        # Read-only, so that writing fails and the next file to be opened does not take its place.
        os.dup2(os.open(os.devnull, os.O_RDONLY), _STDOUT)
    # Only a buffer finishes a short write, and PYTHONUNBUFFERED takes Python's own away.
    sys.stdout = io.TextIOWrapper(
        io.BufferedWriter(_Output(_STDOUT, "w", closefd=False)),
        encoding=getattr(sys.stdout, "encoding", None),
        errors="backslashreplace",
        line_buffering=True,
    )
    # `print` takes a missing standard error to mean standard output.
    sys.stderr = sys.stderr or io.TextIOWrapper(io.FileIO(os.devnull, "w"), errors="backslashreplace")
