"""``ebbtide db``: looking after the database."""

import argparse
import logging

from ebbtide.settings import Settings, locations

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    summary = "create the tables, or bring them up to this version"
    actions.add_parser("upgrade", help=summary, description=summary, allow_abbrev=False).set_defaults(act=_upgrade)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    arguments.act(arguments, settings)
    return 0


def _upgrade(arguments: argparse.Namespace, settings: Settings) -> None:
    from migrations.upgrade import upgrade

    url = locations.database_url(settings)
    upgrade(url)
    log.info("The database at %s is up to date", locations.redacted(url))
