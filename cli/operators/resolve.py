"""`ebbtide resolve`: settle a stuck deletion with what an operator found in the cloud's console."""

import argparse

from cli.operators import changes, options
from cli.operators.opening import open_database
from ebbtide.settings import Settings
from models import actions, timeline


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("deletion", type=options.words, metavar="ID|NODE", help="a stuck deletion, or its node")
    parser.add_argument(
        "--as",
        dest="finding",
        required=True,
        choices=("deleted", "running"),
        help="deleted closes the record and leaves the taint; running reopens the node if the provider agrees",
    )
    options.add_signature(parser)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    by, is_deleted = changes.signature(arguments, settings), arguments.finding == "deleted"
    with open_database(settings) as database, database.write() as tx:
        action = actions.resolve(tx, by, timeline.find(tx, arguments.deletion), is_deleted=is_deleted)
        if not is_deleted:
            changes.warn_if_unattended(tx, "the node stays closed until one is, or until `ebbtide stand-down`")
    condition = "" if is_deleted else " The node is reopened once the provider shows its instance running."
    changes.report(arguments, action, f"{action.target}: {action.result}.{condition}")
    return 0
