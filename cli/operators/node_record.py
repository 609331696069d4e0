"""What an installation's database adds to `ebbtide explain`: a node's timers, and its past attempts."""

from dataclasses import dataclass

from cli.operators import views
from cli.operators.stored_loop import StoredLoop
from cli.operators.times import exact, span
from cli.output import Screen
from ebbtide.cluster.objects import Node
from models import replacements, timeline
from models.database import Transaction
from models.report import NodeReport, Report
from models.states import CANCELLABLE
from models.tables import Deletion, OldNode


@dataclass(frozen=True)
class NodeRecord:
    now: float
    planned_at: float | None
    # What the loop last made of the node, by its own flags and groups.
    report: NodeReport | None
    # What started the scale-down cooldown, and when it ends.
    cooldown: tuple[str, float] | None
    attempts: list[Deletion]
    # Its part in an open replacement.
    part: OldNode | None

    @property
    def steering(self) -> str:
        """What an operator can do about ebbtide's own deletion of the node. Empty if none is under way."""
        for row in self.attempts:
            if row.finished_at is None and not row.dry_run:
                keep = f"`ebbtide cancel {row.node_name}` keeps the node. " if row.state in CANCELLABLE else ""
                return f"{keep}`ebbtide show {row.id}` says what its deletion waits for."
        return ""

    def as_json(self) -> dict[str, object]:
        report = self.report
        return {
            "planned_at": exact(self.planned_at),
            "unneeded_since": exact(report.unneeded_since if report else None),
            "cooldown_until": exact(self.cooldown[1] if self.cooldown else None),
            "next_opening": exact(report.window_opens if report else None),
            "reasons": [{"code": code, "message": message} for code, message in (report.reasons if report else [])],
            "attempts": [views.deletion_json(row) for row in self.attempts],
            "due": (report.due or None) if report else None,
            "node_replacement": self.part.replacement_id if self.part else None,
        }

    def show(self, screen: Screen) -> None:
        if (report := self.report) and self.planned_at:
            screen.heading(f"What the installation's loop found, {span(self.now - self.planned_at)} ago")
            since = report.unneeded_since
            rows = [("Unneeded", "no" if since is None else f"for {span(self.now - since)}")]
            if report.due:
                rows = [("Due", f"{report.due}: {report.why_due}")]
            elif self.cooldown:
                rows.append(("Cooldown", f"{span(self.cooldown[1] - self.now)} left, after {self.cooldown[0]}"))
            if self.part:
                rows.append(("Under way", f"see `ebbtide show replacement/{self.part.replacement_id}`"))
            screen.table([], [*rows, *report.reasons], indent=2)
        views.show_attempts(screen, "Attempts to remove it", self.attempts)


def read(tx: Transaction, loop: StoredLoop | None, node: Node) -> NodeRecord | None:
    """By UID, since the name may have been an earlier node's."""
    attempts = [row for row in timeline.attempts(tx, node.name) if row.node_uid == node.uid]
    part = replacements.open_old_nodes(tx).get(node.uid)
    report = loop.report if loop and loop.report else Report()
    seen = report.nodes.get(node.name)
    if loop is None or seen is None or seen.uid != node.uid:
        return NodeRecord(tx.now, None, None, None, attempts, part) if attempts or part else None
    cooldown = report.cooldowns.get(seen.group) or report.cooldowns.get("")
    running = cooldown if cooldown and cooldown[1] > tx.now else None
    return NodeRecord(tx.now, loop.row.planned_at, seen, running, attempts, part)
