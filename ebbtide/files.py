"""Reading configuration files, with errors that name the file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ebbtide.documents import Malformed, parse_document, text_of
from ebbtide.errors import EbbtideError

MAX_DOCUMENT_BYTES = 4 << 20


def read_document(path: str | os.PathLike[str]) -> object:
    """The one YAML or JSON document of a file, or None if it holds only comments."""
    with naming(os.fspath(path)):
        return parse_document(read_text(path))


def read_text(path: str | os.PathLike[str]) -> str:
    with Path(path).open("rb") as stream:
        data = stream.read(MAX_DOCUMENT_BYTES + 1)
    if len(data) > MAX_DOCUMENT_BYTES:
        raise Malformed(f"larger than {MAX_DOCUMENT_BYTES >> 20} MiB")
    return text_of(data)


@contextmanager
def naming(source: str) -> Iterator[None]:
    """Turn a failure to read `source` into one line that names it."""
    try:
        yield
    except OSError as error:
        raise EbbtideError(f"{source}: {error.strerror or error}") from None
    except MemoryError:
        raise EbbtideError(f"{source}: too large for the memory that this process may use") from None
    except Malformed as error:
        raise EbbtideError(f"{source}: {error}") from None
