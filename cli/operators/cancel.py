"""`ebbtide cancel`: cancel a deletion that the cloud has not been told of, or a request for one."""

import argparse

from cli.operators import changes, options
from cli.operators.opening import open_database
from ebbtide.settings import Settings
from models import actions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("node", type=options.name_of("node"), metavar="NODE")
    options.add_signature(parser)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    by = changes.signature(arguments, settings)
    with open_database(settings) as database, database.write() as tx:
        action = actions.cancel(tx, by, arguments.node)
        if action.deletion_id:
            changes.warn_if_unattended(tx, "the node stays closed until one is, or until `ebbtide stand-down`")
    changes.report(arguments, action, f"{action.target}: {action.result}.")
    return 0
