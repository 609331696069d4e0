"""`ebbtide resume`: lift a pause, that of `stand-down` included."""

import argparse

from cli.operators import changes, options
from cli.operators.opening import open_database
from ebbtide.settings import Settings
from models import actions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_signature(parser)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    by = changes.signature(arguments, settings)
    with open_database(settings) as database, database.write() as tx:
        action = actions.resume(tx, by)
    changes.report(arguments, action, f"{action.result.capitalize()}.")
    return 0
