"""Values as Go's flag packages spell them. Every reader raises ValueError, with words that say what it wants."""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from functools import lru_cache
from typing import Any

from ebbtide.settings.declared import Kind

# Go keeps integers, and the nanoseconds of a duration, in 64 bits.
_LARGEST = 2**63 - 1
_LONGEST_NUMBER = 100
_NANOSECONDS = {"ns": 1, "us": 10**3, "\u00b5s": 10**3, "\u03bcs": 10**3, "ms": 10**6, "s": 10**9}
_NANOSECONDS |= {"m": 60 * 10**9, "h": 3600 * 10**9}
_DURATION_PART = re.compile(rf"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_NANOSECONDS)})")
_DURATION = re.compile(rf"[-+]?(?:0|(?:{_DURATION_PART.pattern})+)")
_BOOLS = dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True)
_BOOLS |= dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False)
_DAYS = re.compile(r"([0-9]{1,5}(?:\.[0-9]{1,9})?)d(?![-+])(.*)")
_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_TAINT = re.compile(rf"((?:[a-z0-9](?:[-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_NAME})(?:=({_NAME}|))?(?::(\w+))?")
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")


def go_duration(text: str) -> float:
    """The seconds in a duration such as ``1h30m``, ``1.5s`` or ``-300ms``."""
    if len(text) > _LONGEST_NUMBER or not _DURATION.fullmatch(text):
        raise ValueError("expected a duration with a unit, such as 30s, 10m or 1h30m")
    nanoseconds = sum(int(Decimal(number) * _NANOSECONDS[unit]) for number, unit in _DURATION_PART.findall(text))
    if nanoseconds > _LARGEST:
        raise ValueError("expected a duration of less than 292 years")
    return (-nanoseconds if text.startswith("-") else nanoseconds) / 10**9


def format_duration(seconds: float) -> str:
    """The short spelling that go_duration reads back: ``1h30m``, ``2.5s``, ``0s``."""
    minutes, nanoseconds = divmod(round(Decimal(repr(abs(seconds))) * 10**9), 60 * 10**9)
    hours, minutes = divmod(minutes, 60)
    parts = ((hours, f"{hours}h"), (minutes, f"{minutes}m"), (nanoseconds, f"{Decimal(nanoseconds) / 10**9:f}s"))
    text = "".join(part for amount, part in parts if amount)
    return ("-" if seconds < 0 else "") + text if text else "0s"


def go_bool(text: str) -> bool:
    if text not in _BOOLS:
        raise ValueError("expected true or false")
    return _BOOLS[text]


def group_bounds(text: str) -> tuple[int, int, str]:
    """The parts of ``MIN:MAX:ID``. The ID may hold colons, as a GCE URL does."""
    parts = text.split(":", 2)
    if len(parts) != 3 or not parts[2].strip():
        raise ValueError("expected MIN:MAX:ID, such as 1:10:workers")
    if re.search(r"[\s,;][0-9]+:[0-9]+:", parts[2]):
        raise ValueError("expected one group; repeat the flag, or give the variable one group a line")
    return (*_range(f"{parts[0]}:{parts[1]}"), parts[2])


def gpu_bounds(text: str) -> tuple[str, int, int]:
    """The parts of ``TYPE:MIN:MAX``."""
    kind, _, bounds = text.partition(":")
    if bounds.count(":") != 1:
        raise ValueError("expected one TYPE:MIN:MAX, such as nvidia-l4:0:16; repeat the flag for more types")
    if not re.fullmatch(_NAME, kind):
        raise ValueError("expected a type that is the value of the nodes' GPU label, such as nvidia-l4")
    return (kind, *_range(bounds))


def count_or_percentage(text: str) -> tuple[int, bool]:
    """The number in ``2`` or ``25%``, and whether it is a percentage."""
    match = re.fullmatch(r"([0-9]{1,9})( ?%)?", text)
    if not match or (match[2] and int(match[1]) > 100):
        raise ValueError("expected a whole percentage up to 100%, such as 25%, or a number of pods")
    return int(match[1]), bool(match[2])


@lru_cache(maxsize=1000)
def taint_pattern(text: str) -> tuple[str, str | None, str | None]:
    """The parts of ``KEY[=VALUE][:EFFECT]``, as kubectl shows a taint. A part that is left out is None."""
    if not (match := _TAINT.fullmatch(text)):
        raise ValueError(
            "expected one taint as KEY[=VALUE][:EFFECT], such as example.com/reclaim; repeat the flag for more"
        )
    if match[3] not in (None, *_EFFECTS):
        raise ValueError(f"expected one of the effects {', '.join(_EFFECTS)} after the colon")
    return match[1], match[2], match[3]


def _integer(text: str) -> int:
    # Go would read 010 as eight, which nobody means; so a leading zero is refused.
    if not re.fullmatch(r"[-+]?(0|[1-9][0-9]{0,18})", text) or abs(int(text)) > _LARGEST:
        raise ValueError("expected a whole number, without leading zeros")
    return int(text)


def _count(text: str) -> int:
    if (number := _integer(text)) < 0:
        raise ValueError("expected a whole number, 0 or more")
    return number


def _float(text: str) -> float:
    spelled = len(text) <= _LONGEST_NUMBER and re.fullmatch(
        r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?", text
    )
    if not spelled or not math.isfinite(number := float(text)):
        raise ValueError("expected a number, such as 0.5")
    return number


def _ratio(text: str) -> float:
    if not 0 <= (number := _float(text)) <= 1:
        raise ValueError("expected a ratio from 0 to 1, such as 0.5")
    return number


def _duration(text: str) -> float:
    if (seconds := go_duration(text)) < 0:
        raise ValueError("expected a duration that is not negative")
    return seconds


def _age(text: str) -> float:
    if text.lower() == "never":
        return 0.0
    days = _DAYS.fullmatch(text)
    try:
        return _duration(f"{Decimal(days[1]) * 24:f}h{days[2]}" if days else text)
    except ValueError:
        raise ValueError("expected an age in days, hours or minutes, such as 30d, 720h or 1d12h, or Never") from None


def _text(text: str) -> str:
    if re.search(r"[\x00-\x1f\x7f]", text):
        raise ValueError("expected text without control characters")
    return text


def _range(text: str) -> tuple[int, int]:
    if text.count(":") != 1:
        raise ValueError("expected MIN:MAX, such as 0:100")
    low, high = map(_count, text.split(":"))
    if low > high:
        raise ValueError("expected a minimum no greater than the maximum")
    return low, high


def _tiers(text: str) -> tuple[tuple[int, int], ...]:
    pairs = [item.strip().split(":") for item in text.split(",")] if text else []
    if any(len(pair) != 2 for pair in pairs):
        raise ValueError("expected PRIORITY:SECONDS pairs, such as 10000:20,0:60")
    tiers = tuple((_integer(priority), _count(seconds)) for priority, seconds in pairs)
    if len(dict(tiers)) < len(tiers):
        raise ValueError("expected each priority once")
    return tiers


def _list(text: str) -> tuple[str, ...]:
    # Commas and spaces both occur inside items (discovery specs, AWS tags), so only a line break can separate them.
    return tuple(_text(line.strip()) for line in text.split("\n") if line.strip())


_SPELLINGS: dict[Kind, tuple[Callable[[str], Any], Callable[[Any], str]]] = {
    "bool": (go_bool, lambda value: str(value).lower()),
    "int": (_integer, str),
    "count": (_count, str),
    "float": (_float, lambda value: repr(value).removesuffix(".0")),
    "ratio": (_ratio, lambda value: repr(value).removesuffix(".0")),
    "duration": (_duration, format_duration),
    "age": (_age, format_duration),
    "text": (_text, str),
    "list": (_list, "\n".join),
    "range": (_range, lambda value: "{}:{}".format(*value)),
    "tiers": (_tiers, lambda value: ",".join(f"{priority}:{seconds}" for priority, seconds in value)),
}


def read_value(kind: Kind, text: str) -> Any:
    # An env file saved on Windows, or a Secret made with echo, leaves a line ending on the value.
    return _SPELLINGS[kind][0](text.strip())


def write_value(kind: Kind, value: Any) -> str:
    return _SPELLINGS[kind][1](value)
