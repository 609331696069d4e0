"""The step that evicts pods to rebalance. Each eviction gets one request; the next round plans afresh."""

from collections import defaultdict
from functools import partial

from ebbtide.cluster import api
from ebbtide.cluster.objects import Namespace, Pod
from ebbtide.planner.eviction_times import window_objection
from ebbtide.planner.reasons import Code, Reason
from ebbtide.planner.rebalance.evictor import opts_out
from models import deletions, evictions, journal
from models.database import Transaction
from models.journal import Kind
from models.states import EvictionState
from models.tables import Eviction
from workers import eviction
from workers.engine.claims import Claim, name_of
from workers.protection import Protection
from workers.workload_reads import read_namespaces

_REPLICAS_POLL_SECONDS = 1.0


def rebalance(claim: Claim[Eviction]) -> None:
    with claim.running(_retry):
        by_node: dict[str, list[Eviction]] = defaultdict(list)
        for row in claim.rows:
            by_node[row.node_name].append(row)
        pods = {pod.uid: pod for name in by_node for pod in api.pods_on(claim.runtime.client, name)}
        namespaces = read_namespaces(claim)
        due = [_due(claim, rows, pods, namespaces) for rows in by_node.values()]
        protection = Protection(claim, [pod for pairs in due for pod, _ in pairs])
        for row in claim.rows:
            claim.then(row, partial(_end, row.state, pods.get(row.pod_uid), protection.held))
        nodes = [[[(row.id, row) for _, row in rank] for rank in eviction.by_rank(0, pairs)] for pairs in due]
        eviction.send_in_order(claim, nodes, protection)


def _due(
    claim: Claim[Eviction], rows: list[Eviction], pods: dict[str, Pod], namespaces: dict[str, Namespace]
) -> list[tuple[Pod, Eviction]]:
    """Those of one node's evictions that are still to be sent."""
    node, now, due = api.get_node(claim.runtime.client, rows[0].node_name), claim.now(), []
    for row in rows:
        is_fresh = row.state is EvictionState.PLANNED and now - row.created_at < deletions.STALE_SECONDS
        pod = pods.get(row.pod_uid)
        if not (is_fresh and node and pod) or pod.deleted is not None or opts_out(pod, claim.settings, now):
            continue
        if closed := window_objection([pod], node, namespaces, claim.settings, now):
            claim.also(row, partial(evictions.hold, reason=closed))
        else:
            due.append((pod, row))
    return due


def _end(
    state_when_read: EvictionState, pod: Pod | None, held: dict[str, Reason], tx: Transaction, row: Eviction
) -> None:
    if row.pod_uid in held and held[row.pod_uid].code is Code.WAITING_FOR_REPLICAS:
        row.next_step_at = tx.now + _REPLICAS_POLL_SECONDS
        journal.add(Kind.WAIT, name=name_of(row), detail=held[row.pod_uid].with_code, tx=tx)
        return
    if row.state is EvictionState.REQUESTED and state_when_read is EvictionState.PLANNED:
        # Its answer was lost just now, and the next read of the pod will tell.
        row.next_step_at = tx.now + 1
        return
    evictions.settle(tx, row, pod)
    if row.state in (EvictionState.PLANNED, EvictionState.REQUESTED):
        evictions.move(tx, row, EvictionState.DROPPED)
    row.next_step_at = None
    if row.state is EvictionState.REFUSED and not row.pdb:
        journal.add(Kind.FAILURE, name=row.node_name, detail=f"{name_of(row)}: {row.error}", tx=tx)
    elif row.state is not EvictionState.EVICTED:
        why = row.error or ("ebbtide was paused" if tx.installation.paused else "the plan is out of date")
        journal.add(Kind.ACTION, "did not evict", name_of(row), why, tx=tx)


def _retry(tx: Transaction, row: Eviction, error: Exception) -> None:
    row.error, row.next_step_at = str(error), tx.now + 5
