"""How far a set has come: a request for several nodes, a selector or a group."""

from dataclasses import dataclass

from models import node_requests
from models.database import Transaction
from models.node_requests import DONE, WITH_SELECTION, Selection, Stage
from models.tables import OperatorAction


@dataclass(frozen=True)
class Member:
    """An entry of a set's `nodes` in the JSON, with the same names."""

    node: str
    state: Stage
    result: str
    deletion: int | None


@dataclass(frozen=True)
class SetProgress:
    request: OperatorAction
    result: str
    is_over: bool
    # Empty until a loop has found the nodes of a selector or a group.
    members: list[Member]

    @property
    def title(self) -> str:
        return Selection.parse(self.request.target).title

    @property
    def has_failed(self) -> bool:
        return self.is_over and not (self.members and all(member.state in DONE for member in self.members))


def read(tx: Transaction, request: OperatorAction) -> SetProgress:
    members = []
    for row in node_requests.members_of(tx, request):
        result = node_requests.result_of(tx, row)
        members.append(Member(row.target, node_requests.stage_of(result), result, row.deletion_id))
    result = node_requests.result_of(tx, request)
    is_over = request.settled_at is not None or result != request.result
    if members:
        result = node_requests.summary(request, [member.state for member in members])
    return SetProgress(request, result, is_over, members)


def standing(tx: Transaction) -> list[SetProgress]:
    """With the cancels that wait for the loop, which have no members until they are settled."""
    return [read(tx, request) for request in node_requests.standing(tx, WITH_SELECTION)]
