"""Undoes surges, so that no pod is left without its controller. A rollback does that, and so does clearing marks."""

import logging
from collections.abc import Callable

from sqlalchemy import select

from ebbtide.cluster import api, keys, kinds, marks
from ebbtide.cluster.client import ApiError
from ebbtide.cluster.objects import Pod
from models import evictions, journal
from models.journal import Kind
from models.states import EvictionReason, EvictionState
from models.tables import Eviction
from workers.engine.runtime import Runtime

log = logging.getLogger(__name__)


def detached_pods(runtime: Runtime, *, current: bool = False) -> list[Pod]:
    """Of the whole cluster. With `current`, the API server's cache is bypassed, which is costly."""
    listing = api.list_all if current else api.cached_list
    pods: list[Pod] = listing(runtime.client, kinds.POD, labels=keys.DETACHED)
    return [pod for pod in pods if pod.shape.detached_from and pod.deleted is None]


def reattach(runtime: Runtime, pod: Pod, group: str, before_send: Callable[[], None]) -> None:
    """Hands the pod back to its ReplicaSet. If a rollout or a person has retired that meanwhile, evicts the pod."""
    shape, client = pod.shape, runtime.client
    if not (shape.owner and shape.detached_from):
        return
    found = api.cached_list(client, kinds.REPLICA_SET, shape.namespace, name=shape.owner.name)
    if not (found and found[0].replicas != 0):
        refusal = _evict(runtime, pod, group, before_send)
        if not refusal:
            return
        if not found:
            raise ApiError(f"pod {pod.key} has no ReplicaSet to go back to, and can't be evicted: {refusal}")
    fields = {"node": pod.node_name, "group": group}
    try:
        api.patch_pod(client, pod, marks.reattaching(pod, shape.detached_from), before_send)
    except ApiError as error:
        if error.status != 403:
            raise
        # The node is untainted all the same, and the loop asks again for as long as the pod is detached.
        log.warning("cannot undo the surge of %s: %s", pod.key, error, extra=fields)
        journal.add(Kind.ERROR, "cannot undo the surge of", f"pod {pod.key}", str(error))
    else:
        log.info("undid the surge of %s", pod.key, extra=fields)
        journal.add(Kind.ACTION, "undid the surge of", f"pod {pod.key}")


def _evict(runtime: Runtime, pod: Pod, group: str, before_send: Callable[[], None]) -> str:
    """Returns the refusal, if any. Like the rest of a rollback, it goes ahead while ebbtide is paused."""
    with runtime.database.write() as tx:
        own = select(Eviction).where(Eviction.pod_uid == pod.uid, ~Eviction.dry_run).order_by(Eviction.id.desc())
        row = tx.session.scalar(own.limit(1))
        tx.session.add(
            row := row or evictions.describe(pod, group, EvictionReason.DRAIN, pod.shape.grace_seconds, tx.now)
        )
        row.attempts, row.detail = row.attempts + 1, "its surge can't be undone, as its ReplicaSet wants no pods"
        evictions.move(tx, row, EvictionState.REQUESTED)
    reply = api.evict(runtime.client, row.namespace, row.pod_name, row.pod_uid, row.grace_seconds, before_send)
    with runtime.database.write() as tx:
        tx.session.add(row)
        row.error = reply.message
        evictions.move(tx, row, evictions.STATE_AFTER[reply.answer])
    return reply.message if row.state in (EvictionState.REFUSED, EvictionState.REQUESTED) else ""
