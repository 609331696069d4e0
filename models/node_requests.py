"""Operators' requests to remove or replace nodes: how they are made, how long they stand, and how they end.

A plain `remove NODE` ends when its deletion begins. Any other request about a node follows it until it has gone. A
*set* is a request for several nodes, a selector or a group, and has one such request for each node as its *members*.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

from sqlalchemy import select

from ebbtide.cluster.objects import Node
from ebbtide.cluster.selector_syntax import parse_selector
from ebbtide.errors import EbbtideError
from ebbtide.name_lists import few
from models import deletions
from models.actions import Signature, record
from models.database import Transaction
from models.states import State
from models.tables import Deletion, NodeGroup, OperatorAction

PATIENCE_SECONDS = 3600.0


class Action(StrEnum):
    """Stored as `action`. A loop of the first release reads only the first, and so can't take the others for it."""

    REMOVE = "remove"
    REMOVE_MEMBER = "remove-member"
    REPLACE = "replace"
    REMOVE_SET = "remove-set"
    REPLACE_SET = "replace-set"
    CANCEL_SET = "cancel-set"


FOR_NODES = (Action.REMOVE, Action.REMOVE_MEMBER, Action.REPLACE)
FOR_SETS = (Action.REMOVE_SET, Action.REPLACE_SET)
# Their `target` is a `Selection`.
WITH_SELECTION = (*FOR_SETS, Action.CANCEL_SET)


class Stage(StrEnum):
    """How far a node's request has come. It is stored as the first word of `result`."""

    UNANSWERED = "unanswered"
    WAITING = "waiting"
    PROVISIONING = "provisioning"
    DRAINING = "draining"
    DELETING = "deleting"
    REPLACED = "replaced"
    REMOVED = "removed"
    # Somebody else removed the node.
    GONE = "gone"
    REFUSED = "refused"
    WITHDRAWN = "withdrawn"
    EXPIRED = "expired"


DONE = (Stage.REPLACED, Stage.REMOVED, Stage.GONE)
GIVEN_UP = (Stage.REFUSED, Stage.WITHDRAWN, Stage.EXPIRED)


@dataclass(frozen=True)
class Selection:
    """Which nodes an operator means. Exactly one field is set."""

    nodes: tuple[str, ...] = ()
    selector: str = ""
    group: str = ""

    @property
    def target(self) -> str:
        """As it is stored. No node's name has a space, so it can't be taken for one."""
        if self.nodes:
            return f"nodes {', '.join(sorted(self.nodes))}"
        return f"selector {self.selector}" if self.selector else f"group {self.group}"

    @property
    def title(self) -> str:
        """For people: the target, without a long list of names."""
        if len(self.nodes) == 1:
            return f"node {self.nodes[0]}"
        return f"nodes {few(sorted(self.nodes), 5)}" if self.nodes else self.target

    @classmethod
    def parse(cls, target: str) -> "Selection":
        kind, _, text = target.partition(" ")
        if kind == "nodes":
            return cls(nodes=tuple(text.split(", ")))
        return cls(selector=text) if kind == "selector" else cls(group=text)

    def is_that_of(self, request: OperatorAction) -> bool:
        if self.selector and (other := Selection.parse(request.target).selector):
            return set(parse_selector(self.selector)) == set(parse_selector(other))
        return self.target == request.target


def replaces(request: OperatorAction) -> bool:
    return request.action in (Action.REPLACE, Action.REPLACE_SET)


def verb_of(request: OperatorAction) -> str:
    return request.action.partition("-")[0]


def is_about(request: OperatorAction, uid: str) -> bool:
    """For the node that has the request's name now. A request has no UID until a loop has seen its node."""
    return request.node_uid in (None, uid)


def by_node(requests: Iterable[OperatorAction], nodes: Iterable[Node]) -> dict[str, OperatorAction]:
    """By name: the latest request about each of these nodes that has one."""
    uids = {node.name: node.uid for node in nodes}
    return {each.target: each for each in requests if each.target in uids and is_about(each, uids[each.target])}


def stage_of(result: str) -> Stage:
    return Stage(re.split(r"\W", result, maxsplit=1)[0] or Stage.UNANSWERED)


def standing(tx: Transaction, kinds: Sequence[Action] = FOR_NODES) -> list[OperatorAction]:
    """Oldest first."""
    return [request for request in _unsettled(tx, kinds) if not expiry_of(tx, request)]


def members_of(tx: Transaction, request: OperatorAction) -> list[OperatorAction]:
    found = tx.session.scalars(select(OperatorAction).where(OperatorAction.parent_id == request.id))
    return sorted(found, key=lambda member: member.id)


def expiry_of(tx: Transaction, request: OperatorAction) -> str:
    """The result of a request that has run out, before anything has recorded that. Else empty."""
    if request.settled_at is not None or tx.now <= (request.ends_at or request.at + PATIENCE_SECONDS):
        return ""
    if request.action == Action.REMOVE:
        return f"expired after an hour, {request.result or 'unanswered'}"
    # A deletion outlasts its request anyway, so the request stays to tell how it ended.
    deletion = tx.session.get(Deletion, request.deletion_id) if request.deletion_id else None
    if deletion and deletion.state not in (State.ABORTED, State.FAILED):
        return ""
    members = members_of(tx, request) if request.action in FOR_SETS else []
    if any(member.settled_at is None and not expiry_of(tx, member) for member in members):
        return ""
    return f"expired after an hour without progress, {request.result or 'unanswered'}"


def result_of(tx: Transaction, request: OperatorAction) -> str:
    return expiry_of(tx, request) or request.result


def request_removal(tx: Transaction, by: Signature, node: str) -> OperatorAction:
    """Only the loop sees the cluster, so it is the loop that starts the deletion or says why it won't."""
    if row := next((row for row in reversed(deletions.outlines(tx)) if row.node_name == node), None):
        raise EbbtideError(f"{node} already has an open deletion, {row.id}, which is {row.state}")
    if earlier := next((request for request in standing(tx) if request.target == node), None):
        raise _clash(earlier)
    request = record(tx, by, Action.REMOVE, "", target=node)
    request.settled_at = None
    return request


def request_replacement(tx: Transaction, by: Signature, node: str) -> OperatorAction:
    """Returns the request that stands already, if there is one."""
    earlier = [request for request in standing(tx) if request.target == node]
    if same := next(filter(replaces, earlier), None):
        return same
    if earlier:
        raise _clash(earlier[0])
    return open_request(tx, by, Action.REPLACE, node)


def request_set(tx: Transaction, by: Signature, nodes: Selection, *, replace: bool) -> tuple[OperatorAction, bool]:
    """Also returns whether the request is new. The members of a selector or a group are left for the loop to add."""
    if earlier := next(filter(nodes.is_that_of, standing(tx, FOR_SETS)), None):
        if replaces(earlier) != replace:
            raise _clash(earlier)
        return earlier, False
    if nodes.group:
        require_group(tx, nodes.group)
    request = open_request(tx, by, Action.REPLACE_SET if replace else Action.REMOVE_SET, nodes.target)
    tx.session.flush()
    if nodes.nodes:
        add_members(tx, request, dict.fromkeys(nodes.nodes))
    return request, True


def require_group(tx: Transaction, group: str) -> None:
    """Before the first loop, any name may be right."""
    known = sorted(tx.session.scalars(select(NodeGroup.id)))
    if known and group not in known:
        raise EbbtideError(f"there is no node group {group}; the loop has seen {few(known, 10)}")


def open_request(tx: Transaction, by: Signature, action: Action, target: str) -> OperatorAction:
    request = record(tx, by, action, "", target=target)
    request.settled_at, request.ends_at = None, tx.now + PATIENCE_SECONDS
    return request


def add_members(tx: Transaction, request: OperatorAction, uids: dict[str, str | None]) -> None:
    """`uids` is by node name."""
    by = Signature(request.actor, request.reason)
    action = Action.REPLACE if replaces(request) else Action.REMOVE_MEMBER
    request.ends_at = tx.now + PATIENCE_SECONDS
    for name in sorted(uids):
        member = open_request(tx, by, action, name)
        member.parent_id, member.node_uid = request.id, uids[name]


def settle(tx: Transaction, request: OperatorAction, result: str) -> None:
    request.settled_at, request.result = tx.now, result


def expire(tx: Transaction) -> None:
    """A request that waited out a pause or an outage must not remove a node days later."""
    for request in _unsettled(tx, list(Action)):
        if result := expiry_of(tx, request):
            settle(tx, request, result)


def withdraw(tx: Transaction, by: Signature, requests: Iterable[OperatorAction]) -> None:
    """For requests about nodes, and sets that have no members yet. Any other set ends with its last member."""
    for request in requests:
        deletion = tx.session.get(Deletion, request.deletion_id) if request.deletion_id else None
        is_late = deletion and deletion.state in (State.DELETING, State.STUCK, State.DELETED)
        late = f"; too late for deletion {request.deletion_id}" if is_late else ""
        settle(tx, request, by.says(Stage.WITHDRAWN) + late)
    sum_up_sets(tx)


def withdraw_all(tx: Transaction, by: Signature) -> None:
    unexpanded = [request for request in standing(tx, FOR_SETS) if not members_of(tx, request)]
    withdraw(tx, by, [*standing(tx), *unexpanded])


def sum_up_sets(tx: Transaction) -> None:
    for request in _unsettled(tx, FOR_SETS):
        if members := members_of(tx, request):
            request.result = summary(request, [stage_of(result_of(tx, member)) for member in members])
            if all(member.settled_at is not None for member in members):
                request.settled_at = tx.now


def summary(request: OperatorAction, stages: Sequence[Stage]) -> str:
    """Such as "3 of 12 replaced, 1 refused"."""
    counts, aim = Counter(stages), Stage.REPLACED if replaces(request) else Stage.REMOVED
    others = (f"{counts[stage]:,} {stage}" for stage in (*DONE, *GIVEN_UP) if stage is not aim and counts[stage])
    return ", ".join([f"{counts[aim]:,} of {len(stages):,} {aim}", *others])


def _unsettled(tx: Transaction, kinds: Sequence[Action]) -> list[OperatorAction]:
    query = select(OperatorAction).where(OperatorAction.settled_at.is_(None), OperatorAction.action.in_(kinds))
    return sorted(tx.session.scalars(query), key=lambda request: request.id)


def _clash(earlier: OperatorAction) -> EbbtideError:
    return EbbtideError(
        f"{earlier.actor} has already asked to {verb_of(earlier)} {earlier.target}; `ebbtide cancel` withdraws that"
    )
