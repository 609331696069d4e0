"""The step that evicts pods to rebalance. Each eviction gets one try; the next round plans afresh."""

from collections import defaultdict
from functools import partial

from ebbtide.cluster import api
from ebbtide.cluster.objects import Pod
from ebbtide.planner.rebalance.evictor import opts_out
from models import deletions, evictions
from models.database import Transaction
from models.states import EvictionState
from models.tables import Eviction
from workers import eviction
from workers.engine.claims import Claim


def rebalance(claim: Claim[Eviction]) -> None:
    with claim.running(_retry):
        by_node: dict[str, list[Eviction]] = defaultdict(list)
        for row in claim.rows:
            by_node[row.node_name].append(row)
        nodes = []
        for name, rows in by_node.items():
            pods = {pod.uid: pod for pod in api.pods_on(claim.runtime.client, name)}
            due = [(pods[row.pod_uid], row) for row in rows if _is_due(row, pods.get(row.pod_uid), claim.now())]
            nodes.append([[(row.id, row) for _, row in rank] for rank in eviction.by_rank(0, due)])
            for row in rows:
                claim.then(row, partial(_end, row.state, pods.get(row.pod_uid)))
        eviction.send_in_order(claim, nodes)


def _is_due(row: Eviction, pod: Pod | None, now: float) -> bool:
    is_fresh = row.state is EvictionState.PLANNED and now - row.created_at < deletions.STALE_SECONDS
    return is_fresh and pod is not None and pod.deleted is None and not opts_out(pod)


def _end(state_when_read: EvictionState, pod: Pod | None, tx: Transaction, row: Eviction) -> None:
    if row.state is EvictionState.REQUESTED and state_when_read is EvictionState.PLANNED:
        # Its answer was lost just now, and the next read of the pod will tell.
        row.next_step_at = tx.now + 1
        return
    evictions.settle(tx, row, pod)
    if row.state in (EvictionState.PLANNED, EvictionState.REQUESTED):
        evictions.move(tx, row, EvictionState.DROPPED)
    row.next_step_at = None


def _retry(tx: Transaction, row: Eviction, error: Exception) -> None:
    row.error, row.next_step_at = str(error), tx.now + 5
