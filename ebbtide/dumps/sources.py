"""The files that `--from` names."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from ebbtide.documents import Malformed
from ebbtide.errors import EbbtideError
from ebbtide.files import naming

STANDARD_INPUT = "-"
MAX_FILE_BYTES = 4 << 30
MAX_DUMP_BYTES = 16 << 30
_SUFFIXES = (".json", ".yaml", ".yml")
_CHUNK_BYTES = 16 << 20


def files_of(source: str) -> list[str]:
    """The source itself, or a folder's JSON and YAML files: `cluster-info dump` puts logs beside them."""
    if source == STANDARD_INPUT or not (source and Path(source).is_dir()):
        return [source]
    found = []
    for folder, folders, names in os.walk(source, onerror=_fail):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        visible = sorted(name for name in names if not name.startswith("."))
        found += [str(Path(folder, name)) for name in visible if name.lower().endswith(_SUFFIXES)]
    if not found:
        raise Malformed("the folder has no .json, .yaml or .yml file")
    return found


def check_sizes(files: Iterable[str]) -> None:
    """Refuses at once what would take minutes to read first. A pipe has no size, and is measured as it is read."""
    total = 0
    for file in files:
        with naming(file):
            size = Path(file).stat().st_size if file not in ("", STANDARD_INPUT) else 0
            if size > MAX_FILE_BYTES:
                raise _too_large()
        total += size
    if total > MAX_DUMP_BYTES:
        raise EbbtideError(f"the dump's files are larger than {MAX_DUMP_BYTES >> 30} GiB in all")


def contents_of(file: str) -> bytes:
    if file == STANDARD_INPUT:
        if sys.stdin is None or sys.stdin.isatty():
            raise Malformed("nothing is piped in")
        return _bounded(sys.stdin.buffer)
    with Path(file).open("rb") as stream:
        return _bounded(stream)


def _bounded(stream: BinaryIO) -> bytes:
    # A file arrives in one piece, which `join` hands on without a copy. A pipe has no size.
    expected = os.fstat(stream.fileno()).st_size
    pieces: list[bytes] = []
    size = 0
    while max(size, expected) <= MAX_FILE_BYTES:
        if not (piece := stream.read(max(expected - size, _CHUNK_BYTES))):
            return b"".join(pieces)
        pieces.append(piece)
        size += len(piece)
    raise _too_large()


def _too_large() -> Malformed:
    return Malformed(f"larger than {MAX_FILE_BYTES >> 30} GiB; dump each namespace to a file of its own")


def _fail(error: OSError) -> None:
    raise Malformed(f"cannot list {error.filename}: {error.strerror}")
