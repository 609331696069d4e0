"""Reads from SQL what the planner must know of work in flight. No query here grows with the finished rows."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import islice

from sqlalchemy import select

from ebbtide.cluster.decoding import decode_shape
from ebbtide.cluster.objects import Pod
from ebbtide.planner.model import Cause, Departure, Displaced, Flight, GroupHistory, Setbacks, Stage
from models import actions, deletions, evictions, scale_ups
from models.database import Transaction
from models.states import EvictionReason, EvictionState, GrowthState, Phase, State
from models.tables import Eviction, NodeGroup, NodeSetback, ScaleUp, ScaleUpPod

_UIDS_A_QUERY = 5000
_STAGES = {
    State.PLANNED: Stage.DRAINING,
    State.DRAINING: Stage.DRAINING,
    State.DRAINED: Stage.DRAINED,
    State.DELETING: Stage.DELETING,
    State.STUCK: Stage.LEAVING,
    State.ROLLING_BACK: Stage.RETURNING,
}

_shape = lru_cache(maxsize=8192)(decode_shape)


def read_flight(tx: Transaction, groups: Sequence[NodeGroup], settle_seconds: float) -> Flight:
    increases = scale_ups.open_rows(tx)
    promised: dict[str, int] = {}
    for row in increases:
        is_recent = row.state is GrowthState.PROVISIONING and tx.now < (row.settles_at or 0) + settle_seconds
        if row.state in scale_ups.UNDECIDED or (is_recent and not row.taken_back):
            promised[row.node_group] = max(promised.get(row.node_group, 0), row.size_before + row.delta)
    return Flight(
        departures=[_departure(row) for row in deletions.outlines(tx)],
        displaced=_displaced(tx),
        promised=promised,
        resizing=frozenset(row.node_group for row in increases if row.state in scale_ups.UNDECIDED),
        history={g.id: GroupHistory(g.grown_at, g.shrunk_at, g.failed_at, g.backoff_until) for g in groups},
        setbacks={row.node_uid: Setbacks(row.count, row.last_at) for row in tx.session.scalars(select(NodeSetback))},
        retire=frozenset(request.target for request in actions.removal_requests(tx)),
        paused=tx.installation.paused,
        growth_paused=tx.installation.growth_paused,
    )


def read_served(tx: Transaction, pending: Sequence[Pod]) -> dict[str, str]:
    served: dict[str, str] = {}
    uids = (pod.uid for pod in pending)
    while chunk := list(islice(uids, _UIDS_A_QUERY)):
        query = select(ScaleUpPod.pod_uid, ScaleUp.node_group, ScaleUp.state).join(ScaleUp)
        # Filtered here: told the state, SQLite would walk every fulfilled increase by its index.
        rows = tx.session.execute(query.where(ScaleUpPod.pod_uid.in_(chunk)))
        served.update((uid, group) for uid, group, state in rows if state is GrowthState.FULFILLED)
    return served


def _departure(row: deletions.Outline) -> Departure:
    return Departure(
        node_uid=row.node_uid,
        node_name=row.node_name,
        group=row.node_group,
        instance_id=row.provider_id,
        stage=Stage.LEAVING if row.phase is Phase.ACCEPTED else _STAGES[row.state],
        needs_drain=row.needs_drain,
        requested=row.reason == Cause.REQUESTED,
    )


def _displaced(tx: Transaction) -> list[Displaced]:
    pod = Eviction.pod_uid, Eviction.pod_name, Eviction.node_name, Eviction.shape, Eviction.claims
    query = select(*pod, Eviction.updated_at, Eviction.reason).where(
        Eviction.updated_at > tx.now - evictions.DISPLACED_SECONDS,
        Eviction.state.in_([EvictionState.PLANNED, EvictionState.REQUESTED, EvictionState.EVICTED]),
        Eviction.reason != EvictionReason.DAEMONSET,
        ~Eviction.dry_run,
    )
    return [
        Displaced(uid, name, node, _shape(shape), at, reason is EvictionReason.REBALANCE, tuple(claims.split()))
        for uid, name, node, shape, claims, at, reason in tx.session.execute(query)
    ]
