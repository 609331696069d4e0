"""Tells each request about a node what has become of it, once the plan has been stored."""

from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import select

from ebbtide.planner.inputs import InFlight, NodeGroups
from ebbtide.planner.reasons import Code
from ebbtide.planner.results import Plan, Verdict
from models import deletions, node_requests, replacements
from models.database import Transaction
from models.node_requests import DONE, PATIENCE_SECONDS, Action, Stage
from models.states import ReplacementState, State
from models.tables import Deletion, OldNode, OperatorAction
from scheduler.reconcile.request_waits import MAXIMUMS, Outlook, outlook_of

MOST_SETBACKS = 3
# A deleted node can count against a maximum for a moment longer.
_LINGER_SECONDS = 60.0
# Renewing a set writes all its rows, so it is not done in every loop.
_RENEWAL_SECONDS = 60.0
_NAMES_A_QUERY = 5000
_NO_SUCH_NODE = f"{Stage.REFUSED}: there is no such node"


def planned_for(tx: Transaction, in_flight: InFlight) -> list[OperatorAction]:
    """The requests that the plan was made for, and that still stand."""
    return [
        request
        for request in node_requests.standing(tx)
        if request.target in (in_flight.to_replace if node_requests.replaces(request) else in_flight.forced)
    ]


def answer(tx: Transaction, requests: Sequence[OperatorAction], plan: Plan, groups: NodeGroups) -> bool:
    """Returns whether the next plan will differ."""
    if not requests:
        return False
    answers, sets = _Answers(tx, plan, groups, requests), defaultdict(list)
    for request in requests:
        if request.action == Action.REMOVE:
            answers.answer_removal(request)
        else:
            sets[request.parent_id or request.id].append(request)
    for members in sets.values():
        answers.follow(members)
    return any(member.settled_at is not None for members in sets.values() for member in members)


def _why(verdict: Verdict) -> str:
    return "; ".join(dict.fromkeys(reason.message for reason in verdict.reasons))


def _refusal(request: OperatorAction, verdict: Verdict) -> str:
    lacks_room = not node_requests.replaces(request) and outlook_of(verdict.reasons, may_buy=True) is Outlook.NO_ROOM
    return f"{Stage.REFUSED}: {_why(verdict)}" + ("; to add a node first, give --replace" if lacks_room else "")


class _Answers:
    def __init__(self, tx: Transaction, plan: Plan, groups: NodeGroups, requests: Sequence[OperatorAction]) -> None:
        self._tx, self._verdicts = tx, {verdict.node.name: verdict for verdict in plan.verdicts}
        self._deletions = {row.node_uid: row for row in deletions.outlines(tx)}
        self._old_nodes = replacements.open_old_nodes(tx)
        self._has_unreadable_group = any(group.unreadable for group in groups.by_id.values())
        # The groups that will have a node fewer, once the work in flight has ended.
        self._shrinking = {row.node_group for row in self._deletions.values() if row.state is not State.STUCK}
        self._shrinking |= {old.node_group for old in self._old_nodes.values()}
        self._shrinking |= {verdict.group for each in plan.replacements for verdict in each.old_nodes}
        self._setbacks = _setbacks(tx, [request for request in requests if request.action != Action.REMOVE])

    def answer_removal(self, request: OperatorAction) -> None:
        tx, verdict = self._tx, self._verdicts.get(request.target)
        if verdict is None:
            node_requests.settle(tx, request, _NO_SUCH_NODE)
        elif row := self._deletions.get(verdict.node.uid):
            request.deletion_id = row.id
            node_requests.settle(tx, request, f"deletion {row.id}")
        elif verdict.unneeded:
            request.result = f"{Stage.WAITING}: {_why(verdict)}"
        else:
            node_requests.settle(tx, request, _refusal(request, verdict))

    def follow(self, requests: list[OperatorAction]) -> None:
        """For the standing members of one set, or for a request that is in none."""
        tx, idle = self._tx, dict[OperatorAction, Verdict]()
        parent = tx.session.get(OperatorAction, requests[0].parent_id) if requests[0].parent_id else None
        for request in requests:
            if verdict := self._follow_node(request):
                idle[request] = verdict
        members = node_requests.members_of(tx, parent) if parent else requests
        gone_at = max((m.settled_at or 0 for m in members if node_requests.stage_of(m.result) in DONE), default=0.0)
        is_under_way = any(request.settled_at is None and request not in idle for request in requests)
        self._give_up(idle, gone_at)
        is_queued = self._judge(idle, is_under_way=is_under_way, gone_at=gone_at)
        if (is_under_way or is_queued or gone_at == tx.now) and not tx.installation.paused:
            for request in [*requests, parent] if parent else requests:
                # One that is overdue stands only for its open deletion.
                if 0 <= (request.ends_at or 0) - tx.now < PATIENCE_SECONDS - _RENEWAL_SECONDS:
                    request.ends_at = tx.now + PATIENCE_SECONDS

    def _follow_node(self, request: OperatorAction) -> Verdict | None:
        """Answers a request whose node is on its way out or has gone. For any other, returns the node's verdict."""
        tx, verdict = self._tx, self._verdicts.get(request.target)
        if verdict and node_requests.is_about(request, verdict.node.uid):
            request.node_uid = verdict.node.uid
        else:
            verdict = None
        if request.node_uid is None:
            node_requests.settle(tx, request, _NO_SUCH_NODE)
            return None
        if row := self._deletions.get(request.node_uid):
            request.deletion_id = row.id
        last = tx.session.get(Deletion, request.deletion_id) if request.deletion_id and not row else None
        if row and row.state is State.STUCK:
            node_requests.settle(tx, request, f"{Stage.REFUSED}: deletion {row.id} is stuck; see `ebbtide resolve`")
        elif row and row.state is State.ROLLING_BACK:
            request.result = f"{Stage.WAITING}: deletion {row.id} is rolling back"
        elif row:
            request.result = f"{Stage.DELETING if row.state is State.DELETING else Stage.DRAINING}: deletion {row.id}"
        elif last and last.state is State.DELETED:
            is_replaced = node_requests.replaces(request) and last.replacement_id
            node_requests.settle(tx, request, f"{Stage.REPLACED if is_replaced else Stage.REMOVED}: deletion {last.id}")
        elif verdict is None:
            node_requests.settle(tx, request, f"{Stage.GONE}: somebody else removed it")
        elif (old := self._old_nodes.get(request.node_uid)) and len(self._setbacks[request.id]) < MOST_SETBACKS:
            parts = f"{Stage.PROVISIONING}: replacement {old.replacement_id}", _why(verdict)
            request.result = "; ".join(filter(None, parts))
        else:
            return verdict
        return None

    def _give_up(self, idle: dict[OperatorAction, Verdict], gone_at: float) -> None:
        """Refuses the nodes that keep failing. If none has gone meanwhile, the others would only fail in turn."""
        hopeless = None
        for request in [each for each in idle if len(self._setbacks[each.id]) >= MOST_SETBACKS]:
            (first_at, _), *_, (_, why) = self._setbacks[request.id]
            failed = f"failed {MOST_SETBACKS} times, the last time because {why}"
            node_requests.settle(self._tx, request, f"{Stage.REFUSED}: it {failed}")
            del idle[request]
            if gone_at < first_at:
                hopeless = f"{Stage.REFUSED}: the request has stopped, since {request.target} {failed}"
        while hopeless and idle:
            node_requests.settle(self._tx, idle.popitem()[0], hopeless)

    def _judge(self, idle: dict[OperatorAction, Verdict], *, is_under_way: bool, gone_at: float) -> bool:
        """Refuses the nodes that need a person. Returns whether any of the others only waits for its turn."""
        outlooks = {request: self._outlook(request, verdict, gone_at) for request, verdict in idle.items()}
        # A node that is refused stays, and so has room for the pods of the others in the next plan.
        may_gain_room = is_under_way or bool({Outlook.BLOCKED, Outlook.QUEUED} & set(outlooks.values()))
        for request, outlook in outlooks.items():
            if outlook is Outlook.BLOCKED or (outlook is Outlook.NO_ROOM and not may_gain_room):
                node_requests.settle(self._tx, request, _refusal(request, idle[request]))
            else:
                request.result = f"{Stage.WAITING}: {_why(idle[request]) or 'it starts with the next plan'}"
        return Outlook.QUEUED in outlooks.values()

    def _outlook(self, request: OperatorAction, verdict: Verdict, gone_at: float) -> Outlook:
        if not verdict.group and self._has_unreadable_group:
            return Outlook.PASSING
        outlook = outlook_of(verdict.reasons, may_buy=node_requests.replaces(request))
        if outlook is Outlook.NO_ROOM and (maximums := MAXIMUMS & {reason.code for reason in verdict.reasons}):
            if verdict.group in self._shrinking or (self._shrinking and Code.CLUSTER_MAXIMUM in maximums):
                return Outlook.QUEUED
            if self._tx.now < gone_at + _LINGER_SECONDS:
                return Outlook.PASSING
        return outlook


def _setbacks(tx: Transaction, requests: Sequence[OperatorAction]) -> dict[int, list[tuple[float, str]]]:
    """By the request's ID, oldest first: when a replacement or a deletion of its node came to nothing, and why."""
    by_uid: dict[str | None, list[tuple[float, str]]] = defaultdict(list)
    names = sorted({request.target for request in requests})
    for start in range(0, len(names), _NAMES_A_QUERY):
        chunk = names[start : start + _NAMES_A_QUERY]
        drains = select(Deletion.node_uid, Deletion.finished_at, Deletion.outcome, Deletion.state, Deletion.dry_run)
        for uid, at, why, state, is_dry in tx.session.execute(drains.where(Deletion.node_name.in_(chunk))):
            if state in (State.ABORTED, State.FAILED) and not is_dry:
                by_uid[uid].append((at or 0.0, why))
        for old in tx.session.scalars(select(OldNode).where(OldNode.node_name.in_(chunk))):
            if old.ended_as in (ReplacementState.ABORTED, ReplacementState.FAILED) and not old.replacement.dry_run:
                by_uid[old.node_uid].append((old.finished_at or 0.0, old.outcome))
    return {each.id: sorted(found for found in by_uid[each.node_uid] if found[0] > each.at) for each in requests}
