"""``ebbtide db``: looking after the database."""

import argparse
import logging
import re

from cli import output
from cli.operators import options, times
from cli.operators.opening import open_database
from ebbtide.errors import EbbtideError
from ebbtide.settings import Settings, locations

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    summary = "create the tables, or bring them up to this version, even under --dry-run"
    actions.add_parser("upgrade", help=summary, description=summary).set_defaults(act=_upgrade)
    summary = "remove the records of work that ended before a time"
    prune = actions.add_parser("prune", help=summary, description=summary)
    forms = "an age (90d), a UTC date, or a time with its zone"
    prune.add_argument("--before", type=_cutoff, required=True, metavar="TIME", help=forms)
    options.add_signature(prune)
    prune.set_defaults(act=_prune)


def _cutoff(text: str) -> times.Moment:
    # To Go, 6m is six minutes. Someone who means six months would prune nearly everything.
    if bare := re.fullmatch(r"([0-9.]{1,9})m", text.strip()):
        raise argparse.ArgumentTypeError(f"{bare[0]} could be minutes or months: write {bare[0]}0s, or days, as in 90d")
    return times.moment(text)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    arguments.act(arguments, settings)
    return 0


def _upgrade(arguments: argparse.Namespace, settings: Settings) -> None:
    from migrations.upgrade import upgrade

    url = locations.database_url(settings)
    upgrade(url)
    log.info("The database at %s is up to date", locations.redacted(url))


def _prune(arguments: argparse.Namespace, settings: Settings) -> None:
    from cli.operators.steering import signature
    from models.pruning import prune

    by = signature(arguments, settings)
    with open_database(settings) as database:
        with database.read() as tx:
            before = max(arguments.before.at(tx.now), 0.0)
        if before > tx.now:
            raise EbbtideError(f"--before is in the future ({times.stamp(before)}), so nothing was removed")
        removed = prune(database, by, before, times.stamp(before))
    if arguments.output == "json":
        output.write_json({"before": times.exact(before), "removed": removed})
        return
    screen = output.Screen()
    screen.line(f"Removed these rows from before {times.stamp(before)}, and their children:")
    screen.table([], removed.items(), indent=2)
