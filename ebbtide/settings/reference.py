"""The settings for people to read: ``--help-settings`` and docs/flags.md."""

from collections.abc import Iterable

from ebbtide.settings.declared import Settings
from ebbtide.settings.foreign import NO_EFFECT, REFUSED
from ebbtide.settings.parsing import FLAGS
from ebbtide.settings.spellings import write_value

_INTRODUCTION = """\
# Flags

<!-- Generated: python -m ebbtide.settings.reference > docs/flags.md -->

Every flag of Cluster Autoscaler 1.31 to 1.36 is [honoured](#honoured), accepted with [no effect](#no-effect), or
[refused](#refused). Every command takes them all.

- Spellings are Go's: `1h30m`, `--flag`, `--flag=false`, `--flag value`, `--flag=value`. The last one given wins.
  `--flag false` is an error, because Cluster Autoscaler reads it as true.
- Each flag is also a variable: `--scan-interval` is `EBBTIDE_SCAN_INTERVAL`. A flag beats its variable, and an empty
  variable counts as unset, except `EBBTIDE_ADDRESS`. The variable of a flag that repeats has one item a line.
- A *local* setting belongs to the process that is given it. Workers take the others from the loop.
- `plan`, `explain` and `doctor` [start from the loop's flags](plan.md#beside-an-installation). A flag or a variable
  that you give them overrides the loop's, even if its value is the default.
- The defaults are Cluster Autoscaler's, except `--max-drain-parallelism` (there 1), `--kube-client-qps` (5),
  `--kube-client-burst` (10) and `--v` (0).
- `--max-empty-bulk-delete`, which 1.36 no longer has, sets `--max-scale-down-parallelism` unless that is given too.
"""


def _default(name: str) -> str:
    return write_value(FLAGS[name].kind, getattr(Settings, name.replace("-", "_")))


def _meaning(name: str) -> str:
    flag = FLAGS[name]
    repeats = ["Repeats"] if flag.kind == "list" else []
    return ". ".join([flag.help, *repeats, *(f"Also --{alias}" for alias in flag.aliases)])


def as_text() -> str:
    entries = (f"  --{name}={_default(name)}\n        {_meaning(name)}" for name in FLAGS)
    head = "Settings and their defaults. Each is also a variable: --scan-interval is EBBTIDE_SCAN_INTERVAL.\n"
    tail = "\nCluster Autoscaler's other flags are accepted with a log line, or refused by name: see docs/flags.md."
    return "\n".join([head, *entries, tail])


def _code(text: str | None) -> str:
    return f"`{text}`" if text else ""


def _section(title: str, lead: str, columns: list[str], rows: Iterable[list[str]]) -> str:
    table = "\n".join(f"| {' | '.join(row)} |" for row in [columns, ["---"] * len(columns), *rows])
    return f"## {title}\n\n{lead}\n\n{table}\n"


def as_markdown() -> str:
    honoured = (
        [_code(f"--{name}"), _code(_default(name)), _meaning(name) + (". *Local*" if flag.local else "")]
        for name, flag in FLAGS.items()
    )
    by_reason: dict[str, list[str]] = {}
    for name, foreign in sorted(NO_EFFECT.items()):
        by_reason.setdefault(foreign.why, []).append(_code(f"--{name}"))
    no_effect = ([", ".join(names), why] for why, names in by_reason.items())
    refused = ([_code(f"--{name}"), _code(each.only) or "empty", each.why] for name, each in sorted(REFUSED.items()))
    changes_machines = "Ignoring these would change what happens to machines, so any value but the default is an error."
    sections = [
        _section("Honoured", "`ebbtide --help-settings` prints this list.", ["Flag", "Default", "Meaning"], honoured),
        _section(
            "No effect", "Each is accepted, with one log line that gives the reason.", ["Flags", "Why"], no_effect
        ),
        _section("Refused", changes_machines, ["Flag", "Accepted value", "Why"], refused),
    ]
    return "\n".join([_INTRODUCTION, *sections])


if __name__ == "__main__":
    print(as_markdown(), end="")
