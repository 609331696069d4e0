"""The step that each task runs. Those that are not `on_rows` choose and claim their rows themselves."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any

from redis import RedisError

from ebbtide.errors import EbbtideError
from models import journal
from models.journal import Kind
from models.tables import Deletion, Eviction, MarkChange, ScaleUp
from workers import node_taints, rebalance
from workers.engine import runtime, sweeper
from workers.engine.app import app
from workers.engine.claims import on_rows
from workers.engine.queues import Task
from workers.engine.task_results import Result, StepFailed, report
from workers.scale_down import batcher, confirm, delete, rollback, taint
from workers.scale_down.drain import step as drain_step
from workers.scale_up import cleanup, resize

log = logging.getLogger(__name__)

STEPS: dict[Task, Callable[..., None]] = {
    Task.TAINT: on_rows(Deletion, taint.taint),
    Task.DRAIN: on_rows(Deletion, drain_step.drain),
    Task.GATHER: on_rows(Deletion, batcher.gather),
    Task.FLUSH: batcher.flush,
    Task.DELETE: delete.delete,
    Task.CONFIRM: confirm.confirm,
    Task.ROLL_BACK: on_rows(Deletion, rollback.roll_back),
    Task.RESIZE: on_rows(ScaleUp, resize.resize, lock=True),
    Task.CLEAN_UP: on_rows(ScaleUp, cleanup.clean_up, lock=True),
    Task.MARK: on_rows(MarkChange, node_taints.mark),
    Task.REBALANCE: on_rows(Eviction, rebalance.rebalance),
    Task.SWEEP: sweeper.sweep,
}


def take_step(shared: runtime.Runtime, task: Task, *arguments: Any) -> None:
    try:
        STEPS[task](shared, *arguments)
    except (EbbtideError, RedisError) as error:
        log.warning("%s will be tried again: %s", task.step, error)
        journal.add(Kind.ERROR, detail=str(error))


def _register(task: Task) -> None:
    def run(*arguments: Any) -> Result:
        return report(partial(take_step, runtime.current(), task, *arguments))

    # Sweeps would bury everything else in Flower.
    app.task(name=task.value, throws=(StepFailed,), send_events=task is not Task.SWEEP)(run)


for _task in STEPS:
    _register(_task)
