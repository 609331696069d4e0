"""Evaluates the CEL selectors of device classes and resource claims, as kube-scheduler 1.34 does or not at all.

An error is always a safe answer, also for a part of an expression: where `||` or `&&` absorbs it, the result would be
the same whatever Kubernetes made of that part.
"""

from typing import TYPE_CHECKING

from ebbtide.cluster.cel.errors import SelectorError
from ebbtide.cluster.devices import Traits

if TYPE_CHECKING:
    from ebbtide.cluster.cel.program import Program

__all__ = ["SelectorError", "selects"]

_LONGEST_EXPRESSION = 10 * 1024
# Estimates in bytes. A device counts in full, since the cache may be the last to hold it.
_ROOM, _DEVICE, _OUTCOME, _PROGRAM, _CHARACTER = 256 << 20, 2000, 50, 8000, 100


class _Cache:
    """Starts afresh when it is full, which spares a hit all bookkeeping. A string is the message of a failure."""

    def __init__(self) -> None:
        self.outcomes: dict[Traits, dict[str, bool | str]] = {}
        self.programs: dict[str, Program | str] = {}
        self.used = 0

    def evaluate(self, expression: str, device: Traits) -> bool | str:
        if len(expression) > _LONGEST_EXPRESSION:
            return "it is longer than 10 KiB"
        if self.used > _ROOM:
            self.outcomes, self.programs, self.used = {}, {}, 0
        program = self.programs.get(expression)
        if program is None:
            program = self.programs[expression] = _compile(expression)
            self.used += _PROGRAM + _CHARACTER * len(expression)
        if isinstance(program, str):
            return program
        known = self.outcomes.get(device)
        if known is None:
            known = self.outcomes[device] = {}
            self.used += _DEVICE
        views = len(program.outcomes)
        outcome = known[program.expression] = program.outcome(device)
        self.used += _OUTCOME * (1 if views == len(program.outcomes) else 6)
        return outcome


def _compile(expression: str) -> "Program | str":
    # The library is large, and most clusters have no selector.
    from ebbtide.cluster.cel.program import Program

    try:
        return Program(expression)
    except SelectorError as error:
        return str(error)


_cache = _Cache()


def selects(expression: str, device: Traits) -> bool:
    """Whether the device passes the selector. Raises SelectorError."""
    known = _cache.outcomes.get(device)
    outcome = known.get(expression) if known else None
    if outcome is None:
        outcome = _cache.evaluate(expression, device)
    if isinstance(outcome, str):
        raise SelectorError(outcome)
    return outcome
