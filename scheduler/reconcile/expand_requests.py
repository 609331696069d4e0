"""Finds the nodes that a selector or a group means. It does so once, since their successors would match too."""

from collections.abc import Sequence

from ebbtide.cluster.objects import Node
from ebbtide.cluster.selector_syntax import BadSelector, parse_selector
from ebbtide.cluster.selectors import matches
from ebbtide.errors import EbbtideError
from ebbtide.planner.inputs import NodeGroups
from models import cancelling, node_requests
from models.database import Transaction
from models.node_requests import WITH_SELECTION, Action, Selection, Stage


def expand(tx: Transaction, nodes: Sequence[Node], groups: NodeGroups) -> bool:
    """Returns whether the next plan will differ. Requests are taken in order, so a cancel spares later ones."""
    changed = False
    for request in node_requests.standing(tx, WITH_SELECTION):
        if node_requests.members_of(tx, request):
            continue
        selection = Selection.parse(request.target)
        if (group := groups.by_id.get(selection.group)) and group.unreadable:
            request.result = f"{Stage.WAITING}: node group {group.id} can't be read: {group.unreadable}"
            continue
        try:
            found = _nodes_of(selection, nodes, groups)
        except EbbtideError as error:
            node_requests.settle(tx, request, f"{Stage.REFUSED}: {error}")
            continue
        if request.action == Action.CANCEL_SET:
            later = {each.target for each in node_requests.standing(tx) if (each.parent_id or each.id) > request.id}
            cancelling.carry_out(tx, request, {node.name for node in found} - later)
        else:
            node_requests.add_members(tx, request, {node.name: node.uid for node in found})
        changed = True
    return changed


def _nodes_of(selection: Selection, nodes: Sequence[Node], groups: NodeGroups) -> list[Node]:
    if selection.group:
        if selection.group not in groups.by_id:
            raise EbbtideError(f"there is no node group {selection.group}")
        found = [node for node in nodes if groups.group_of.get(node.name) == selection.group]
    elif selector := parse_selector(selection.selector):
        found = [node for node in nodes if matches(selector, node.labels)]
    else:
        raise BadSelector("an empty selector would mean every node")
    if not found:
        raise EbbtideError("the group has no nodes" if selection.group else "no node matches the selector")
    return found
