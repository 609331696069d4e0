"""The step that changes the marks of nodes without a deletion: it sets and lifts soft taints, and clears leftovers."""

import logging
from functools import partial

from ebbtide.backoff import doubling
from ebbtide.cluster import api, marks
from ebbtide.cluster.marks import Mark
from ebbtide.cluster.objects import Node
from ebbtide.providers.base import instance_key
from models import journal
from models.database import Transaction
from models.journal import Kind
from models.states import UNTAINTING, MarkAction
from models.tables import MarkChange
from workers import live_reads, reattach
from workers.engine.claims import Claim, NotSent

log = logging.getLogger(__name__)

_URGENT_TRIES = 6
# In a row's `errors`: the taint is set, and the row only waits for the scheduler to see it.
_TAINT_SET = -1
_SOFT = frozenset({Mark.SOFT_TAINT})


def mark(claim: Claim[MarkChange]) -> None:
    with claim.running(_retry_or_drop):
        for row in (row for row in claim.rows if row.errors == _TAINT_SET):
            claim.then(row, _drop)
            journal.add(Kind.ACTION, "gave the scheduler time to see the soft taint of", row.node_name)
        running: set[str] = set()
        if untainting := {row.node_name: row for row in claim.rows if row.action in UNTAINTING}:
            for pod in reattach.detached_pods(claim.runtime):
                if own := untainting.get(pod.node_name):
                    with claim.alone(own):
                        reattach.reattach(
                            claim.runtime, pod, own.node_group, partial(_check_still_unexplained, claim, own)
                        )
            running = set(claim.provider.read(claim.group_id).living())
        nodes = live_reads.read_nodes(claim, claim.undecided())
        for (row, _), change in zip(nodes, claim.runtime.each(partial(_apply, claim, running), nodes), strict=True):
            with claim.alone(row):
                journal.add(Kind.ACTION, change.result(), row.node_name)
                claim.then(row, partial(_finish, claim.settings.node_delete_delay_after_taint))


def _apply(claim: Claim[MarkChange], running: set[str], target: tuple[MarkChange, Node | None]) -> str:
    """Returns what it did to the node."""
    row, node = target
    client, check = claim.runtime.client, partial(claim.check, row.id)
    if node is None:
        return "found no node"
    if row.action is MarkAction.SOFT_TAINT:
        api.change_node(client, node, lambda now: marks.adding(now, _SOFT, claim.now()), check)
        return "soft-tainted"
    if row.action is MarkAction.LIFT_SOFT_TAINT:
        api.change_node(client, node, lambda now: marks.removing(now, marks.owned(now) & _SOFT), check)
        return "lifted the soft taint of"
    if instance_key(node.provider_id) in running:
        inherited = _left_by_predecessor(claim, node) if row.action is MarkAction.TAKE_OVER else frozenset()
        check = partial(_check_still_unexplained, claim, row)
        api.change_node(client, node, lambda now: marks.removing(now, marks.owned(now) | inherited), check)
        log.info("cleared marks that no deletion explains", extra={"node": node.name, "group": row.node_group})
        return "cleared the leftover marks of"
    return "found no running instance, and so left the marks of"


def _left_by_predecessor(claim: Claim[MarkChange], node: Node) -> frozenset[Mark]:
    left = {Mark.SOFT_TAINT, Mark.HARD_TAINT}
    managers = api.cordoned_by(claim.runtime.client, node.name) if node.unschedulable else set()
    if managers and all(manager.startswith("cluster-autoscaler") for manager in managers):
        left.add(Mark.CORDON)
    return frozenset(left)


def _check_still_unexplained(claim: Claim[MarkChange], row: MarkChange) -> None:
    """The loop drops the row when it starts a deletion of this node, whose marks must then stay."""
    with claim.runtime.database.read() as tx:
        if row.id not in claim.held_ids(tx):
            raise NotSent("the loop has other plans for the node")
    claim.check(row.id)


def _finish(delay: float, tx: Transaction, row: MarkChange) -> None:
    """Drains wait for an urgent row, so it stays until the scheduler has had time to see the new taint."""
    if row.urgent and delay > 0:
        row.errors, row.next_step_at = _TAINT_SET, tx.now + delay
    else:
        _drop(tx, row)


def _drop(tx: Transaction, row: MarkChange) -> None:
    row.next_step_at = None
    tx.session.delete(row)


def _retry_or_drop(tx: Transaction, row: MarkChange, error: Exception) -> None:
    """The next loop asks again, if there is still a need. One that drains wait for is first retried for a while."""
    log.warning("%s failed: %s", row.action, error, extra={"node": row.node_name, "group": row.node_group})
    row.errors += 1
    if row.urgent and row.errors < _URGENT_TRIES:
        row.next_step_at = tx.now + doubling(0.5, row.errors, 8.0)
    else:
        _drop(tx, row)
