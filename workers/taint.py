"""The first step of a deletion: close the node to new pods."""

from functools import partial

from ebbtide.cluster import api, marks
from ebbtide.cluster.client import ApiError
from ebbtide.cluster.marks import Mark
from ebbtide.cluster.objects import Node
from ebbtide.settings import Settings
from models import deletions
from models.database import Transaction
from models.states import Phase, State
from models.tables import Deletion
from workers import claims, drain_limits, outcomes, sight
from workers.claims import Claim
from workers.messages import Refs
from workers.queues import Task
from workers.runtime import Runtime

# Asking again would get the same answer.
_FINAL_REFUSALS = (400, 403, 422)


def taint(runtime: Runtime, refs: Refs) -> None:
    if not (claim := claims.take(runtime, lambda tx, _: claims.matching(tx, Deletion, refs))):
        return
    with outcomes.step(claim, Task.TAINT):
        nodes = sight.present_nodes(claim, outcomes.cleared_to_go_on(claim, Task.TAINT))
        for (row, _), patch in zip(nodes, runtime.each(partial(_close, claim), nodes), strict=True):
            with claim.alone(row):
                claim.then(row, patch.result())


def _close(claim: Claim[Deletion], target: tuple[Deletion, Node]) -> outcomes.Change:
    row, node = target
    wanted = marks.CLOSING if claim.settings.cordon_node_before_terminating else marks.CLOSING - {Mark.CORDON}

    def patch(current: Node) -> marks.Patch | None:
        return None if _objection(row, current) else marks.adding(current, wanted, claim.now())

    try:
        closed = api.change_node(claim.runtime.client, node, patch, partial(claim.check, row.id))
    except ApiError as error:
        if error.status in _FINAL_REFUSALS:
            return outcomes.fail(Task.TAINT, str(error), row.errors + 1)
        raise
    if closed is None:
        return outcomes.vanish("somebody else removed or replaced the node")
    if objection := _objection(row, closed):
        return outcomes.abort(objection)
    return partial(_begin_drain, claim.settings)


def _objection(row: Deletion, node: Node) -> str:
    if marks.carries(node, Mark.HARD_TAINT) and not marks.is_closed_by_us(node):
        return "another autoscaler has tainted the node"
    return sight.node_objection(row, node)


def _begin_drain(settings: Settings, tx: Transaction, row: Deletion) -> None:
    deletions.move(tx, row, State.DRAINING, "tainted", phase=Phase.DELAY, within=drain_limits.longest_drain(settings))
    row.tainted_at = tx.now
    deletions.wait(tx, row, settings.node_delete_delay_after_taint, "the delay after the taint")
