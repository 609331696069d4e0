"""Where `plan`, `explain` and `doctor` took their flags and node groups from, for their output to say."""

from dataclasses import dataclass
from enum import StrEnum

from cli.operators.times import exact, span
from cli.output import Screen
from ebbtide.settings.stored import Override


class Source(StrEnum):
    LOOP = "loop"
    # The live cluster, with only the flags that were given.
    FLAGS = "flags"
    DUMP = "dump"


@dataclass(frozen=True)
class LoopState:
    """The loop whose stored flags are used."""

    dry_run: bool
    running: bool
    # The time and the age of its last plan. None before the first.
    planned_at: float | None
    age: float | None
    # It has stopped, or it runs and has long made no plan.
    stale: bool

    @property
    def title(self) -> str:
        return f"the {'running' if self.running else 'stopped'} {'dry run' if self.dry_run else 'loop'}"

    @property
    def last_plan(self) -> str:
        return "it has made no plan" if self.age is None else f"its last plan was {span(self.age)} ago"


@dataclass(frozen=True)
class Basis:
    source: Source
    loop: LoopState | None = None
    # Whether the nodes are grouped as the loop grouped them, and not by a label.
    has_loops_groups: bool = False
    overrides: tuple[Override, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def message(self) -> str:
        if self.loop:
            what = "flags and node groups" if self.has_loops_groups else "flags"
            return f"the {what} that {self.loop.title} stored; {self.loop.last_plan}"
        return f"the {'dump' if self.source is Source.DUMP else 'live cluster'}, with the flags given and the defaults"

    @property
    def remarks(self) -> list[str]:
        flags = (f"{flag}={value} is given; the loop has {stored or 'none'}" for flag, value, stored in self.overrides)
        return [*flags, *self.notes]

    def as_json(self) -> dict[str, object]:
        loop = self.loop and {
            "dry_run": self.loop.dry_run,
            "running": self.loop.running,
            "planned_at": exact(self.loop.planned_at),
            "age_seconds": None if self.loop.age is None else round(self.loop.age, 3),
            "stale": self.loop.stale,
        }
        return {
            "source": self.source,
            "message": self.message,
            "loop": loop,
            "overrides": [each._asdict() for each in self.overrides],
            "notes": self.notes,
        }

    def show(self, screen: Screen) -> None:
        screen.line()
        screen.line(f"Basis: {self.message}.")
        screen.table([], [["-", remark] for remark in self.remarks], indent=2)
