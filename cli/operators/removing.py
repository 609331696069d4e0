"""`ebbtide remove` and `ebbtide cancel`. They have only the database, so the loop answers for the cluster."""

import argparse
import time
from types import SimpleNamespace as Command

from cli import output
from cli.operators import options, progress
from cli.operators.opening import open_database
from cli.operators.selecting import add_selection, selection
from cli.operators.steering import STAYS_CLOSED, as_json, report, signature, warn_if_unattended
from ebbtide.errors import EbbtideError
from ebbtide.settings import Settings
from models import cancelling, loops, node_requests, set_progress
from models.actions import Signature
from models.cancelling import Outcome
from models.database import Database
from models.node_requests import GIVEN_UP, Selection, Stage
from models.tables import OperatorAction

_POLL_SECONDS, _SLACK_SECONDS, _LONGEST_WAIT = 0.2, 20.0, 90.0
_UNANSWERED = "nothing answers until one is"


def _remove_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    parser.add_argument("--replace", action="store_true", help="first add new nodes, if the pods need them")
    waits = "follow even one node until it has gone, as is the default for several"
    parser.add_argument("--wait", action="store_const", const=True, help=waits)
    parser.add_argument("--no-wait", dest="wait", action="store_const", const=False, help="return at once")
    options.add_signature(parser)


def _remove(arguments: argparse.Namespace, settings: Settings) -> int:
    nodes, by = selection(arguments), signature(arguments, settings)
    with open_database(settings) as database:
        if len(nodes.nodes) != 1 or arguments.wait:
            return _remove_set(arguments, database, by, nodes)
        return _remove_node(arguments, settings, database, by, nodes.nodes[0])


def _remove_node(
    arguments: argparse.Namespace, settings: Settings, database: Database, by: Signature, node: str
) -> int:
    with database.write() as tx:
        ask = node_requests.request_replacement if arguments.replace else node_requests.request_removal
        request = ask(tx, by, node)
        warn_if_unattended(tx, _UNANSWERED)
    if arguments.wait is None:
        request = _await_answer(database, request, settings)
    answer = request.result or "no answer yet"
    if request.deletion_id and not arguments.replace:
        answer = f"deletion {request.deletion_id} has begun; follow it with `ebbtide show {node}`."
    elif request.settled_at is None and arguments.replace:
        answer += ". The request stands until the node has gone; `ebbtide status` shows it, and `cancel` stops it."
    elif request.settled_at is None:
        answer += ". The request stands for an hour, or until a cancel."
    report(arguments, request, f"{node}: {answer}")
    return int(request.result.startswith(GIVEN_UP))


def _remove_set(arguments: argparse.Namespace, database: Database, by: Signature, nodes: Selection) -> int:
    with database.write() as tx:
        request, is_new = node_requests.request_set(tx, by, nodes, replace=arguments.replace)
        seen, status = set_progress.read(tx, request), 0
        if arguments.wait is False:
            warn_if_unattended(tx, _UNANSWERED)
    screen = None if arguments.output == "json" else output.Screen()
    if screen:
        what = f"to {node_requests.verb_of(request)} {seen.title}"
        stands = "is recorded" if is_new else f"stands already, by {request.actor}: {seen.result or 'no answer yet'}"
        screen.line(f"Request {request.id} {what} {stands}.")
        screen.line(progress.GOES_ON if arguments.wait is False else "Ctrl-C stops only the watching.")
    if arguments.wait is not False:
        seen, status = progress.watch(database, seen, screen)
    if screen is None:
        output.write_json(progress.as_json(seen))
    elif seen.is_over:
        progress.print_summary(screen, seen)
    return status


def _await_answer(database: Database, request: OperatorAction, settings: Settings) -> OperatorAction:
    """For two scans or so, if a loop is running."""
    with database.read() as tx:
        if (loop := loops.leased(tx)) is None:
            return request
    patience = 2 * settings.with_policy(loop.policy).scan_interval + _SLACK_SECONDS
    deadline = time.monotonic() + min(patience, _LONGEST_WAIT)
    while True:
        with database.read() as tx:
            request = tx.session.get_one(OperatorAction, request.id)
        if request.result or time.monotonic() > deadline:
            return request
        time.sleep(_POLL_SECONDS)


def _cancel_arguments(parser: argparse.ArgumentParser) -> None:
    add_selection(parser)
    options.add_signature(parser)


def _cancel(arguments: argparse.Namespace, settings: Settings) -> int:
    nodes, by = selection(arguments), signature(arguments, settings)
    if whole := next((name for name in nodes.nodes if name.startswith("replacement/")), None):
        raise EbbtideError(f"cancel takes nodes, not a replacement; `ebbtide show {whole}` lists its old nodes")
    with open_database(settings) as database:
        if len(nodes.nodes) != 1:
            return _cancel_set(arguments, settings, database, by, nodes)
        with database.write() as tx:
            action = cancelling.cancel_node(tx, by, nodes.nodes[0])
            if action.deletion_id:
                warn_if_unattended(tx, STAYS_CLOSED)
    report(arguments, action, f"{action.target}: {action.result}.")
    return 0


def _cancel_set(
    arguments: argparse.Namespace, settings: Settings, database: Database, by: Signature, nodes: Selection
) -> int:
    with database.write() as tx:
        request = cancelling.cancel_set(tx, by, nodes)
    if request.settled_at is None:
        request = _await_answer(database, request, settings)
    with database.read() as tx:
        members = {member: cancelling.outcome_of(member) for member in node_requests.members_of(tx, request)}
        if request.settled_at is None:
            warn_if_unattended(tx, "nothing is cancelled until one is; names and --group need no loop")
        elif any(member.deletion_id and outcome is Outcome.CANCELLED for member, outcome in members.items()):
            warn_if_unattended(tx, STAYS_CLOSED)
    if arguments.output == "json":
        each = [
            {"node": member.target, "state": outcome, "result": member.result, "deletion": member.deletion_id}
            for member, outcome in members.items()
        ]
        output.write_json(as_json(request) | {"nodes": each})
    else:
        screen = output.Screen()
        screen.table([], [[member.target, member.result] for member in members])
        screen.line(f"{nodes.title}: {request.result or 'no answer yet, and the cancel stands for an hour'}.")
    is_refused = request.result.startswith(Stage.REFUSED)
    return int(is_refused or any(outcome is not Outcome.CANCELLED for outcome in members.values()))


REMOVE = Command(add_arguments=_remove_arguments, run=_remove)
CANCEL = Command(add_arguments=_cancel_arguments, run=_cancel)
