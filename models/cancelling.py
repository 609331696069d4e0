"""`ebbtide cancel`: withdraws nodes' requests, takes them out of their replacements, and rolls back their drains."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import NamedTuple

from ebbtide.errors import EbbtideError
from models import deletions, known_nodes, node_requests, replacements
from models.actions import Signature, record
from models.database import Transaction
from models.node_requests import FOR_SETS, Action, Selection
from models.states import CANCELLABLE, Mode, ReplacementState, State
from models.tables import Deletion, OldNode, OperatorAction

_TOO_LATE, _NOTHING = "too late:", "has no open deletion, and no request to remove it"


class Outcome(StrEnum):
    CANCELLED = "cancelled"
    TOO_LATE = "too_late"
    NOTHING = "nothing_to_cancel"


class Cancelled(NamedTuple):
    """What became of one node."""

    node: str
    outcome: Outcome
    result: str
    deletion_id: int | None = None


def cancel_node(tx: Transaction, by: Signature, node: str) -> OperatorAction:
    (done,) = _cancel(tx, by, [node])
    if done.outcome is not Outcome.CANCELLED:
        raise EbbtideError(done.result)
    return record(tx, by, "cancel", done.result, target=node, deletion_id=done.deletion_id)


def cancel_set(tx: Transaction, by: Signature, nodes: Selection) -> OperatorAction:
    """Only the loop sees labels, so a selector is left open for it, unless a standing request has the same one."""
    same = list(filter(nodes.is_that_of, node_requests.standing(tx, FOR_SETS)))
    members = [member for each in same for member in node_requests.members_of(tx, each)]
    names = {*nodes.nodes, *(member.target for member in members if member.settled_at is None)}
    if nodes.group and not same:
        node_requests.require_group(tx, nodes.group)
    request = node_requests.open_request(tx, by, Action.CANCEL_SET, nodes.target)
    tx.session.flush()
    if same and not members:
        node_requests.withdraw(tx, by, same)
    if same or not nodes.selector:
        carry_out(tx, request, names | _in_group(tx, nodes.group), has_withdrawn=bool(same and not members))
    return request


def carry_out(tx: Transaction, request: OperatorAction, names: Collection[str], *, has_withdrawn: bool = False) -> None:
    """Settles a `cancel-set`, and records each node's outcome as a member. Idle nodes get one only if named."""
    by, are_named = Signature(request.actor, request.reason), bool(Selection.parse(request.target).nodes)
    done = [each for each in _cancel(tx, by, sorted(names)) if are_named or each.outcome is not Outcome.NOTHING]
    for each in done:
        member = record(tx, by, "cancel", each.result, target=each.node, deletion_id=each.deletion_id)
        member.parent_id = request.id
    counts = Counter(each.outcome for each in done)
    parts = ["the request is withdrawn"] if has_withdrawn else []
    parts += [f"{counts[outcome]:,} {outcome.replace('_', ' ')}" for outcome in Outcome if counts[outcome]]
    node_requests.settle(tx, request, ", ".join(parts) or "refused: no node of it is to be removed or replaced")
    request.ends_at = None


def outcome_of(member: OperatorAction) -> Outcome:
    if member.result.startswith(_TOO_LATE):
        return Outcome.TOO_LATE
    return Outcome.NOTHING if member.result.endswith(_NOTHING) else Outcome.CANCELLED


def _in_group(tx: Transaction, group: str) -> set[str]:
    if not group:
        return set()
    names = {node.name for node in known_nodes.load(tx, Mode.LIVE).values() if node.group == group}
    names |= {old.node_name for old in replacements.open_old_nodes(tx).values() if old.node_group == group}
    return names | {row.node_name for row in deletions.outlines(tx, group)}


def _cancel(tx: Transaction, by: Signature, names: Sequence[str]) -> list[Cancelled]:
    replacements.record_ends(tx, replacements.open_rows(tx))
    requests = defaultdict(list)
    for request in node_requests.standing(tx):
        requests[request.target].append(request)
    # The newest, since a node that was replaced under its name may have left one behind.
    rows = {row.node_name: row for row in deletions.open_rows(tx)}
    old_nodes = {old.node_name: old for old in replacements.open_old_nodes(tx).values()}
    done = [_cancel_one(tx, by, name, requests[name], rows.get(name), old_nodes.get(name)) for name in names]
    node_requests.withdraw(tx, by, [request for name in names for request in requests[name]])
    return done


def _cancel_one(
    tx: Transaction, by: Signature, name: str, requests: list[OperatorAction], row: Deletion | None, old: OldNode | None
) -> Cancelled:
    if row and row.state not in CANCELLABLE and row.state is not State.ROLLING_BACK:
        hint = "; see `ebbtide resolve`" if row.state is State.STUCK else ""
        why = f"{_TOO_LATE} deletion {row.id} of {name} is {row.state}, so the cloud may have been told{hint}"
        return Cancelled(name, Outcome.TOO_LATE, why, row.id)
    results = []
    if row and row.state in CANCELLABLE:
        deletions.cancel(tx, row, by.says("cancelled"), by.actor)
        results.append(f"deletion {row.id} is rolling back")
    else:
        if old:
            # A node that is still due would begin its next replacement at once.
            deletions.back_off(tx, old)
        if row:
            results.append(f"deletion {row.id} was already rolling back")
        elif requests:
            verb = "replace" if any(map(node_requests.replaces, requests)) else "remove"
            results.append(f"the request to {verb} it is withdrawn")
    if old:
        replacements.end_part(tx, old, ReplacementState.ABORTED, by.says("cancelled"), by.actor)
        results.append(f"it is taken out of replacement {old.replacement_id}")
    if not results:
        return Cancelled(name, Outcome.NOTHING, f"{name} {_NOTHING}")
    return Cancelled(name, Outcome.CANCELLED, ", and ".join(results), row.id if row else None)
