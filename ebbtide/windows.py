"""Disruption windows, such as ``Mon-Fri 22:00-06:00 Europe/Berlin``: reading them, and when they are open."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

MOST_CHARACTERS = 2000
# Windows repeat weekly, so those that are not open together within this many days are taken never to be.
_HORIZON_DAYS = 15
_DAY_MINUTES = 24 * 60
_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_EXAMPLE = "Mon-Fri 22:00-06:00 Europe/Berlin"
# Word processors and chat programs turn a hyphen into one of these.
_DASHES = str.maketrans(dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"))
_WINDOW = re.compile(r"([a-z, -]*)([0-9]{1,2}:[0-9]{2}) ?- ?([0-9]{1,2}:[0-9]{2})(?: (\S+))?")


@dataclass(frozen=True)
class Window:
    # Those on which it opens. Monday is 0.
    days: frozenset[int]
    # Minutes on the local clock since the start of that day. `end` may lie in the next day.
    start: int
    end: int
    zone: tzinfo

    def opening(self, now: float) -> float:
        """The first moment from `now` on at which it is open."""
        day = datetime.fromtimestamp(now, self.zone).date() - timedelta(days=1)
        while True:
            if day.weekday() in self.days:
                opens = max(self._moment(day, self.start), now)
                if opens < self._moment(day, self.end):
                    return opens
            day += timedelta(days=1)

    def _moment(self, day: date, minutes: int) -> float:
        """When the clock first shows this time or, if daylight saving skips it, a later one."""
        shown = datetime.combine(day, time(), self.zone) + timedelta(minutes=minutes)
        while datetime.fromtimestamp(shown.timestamp(), self.zone) != shown:
            shown += timedelta(minutes=1)
        return shown.timestamp()


def next_opening(alternatives: Iterable[Sequence[Window]], now: float) -> float | None:
    """The first moment from `now` on at which some window of every list is open. None if there is no such moment."""
    lists, moment = list(alternatives), now
    while moment < now + _HORIZON_DAYS * 86400:
        latest = max((min(window.opening(moment) for window in windows) for windows in lists), default=moment)
        if latest == moment:
            return moment
        moment = latest
    return None


def stamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


@lru_cache(maxsize=1024)
def parse_windows(text: str) -> tuple[Window, ...]:
    """One window, or several with a semicolon or a line break between them. Raises ValueError, naming the fault."""
    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"expected at most {MOST_CHARACTERS} characters")
    parts = [" ".join(part.split()) for part in re.split(r"[;\n]", text.translate(_DASHES))]
    if not any(parts):
        raise ValueError(f"expected a window, such as {_EXAMPLE}")
    return tuple(_window(part) for part in parts if part)


def _window(text: str) -> Window:
    if not (match := _WINDOW.fullmatch(text.lower())):
        raise ValueError(f"{text[:80]!r} is not [DAYS] HH:MM-HH:MM [ZONE], such as {_EXAMPLE}")
    start, end = _minutes(match[2]), _minutes(match[3])
    if start in (end, _DAY_MINUTES):
        raise ValueError(f"{text[:80]!r} is ambiguous; a day runs 00:00-24:00")
    return Window(_days(match[1]), start, end if end > start else end + _DAY_MINUTES, _zone(match[4] or "utc"))


def _minutes(text: str) -> int:
    hours, minutes = map(int, text.split(":"))
    if minutes > 59 or hours * 60 + minutes > _DAY_MINUTES:
        raise ValueError(f"{text} is not a time of day")
    return hours * 60 + minutes


def _days(text: str) -> frozenset[int]:
    days: set[int] = set()
    for item in re.sub(r" ?- ?", "-", text).replace(",", " ").split():
        first, dash, last = item.partition("-")
        start, end = _day(first), _day(last if dash else first)
        days.update((start + ahead) % 7 for ahead in range((end - start) % 7 + 1))
    return frozenset(days or range(7))


def _day(text: str) -> int:
    for number, name in enumerate(_DAYS):
        if len(text) > 1 and name.startswith(text):
            return number
    raise ValueError(f"{text[:20]!r} is not a day; write days as in Mon-Fri or Sat,Sun")


def _zone(text: str) -> tzinfo:
    if text == "utc":
        return UTC
    if text not in _zone_names():
        raise ValueError(f"{text[:60]!r} is not a time zone; name one such as Europe/Berlin or UTC")
    return ZoneInfo(_zone_names()[text])


@cache
def _zone_names() -> dict[str, str]:
    # "localtime" could mean another zone in each process.
    return {name.lower(): name for name in available_timezones() - {"localtime"}}
