"""Settles all open work and lifts all our marks, whether or not the rest of ebbtide still runs.

This plays the part of a paused loop and of its workers, with their own steps, claims and checks. It needs no Redis,
and it holds the lease in SQL whenever no loop does.
"""

import dataclasses
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import select

from ebbtide.cluster import api, kinds, marks
from ebbtide.cluster.client import ApiError
from ebbtide.cluster.objects import Node
from ebbtide.errors import EbbtideError
from ebbtide.planner.inputs import NodeGroups
from ebbtide.planner.results import Plan, Verdict
from ebbtide.providers.base import ProviderError
from ebbtide.settings import Settings, stored
from models import actions, deletions, loops, node_requests, replacements, scale_ups, timeline
from models.database import Database, Transaction
from models.states import CANCELLABLE, Mode, Phase, ScaleUpState, State
from models.tables import Eviction, Loop, MarkChange, OperatorAction
from scheduler.leadership.database_lease import DatabaseLease
from scheduler.reconcile import dry_run, sync_taints, track_scale_ups
from scheduler.reconcile.read_groups import NodeGroupReader
from workers import reattach
from workers.engine import claims, dispatch, sweeper
from workers.engine.queues import Task
from workers.engine.runtime import Runtime
from workers.tasks import STEPS

_POLL_SECONDS = 0.25
_SURVEY_SECONDS = 2.0
_SURVEY_RETRIES = 2
# None of these taints, evicts or deletes while ebbtide is paused.
_ALLOWED = (Task.CONFIRM, Task.ROLL_BACK, Task.MARK, Task.RESIZE, Task.CLEAN_UP, Task.REBALANCE)


@dataclass(frozen=True)
class Leftover:
    subject: str
    why: str
    # A node whose instance is going keeps its marks to the end, and nobody need do anything.
    needs_attention: bool = True
    # Whether waiting may settle it.
    is_moving: bool = False


def stand_down(database: Database, settings: Settings, by: actions.Signature, seconds: float) -> list[Leftover]:
    """Returns what it had to leave. It pauses first, so that a failure further on still stops new work."""
    with database.write() as tx:
        record = actions.pause(tx, by, scale_up_too=True, action="stand-down")
        node_requests.withdraw_all(tx, by)
        _cancel_all(tx, by)
        has_dry_run_rows = dry_run.end_unless_running(tx)
        # A soft taint that a worker is setting right now can take effect until its claim ends.
        quiet_at = tx.now + (claims.CLAIM_SECONDS if loops.leased(tx) else 0)
        loop = tx.session.get(Loop, Mode.LIVE) or tx.session.get(Loop, Mode.DRY_RUN)
    if loop:
        settings = stored.with_cloud_config(loop.policy, stored.with_kubeconfig(loop.policy, settings))
        settings = settings.with_policy(loop.policy)
    # Cluster Autoscaler's Lease is not needed to undo, and may have been handed back already.
    settings = dataclasses.replace(settings, leader_elect=False, dry_run=False)
    try:
        left = _StandDown(Runtime(settings), by).settle(quiet_at, time.monotonic() + seconds)
    except EbbtideError as error:
        _record_result(database, record, f"it could not finish: {error}")
        raise EbbtideError(f"work is not settled yet, so stand down again: {error}") from error
    while has_dry_run_rows:
        # SQLite's waiting writers only poll, so the lock has to stay free for a while if they are to get it.
        time.sleep(_POLL_SECONDS)
        with database.write() as tx:
            has_dry_run_rows = dry_run.end_unless_running(tx)
    _record_result(database, record, f"left {', '.join(each.subject for each in left) or 'nothing'}")
    return left


def _record_result(database: Database, record: OperatorAction, result: str) -> None:
    with database.write() as tx:
        tx.session.get_one(OperatorAction, record.id).result += f"; {result}"


def _cancel_all(tx: Transaction, by: actions.Signature) -> None:
    replacements.cancel_all(tx, by.says("stood down"), by.actor)
    loops.lift_needless_fence(tx)
    for row in deletions.open_rows(tx):
        if row.state in CANCELLABLE:
            deletions.cancel(tx, row, by.says("stood down"), by.actor)
        elif row.phase is Phase.QUEUED and not (row.claimed and (row.next_step_at or 0) > tx.now):
            # Its last call has settled and left the instance running. The rollback asks the provider again.
            deletions.roll_back(tx, row, by.says("stood down"), actor=by.actor)
            deletions.fence(row)


class _StandDown:
    def __init__(self, runtime: Runtime, by: actions.Signature) -> None:
        self._runtime, self._by, self._settings = runtime, by, runtime.own_settings
        self._provider = runtime.provider(self._settings)
        self._lease = DatabaseLease(runtime, lambda: True, lambda: None)

    def settle(self, quiet_at: float, deadline: float) -> list[Leftover]:
        cluster_uid = self._runtime.cluster_uid
        with self._runtime.database.read() as tx:
            loops.require_cluster(tx, cluster_uid)
        dispatch.stop_sending()
        self._lease.start()
        try:
            surveyed = -math.inf
            while True:
                is_late = time.monotonic() > deadline
                now = self._take_steps()
                if is_late or time.monotonic() > surveyed + max(_SURVEY_SECONDS, self._provider.settle_seconds / 4):
                    left, surveyed = self._survey_patiently(), time.monotonic()
                    if is_late or (now >= quiet_at and not any(each.is_moving for each in left)):
                        return left
                time.sleep(_POLL_SECONDS)
        finally:
            self._lease.stop()

    def _take_steps(self) -> float:
        """Whichever worker claims a step first takes it. Returns the database's time."""
        with self._runtime.database.write() as tx:
            if not (tx.installation.paused and tx.installation.scale_up_paused):
                raise EbbtideError("somebody ran `ebbtide resume`")
            _cancel_all(tx, self._by)
            due = sweeper.overdue(tx)
        for step, refs in dispatch.steps_among(due, _ALLOWED).items():
            STEPS[step.task](self._runtime, refs)
        return tx.now

    def _survey_patiently(self) -> list[Leftover]:
        for _ in range(_SURVEY_RETRIES):
            with suppress(ApiError, ProviderError):
                return self._survey()
            time.sleep(_SURVEY_SECONDS)
        return self._survey()

    def _survey(self) -> list[Leftover]:
        """Reads as the loop does (SQL, then the cloud, then the cluster), and orders the lifting of stray marks."""
        runtime, provider = self._runtime, self._provider
        with runtime.database.read() as tx:
            provisioning = {row.id for row in scale_ups.open_rows(tx) if row.state is ScaleUpState.PROVISIONING}
        settled_before = tx.now - provider.settle_seconds
        groups = provider.groups(fresh=True)
        nodes: list[Node] = api.list_all(runtime.client, kinds.NODE)
        node_groups = NodeGroupReader(provider).node_groups(groups, nodes)
        detached = reattach.detached_pods(runtime)
        with runtime.database.write() as tx:
            # The last step may have ended a deletion that kept its replacement open.
            replacements.cancel_all(tx, self._by.says("stood down"), self._by.actor)
            if self._lease.held:
                track_scale_ups.follow(tx, provisioning, node_groups, nodes, self._settings, settled_before)
            idle = Plan(verdicts=[Verdict(node=node) for node in nodes], surging_on={pod.node_name for pod in detached})
            untaint_after = provider.call_seconds + provider.settle_seconds
            sync_taints.sync(tx, idle, node_groups, self._settings, set(), untaint_after)
            loops.lift_needless_fence(tx)
            pods = [Leftover(f"pod {pod.key}", "is still detached for a surge", is_moving=True) for pod in detached]
            return [*_open_work(tx), *_marked_nodes(tx, nodes, node_groups), *pods]


def _open_work(tx: Transaction) -> Iterator[Leftover]:
    for row in deletions.open_rows(tx):
        why = f"deletion {row.id} is {row.state}, waiting for {row.waiting_for or 'its next step'}"
        if row.state is State.STUCK:
            why = f"deletion {row.id} is stuck ({row.waiting_for}); check its instance, then see `ebbtide resolve`"
        # A stuck one gets one more look at the provider, if it is due for one.
        is_moving = row.state is not State.STUCK or (row.next_step_at or 0) <= tx.now
        yield Leftover(f"node {row.node_name}", why, is_moving=is_moving)
    for scale_up in scale_ups.open_rows(tx):
        why = f"scale-up {scale_up.id} is {scale_up.state}, with {len(scale_up.registered)} of {scale_up.delta} nodes"
        yield Leftover(f"group {scale_up.node_group}", why, is_moving=True)
    for pod in tx.session.scalars(select(Eviction).where(Eviction.next_step_at.is_not(None))):
        yield Leftover(f"pod {pod.namespace}/{pod.pod_name}", f"its eviction is {pod.state}", is_moving=True)


def _marked_nodes(tx: Transaction, nodes: Sequence[Node], node_groups: NodeGroups) -> Iterator[Leftover]:
    being_deleted = {row.node_uid for row in deletions.open_rows(tx)}
    ordered = set(tx.session.scalars(select(MarkChange.node_uid)))
    for node in nodes:
        if node.uid in being_deleted or not (ours := marks.owned(node)):
            continue
        subject, keeps = f"node {node.name}", f"keeps its marks ({', '.join(sorted(ours))})"
        if node.uid in ordered:
            yield Leftover(subject, f"{keeps}, which have not been lifted yet", is_moving=True)
        elif node.name in node_groups.dying or _was_deleted(tx, node):
            yield Leftover(subject, f"{keeps}, as its instance is going or gone", needs_attention=False)
        else:
            yield Leftover(subject, f"{keeps}, as no readable group lists its instance, which may be shutting down")


def _was_deleted(tx: Transaction, node: Node) -> bool:
    return any(row.node_uid == node.uid and row.state is State.DELETED for row in timeline.attempts(tx, node.name))
