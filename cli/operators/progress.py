"""Watches a request for a set of nodes. The loop does the work, so the watching can end at any time."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cli import output
from cli.operators import steering
from models import loops, node_requests, set_progress
from models.database import Database, DatabaseUnavailable, Transaction
from models.node_requests import DONE, GIVEN_UP, Stage
from models.set_progress import SetProgress
from models.tables import OperatorAction

GOES_ON = "The request goes on: the same command shows its progress, and `ebbtide cancel` stops the rest."
_POLL_SECONDS = 1.0


class _HungUp(BaseException):
    pass


def as_json(seen: SetProgress) -> dict[str, object]:
    return steering.as_json(seen.request) | {"settled": seen.is_over, "result": seen.result, "nodes": seen.members}


def _standstill(tx: Transaction) -> str:
    """Why nothing can move just now, if that is so."""
    if not loops.leased(tx):
        return "no live loop is running"
    return "ebbtide is paused" if tx.installation.paused else ""


def watch(database: Database, seen: SetProgress, screen: output.Screen | None) -> tuple[SetProgress, int]:
    """Until the request ends or a signal comes. Returns what it saw last, and the exit status."""
    states, warned = dict[str, Stage](), ""
    try:
        with _hang_up_raises():
            while True:
                if screen:
                    _print_changes(screen, seen, states)
                if seen.is_over:
                    return seen, int(seen.has_failed)
                time.sleep(_POLL_SECONDS)
                try:
                    with database.read() as tx:
                        seen = set_progress.read(tx, tx.session.get_one(OperatorAction, seen.request.id))
                        standstill = "" if seen.is_over else _standstill(tx)
                except DatabaseUnavailable as error:
                    standstill = str(error)
                if standstill and standstill != warned:
                    output.warn(f"{standstill}; the request expires after an hour without progress")
                warned = standstill
    except (KeyboardInterrupt, _HungUp) as stop:
        # After a hang-up there may be no terminal to write to.
        with suppress(OSError):
            print(f"Stopped watching. {GOES_ON}", file=sys.stderr)
        return seen, 128 + (signal.SIGHUP if isinstance(stop, _HungUp) else signal.SIGINT)


def print_summary(screen: output.Screen, seen: SetProgress) -> None:
    left = [[member.node, member.result] for member in seen.members if member.state in GIVEN_UP]
    screen.short_section("Not done", ["node", "why"], left)
    if left:
        screen.line()
    screen.line(f"{seen.title}: {seen.result}.")


def _print_changes(screen: output.Screen, seen: SetProgress, states: dict[str, Stage]) -> None:
    """`states` holds what has been printed for each node."""
    for member in seen.members:
        states.setdefault(member.node, Stage.UNANSWERED)
    for member in (each for each in seen.members if each.state is not states[each.node]):
        states[member.node] = member.state
        has_ended = member.state in (*DONE, *GIVEN_UP)
        count = f" ({node_requests.summary(seen.request, list(states.values()))})" if has_ended else ""
        screen.line(f"{member.node}: {member.result}{count}")


@contextmanager
def _hang_up_raises() -> Iterator[None]:
    def hang_up(*_: object) -> None:
        raise _HungUp

    # Under nohup the signal is ignored, and stays so.
    is_ours = threading.current_thread() is threading.main_thread()
    if is_ours := is_ours and signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
        signal.signal(signal.SIGHUP, hang_up)
    try:
        yield
    finally:
        if is_ours:
            signal.signal(signal.SIGHUP, signal.SIG_DFL)
