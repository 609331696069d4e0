"""The loop of one worker process: its cache and lease, and the decision whether a tick makes it run."""

import logging
import math
import threading
import time
from contextlib import suppress
from functools import partial
from typing import Any

from ebbtide.cluster import kinds
from ebbtide.cluster.cache import Cache
from ebbtide.cluster.objects import Node, Pod
from ebbtide.errors import EbbtideError
from ebbtide.planner.disruption import DisruptionReason
from ebbtide.planner.interruptions import notice_of
from ebbtide.planner.node_status import is_ready
from ebbtide.planner.reasons import Code, workload_of
from ebbtide.planner.results import Verdict
from models import journal, loops
from models.journal import Kind
from scheduler.drain_wakeups import DrainWakeups
from scheduler.fallback import LATE_SECONDS, Fallback
from scheduler.leadership.database_lease import DatabaseLease
from scheduler.observability.activity import Activity
from scheduler.observability.starting import start_observability
from scheduler.reconcile.run_once import LoopResult, Reconciler
from scheduler.triggers import Triggers, offers_devices
from workers.engine import dispatch
from workers.engine.queues import Task
from workers.engine.runtime import Runtime

log = logging.getLogger(__name__)

# A loop that stands by hands a tick back to the queue this often, for the holder of the lease to pick up.
_MOST_HOPS = 2
# For what no watch shows: a cloud's answer, and a slot that a worker frees.
_INTERRUPTION_POLL_SECONDS = 1.0
_ENDS_SOON = (Code.WAITING_FOR_SUCCESSOR, Code.GROUP_RESIZING, Code.NO_SLOT)


def _races_the_cloud(verdict: Verdict) -> bool:
    is_interrupted = verdict.disruption is DisruptionReason.INTERRUPTED
    return is_interrupted and any(reason.code in _ENDS_SOON for reason in verdict.reasons)


class Loop:
    """Runs the reconciler when beat, a trigger or a worker asks, and passes on what its watches see."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._settings = runtime, runtime.own_settings
        self._triggers = Triggers(lambda: self._lease.held and not self._cache.trouble())
        self._wakeups = DrainWakeups(runtime.database)
        self._cache: Cache = Cache(runtime.client, self._settings, self._saw)
        on_acquired = partial(self._triggers.want, "gained the lease")
        self._lease: DatabaseLease = DatabaseLease(runtime, self._may_hold_lease, on_acquired)
        self._reconciler = Reconciler(runtime, self._cache, self._lease)
        self._activity = Activity(self._settings, self._lease)
        self._fallback = Fallback(runtime, self)
        self._running = threading.Lock()
        self._began = -float("inf")
        # When beat was last heard from or a run ended, during which its ticks have to wait.
        self._quiet_since = time.monotonic()
        # The database's time when the last run began to read.
        self._read_at = 0.0
        self._has_waiting_nodes = self._awaits_scheduling = self._has_open_rows = False
        # The workloads whose replicas hold a node back, and the nodes that wait for their Jobs.
        self._awaited_workloads: set[str] = set()
        self._awaiting_jobs: set[str] = set()
        self._awaits_successors = False
        # While an interrupted node waits, loops start early even without --frequent-loops-enabled.
        self._is_frequent = self._settings.frequent_loops_enabled
        self._warnings: list[str] = []

    def start(self) -> None:
        for part in (self._reconciler, self._cache, self._lease, self._triggers, self._wakeups, self._fallback):
            part.start()
        start_observability(self._runtime, self._lease, self._activity)

    def stop(self) -> None:
        self._fallback.stop()
        self._reconciler.stop()
        self._cache.stop()
        self._lease.stop()

    def tick(self, requested_at: float | None, only_freed_slots: bool, hops: int) -> None:
        """`requested_at` is None from beat, 0 from this loop's triggers, and else the time of a worker's change."""
        if requested_at is None:
            self._quiet_since = time.monotonic()
        if not self._lease.held:
            if hops < _MOST_HOPS:
                dispatch.send(Task.LOOP, requested_at, only_freed_slots, hops + 1, label="passed on", expires=5)
            return
        if requested_at and requested_at >= self._read_at and (self._has_waiting_nodes or not only_freed_slots):
            self._triggers.want("a worker's change")
        # With two beats, or a loop that just ran, a tick can come early.
        is_scan = requested_at is None and time.monotonic() - self._began >= self._settings.scan_interval / 2
        if is_scan and self._settings.frequent_loops_enabled and not self._triggers.is_past_min_gap():
            self._triggers.want("a scan")
            is_scan = False
        if is_scan or self._triggers.is_due():
            self.run_unless_running()

    def run_unless_running(self) -> None:
        # A large cluster takes some scans to list, which is no error. Gaining the lease has asked for the first run.
        if not self._cache.is_filling() and self._running.acquire(blocking=False):
            try:
                self._run()
            finally:
                self._quiet_since = time.monotonic()
                self._running.release()

    def is_run_late(self) -> bool:
        if not self._lease.held or self._running.locked() or self._cache.is_filling():
            return False
        is_scan_late = time.monotonic() > self._quiet_since + self._settings.scan_interval + LATE_SECONDS
        return is_scan_late or (self._triggers.is_due(LATE_SECONDS) and not self._cache.trouble())

    def has_open_work(self) -> bool:
        """Whether a row may need a step. A run that has not ended may have stored one, and be waiting for Redis."""
        return self._lease.held and not self._settings.dry_run and (self._has_open_rows or self._running.locked())

    def _run(self) -> None:
        self._began = time.monotonic()
        self._triggers.loop_began()
        try:
            self._follow_up(self._activity.watch(partial(self._reconciler.run, self._triggers.is_urgent)))
        except Exception as error:
            log.warning("no plan: %s", error, exc_info=not isinstance(error, EbbtideError))
            self._has_open_rows = True
            self._record_error(str(error) or type(error).__name__)
            if self._cache.trouble():
                self._want("the cache has caught up")
        finally:
            self._triggers.loop_ended(time.monotonic() - self._began)

    def _follow_up(self, done: LoopResult) -> None:
        plan, inputs = done.plan, done.inputs
        is_live, due = not self._settings.dry_run, [verdict for verdict in plan.verdicts if verdict.due]
        self._read_at, self._has_waiting_nodes = inputs.began_at, bool(plan.waiting or due) and is_live
        self._awaits_successors = is_live and any(each.awaits_successors for each in plan.replacements)
        is_racing = is_live and any(map(_races_the_cloud, due))
        self._is_frequent = self._settings.frequent_loops_enabled or is_racing
        self._has_open_rows = bool(done.changed or inputs.in_flight.deletions or inputs.has_open_scale_ups)
        draining = [each.node_name for each in inputs.in_flight.deletions if each.stage.is_draining]
        self._wakeups.follow([*draining, *(verdict.node.name for verdict in plan.start)], plan.deferred)
        waits = [reason for verdict in (*plan.waiting, *due) for reason in verdict.reasons]
        self._awaited_workloads = {reason.subject for reason in waits if reason.code is Code.WAITING_FOR_REPLICAS}
        self._awaiting_jobs = {verdict.node.name for verdict in plan.verdicts if verdict.unneeded and verdict.jobs}
        is_crowded = any(reason.code is Code.WAITING_FOR_PODS for reason in waits)
        self._awaits_scheduling = bool(plan.deferred or is_crowded) and not self._settings.dry_run
        for warning in plan.warnings:
            if warning not in self._warnings:
                log.warning("%s", warning)
        self._warnings = plan.warnings
        if done.changed:
            (self._triggers.hurry if is_racing else self._want)("the last loop changed something")
        due_in = min((plan.due or math.inf) - inputs.at, _INTERRUPTION_POLL_SECONDS if is_racing else math.inf)
        if self._is_frequent and 0 < due_in < math.inf:
            self._triggers.set_timer(due_in - (time.monotonic() - inputs.monotonic) + 0.02)

    def _want(self, why: str) -> None:
        if self._is_frequent:
            self._triggers.want(why)

    def _record_error(self, error: str) -> None:
        journal.add(Kind.ERROR, "no plan", detail=error)
        with suppress(EbbtideError), self._runtime.database.write() as tx:
            if loop := loops.leased(tx, loops.mode_of(self._settings), self._lease.holder):
                loop.error = error

    def _may_hold_lease(self) -> bool:
        """A run that hangs gives the lease up, so that another loop can take over."""
        return not self._running.locked() or time.monotonic() - self._began < self._settings.max_inactivity

    def _saw(self, kind: kinds.Kind, before: Any, after: Any) -> None:
        if kind is kinds.POD:
            self._wakeups.saw_pod(before, after)
            is_new = after and after.unschedulable and not (before and before.unschedulable and before.uid == after.uid)
            if is_new and self._settings.frequent_loops_enabled:
                self._triggers.saw_unschedulable_pod()
            elif self._awaits_scheduling and before and after and after.node_name and not before.node_name:
                if self._is_frequent:
                    self._triggers.saw_awaited_pod_land()
            elif before and after:
                self._saw_pod_change(before, after)
        elif kind is kinds.NODE and after:
            self._saw_node(before, after)
        elif kind is kinds.PDB and before and after and after.allowed > before.allowed:
            self._wakeups.saw_pdb_allow_more(after.namespace, after.name)
            if self._has_waiting_nodes:
                self._want("a budget refilled")
        elif kind in kinds.DEVICES and self._awaits_room and offers_devices(before, after):
            self._want("devices were published or freed")

    @property
    def _awaits_room(self) -> bool:
        return self._has_waiting_nodes or self._awaits_successors or self._awaits_scheduling

    def _saw_node(self, before: Node | None, after: Node) -> None:
        settings = self._settings
        if notice_of(after, settings, 0.0) and not (before and notice_of(before, settings, 0.0)):
            self._triggers.hurry("an interruption notice")
        elif self._awaits_successors and is_ready(after, settings):
            was_unfinished = before is None or not is_ready(before, settings) or len(before.taints) > len(after.taints)
            if was_unfinished or (before and before.allocatable != after.allocatable):
                self._want("a new node is Ready")

    def _saw_pod_change(self, before: Pod, after: Pod) -> None:
        if after.ready and not before.ready:
            self._wakeups.saw_pod_turn_ready(after)
            if workload_of(after.shape) in self._awaited_workloads:
                self._want("a replacement pod is Ready")
        if after.finished and not before.finished and after.node_name in self._awaiting_jobs:
            self._want("a Job's pod has finished")
