"""Options that several commands take."""

import argparse
import getpass
import os
from collections.abc import Callable

_LONGEST = 2000


def words(text: str) -> str:
    """A name or a reason. A stray byte could not be stored, and an empty name would match everything."""
    text = text.strip()
    if not text or len(text) > _LONGEST or any("\ud800" <= char <= "\udfff" for char in text):
        raise argparse.ArgumentTypeError(f"expected 1 to {_LONGEST} characters of UTF-8 text")
    return text


def name_of(kind: str) -> Callable[[str], str]:
    """Reads an object's name, bare or as `kubectl get -o name` prints it: KIND/NAME."""
    return lambda text: words(text.strip().removeprefix(f"{kind}/"))


def add_output(parser: argparse.ArgumentParser, *more: str) -> None:
    parser.add_argument("-o", "--output", choices=("table", "json", *more), default="table", help="default: table")


def add_signature(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--reason", type=words, metavar="TEXT", help="why, for the record")
    parser.add_argument("--by", type=words, default=_login(), metavar="NAME", help="who (default: your login name)")
    add_output(parser)


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        # A container's user often has no name.
        return f"uid {os.getuid()}"
