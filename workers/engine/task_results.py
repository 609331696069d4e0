"""Turns a task's journal into the state and the one line that Flower shows. Rows drive retries; these only report."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from celery.exceptions import Retry
from celery.worker.request import Request

from ebbtide.logs import one_line
from ebbtide.name_lists import few
from ebbtide.settings.locations import redacted
from models import journal
from models.journal import Entry, Kind

# A step says so when its message was doubled, or overtaken by a newer one.
NOTHING_TO_DO = "nothing to do: the work had moved on"
# Of each kind. A chunk's nodes may each wait for something else.
_PHRASES_SHOWN = 3
_LONGEST_DETAIL = 1000
_TROUBLE = (Kind.FAILURE, Kind.ERROR)


@dataclass(frozen=True, repr=False)
class Result:
    line: str

    def __repr__(self) -> str:
        """Celery sends a result's repr, which for a string would be quoted and escaped."""
        return self.line


class StepFailed(Exception):
    """Tasks declare it in `throws`, so Celery logs no traceback for it."""

    def __repr__(self) -> str:
        return str(self)


class StepRetried(Retry):  # type: ignore[misc]
    """Unlike `Task.retry`, raising it only sets the task's state, and sends no message."""

    def __repr__(self) -> str:
        return str(self)


def report(work: Callable[[], None]) -> Result:
    """Runs a task's work. The task ends as FAILURE if that gave something up, and as RETRY if it met an error."""
    with journal.recording() as entries:
        work()
    line, kinds = summary(entries), {entry.kind for entry in entries}
    if Kind.FAILURE in kinds:
        raise StepFailed(line)
    if Kind.ERROR in kinds:
        raise StepRetried(line)
    return Result(line)


def summary(entries: Sequence[Entry]) -> str:
    entries = _without_repetitions(entries)
    phrases: list[str] = []
    for kind in (kind for kind in Kind if kind is not Kind.PART_OF):
        names: dict[tuple[str, str], list[str]] = defaultdict(list)
        for entry in (entry for entry in entries if entry.kind is kind):
            names[entry.verb, entry.detail].append(entry.name)
        alike = list(names.items())
        phrases += [_phrase(kind, *words, named, is_alone=len(alike) == 1) for words, named in alike[:_PHRASES_SHOWN]]
        if more := sum(len(named) for _, named in alike[_PHRASES_SHOWN:]):
            phrases[-1] += f"; and {more} more"
    if phrases and (ids := [entry.name for entry in entries if entry.kind is Kind.PART_OF]):
        phrases[-1] += f" [replacement{'s' * (len(ids) > 1)} {few(ids)}]"
    return one_line("; ".join(phrases)) or NOTHING_TO_DO


def _without_repetitions(entries: Sequence[Entry]) -> list[Entry]:
    """An error is often quoted again, by the failure that it causes or by the wait for a retry."""
    troubled = {entry.name for entry in entries if entry.kind in _TROUBLE}
    failures = {entry.name: entry.detail for entry in entries if entry.kind is Kind.FAILURE}

    def is_repetition(entry: Entry) -> bool:
        if entry.kind is Kind.ERROR:
            return entry.name in failures and entry.detail in failures[entry.name]
        return entry.kind is Kind.WAIT and entry.name in troubled

    return [entry for entry in dict.fromkeys(entries) if not is_repetition(entry)]


def _phrase(kind: Kind, verb: str, detail: str, names: list[str], *, is_alone: bool) -> str:
    # Passwords go first, since one that is cut in two is no longer recognized.
    named, detail = few(names), redacted(detail)[:_LONGEST_DETAIL]
    if kind is Kind.EVICTION:
        named = f"{len(names)} pod{'s' * (len(names) > 1)}"
    elif kind is Kind.WAIT:
        return f"waiting for {detail}" if is_alone else f"waiting for {detail} ({named})"
    return ": ".join(filter(None, (f"{verb} {named}".strip(), detail)))


class ShownUnlessIdle(Request):  # type: ignore[misc]
    """For a task with `send_events=False`. It sends all the task's events at its end, unless it had nothing to do."""

    def send_event(self, type: str, **fields: Any) -> None:
        is_idle = type in ("task-started", "task-revoked") or fields.get("result") == NOTHING_TO_DO
        if is_idle or not (self.eventer and self.eventer.enabled):
            return
        # Dated at its start, it is listed before the steps that it sent.
        began = {"uuid": self.id, "timestamp": self.time_start}
        self.eventer.send("task-received", name=self.name, args=self.argsrepr, kwargs=self.kwargsrepr, **began)
        self.eventer.send("task-started", **began)
        self.eventer.send(type, uuid=self.id, **fields)
