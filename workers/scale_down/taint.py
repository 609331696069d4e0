"""The first step of a deletion: taint and cordon the node. Next is the drain."""

from functools import partial

from ebbtide.cluster import api, marks
from ebbtide.cluster.client import ApiError
from ebbtide.cluster.marks import Mark
from ebbtide.cluster.objects import Node
from models.tables import Deletion
from workers.engine.claims import Claim
from workers.engine.queues import Task
from workers.scale_down import results, validation
from workers.scale_down.drain import step as drain


def taint(claim: Claim[Deletion]) -> None:
    with results.step(claim, Task.TAINT):
        nodes = validation.present_nodes(claim, results.drop_paused_and_overdue(claim, Task.TAINT))
        for (row, _), patch in zip(nodes, claim.runtime.each(partial(_taint_node, claim), nodes), strict=True):
            with claim.alone(row):
                claim.then(row, patch.result())


def _taint_node(claim: Claim[Deletion], target: tuple[Deletion, Node]) -> results.Change:
    row, node = target
    wanted = marks.FOR_DELETION if claim.settings.cordon_node_before_terminating else marks.FOR_DELETION - {Mark.CORDON}
    if row.awaits_jobs or row.surges:
        # Its pods go on serving for now. The drain sets the label before it evicts them.
        wanted -= {Mark.LOAD_BALANCER_LABEL}

    def patch(current: Node) -> marks.Patch | None:
        return None if _objection(row, current) else marks.adding(current, wanted, claim.now())

    try:
        tainted = api.change_node(claim.runtime.client, node, patch, partial(claim.check, row.id))
    except ApiError as error:
        if error.is_final:
            return results.fail(Task.TAINT, str(error), row.errors + 1)
        raise
    if tainted is None:
        return results.vanish("somebody else removed or replaced the node")
    if objection := _objection(row, tainted):
        return results.abort(objection)
    return partial(drain.begin, claim.settings)


def _objection(row: Deletion, node: Node) -> str:
    if marks.carries(node, Mark.HARD_TAINT) and not marks.is_tainted_by_us(node):
        return "another autoscaler has tainted the node"
    return validation.node_objection(row, node)
