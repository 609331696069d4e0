"""The commands that steer an installation through its database alone: pause, resume and resolve."""

import argparse
from types import SimpleNamespace as Command

from cli import output
from cli.operators import options
from cli.operators.opening import open_database
from cli.operators.times import exact, positive_duration
from ebbtide.errors import EbbtideError
from ebbtide.settings import Settings
from models import actions, loops, timeline
from models.actions import Signature
from models.database import Transaction
from models.tables import OperatorAction

STAYS_CLOSED = "the node stays closed until one is, or until `ebbtide stand-down`"


def signature(arguments: argparse.Namespace, settings: Settings) -> Signature:
    # Every command accepts --dry-run, and whoever gives it expects nothing to change.
    if settings.dry_run:
        raise EbbtideError("this command has no dry run, so nothing was done; to run it, give --dry-run=false")
    return Signature(arguments.by, arguments.reason or "")


def warn_if_unattended(tx: Transaction, consequence: str) -> None:
    if loops.leased(tx) is None:
        tx.after_commit.append(lambda: output.warn(f"no live loop is running, so {consequence}"))


def as_json(action: OperatorAction) -> dict[str, object]:
    return {
        "id": action.id,
        "time": exact(action.at),
        "action": action.action,
        "target": action.target or None,
        "by": action.actor,
        "reason": action.reason,
        "settled": action.settled_at is not None,
        "result": action.result,
        "deletion": action.deletion_id,
        "until": exact(action.ends_at),
    }


def report(arguments: argparse.Namespace, action: OperatorAction, sentence: str) -> None:
    if arguments.output == "json":
        output.write_json(as_json(action))
    else:
        output.Screen().line(sentence)


def _pause_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--growth", action="store_true", help="also stop adding nodes")
    lasts = "resume by itself after this long, such as 2h"
    parser.add_argument("--for", dest="seconds", type=positive_duration, metavar="DURATION", help=lasts)
    options.add_signature(parser)


def _pause(arguments: argparse.Namespace, settings: Settings) -> int:
    by = signature(arguments, settings)
    with open_database(settings) as database, database.write() as tx:
        action = actions.pause(tx, by, scale_up_too=arguments.growth, seconds=arguments.seconds)
    consequence = "Nodes that have lost no pod are untainted; the others wait until the pause ends."
    report(arguments, action, f"P{action.result[1:]}. {consequence}")
    return 0


def _resume(arguments: argparse.Namespace, settings: Settings) -> int:
    by = signature(arguments, settings)
    with open_database(settings) as database, database.write() as tx:
        action = actions.resume(tx, by)
    report(arguments, action, f"{action.result.capitalize()}.")
    return 0


def _resolve_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("deletion", type=options.words, metavar="ID|NODE", help="a stuck deletion, or its node")
    effects = "deleted closes the record and leaves the taint; running untaints the node if the provider agrees"
    parser.add_argument("--as", dest="finding", required=True, choices=("deleted", "running"), help=effects)
    options.add_signature(parser)


def _resolve(arguments: argparse.Namespace, settings: Settings) -> int:
    by, is_deleted = signature(arguments, settings), arguments.finding == "deleted"
    with open_database(settings) as database, database.write() as tx:
        action = actions.resolve(tx, by, timeline.find(tx, arguments.deletion), is_deleted=is_deleted)
        if not is_deleted:
            warn_if_unattended(tx, STAYS_CLOSED)
    condition = "" if is_deleted else " The node is reopened once the provider shows its instance running."
    report(arguments, action, f"{action.target}: {action.result}.{condition}")
    return 0


PAUSE = Command(add_arguments=_pause_arguments, run=_pause)
RESUME = Command(add_arguments=options.add_signature, run=_resume)
RESOLVE = Command(add_arguments=_resolve_arguments, run=_resolve)
