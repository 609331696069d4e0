"""The least that makes a loop fence off older releases."""

from models.states import ReplacementState
from models.tables import OldNode, Replacement


def open_replacement(tx, node):
    """The node's group is its first letter."""
    why = {"reason": "expired", "detail": "it is old"}
    old = OldNode(node_uid=f"uid-{node}", node_name=node, node_group=node[0], **why)
    tx.session.add(row := Replacement(state=ReplacementState.PROVISIONING, created_at=tx.now, old_nodes=[old], **why))
    return row
