"""Compares the marks on the nodes with those that the plan and the open deletions explain, and orders the changes."""

import dataclasses
from collections.abc import Iterator

from sqlalchemy import select

from ebbtide.cluster import keys, marks
from ebbtide.cluster.marks import Mark
from ebbtide.cluster.objects import Node
from ebbtide.planner.model import Fleet, Plan, Verdict
from ebbtide.settings import Settings
from models import deletions
from models.database import Transaction
from models.states import REOPENING, MarkAction, State
from models.tables import MarkChange
from workers import messages

_TAINTS = (Mark.HARD_TAINT, Mark.SOFT_TAINT)


def has_foreign_taint(node: Node) -> bool:
    return bool(node.taints) and any(marks.carries(node, mark) and mark not in marks.claimed(node) for mark in _TAINTS)


def order(
    tx: Transaction, plan: Plan, fleet: Fleet, settings: Settings, inherited: set[str], reopen_after: float
) -> None:
    """`inherited` holds the UIDs of the nodes whose taints the previous holder of the Lease left.

    A node is reopened only after `reopen_after`: a call that no row remembers may still be on its way.
    """
    if tx.installation.paused:
        # No node will go, so none should repel pods.
        settings = dataclasses.replace(settings, max_bulk_soft_taint_count=0)
    rows_open = deletions.outlines(tx)
    departing = {row.node_uid for row in rows_open}
    moving = any(row.needs_drain and row.state in (State.PLANNED, State.DRAINING) for row in rows_open)
    staying = [verdict for verdict in plan.verdicts if verdict.node.uid not in departing]
    wanted = {
        verdict.node.uid: (verdict, action, False) for verdict, action in _lifts(staying, fleet, settings, inherited)
    }
    for verdict, urgent in _soft_taints(staying, plan, settings, moving=moving):
        wanted.setdefault(verdict.node.uid, (verdict, MarkAction.SOFT_TAINT, urgent))
    for row in tx.session.scalars(select(MarkChange)).all():
        if row.node_uid in wanted and wanted[row.node_uid][1] is row.action:
            row.urgent |= wanted.pop(row.node_uid)[2]
        else:
            tx.session.delete(row)
    tx.session.flush()
    rows = [
        MarkChange(
            node_name=verdict.node.name,
            node_uid=uid,
            node_group=fleet.group_of.get(verdict.node.name, ""),
            action=action,
            urgent=urgent,
            created_at=tx.now,
            next_step_at=tx.now + (reopen_after if action in REOPENING else 0),
        )
        for uid, (verdict, action, urgent) in wanted.items()
    ]
    tx.session.add_all(rows)
    messages.enqueue(tx, rows)


def _lifts(
    verdicts: list[Verdict], fleet: Fleet, settings: Settings, inherited: set[str]
) -> Iterator[tuple[Verdict, MarkAction]]:
    for verdict in verdicts:
        node = verdict.node
        if keys.OWN_MARKS not in node.annotations and node.uid not in inherited:
            continue
        is_running = node.name in fleet.group_of and node.name not in fleet.dying
        if node.uid in inherited and is_running:
            yield verdict, MarkAction.TAKE_OVER
        elif marks.claimed(node) & marks.CLOSING:
            if is_running:
                yield verdict, MarkAction.REOPEN
        elif Mark.SOFT_TAINT in marks.claimed(node) and not (verdict.unneeded and settings.max_bulk_soft_taint_count):
            yield verdict, MarkAction.LIFT_SOFT_TAINT


def _soft_taints(
    verdicts: list[Verdict], plan: Plan, settings: Settings, *, moving: bool
) -> Iterator[tuple[Verdict, bool]]:
    """Once pods are to move, every node that the plan would empty must repel them before they do."""
    if not (allowance := settings.max_bulk_soft_taint_count):
        return
    waiting = {verdict.node.uid for verdict in plan.waiting}
    for verdict in verdicts:
        if not verdict.unneeded or marks.carries(verdict.node, Mark.SOFT_TAINT):
            continue
        if moving or verdict.node.uid in waiting:
            yield verdict, True
        elif allowance:
            allowance -= 1
            yield verdict, False
