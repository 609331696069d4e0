"""Starts loops between beat's ticks. Any number of triggers merge into one loop."""

import math
import threading
import time
from collections.abc import Callable

from workers import messages
from workers.queues import Task

# A burst of pods is planned for once it pauses this long, or has lasted for the patience.
_QUIET_SECONDS = 0.25
_LEAST_PATIENCE, _MOST_PATIENCE = 1.0, 4.0
# A tick that started no loop by then was lost, or went to a loop that stands by.
_RESEND_SECONDS = 1.0
# After a pass the loop rests, so that it leaves the processor to the workers. Timers and pending pods cut it short.
_LEAST_REST_SECONDS, _MOST_REST_SECONDS = 0.2, 5.0
_RESTS_A_PASS, _RESTS_A_PASS_FOR_TIMERS, _RESTS_A_PASS_WITH_PODS = 3.0, 1.0, 0.5


class Triggers:
    def __init__(self, can_run: Callable[[], bool]) -> None:
        self._can_run = can_run
        self._changed = threading.Condition()
        self._wanted_at, self._why = math.inf, ""
        self._timer = math.inf
        self._burst_began, self._last_pod = math.inf, math.inf
        self._patience = _LEAST_PATIENCE
        self._ended_at = self._pass_seconds = self._resend_at = 0.0

    def start(self) -> None:
        threading.Thread(target=self._run, name="triggers", daemon=True).start()

    def want(self, why: str) -> None:
        with self._changed:
            if self._wanted_at == math.inf:
                self._wanted_at, self._why = time.monotonic(), why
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

    def is_due(self) -> bool:
        with self._changed:
            return time.monotonic() >= self._due_at()

    def is_rested(self) -> bool:
        with self._changed:
            return time.monotonic() >= self._rested_at(_RESTS_A_PASS)

    def loop_began(self) -> None:
        with self._changed:
            still_arriving = self._burst_began < math.inf and time.monotonic() < self._last_pod + _QUIET_SECONDS
            self._patience = min(2 * self._patience, _MOST_PATIENCE) if still_arriving else _LEAST_PATIENCE
            self._wanted_at = self._timer = self._burst_began = self._last_pod = self._ended_at = math.inf

    def loop_ended(self, pass_seconds: float) -> None:
        with self._changed:
            self._ended_at, self._pass_seconds, self._resend_at = time.monotonic(), pass_seconds, 0.0
            self._changed.notify()

    def _due_at(self) -> float:
        for_pods = min(self._last_pod + _QUIET_SECONDS, self._burst_began + self._patience)
        return min(
            max(self._wanted_at, self._rested_at(_RESTS_A_PASS)),
            max(self._timer, self._rested_at(_RESTS_A_PASS_FOR_TIMERS)),
            max(for_pods, self._rested_at(_RESTS_A_PASS_WITH_PODS)),
        )

    def _rested_at(self, rests_a_pass: float) -> float:
        return self._ended_at + min(max(rests_a_pass * self._pass_seconds, _LEAST_REST_SECONDS), _MOST_REST_SECONDS)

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
                messages.send(Task.LOOP, 0.0, label=why, expires=5)
