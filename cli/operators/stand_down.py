"""`ebbtide stand-down`: settle open work and remove all of ebbtide's marks, before an uninstall."""

import argparse

from cli import output
from cli.operators import options, steering, times
from cli.operators.opening import open_database
from cli.output import Screen, Styled
from ebbtide.settings import Settings
from scheduler.stand_down import stand_down


def add_arguments(parser: argparse.ArgumentParser) -> None:
    wait = "how long to wait for the cloud to finish what it was told (default: 5m)"
    parser.add_argument("--timeout", type=times.duration, default=300.0, metavar="DURATION", help=wait)
    options.add_signature(parser)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    by = steering.signature(arguments, settings)
    with open_database(settings) as database:
        left = stand_down(database, settings, by, arguments.timeout)
    is_settled = not any(each.needs_attention for each in left)
    if arguments.output == "json":
        fields = [{"subject": each.subject, "why": each.why, "needs_attention": each.needs_attention} for each in left]
        output.write_json({"settled": is_settled, "left": fields})
        return int(not is_settled)
    screen = Screen()
    if is_settled:
        screen.line(Styled("Stood down.", "bold green"), " No work is open, and no running node has ebbtide's marks.")
    else:
        screen.line(Styled("Not everything is settled.", "bold red"), " See to the following, and stand down again.")
    screen.table([], [[each.subject, each.why] for each in left], indent=2)
    screen.line("ebbtide stays paused, growth too, until `ebbtide resume`.")
    return int(not is_settled)
