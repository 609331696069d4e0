"""The one way in which pods are evicted, for drains and rebalancing alike: record, send, record the answer."""

import re
from collections.abc import Container, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import groupby
from typing import TypeVar

from ebbtide.cluster import api
from ebbtide.cluster.api import Answer, EvictionReply
from ebbtide.cluster.objects import Pod
from ebbtide.planner.eviction_rules import eviction_rank
from models import evictions, journal
from models.database import Transaction
from models.journal import Kind
from models.states import TAKEN_EFFECT, EvictionReason, EvictionState
from models.tables import Deletion, Eviction
from workers.engine.claims import Claim, NotSent, name_of
from workers.protection import Protection

C = TypeVar("C", Deletion, Eviction)
# An eviction, and the ID of the claimed row that it is done for.
Job = tuple[int, Eviction]
# One node's evictions, rank by rank.
Ranks = list[list[Job]]

_PDB_NAME = re.compile(r"The disruption budget (\S+)")


def by_rank(owner_id: int, pods: Sequence[tuple[Pod, Eviction]]) -> Ranks:
    ordered = sorted(pods, key=lambda pair: eviction_rank(pair[0]))
    ranks = groupby(ordered, key=lambda pair: eviction_rank(pair[0]))
    return [[(owner_id, row) for _, row in rank] for _, rank in ranks]


def send_in_order(
    claim: Claim[C], nodes: Sequence[Ranks], protection: Protection | None = None, *, hurried: Container[int] = ()
) -> None:
    """Sends the nodes side by side. Each rank is answered before its node's next is sent.

    An eviction that a PDB refuses, or that `protection` holds back, holds up nothing. Any other refusal, or no answer,
    leaves that node's later ranks for another step, unless its claimed row's ID is in `hurried`. The rows are
    changed in place.
    """
    remaining = [list(ranks) for ranks in nodes if ranks]
    sent: list[tuple[Job, EvictionState, Future[EvictionReply]]] = []
    while remaining or sent:
        with claim.runtime.database.write() as tx:
            held = claim.held_ids(tx)
            for (owner_id, row), before, reply in sent:
                if owner_id in held:
                    _record_reply(tx, row, before, reply)
                else:
                    _record_late_reply(tx, row.id, reply)
            troubled = {row.node_name for (owner, row), _, _ in sent if _holds_up_others(row) and owner not in hurried}
            remaining = [ranks for ranks in remaining if ranks[0][0][1].node_name not in troubled]
            config = claim.runtime.leader_config(tx) if remaining else None
            remaining = remaining if config and not config.paused else []
            due = [job for ranks in remaining for job in ranks.pop(0) if job[0] in held]
            intents = _record_intents(tx, due, protection)
        remaining = [ranks for ranks in remaining if ranks]
        jobs = [job for job, _ in intents]
        is_bulk = any(row.reason is not EvictionReason.DAEMONSET and row.attempts == 1 for _, row in jobs)
        replies = claim.runtime.each(partial(_send, claim), jobs, bulk=is_bulk)
        sent = [(job, before, reply) for (job, before), reply in zip(intents, replies, strict=True)]


def _record_intents(tx: Transaction, jobs: list[Job], protection: Protection | None) -> list[tuple[Job, EvictionState]]:
    if protection:
        protection.admit(tx, [row for _, row in jobs])
        jobs = [job for job in jobs if job[1].pod_uid not in protection.held]
    intents = [(job, job[1].state) for job in jobs]
    for (_, row), _ in intents:
        if not row.attempts:
            # --max-pod-eviction-time counts from the first request, however long that was held back.
            row.created_at, row.error = tx.now, ""
        row.attempts += 1
        _store(tx, row, EvictionState.REQUESTED)
    return intents


def _send(claim: Claim[C], job: Job) -> EvictionReply:
    owner_id, row = job

    def check() -> None:
        claim.check(owner_id)
        # The heartbeat keeps this current while a long rank waits on the rate limit.
        if claim.config.paused:
            raise NotSent("ebbtide was paused")

    return api.evict(claim.runtime.client, row.namespace, row.pod_name, row.pod_uid, row.grace_seconds, check)


def _record_reply(tx: Transaction, row: Eviction, before: EvictionState, sent: Future[EvictionReply]) -> None:
    if isinstance(sent.exception(), NotSent):
        row.attempts, row.pdb = row.attempts - 1, ""
        _store(tx, row, before)
        return
    reply = EvictionReply(Answer.UNKNOWN, str(sent.exception())) if sent.exception() else sent.result()
    if reply.message:
        pdb = _PDB_NAME.match(reply.message)
        row.error, row.pdb = reply.message, pdb[1] if pdb else ""
    # The pod is gone because the request before this one, which got no answer, took effect.
    was_ours = reply.answer is Answer.GONE and before is EvictionState.REQUESTED
    _store(tx, row, EvictionState.EVICTED if was_ours else evictions.STATE_AFTER[reply.answer])
    # A PDB that refuses is at work, and no error.
    if _holds_up_others(row):
        journal.add(Kind.ERROR, name=row.node_name, detail=f"{name_of(row)}: {row.error}", tx=tx)


def _record_late_reply(tx: Transaction, row_id: int, sent: Future[EvictionReply]) -> None:
    """Another step has the row now, and knows more, unless this is news of an eviction."""
    stored = tx.session.get_one(Eviction, row_id)
    if not sent.exception() and sent.result().answer is Answer.EVICTED and stored.state is not EvictionState.EVICTED:
        evictions.move(tx, stored, EvictionState.EVICTED)


def _store(tx: Transaction, row: Eviction, state: EvictionState) -> None:
    tx.session.add(row)
    evictions.move(tx, row, state)


def _holds_up_others(row: Eviction) -> bool:
    return row.state not in TAKEN_EFFECT and not (row.state is EvictionState.REFUSED and row.pdb)
