"""Compares the marks on the nodes with those that the plan and the open deletions explain, and stores the changes."""

import dataclasses
from collections.abc import Iterator

from sqlalchemy import select

from ebbtide.cluster import keys, marks
from ebbtide.cluster.marks import Mark
from ebbtide.cluster.objects import Node
from ebbtide.planner.inputs import NodeGroups
from ebbtide.planner.results import Plan, Verdict
from ebbtide.settings import Settings
from models import deletions
from models.database import Transaction
from models.states import UNTAINTING, MarkAction
from models.tables import MarkChange
from workers.engine import dispatch

_TAINTS = (Mark.HARD_TAINT, Mark.SOFT_TAINT)


def has_foreign_taint(node: Node) -> bool:
    return bool(node.taints) and any(marks.carries(node, mark) and mark not in marks.owned(node) for mark in _TAINTS)


def sync(
    tx: Transaction, plan: Plan, groups: NodeGroups, settings: Settings, inherited: set[str], untaint_after: float
) -> None:
    """`inherited` holds the UIDs of the nodes whose taints the previous holder of the Lease left.

    A node is untainted only after `untaint_after`: a call that no row remembers may still be on its way.
    """
    if tx.installation.paused:
        # No node will go, so none should repel pods.
        settings = dataclasses.replace(settings, max_bulk_soft_taint_count=0)
    rows_open = deletions.outlines(tx)
    being_deleted = {row.node_uid for row in rows_open}
    moving = any(deletions.stage_of(row).holds_drain_slot for row in rows_open)
    staying = [verdict for verdict in plan.verdicts if verdict.node.uid not in being_deleted]
    wanted = {each.node.uid: (each, action, False) for each, action in _lifts(staying, groups, settings, inherited)}
    # Clearing a node's marks also undoes the surges of its pods.
    for verdict in (each for each in staying if each.node.name in plan.surging_on):
        wanted[verdict.node.uid] = (verdict, MarkAction.UNTAINT, False)
    for verdict, urgent in _soft_taints(staying, plan, settings.max_bulk_soft_taint_count, moving=moving):
        wanted.setdefault(verdict.node.uid, (verdict, MarkAction.SOFT_TAINT, urgent))
    # Drains wait for an urgent row, so for a node that is still to go it is left to end by itself, even if the taint
    # has been seen here or the node has got a slot: the scheduler may not have seen any taint on it yet.
    going = being_deleted | {verdict.node.uid for verdict in staying if _repels_pods(verdict)}
    going -= wanted.keys()
    for row in tx.session.scalars(select(MarkChange)).all():
        if row.node_uid in wanted and wanted[row.node_uid][1] is row.action:
            row.urgent |= wanted.pop(row.node_uid)[2]
        elif not (row.urgent and row.node_uid in going and settings.max_bulk_soft_taint_count):
            tx.session.delete(row)
    tx.session.flush()
    rows = [
        MarkChange(
            node_name=verdict.node.name,
            node_uid=uid,
            node_group=groups.group_of.get(verdict.node.name, ""),
            action=action,
            urgent=urgent,
            created_at=tx.now,
            next_step_at=tx.now + (untaint_after if action in UNTAINTING else 0),
        )
        for uid, (verdict, action, urgent) in wanted.items()
    ]
    tx.session.add_all(rows)
    dispatch.enqueue(tx, rows)


def _repels_pods(verdict: Verdict) -> bool:
    return verdict.unneeded or verdict.next_in_line


def _lifts(
    verdicts: list[Verdict], groups: NodeGroups, settings: Settings, inherited: set[str]
) -> Iterator[tuple[Verdict, MarkAction]]:
    for verdict in verdicts:
        node = verdict.node
        if keys.OWN_MARKS not in node.annotations and node.uid not in inherited:
            continue
        is_running = node.name in groups.group_of and node.name not in groups.dying
        if node.uid in inherited and is_running:
            yield verdict, MarkAction.TAKE_OVER
        elif marks.owned(node) & marks.FOR_DELETION:
            if is_running:
                yield verdict, MarkAction.UNTAINT
        elif Mark.SOFT_TAINT in marks.owned(node) and not (
            _repels_pods(verdict) and settings.max_bulk_soft_taint_count
        ):
            yield verdict, MarkAction.LIFT_SOFT_TAINT


def _soft_taints(verdicts: list[Verdict], plan: Plan, most: int, *, moving: bool) -> Iterator[tuple[Verdict, bool]]:
    """Each with whether it is urgent: once pods are to move, every node that the plan would empty must repel them."""
    allowance, waiting = most, {verdict.node.uid for verdict in plan.waiting}
    for verdict in verdicts if most else ():
        if not _repels_pods(verdict) or marks.carries(verdict.node, Mark.SOFT_TAINT):
            continue
        if moving or verdict.node.uid in waiting:
            yield verdict, True
        elif allowance:
            allowance -= 1
            yield verdict, False
