"""Starts loops between beat's ticks. Any number of triggers merge into one loop."""

import math
import threading
import time
from collections.abc import Callable

from ebbtide.cluster.devices import ResourceClaim, ResourceSlice
from workers.engine import dispatch
from workers.engine.queues import Task

# A burst of unschedulable pods starts a loop once it pauses this long, or has lasted as long as the patience.
# That doubles while pods keep coming, so that one scale-up covers more of them.
_QUIET_SECONDS = 0.25
_LEAST_PATIENCE, _MOST_PATIENCE = 1.0, 4.0
# A tick that started no loop by then was lost, or went to a loop that stands by.
_RESEND_SECONDS = 1.0
# The gap between runs leaves the processor to the workers. It is a multiple of the last run's time, within bounds.
_LEAST_GAP_SECONDS, _MOST_GAP_SECONDS = 0.2, 5.0
_GAP, _GAP_FOR_TIMERS, _GAP_FOR_PODS = 3.0, 1.0, 0.5


def offers_devices(before: object, after: object) -> bool:
    """Whether a change to an object may have made devices available. None stands for absent."""
    if isinstance(before, ResourceClaim):
        return bool(before.allocation) and not (isinstance(after, ResourceClaim) and after.allocation)
    return isinstance(after, ResourceSlice) and after != before


class Triggers:
    """Collects reasons to run the loop, and sends it a tick when the first of them is due."""

    def __init__(self, can_run: Callable[[], bool]) -> None:
        self._can_run = can_run
        self._changed = threading.Condition()
        self._wanted_at, self._why = math.inf, ""
        self._is_hurried = False
        self._timer = self._landed_at = math.inf
        self._burst_began, self._last_pod = math.inf, math.inf
        self._patience = _LEAST_PATIENCE
        self._ended_at = self._run_seconds = self._resend_at = 0.0

    def start(self) -> None:
        threading.Thread(target=self._run, name="triggers", daemon=True).start()

    def want(self, why: str) -> None:
        with self._changed:
            if self._wanted_at == math.inf:
                self._wanted_at, self._why = time.monotonic(), why
                self._changed.notify()

    def hurry(self, why: str) -> None:
        """Like `want`, but the loop starts after the shortest gap, however long the last one ran."""
        with self._changed:
            self._wanted_at, self._why, self._is_hurried = time.monotonic(), why, True
            self._changed.notify()

    def set_timer(self, seconds: float) -> None:
        with self._changed:
            self._timer = time.monotonic() + seconds
            self._changed.notify()

    def saw_unschedulable_pod(self) -> None:
        with self._changed:
            self._last_pod = time.monotonic()
            if self._burst_began == math.inf:
                self._burst_began = self._last_pod
                self._changed.notify()

    def saw_awaited_pod_land(self) -> None:
        """Once no more land, the workers have nothing to do until the next plan, so it need not leave them time."""
        with self._changed:
            is_first, self._landed_at = self._landed_at == math.inf, time.monotonic()
            self.want("a pod has landed")
            if is_first:
                self._changed.notify()

    def is_due(self, for_seconds: float = 0.0) -> bool:
        with self._changed:
            return time.monotonic() >= self._due_at() + for_seconds

    def is_urgent(self) -> bool:
        """Whether an unschedulable pod or an interruption notice has come since the last loop began."""
        with self._changed:
            return self._is_hurried or self._burst_began < math.inf

    def is_past_min_gap(self) -> bool:
        with self._changed:
            return time.monotonic() >= self._gap_ends_at(_GAP)

    def loop_began(self) -> None:
        with self._changed:
            still_arriving = self._burst_began < math.inf and time.monotonic() < self._last_pod + _QUIET_SECONDS
            self._patience = min(2 * self._patience, _MOST_PATIENCE) if still_arriving else _LEAST_PATIENCE
            self._wanted_at = self._timer = self._burst_began = self._last_pod = self._ended_at = math.inf
            self._is_hurried, self._landed_at = False, math.inf

    def loop_ended(self, run_seconds: float) -> None:
        with self._changed:
            self._ended_at, self._run_seconds, self._resend_at = time.monotonic(), run_seconds, 0.0
            self._changed.notify()

    def _due_at(self) -> float:
        for_pods = min(self._last_pod + _QUIET_SECONDS, self._burst_began + self._patience)
        return min(
            max(self._wanted_at, self._gap_ends_at(0.0 if self._is_hurried else _GAP)),
            max(self._timer, self._gap_ends_at(_GAP_FOR_TIMERS)),
            max(min(for_pods, self._landed_at + _QUIET_SECONDS), self._gap_ends_at(_GAP_FOR_PODS)),
        )

    def _gap_ends_at(self, multiple: float) -> float:
        return self._ended_at + min(max(multiple * self._run_seconds, _LEAST_GAP_SECONDS), _MOST_GAP_SECONDS)

    def _run(self) -> None:
        while True:
            with self._changed:
                while (left := max(self._due_at(), self._resend_at) - time.monotonic()) > 0:
                    self._changed.wait(min(left, 60))
                ready = self._can_run()
                self._resend_at = time.monotonic() + (_RESEND_SECONDS if ready else 0.1)
                why = "a timer ran out" if self._timer <= time.monotonic() else "unschedulable pods"
                why = why if self._wanted_at == math.inf else self._why
            if ready:
                dispatch.send(Task.LOOP, 0.0, label=why, expires=5)
