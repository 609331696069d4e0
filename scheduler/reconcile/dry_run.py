"""Records what a plan would do. A row stays open while plans keep wanting it, so an unchanged cluster adds none."""

from sqlalchemy import select

from ebbtide.planner.inputs import NodeGroups
from ebbtide.planner.results import Plan
from ebbtide.settings import Settings
from models import deletions, scale_ups
from models.database import Transaction
from models.states import ScaleUpState, State
from models.tables import Eviction
from scheduler.reconcile import store_plan


def record(tx: Transaction, plan: Plan, groups: NodeGroups, settings: Settings) -> None:
    _record_deletions(tx, plan)
    _record_scale_ups(tx, plan)
    for eviction in plan.rebalance_evictions:
        if not tx.session.scalar(select(Eviction.id).where(Eviction.pod_uid == eviction.pod.uid, Eviction.dry_run)):
            store_plan.begin_eviction(tx, eviction, groups, settings)


def end(tx: Transaction) -> None:
    """Closes the rows that a dry run left open."""
    for deletion in deletions.open_rows(tx, dry_run=True):
        deletions.move(tx, deletion, State.ABORTED, "the dry run ended")
    for scale_up in scale_ups.open_rows(tx, dry_run=True):
        scale_ups.move(tx, scale_up, ScaleUpState.ABORTED, "the dry run ended")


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
        store_plan.begin_deletion(tx, verdict, dry_run=True)


def _record_scale_ups(tx: Transaction, plan: Plan) -> None:
    wanted = {scale_up.group: scale_up for scale_up in plan.scale_ups}
    rows = scale_ups.open_rows(tx, dry_run=True)
    # Groups that tie are chosen at random, and a new draw is no new plan.
    if sorted(row.delta for row in rows) == sorted(scale_up.delta for scale_up in wanted.values()):
        return
    for row in rows:
        if (scale_up := wanted.get(row.node_group)) and scale_up.delta == row.delta:
            del wanted[row.node_group]
        else:
            scale_ups.move(tx, row, ScaleUpState.ABORTED, "no longer wanted")
    for scale_up in wanted.values():
        scale_ups.begin(tx, scale_up, dry_run=True)
