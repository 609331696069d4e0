"""`ebbtide remove`: ask the loop to remove a node, whatever its utilization, and print its answer."""

import argparse
import time

from cli.operators import changes, options
from cli.operators.opening import open_database
from ebbtide.settings import Settings
from models import actions, loops
from models.database import Database
from models.tables import OperatorAction

_POLL_SECONDS = 0.2
_SLACK_SECONDS = 20.0
_LONGEST_WAIT = 90.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("node", type=options.name_of("node"), metavar="NODE")
    options.add_signature(parser)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    by, node = changes.signature(arguments, settings), arguments.node
    with open_database(settings) as database:
        with database.write() as tx:
            request = actions.request_removal(tx, by, node)
            changes.warn_if_unattended(tx, "nothing answers until one is")
            loop = loops.leased(tx)
        if loop:
            patience = 2 * settings.with_policy(loop.policy).scan_interval + _SLACK_SECONDS
            request = _await_answer(database, request.id, min(patience, _LONGEST_WAIT))
    if request.deletion_id:
        sentence = f"{node}: deletion {request.deletion_id} has begun; follow it with `ebbtide show {node}`."
    elif request.settled_at is None:
        sentence = f"{node}: {request.result or 'no answer yet'}. The request stands for an hour, or until a cancel."
    else:
        sentence = f"{node}: {request.result}"
    changes.report(arguments, request, sentence)
    return int(request.settled_at is not None and not request.deletion_id)


def _await_answer(database: Database, request_id: int, seconds: float) -> OperatorAction:
    deadline = time.monotonic() + seconds
    while True:
        with database.read() as tx:
            request = tx.session.get_one(OperatorAction, request_id)
        if request.result or time.monotonic() > deadline:
            return request
        time.sleep(_POLL_SECONDS)
