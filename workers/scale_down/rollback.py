"""The step that undoes surges, and untaints a node once the provider shows that its instance stays.

If the instance is going after all, next is `confirm`.
"""

from collections.abc import Sequence
from functools import partial

from sqlalchemy import select

from ebbtide.cluster import api, marks
from ebbtide.cluster.objects import Node, Pod
from ebbtide.providers.base import MarksInstances
from models import deletions, evictions, journal
from models.database import Transaction
from models.journal import Kind
from models.states import TAKEN_EFFECT, EvictionState, State
from models.tables import Deletion, Eviction
from workers import reattach
from workers.engine.claims import Claim
from workers.engine.queues import Task
from workers.group_capacity import is_alive
from workers.scale_down import confirm, results, validation


def roll_back(claim: Claim[Deletion]) -> None:
    with results.step(claim, Task.ROLL_BACK):
        with claim.runtime.database.read() as tx:
            batches = confirm.latest_batches(tx, claim.rows)
            records = _unsettled_evictions(tx, claim.rows)
        unanswered = [record for record in records if record.state is EvictionState.REQUESTED]
        for row in claim.rows:
            if row.batch_id in batches and (left := batches[row.batch_id].settles_at - claim.at) > 0:
                claim.then(row, results.wait(left, "the last cloud call to settle"))
            elif row.errors and results.is_overdue(row, claim.at):
                claim.then(row, _give_up)
        _undo_surges(claim, records)
        nodes = validation.present_nodes(claim, _with_running_instance(claim))
        patches = claim.runtime.each(partial(_untaint, claim, unanswered), nodes)
        for (row, _), patch in zip(nodes, patches, strict=True):
            with claim.alone(row):
                patch.result()
                claim.then(row, _end)


def _unsettled_evictions(tx: Transaction, rows: Sequence[Deletion]) -> Sequence[Eviction]:
    of_these = Eviction.deletion_id.in_([row.id for row in rows])
    return tx.session.scalars(select(Eviction).where(of_these, Eviction.state.not_in(TAKEN_EFFECT))).all()


def _undo_surges(claim: Claim[Deletion], records: Sequence[Eviction]) -> None:
    """It comes before the provider is asked, so that an outage of the cloud leaves no pod without its controller."""
    surged = {record.pod_uid: record.deletion_id for record in records if record.surged_at is not None}
    rows = {row.id: row for row in claim.undecided()}
    for pod in reattach.detached_pods(claim.runtime, current=True) if surged else ():
        if row := rows.get(surged.get(pod.uid) or 0):
            with claim.alone(row):
                reattach.reattach(claim.runtime, pod, row.node_group, partial(claim.check, row.id))


def _with_running_instance(claim: Claim[Deletion]) -> list[Deletion]:
    """Asked even of a node that was never in a batch: a database restored from a backup would not know."""
    if not claim.undecided():
        return []
    provider = claim.provider
    group = provider.read(claim.group_id)
    spared = [row for row in claim.undecided() if row.batch_id and is_alive(row, group)]
    if spared and isinstance(provider, MarksInstances):
        provider.unmark(group.id, [row.provider_id for row in spared], partial(claim.check, spared[0].id))
    for row in claim.undecided():
        if is_alive(row, group):
            if not deletions.has_node(row):
                claim.then(row, _end)
        elif row.calls:
            claim.then(row, partial(confirm.resume_waiting, claim.settings.max_node_deletion_time))
        else:
            claim.then(row, results.vanish("somebody else removed the instance"))
    return claim.undecided()


def _untaint(claim: Claim[Deletion], unanswered: Sequence[Eviction], target: tuple[Deletion, Node]) -> None:
    row, node = target
    client = claim.runtime.client
    api.change_node(client, node, lambda now: marks.removing(now, marks.owned(now)), partial(claim.check, row.id))
    if own := [record.id for record in unanswered if record.deletion_id == row.id]:
        claim.finally_record(partial(_settle, own, {pod.uid: pod for pod in api.pods_on(client, node.name)}))


def _settle(record_ids: list[int], pods: dict[str, Pod], tx: Transaction) -> None:
    for record in tx.session.scalars(select(Eviction).where(Eviction.id.in_(record_ids))):
        evictions.settle(tx, record, pods.get(record.pod_uid))
        if record.state is EvictionState.REQUESTED:
            evictions.move(tx, record, EvictionState.DROPPED)


def _end(tx: Transaction, row: Deletion) -> None:
    deletions.move(tx, row, row.ends_as or State.ABORTED, row.outcome)


def _give_up(tx: Transaction, row: Deletion) -> None:
    why = f"{row.outcome}; the rollback ran out of time waiting for {row.waiting_for}, and is left to the loop"
    journal.add(Kind.FAILURE, name=row.node_name, detail=why, tx=tx)
    deletions.move(tx, row, State.FAILED, why)
