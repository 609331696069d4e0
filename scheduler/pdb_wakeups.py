"""Finds the drains that can go on because a PDB allows more disruptions."""

from sqlalchemy import select

from models.database import Transaction
from models.states import EvictionState, State
from models.tables import Deletion, Eviction

# A namespace and a name.
PdbKey = tuple[str, str]

IS_DRAINING = (Deletion.finished_at.is_(None), Deletion.state == State.DRAINING)
_UNSETTLED = (
    select(Eviction.id, Eviction.state, Eviction.node_name, Eviction.namespace, Eviction.pdb, Deletion.claimed)
    .join(Deletion, Deletion.id == Eviction.deletion_id)
    .where(*IS_DRAINING, Eviction.state.in_([EvictionState.REFUSED, EvictionState.REQUESTED]))
)


class PdbWakeups:
    def __init__(self) -> None:
        # A step records its answers together, so a refusal may be stored only after its PDB has recovered.
        # By the ID of each eviction that is being sent: the PDBs that have recovered meanwhile.
        self.unanswered: dict[int, set[PdbKey]] = {}

    def take(self, tx: Transaction, recovered: set[PdbKey]) -> set[str]:
        """The nodes to try again. Call it again for as long as any eviction is `unanswered`."""
        if not recovered and not self.unanswered:
            return set()
        nodes, unanswered = set(), {}
        for row in tx.session.execute(_UNSETTLED):
            pdbs = {pdb for pdb in recovered if pdb[0] == row.namespace} | self.unanswered.get(row.id, set())
            if row.state is EvictionState.REFUSED:
                if (row.namespace, row.pdb) in pdbs:
                    nodes.add(row.node_name)
            elif pdbs and row.claimed:
                unanswered[row.id] = pdbs
        self.unanswered = unanswered
        return nodes
