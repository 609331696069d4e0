"""What a check of `ebbtide doctor` answers."""

from dataclasses import dataclass
from enum import StrEnum


class Status(StrEnum):
    OK = "ok"
    # Worth knowing, and no reason to fail.
    NOTE = "note"
    PROBLEM = "problem"
    # Something that it needs has a problem.
    SKIPPED = "skipped"


@dataclass(frozen=True)
class Finding:
    status: Status
    detail: str
    fix: str = ""
