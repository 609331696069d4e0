"""Records what a plan would do. A row stays open while plans keep wanting it, so a still cluster adds none."""

from sqlalchemy import select

from ebbtide.planner.model import Fleet, Plan
from ebbtide.settings import Settings
from models import deletions, scale_ups
from models.database import Transaction
from models.states import GrowthState, State
from models.tables import Eviction
from scheduler import storing


def record(tx: Transaction, plan: Plan, fleet: Fleet, settings: Settings) -> None:
    _record_deletions(tx, plan)
    _record_increases(tx, plan)
    for shed in plan.sheds:
        if not tx.session.scalar(select(Eviction.id).where(Eviction.pod_uid == shed.pod.uid, Eviction.dry_run)):
            storing.begin_shed(tx, shed, fleet, settings)


def end(tx: Transaction) -> None:
    """Closes the rows that a dry run left open."""
    for deletion in deletions.open_rows(tx, dry_run=True):
        deletions.move(tx, deletion, State.ABORTED, "the dry run ended")
    for increase in scale_ups.open_rows(tx, dry_run=True):
        scale_ups.move(tx, increase, GrowthState.ABORTED, "the dry run ended")


def _record_deletions(tx: Transaction, plan: Plan) -> None:
    verdicts = {verdict.node.uid: verdict for verdict in plan.verdicts}
    # No slot ever frees in a dry run, so those that wait for one are recorded too.
    due = {verdict.node.uid: verdict for verdict in (*plan.start, *plan.waiting)}
    for row in deletions.open_rows(tx, dry_run=True):
        due.pop(row.node_uid, None)
        if (verdict := verdicts.get(row.node_uid)) is None:
            deletions.move(tx, row, State.VANISHED, "somebody else removed the node")
        elif not verdict.unneeded:
            deletions.move(tx, row, State.ABORTED, "; ".join(reason.message for reason in verdict.reasons))
    for verdict in due.values():
        storing.begin_deletion(tx, verdict, dry_run=True)


def _record_increases(tx: Transaction, plan: Plan) -> None:
    wanted = {increase.group: increase for increase in plan.increases}
    rows = scale_ups.open_rows(tx, dry_run=True)
    # Groups that tie are chosen at random, and a new draw is no new plan.
    if sorted(row.delta for row in rows) == sorted(increase.delta for increase in wanted.values()):
        return
    for row in rows:
        if (increase := wanted.get(row.node_group)) and increase.delta == row.delta:
            del wanted[row.node_group]
        else:
            scale_ups.move(tx, row, GrowthState.ABORTED, "no longer wanted")
    for increase in wanted.values():
        scale_ups.begin(tx, increase, dry_run=True)
