"""Finds the drains that a budget's refill lets go on."""

from sqlalchemy import select

from models.database import Transaction
from models.states import EvictionState, State
from models.tables import Deletion, Eviction

# A namespace and a name.
Budget = tuple[str, str]

IS_DRAINING = (Deletion.finished_at.is_(None), Deletion.state == State.DRAINING)
_UNSETTLED = (
    select(Eviction.id, Eviction.state, Eviction.node_name, Eviction.namespace, Eviction.budget, Deletion.claimed)
    .join(Deletion, Deletion.id == Eviction.deletion_id)
    .where(*IS_DRAINING, Eviction.state.in_([EvictionState.REFUSED, EvictionState.REQUESTED]))
)


class Refills:
    def __init__(self) -> None:
        # A step records its answers together, so a refusal can come to light after the refill that ends it.
        # By the ID of each eviction that is being sent: the budgets that have refilled meanwhile.
        self.unanswered: dict[int, set[Budget]] = {}

    def take(self, tx: Transaction, refilled: set[Budget]) -> set[str]:
        """The nodes to try again. Call it again for as long as any eviction is `unanswered`."""
        if not refilled and not self.unanswered:
            return set()
        nodes, unanswered = set(), {}
        for row in tx.session.execute(_UNSETTLED):
            budgets = {budget for budget in refilled if budget[0] == row.namespace} | self.unanswered.get(row.id, set())
            if row.state is EvictionState.REFUSED:
                if (row.namespace, row.budget) in budgets:
                    nodes.add(row.node_name)
            elif budgets and row.claimed:
                unanswered[row.id] = budgets
        self.unanswered = unanswered
        return nodes
