"""The loop task and the beat schedule. A worker that consumes the loop's queue keeps a loop running."""

import gc
import os
from functools import partial
from typing import Any

from celery import signals

from ebbtide.settings.environment import from_environment
from scheduler.loop import Loop
from workers.engine import runtime
from workers.engine.app import app
from workers.engine.queues import LOOP, Task
from workers.engine.sweeper import SWEEP_SECONDS
from workers.engine.task_results import NOTHING_TO_DO, Result, ShownUnlessIdle, StepFailed, report

_loop: Loop | None = None


@app.task(name=Task.LOOP.value, throws=(StepFailed,), send_events=False, Request=ShownUnlessIdle)  # type: ignore[untyped-decorator]
def tick(requested_at: float | None = None, only_freed_slots: bool = False, hops: int = 0) -> Result:
    return report(partial(_loop.tick, requested_at, only_freed_slots, hops)) if _loop else Result(NOTHING_TO_DO)


def _every(seconds: float, task: Task, label: str) -> dict[str, Any]:
    # Ticks expire, or they would pile up while the workers are down and then all run.
    return {"task": task.value, "schedule": seconds, "options": {"expires": max(seconds, 5), "argsrepr": label}}


app.conf.beat_schedule = {
    "loop": _every(from_environment(os.environ).scan_interval, Task.LOOP, "scan"),
    "sweep": _every(SWEEP_SECONDS, Task.SWEEP, "sweep"),
}


@signals.celeryd_after_setup.connect  # type: ignore[untyped-decorator]
def _start(**_: Any) -> None:
    global _loop
    # The cache is hundreds of thousands of objects, and at Python's own pace collecting takes a quarter of a plan.
    gc.set_threshold(50_000, 20, 100)
    if LOOP in app.amqp.queues.consume_from:
        _loop = Loop(runtime.current())
        _loop.start()


@signals.worker_shutdown.connect  # type: ignore[untyped-decorator]
def _stop(**_: Any) -> None:
    if _loop is not None:
        _loop.stop()
