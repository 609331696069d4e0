"""The drain stage that starts a replacement pod first, by detaching the old pod from its ReplicaSet."""

from functools import partial

from ebbtide.cluster import api, keys, marks
from ebbtide.cluster.client import ApiError
from ebbtide.cluster.objects import Deployment, Pod
from ebbtide.planner.reasons import Code, Reason
from ebbtide.planner.surge import find_deployment, wants_surge
from ebbtide.planner.workloads import Workloads
from ebbtide.settings.spellings import format_duration
from models import deletions, evictions, journal
from models.database import Transaction
from models.journal import Kind
from models.states import EvictionReason, Phase
from models.tables import Deletion
from workers.engine.claims import Claim, NotSent
from workers.engine.queues import Task
from workers.protection import Protection
from workers.scale_down import results
from workers.scale_down.drain.base import Answers, Drain
from workers.scale_down.drain.evictions import record_of, split_deferred

_TURN_POLL_SECONDS = 1.0


def surge(claim: Claim[Deletion], drains: list[Drain]) -> Answers:
    """A node's other pods wait too, so that a surge which fails has cost none of them.

    Those of an interrupted node have no time for that. There it is the evictions stage that holds the surging pod back.
    """
    found = [(drain, pods) for drain in drains if (pods := _may_surge(claim, drain))]
    if not found:
        return
    protection = Protection(claim, [pod for _, pods in found for pod in pods])
    with claim.runtime.database.write() as tx:
        if (config := claim.runtime.leader_config(tx)) is None or config.paused:
            raise NotSent.because_of(config)
        held, workloads = claim.held_ids(tx), protection.workloads(tx)
        found = [(drain, pods) for drain, pods in found if drain.row.id in held]
        answers = [_record_surges(tx, claim, drain, pods, protection, workloads) for drain, pods in found]
        workloads = protection.workloads(tx)
    for (drain, pods), answer in zip(found, answers, strict=True):
        surging = [pod for pod in pods if pod.uid in drain.records and drain.records[pod.uid].surged_at is not None]
        with claim.alone(drain.row):
            if drain.is_inevitable:
                _detach_if_possible(claim, drain, surging, protection)
                continue
            answer = answer or _detach(claim, drain.row, surging, protection)
            waiting = [pod for pod in surging if not protection.has_replacement_pod(pod, workloads)]
            if answer or waiting:
                yield drain.row, answer or _wait_or_give_up(claim, drain, waiting)


def _may_surge(claim: Claim[Deletion], drain: Drain) -> list[Pod]:
    settings, planned = claim.settings, drain.row.surges or ()
    pods = [p for p in drain.remaining if p.shape.detached_from or p.uid in planned or wants_surge(p, settings)]
    _, later = split_deferred(drain.remaining, drain.deferred, claim.at - drain.began_at, settings)
    pods = [pod for pod in drain.unevicted(pods) if pod.uid not in drain.without_surge]
    return [pod for pod in pods if pod.shape.detached_from or pod not in later]


def _record_surges(
    tx: Transaction, claim: Claim[Deletion], drain: Drain, pods: list[Pod], protection: Protection, workloads: Workloads
) -> results.Change | None:
    """Begins the surges that each Deployment's maxSurge allows. Returns why the drain can't go on yet, if so."""
    new = [pod for pod in pods if pod.uid not in drain.records or drain.records[pod.uid].surged_at is None]
    choices = [(pod, protection.surge_of(pod, workloads)) for pod in new]
    for pod, choice in () if drain.is_inevitable else choices:
        if isinstance(choice, Reason) and pod.uid in (drain.row.surges or ()):
            return results.abort(choice.with_code)
    for pod, choice in choices:
        availability = workloads.of(pod.shape)
        if isinstance(choice, Deployment) and availability and availability.surging < choice.max_surge:
            tx.session.add(record := record_of(claim, drain, pod, EvictionReason.DRAIN))
            record.surged_at, record.updated_at, record.error = tx.now, tx.now, ""
            record.detail = "; ".join(filter(None, (f"{Code.SURGE}: its new pod is started first", record.detail)))
            availability.charge(pod, evictions.begin_waiting(tx, record, availability))
            deletions.note(tx, drain.row, f"{Code.SURGE}: detaching pod {pod.key} from its ReplicaSet")
    # A drain that has a surge of its own goes on to finish that. Otherwise two could wait for each other.
    queued = [pod for pod, choice in choices if isinstance(choice, Deployment)]
    if queued and not drain.records and not drain.is_inevitable:
        return results.wait(_TURN_POLL_SECONDS, f"{Code.SURGE}: the turn of pod {queued[0].key}", Phase.SURGE)
    return None


def _detach(claim: Claim[Deletion], row: Deletion, pods: list[Pod], protection: Protection) -> results.Change | None:
    """Safe to repeat, so a patch that a crash kept from being sent is made up for. Returns what ends the drain."""
    for pod in (pod for pod in pods if not pod.shape.detached_from):
        if (deployment := find_deployment(pod, protection.snapshot)) is None:
            return results.abort(f"{Code.SURGE_IMPOSSIBLE}: the Deployment of pod {pod.key} can no longer be read")
        try:
            api.patch_pod(claim.runtime.client, pod, marks.detaching(pod, deployment), partial(claim.check, row.id))
        except ApiError as error:
            if not error.is_final:
                raise
            return results.fail(Task.DRAIN, f"{Code.SURGE_IMPOSSIBLE}: cannot remove {keys.POD_TEMPLATE_HASH}: {error}")
    return None


def _detach_if_possible(claim: Claim[Deletion], drain: Drain, pods: list[Pod], protection: Protection) -> None:
    """A pod that can't be detached is evicted as if surge were off. No error keeps the other pods waiting."""
    for pod in pods:
        try:
            if _detach(claim, drain.row, [pod], protection):
                drain.without_surge.add(pod.uid)
                drain.records[pod.uid].detail = f"{Code.SURGE_IMPOSSIBLE}: it could not be detached"
        except ApiError as error:
            journal.add(Kind.ERROR, "cannot detach", f"pod {pod.key}", str(error))


def _wait_or_give_up(claim: Claim[Deletion], drain: Drain, pods: list[Pod]) -> results.Change:
    since, key = min((drain.records[pod.uid].surged_at or 0.0, pod.key) for pod in pods)
    waited, limit = claim.now() - since, claim.settings.max_surge_time
    if waited >= limit:
        why = f"{Code.SURGE}: no new pod for {key} was available after {format_duration(limit)}, so the surge is undone"
        return results.fail(Task.DRAIN, why)
    pause = min(results.poll_seconds(waited, 1.0, 10.0), limit - waited)
    return results.wait(pause, f"{Code.SURGE}: a new pod for {key} to be available", Phase.SURGE)
