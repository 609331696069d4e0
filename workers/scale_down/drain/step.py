"""The drain step: check each node's pods again, and then run the stages that it has left. Next is the batcher."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from sqlalchemy import select

from ebbtide.cluster.objects import Pod
from ebbtide.planner.disruption import POLICIES, known_reason
from ebbtide.planner.eviction_rules import is_awaited_job, must_leave
from ebbtide.planner.eviction_times import window_objection
from ebbtide.settings import Settings
from models import deletions, evictions, loops
from models.database import Transaction
from models.states import TAKEN_EFFECT, EvictionReason, Mode, Phase, State
from models.tables import Deletion, Eviction
from workers import live_reads
from workers.engine.claims import Claim
from workers.engine.queues import Task
from workers.scale_down import batcher, inevitable, results, validation
from workers.scale_down.drain import objections
from workers.scale_down.drain.base import Answers, Drain, DrainStage, Wait
from workers.scale_down.drain.stages import DRAIN_STAGES, longest_drain
from workers.scale_down.validation import LiveNode
from workers.workload_reads import read_namespaces

_POSITIONS = {stage.phase: position for position, stage in enumerate(DRAIN_STAGES)}


def begin(settings: Settings, tx: Transaction, row: Deletion) -> None:
    deletions.move(tx, row, State.DRAINING, "tainted", phase=Phase.DELAY, within=longest_drain(settings))
    row.tainted_at = tx.now
    deletions.wait(tx, row, settings.node_delete_delay_after_taint, "the delay after the taint")


def drain(claim: Claim[Deletion]) -> None:
    with results.step(claim, Task.DRAIN):
        results.drop_paused_and_overdue(claim, Task.DRAIN)
        for stage in DRAIN_STAGES:
            rows = [row for row in claim.undecided() if row.phase is stage.phase]
            _apply(claim, stage, stage.run_before_reads(claim, rows))
        drains = _read_and_check(claim)
        _check_windows(claim, list(drains.values()))
        for stage in DRAIN_STAGES:
            due = [drains[row.id] for row in claim.undecided() if not _is_past(drains[row.id], stage)]
            _apply(claim, stage, stage.run(claim, due) if due else ())
        for each in drains.values():
            if any((r.held_by or r.surged_at) and (r.evicted_at or 0) >= claim.at for r in each.records.values()):
                claim.also(each.row, partial(_renew_deadline, claim.settings))
        intake = batcher.Intake(claim.runtime, claim.settings)
        for row in claim.undecided():
            claim.then(row, intake.add)


def _is_past(drain: Drain, stage: DrainStage) -> bool:
    is_needed_again = stage.repeats and bool(drain.remaining or drain.staying)
    return _POSITIONS[drain.row.phase or Phase.DELAY] > _POSITIONS[stage.phase] and not is_needed_again


def _renew_deadline(settings: Settings, tx: Transaction, row: Deletion) -> None:
    if row.state is State.DRAINING:
        row.deadline_at = tx.now + longest_drain(settings)


def _check_windows(claim: Claim[Deletion], drains: list[Drain]) -> None:
    """Until its first eviction. A drain that has begun goes on, since stopping would waste its evictions."""
    bound = [each for each in drains if POLICIES[known_reason(each.row.reason)].obeys_eviction_times]
    unbegun = [each for each in bound if each.remaining and not each.has_lost_pods and not each.row.awaits_jobs]
    namespaces = read_namespaces(claim) if unbegun else {}
    for drain in unbegun:
        pods = [pod for pod in drain.unevicted(drain.remaining) if not is_awaited_job(pod, claim.settings)]
        if closed := window_objection(pods, drain.node, namespaces, claim.settings, claim.now()):
            claim.then(drain.row, results.abort(closed.with_code))


def _apply(claim: Claim[Deletion], stage: DrainStage, answers: Answers) -> None:
    for row, answer in answers:
        if not isinstance(answer, Wait):
            claim.then(row, answer)
            continue
        limit = stage.limit(claim.settings) if answer.limit is None else answer.limit
        waited = claim.now() - row.phase_since if row.phase is stage.phase else 0.0
        if waited >= limit:
            claim.also(row, partial(deletions.note, message=f"went on after waiting {limit:g} s for {answer.what}"))
        else:
            pause = min(results.poll_seconds(waited, 0.5, 5.0), limit - waited)
            claim.then(row, results.wait(pause, answer.what, stage.phase))


def _read_and_check(claim: Claim[Deletion]) -> dict[int, Drain]:
    """By row ID. It runs whatever the stage, since a pod can arrive or opt out at any time. The others are decided."""
    with claim.runtime.database.read() as tx:
        records = _records(tx, claim.undecided())
        deferred = loops.load(tx, Mode.LIVE, loops.DEFERRED, set[str]) or set()
    drains = {}
    for live in validation.read_tainted(claim, claim.undecided(), live_reads.recent_pods):
        row, own = live.row, records[live.row.id]
        claim.finally_record(partial(_settle, live.pods, list(own.values())))
        if inevitable.is_inevitable(row):
            with claim.alone(row):
                drains[row.id] = _inevitable_drain(claim, live, own)
            continue
        remaining = _remaining(live, own, claim.settings, claim.now())
        # The loop checks the pods of a node that waits for its Jobs, and plans their moves afresh.
        checked = () if row.awaits_jobs else remaining
        found = (objections.pod_objection(row, pod, own, claim.settings, claim.now()) for pod in checked)
        if objection := next(filter(None, found), ""):
            claim.then(row, results.abort(objection))
        else:
            drains[row.id] = Drain(row, live.node, live.pods, live.unbound, remaining, own, deferred)
    return drains


def _inevitable_drain(claim: Claim[Deletion], live: LiveNode, records: dict[str, Eviction]) -> Drain:
    """No pod aborts it, and none of its evictions is deferred."""
    row, settings, now = live.row, inevitable.settings_for(live.row, claim.settings), claim.now()
    pods = _remaining(live, records, settings, now)
    latecomers = objections.evictable_latecomers(claim, row, pods)
    out_of_time = {pod.uid for pod in pods if now >= inevitable.last_chance(row, pod, settings)}
    # Like any pod that has no room, a latecomer is evicted only when its time runs out.
    others = (pod for pod in pods if pod.uid not in latecomers or pod.uid not in out_of_time)
    staying = [pod for pod in others if objections.pod_objection(row, pod, records, settings, now)]
    leaving = [pod for pod in pods if pod not in staying]
    return Drain(row, live.node, live.pods, live.unbound, leaving, records, set(), staying, latecomers, out_of_time)


def _records(tx: Transaction, rows: Sequence[Deletion]) -> dict[int, dict[str, Eviction]]:
    records: dict[int, dict[str, Eviction]] = defaultdict(dict)
    for record in tx.session.scalars(select(Eviction).where(Eviction.deletion_id.in_([row.id for row in rows]))):
        records[record.deletion_id or 0][record.pod_uid] = record
    return records


def _settle(pods: list[Pod], records: list[Eviction], tx: Transaction) -> None:
    """Closes the records whose answer was lost, or whose pod left by itself."""
    by_uid = {pod.uid: pod for pod in pods}
    for record in records:
        pod = by_uid.get(record.pod_uid)
        if record.state not in TAKEN_EFFECT and (pod is None or pod.deleted is not None):
            evictions.settle(tx, tx.session.get_one(Eviction, record.id), pod)


def _remaining(live: LiveNode, records: dict[str, Eviction], settings: Settings, now: float) -> list[Pod]:
    def is_awaited(pod: Pod) -> bool:
        # However long it takes, a pod that this drain evicted counts for as long as its node is Ready.
        evicted = pod.uid in records and records[pod.uid].reason is EvictionReason.DRAIN
        return evicted and live.node.ready and not pod.finished

    return [pod for pod in live.pods if must_leave(pod, live.node, settings, now) or is_awaited(pod)]
