"""The one place that splits and parses a command line: ``[settings] COMMAND [options and settings]``.

Settings are taken out first, and argparse gets the rest. It can't read them as Go does: a boolean takes its value only
after ``=``, another flag's value may start with a dash, and ``_`` stands for ``-`` in a name.
"""

import argparse
import difflib
import os
import re
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import Any, NoReturn

from ebbtide.errors import EbbtideError
from ebbtide.settings.parsing import KINDS, Given, Reading, read_settings


class UsageError(EbbtideError):
    """The command line or the environment is wrong, so nothing was started."""


class Parser(argparse.ArgumentParser):
    """A command's parser. It collects its options' names, and its subcommands', in `own`."""

    def __init__(self, own: set[str], **details: Any) -> None:
        self.own = own
        super().__init__(allow_abbrev=False, **details)

    def add_argument(self, *names: str, **details: Any) -> argparse.Action:
        self.own.update(name for name in names if name.startswith("-"))
        return super().add_argument(*names, **details)

    def add_subparsers(self, **details: Any) -> Any:
        subcommand_parser: Any = partial(Parser, self.own)
        return super().add_subparsers(parser_class=subcommand_parser, **details)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")


def split_command(words: Sequence[str]) -> tuple[str | None, list[str]]:
    """The first word that is neither a setting nor a setting's value, and all the other words."""
    remaining = list(words)
    while remaining and _take_setting(remaining, ()):
        pass
    return next(iter(remaining), None), [*words[: len(words) - len(remaining)], *remaining[1:]]


def parse(parser: Parser, words: Sequence[str]) -> tuple[argparse.Namespace, Reading]:
    """A command's own arguments, and the settings from its flags and the environment."""
    flags, rest = split_flags(words, parser.own)
    for word in rest[: rest.index("--")] if "--" in rest else rest:
        # Before argparse sees it, which would take a mistyped flag's value for an argument and complain of that.
        if word.startswith("--") and word.partition("=")[0] not in parser.own:
            raise unknown_flag(word, parser.own)
    arguments, extra = parser.parse_known_args(rest)
    if extra and extra[0].startswith("-"):
        raise unknown_flag(extra[0], parser.own)
    if extra:
        # An unquoted space in a URL's password leaves its tail here.
        parser.error(f"unexpected argument {'***' if '@' in ''.join(extra) else extra[0]!r}")
    try:
        return arguments, read_settings(flags, os.environ)
    except EbbtideError as error:
        raise UsageError(str(error)) from None


def split_flags(words: Sequence[str], own: Collection[str] = ()) -> tuple[list[Given], list[str]]:
    """Split a command line into settings and the rest. A command's `own` options hide settings of the same name."""
    given, rest, remaining = [], [], list(words)
    while remaining and remaining[0] != "--":
        if flag := _take_setting(remaining, own):
            given.append(flag)
        else:
            rest.append(remaining.pop(0))
    return given, rest + remaining


def _take_setting(remaining: list[str], own: Collection[str]) -> Given | None:
    """Remove the first word, with its value, if it is a setting."""
    # klog's verbosity is the one setting that also has a single dash: -v 4, -v4, -v=4.
    word = "--v" if remaining[0] == "-v" else re.sub(r"^-v=?(?=\d)", "--v=", remaining[0])
    spelled, equals, text = word.partition("=")
    name = spelled.removeprefix("--").replace("_", "-")
    if not spelled.startswith("--") or name not in KINDS or spelled in own:
        return None
    del remaining[0]
    return Given(name, text if equals else _take_value(name, remaining), f"--{name}")


def _take_value(name: str, remaining: list[str]) -> str:
    following = remaining[0].lower() if remaining else "--"
    if KINDS[name] != "bool":
        if following.startswith("--"):
            raise UsageError(f"--{name} needs a value")
        return remaining.pop(0)
    if following == "false":
        # Cluster Autoscaler reads this as true and drops the word, so either reading could surprise.
        raise UsageError(f"'--{name} {remaining[0]}' is ambiguous: write --{name}=false")
    if following == "true":
        del remaining[0]
    return "true"


def unknown_flag(word: str, own: Iterable[str]) -> UsageError:
    spelled = word.partition("=")[0]
    known = [option.lstrip("-") for option in own if option.startswith("--")] + list(KINDS)
    close = difflib.get_close_matches(spelled.lstrip("-").lower()[:100], known, n=1, cutoff=0.7)
    return UsageError(f"unknown flag {spelled[:100]}" + (f"; did you mean --{close[0]}?" if close else ""))
