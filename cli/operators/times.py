"""Times as operators type them and as commands print them, always in UTC."""

import argparse
import re
from dataclasses import dataclass
from datetime import UTC, datetime

from ebbtide.settings.spellings import format_duration, go_duration
from ebbtide.windows import stamp as stamp

_DAY = 86400
# As a float, a later time can round up into the year 10000.
_LATEST = datetime.max.replace(microsecond=0, tzinfo=UTC).timestamp()
_DAYS = re.compile(r"([0-9]{1,5}(?:\.[0-9]{1,9})?)d(.*)")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_FORMS = "an age such as 90m, 12h or 30d, a date such as 2026-03-01, or a time such as 2026-03-01T22:00Z"


@dataclass(frozen=True)
class Moment:
    """A Unix time, or an age that counts back from the database's clock."""

    seconds: float
    is_age: bool

    def at(self, now: float) -> float:
        return now - self.seconds if self.is_age else self.seconds


def moment(text: str) -> Moment:
    text = text.strip()
    try:
        return Moment(_instant(text), is_age=False) if _DATE.match(text) else Moment(_seconds(text), is_age=True)
    except (ValueError, OverflowError):
        raise argparse.ArgumentTypeError(f"cannot read {text[:60]!r}: expected {_FORMS}") from None


def duration(text: str) -> float:
    try:
        return _seconds(text.strip())
    except ValueError:
        raise argparse.ArgumentTypeError(f"cannot read {text[:60]!r}: expected a duration such as 90s or 10m") from None


def positive_duration(text: str) -> float:
    if not (seconds := duration(text)):
        raise argparse.ArgumentTypeError("expected a duration of more than 0")
    return seconds


def _seconds(text: str) -> float:
    days = _DAYS.fullmatch(text)
    rest = (days[2] or "0s") if days else text
    # Go takes a sign and a bare 0, neither of which says how long ago.
    if rest[:1] in ("+", "-") or rest == "0":
        raise ValueError(text)
    return (float(days[1]) * _DAY if days else 0.0) + go_duration(rest)


def _instant(text: str) -> float:
    if _DATE.fullmatch(text):
        text += "T00:00Z"
    if text[10] not in "Tt ":
        raise ValueError(text)
    time = datetime.fromisoformat(text.upper())
    if time.tzinfo is None:
        raise argparse.ArgumentTypeError(f"{text!r} could be in any zone: add Z for UTC, or an offset such as +02:00")
    return min(time.astimezone(UTC).timestamp(), _LATEST)


def exact(at: float | None) -> str | None:
    """A time to the millisecond, for JSON and CSV."""
    if at is None:
        return None
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def span(seconds: float) -> str:
    """To the second under an hour, to the minute under a day, and then to the hour."""
    days, rest = divmod(max(round(seconds), 0), _DAY)
    if days:
        return f"{days}d{rest // 3600}h"
    return format_duration(rest if rest < 3600 else rest - rest % 60)
