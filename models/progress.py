"""How far a replacement has come: its successors, and what each of its old nodes waits for."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import select

from ebbtide.providers.base import instance_key
from models import known_nodes, replacements
from models.database import Transaction
from models.report import Report
from models.states import Mode
from models.tables import Deletion, OldNode, Replacement, ScaleUp


@dataclass(frozen=True)
class Progress:
    row: Replacement
    # Both oldest first.
    scale_ups: Sequence[ScaleUp]
    deletions: Sequence[Deletion]
    # The last plan's codes and messages for the old nodes, by UID.
    reasons: Mapping[str, list[tuple[str, str]]]
    # The names of the cluster's nodes, by `instance_key`.
    names: Mapping[str, str]

    @property
    def ordered(self) -> int:
        """Without the successors that were given up."""
        return sum(len(self.successors(s)) if s.finished_at else s.delta - s.cleaned_up for s in self.scale_ups)

    @property
    def registered(self) -> list[str]:
        return [name for scale_up in self.scale_ups for name in self.successors(scale_up)]

    def successors(self, scale_up: ScaleUp) -> list[str]:
        """Those that have registered. One whose Node has gone since has its instance's ID for a name."""
        return [self.names.get(key, key) for key in scale_up.registered if key in scale_up.instances]

    def deletion_of(self, old: OldNode) -> Deletion | None:
        """The latest."""
        return next((row for row in reversed(self.deletions) if row.node_uid == old.node_uid), None)

    def since(self, old: OldNode) -> float:
        """When the node's present wait began."""
        deletion = self.deletion_of(old)
        if deletion and deletion.finished_at is None:
            return deletion.state_since
        if awaited := [row.created_at for row in self.scale_ups if row.finished_at is None]:
            return min(awaited)
        ends = (row.finished_at for row in (*self.scale_ups, deletion) if row)
        return max([self.row.created_at, *filter(None, ends)])


def read(tx: Transaction, rows: Sequence[Replacement], report: Report) -> list[Progress]:
    if not rows:
        return []
    ordered, deletions = replacements.scale_ups_of(tx, rows), defaultdict(list)
    query = select(Deletion).where(Deletion.replacement_id.in_([row.id for row in rows]))
    for deletion in sorted(tx.session.scalars(query), key=lambda each: each.id):
        deletions[deletion.replacement_id].append(deletion)
    reasons = {node.uid: node.reasons for node in report.nodes.values()}
    names = {instance_key(node.provider_id): node.name for node in known_nodes.load(tx, Mode.LIVE).values()}
    return [Progress(row, ordered[row.id], deletions[row.id], reasons, names) for row in rows]
