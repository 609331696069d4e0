"""What the commands that change something share: who asks, and how the result is printed."""

import argparse

from cli import output
from cli.operators.times import exact
from ebbtide.errors import EbbtideError
from ebbtide.settings import Settings
from models import loops
from models.actions import Signature
from models.database import Transaction
from models.tables import OperatorAction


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
    }


def report(arguments: argparse.Namespace, action: OperatorAction, sentence: str) -> None:
    if arguments.output == "json":
        output.write_json(as_json(action))
    else:
        output.Screen().line(sentence)
