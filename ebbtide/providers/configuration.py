"""The flags and files that tell a provider where its groups are."""

import configparser
from collections.abc import Sequence
from typing import TypeVar

import msgspec

from ebbtide.documents import Malformed
from ebbtide.errors import EbbtideError
from ebbtide.files import naming, read_document, read_text
from ebbtide.settings.spellings import group_bounds

T = TypeVar("T")


def read_config(path: str, shape: type[T]) -> T:
    """A YAML or JSON file."""
    try:
        return msgspec.convert(read_document(path) or {}, shape)
    except msgspec.ValidationError as error:
        raise EbbtideError(f"{path}: {error}") from None


def read_sections(path: str) -> dict[str, dict[str, str]]:
    """An INI file such as gce.conf, with names in lower case. No path gives no sections."""
    if not path:
        return {}
    parser = configparser.ConfigParser(
        strict=False, interpolation=None, allow_no_value=True, delimiters=("=",), inline_comment_prefixes=(";", "#")
    )
    with naming(path):
        try:
            # Go's reader ignores indentation, which to Python's continues a value.
            parser.read_file(line.strip() for line in read_text(path).splitlines())
        except configparser.Error:
            # The parser's message quotes the line, which may hold a token.
            raise Malformed("expected [sections] of KEY = VALUE lines") from None
    return {
        name.lower(): {key: (value or "").strip('"') for key, value in parser[name].items()}
        for name in parser.sections()
    }


def named_groups(specs: Sequence[str]) -> dict[str, tuple[int, int]]:
    """The bounds of each group in --nodes."""
    groups: dict[str, tuple[int, int]] = {}
    for spec in specs:
        try:
            low, high, name = group_bounds(spec)
        except ValueError as error:
            raise EbbtideError(f"--nodes={spec}: {error}") from None
        if groups.setdefault(name.strip(), (low, high)) != (low, high):
            raise EbbtideError(f"--nodes gives {name} two different sets of bounds")
    return groups


def discovery_terms(spec: str, prefix: str, example: str) -> dict[str, str]:
    """The ``KEY=VALUE`` terms after a discovery spec's prefix."""
    terms = [term.partition("=") for term in spec.removeprefix(prefix).split(",") if term.strip()]
    if not spec.startswith(prefix) or not terms or not all(key.strip() for key, _, _ in terms):
        raise bad_discovery(spec, example)
    return {key.strip(): value.strip() for key, _, value in terms}


def bad_discovery(spec: str, example: str) -> EbbtideError:
    return EbbtideError(f"--node-group-auto-discovery={spec}: expected the form {example}")
