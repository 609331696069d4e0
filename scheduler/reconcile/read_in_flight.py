"""Reads from SQL what the planner must know of work in flight. No query here grows with the finished rows."""

from collections.abc import Container, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice

from sqlalchemy import case, func, select

from ebbtide.cluster.objects import Pod
from ebbtide.cluster.wire.shapes import decode_shape
from ebbtide.planner.disruption import DisruptionReason, known_reason
from ebbtide.planner.eviction_times import LATEST_REPLACEMENT_SECONDS
from ebbtide.planner.inputs import Backoff, DeletionStage, EvictedPod, GroupHistory, InFlight, OpenDeletion, Purchase
from ebbtide.providers.base import Group, instance_key
from models import deletions, evictions, node_requests, replacements, scale_ups
from models.database import Transaction
from models.states import EvictionReason, EvictionState, ScaleUpState, State
from models.tables import Deletion, Eviction, NodeBackoff, NodeGroup, ScaleUp, ScaleUpPod

_UIDS_A_QUERY = 5000

_shape = lru_cache(maxsize=8192)(decode_shape)


def read_in_flight(
    tx: Transaction, groups: Sequence[NodeGroup], settle_seconds: float, repeat_delay: float = 0.0
) -> InFlight:
    open_scale_ups = scale_ups.open_rows(tx)
    promised: dict[str, int] = {}
    for row in open_scale_ups:
        is_recent = row.state is ScaleUpState.PROVISIONING and tx.now < (row.settles_at or 0) + settle_seconds
        if row.state in scale_ups.UNDECIDED or (is_recent and not row.cleaned_up):
            promised[row.node_group] = max(promised.get(row.node_group, 0), row.size_before + row.delta)
    requests = node_requests.standing(tx)
    return InFlight(
        deletions=[_open_deletion(row) for row in deletions.outlines(tx)],
        replacements=replacements.open_replacements(tx),
        evicted=_evicted(tx),
        open_evictions=evictions.open_evictions(tx),
        past_evictions=read_past_evictions(tx, repeat_delay),
        promised=promised,
        resizing=frozenset(row.node_group for row in open_scale_ups if row.state in scale_ups.UNDECIDED),
        history={g.id: GroupHistory(g.grown_at, g.shrunk_at, g.failed_at, g.backoff_until) for g in groups},
        node_backoffs={n.node_uid: Backoff(n.count, n.last_at) for n in tx.session.scalars(select(NodeBackoff))},
        forced={request.target: DisruptionReason.REQUESTED for request in requests},
        to_replace=frozenset(request.target for request in requests if node_requests.replaces(request)),
        followed={each.target: each.node_uid for each in requests if each.action != node_requests.Action.REMOVE},
        paused=tx.installation.paused,
        scale_up_paused=tx.installation.scale_up_paused,
    )


def read_scaled_up_for(tx: Transaction, pending: Sequence[Pod]) -> dict[str, str]:
    groups: dict[str, str] = {}
    uids = (pod.uid for pod in pending)
    while chunk := list(islice(uids, _UIDS_A_QUERY)):
        query = select(ScaleUpPod.pod_uid, ScaleUp.node_group, ScaleUp.state).join(ScaleUp)
        # Filtered here: told the state, SQLite would walk every fulfilled scale-up by its index.
        rows = tx.session.execute(query.where(ScaleUpPod.pod_uid.in_(chunk)))
        groups.update((uid, group) for uid, group, state in rows if state is ScaleUpState.FULFILLED)
    return groups


def read_bought(tx: Transaction, groups: Sequence[Group], working: Container[str]) -> dict[str, Purchase]:
    """Which scale-up made each instance that is not on record as having worked. Those in `working` are skipped."""
    bought: dict[str, Purchase] = {}
    for group in groups:
        if not (suspects := {key for key in group.living() if key not in working}):
            continue
        for row in reversed(scale_ups.latest(tx, group.id)):
            for key in suspects.intersection((*row.instances, *row.given_up)):
                bought[key] = Purchase(row.id, row.created_at)
                if row.finished_at is not None and key in row.registered and key not in row.given_up:
                    del bought[key]
        # Some clouds give the ID of a deleted instance to a new one.
        if own := suspects & bought.keys():
            since = Deletion.node_group == group.id, Deletion.created_at > min(bought[key].at for key in own)
            query = select(Deletion.provider_id, Deletion.state, Deletion.created_at).where(*since)
            # Somebody may have deleted only the Node, and left its instance running.
            query = query.where(Deletion.reason != deletions.EXTERNAL)
            for instance_id, state, at in tx.session.execute(query):
                has_gone, key = state in (State.DELETED, State.VANISHED), instance_key(instance_id)
                if has_gone and key in bought and at > bought[key].at:
                    del bought[key]
    return bought


def read_past_evictions(tx: Transaction, repeat_delay: float) -> list[EvictedPod]:
    """Each with the earliest time at which its replacement pod can have been created."""
    if repeat_delay <= 0:
        return []
    sent_at = case((Eviction.attempts <= 1, Eviction.created_at), else_=Eviction.updated_at)
    pod = Eviction.pod_uid, Eviction.pod_name, Eviction.node_name, Eviction.shape
    query = select(*pod, func.coalesce(Eviction.surged_at, sent_at)).where(
        Eviction.updated_at > max(tx.now - repeat_delay - LATEST_REPLACEMENT_SECONDS, 0),
        Eviction.state.in_([EvictionState.REQUESTED, EvictionState.EVICTED]),
        Eviction.reason != EvictionReason.DAEMONSET,
        ~Eviction.dry_run,
    )
    return [EvictedPod(uid, name, node, _shape(shape), at) for uid, name, node, shape, at in tx.session.execute(query)]


def with_calls_since(tx: Transaction, open_deletions: list[OpenDeletion]) -> list[OpenDeletion]:
    """Brings up to date the deletions whose cloud call has been made since they were read.

    The group's target size, which was read in between, may show such a call already. Left as not yet called, the
    deletion would be subtracted from that size a second time, and a node would be kept for the group's minimum.
    """
    ids = [each.id for each in open_deletions if each.stage.is_cancellable]
    called = set(tx.session.scalars(select(Deletion.id).where(Deletion.id.in_(ids), Deletion.calls > 0))) if ids else ()
    return [replace(each, stage=DeletionStage.DELETING) if each.id in called else each for each in open_deletions]


def _open_deletion(row: deletions.Outline) -> OpenDeletion:
    reason, stage = known_reason(row.reason), deletions.stage_of(row)
    return OpenDeletion(row.node_uid, row.node_name, row.node_group, row.provider_id, stage, reason, row.id)


def _evicted(tx: Transaction) -> list[EvictedPod]:
    pod = Eviction.pod_uid, Eviction.pod_name, Eviction.node_name, Eviction.shape, Eviction.pvcs
    query = select(*pod, Eviction.updated_at, Eviction.reason).where(
        Eviction.updated_at > tx.now - evictions.RECENT_SECONDS,
        Eviction.state.in_([EvictionState.PLANNED, EvictionState.REQUESTED, EvictionState.EVICTED]),
        Eviction.reason != EvictionReason.DAEMONSET,
        # A drain's pod that is still held back is known from its node, and one that surges has its new pod already.
        (Eviction.state != EvictionState.PLANNED) | (Eviction.reason == EvictionReason.REBALANCE),
        Eviction.surged_at.is_(None),
        ~Eviction.dry_run,
    )
    return [
        EvictedPod(uid, name, node, _shape(shape), at, reason is EvictionReason.REBALANCE, tuple(pvcs.split()))
        for uid, name, node, shape, pvcs, at, reason in tx.session.execute(query)
    ]
