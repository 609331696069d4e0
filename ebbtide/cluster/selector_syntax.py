"""Reads a label selector that is written as for ``kubectl -l``."""

import re
from typing import Literal

from ebbtide.cluster.selectors import Requirement, Selector
from ebbtide.errors import EbbtideError

_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
_KEY = rf"(?:[a-z0-9](?:[a-z0-9.-]{{0,251}}[a-z0-9])?/)?{_NAME}"
_VALUE = re.compile(rf"(?:{_NAME})?")
_NUMBER = re.compile(r"[0-9]{1,19}")
_REQUIREMENT = re.compile(
    rf"!\s*(?P<absent>{_KEY})|(?P<key>{_KEY})"
    r"(?:\s*(?P<sign>==?|!=|<|>)(?P<value>.*)|\s+(?P<word>in|notin)\s*\((?P<values>.*)\))?",
    re.DOTALL,
)
_OPERATORS: dict[str, Literal["In", "NotIn", "Gt", "Lt"]] = {
    "=": "In",
    "==": "In",
    "in": "In",
    "!=": "NotIn",
    "notin": "NotIn",
    ">": "Gt",
    "<": "Lt",
}


class BadSelector(EbbtideError):
    pass


def parse_selector(text: str) -> Selector:
    """Blank text gives the empty selector, which matches everything."""
    parts = re.split(r",(?![^()]*\))", text) if text.strip() else []
    return tuple(_requirement(part.strip()) for part in parts)


def _requirement(text: str) -> Requirement:
    if found := _REQUIREMENT.fullmatch(text):
        if found["absent"]:
            return Requirement(found["absent"], "DoesNotExist")
        if not (operator := _OPERATORS.get(found["sign"] or found["word"])):
            return Requirement(found["key"], "Exists")
        written = [found["value"]] if found["sign"] else found["values"].split(",")
        values = tuple(sorted({value.strip() for value in written}))
        # A value that no label can have would make a mistyped `notin` match everything.
        if all(map((_NUMBER if operator in ("Gt", "Lt") else _VALUE).fullmatch, values)):
            return Requirement(found["key"], operator, values)
    raise BadSelector(f"{text!r:.80} is not a label requirement such as pool=web")
