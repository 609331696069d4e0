"""`ebbtide pause`: stop evicting pods and deleting nodes until `ebbtide resume`."""

import argparse

from cli.operators import changes, options
from cli.operators.opening import open_database
from ebbtide.settings import Settings
from models import actions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--growth", action="store_true", help="also stop adding nodes")
    options.add_signature(parser)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    by = changes.signature(arguments, settings)
    with open_database(settings) as database, database.write() as tx:
        action = actions.pause(tx, by, growth=arguments.growth)
    consequence = "Nodes that have lost no pod are given back; the others wait for `ebbtide resume`."
    changes.report(arguments, action, f"{action.result.capitalize()}. {consequence}")
    return 0
