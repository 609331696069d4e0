"""The step that each task runs. A step is a plain function that is handed IDs."""

import logging
from collections.abc import Callable
from typing import Any

from redis import RedisError

from ebbtide.errors import EbbtideError
from workers import node_taints, rebalance
from workers.engine import runtime, sweeper
from workers.engine.app import app
from workers.engine.queues import Task
from workers.scale_down import batcher, confirm, delete, rollback, taint
from workers.scale_down.drain import step as drain_step
from workers.scale_up import cleanup, resize

log = logging.getLogger(__name__)

STEPS: dict[Task, Callable[..., None]] = {
    Task.MARK: node_taints.mark,
    Task.TAINT: taint.taint,
    Task.DRAIN: drain_step.drain,
    Task.GATHER: batcher.gather,
    Task.FLUSH: batcher.flush,
    Task.DELETE: delete.delete,
    Task.CONFIRM: confirm.confirm,
    Task.ROLL_BACK: rollback.roll_back,
    Task.RESIZE: resize.resize,
    Task.CLEAN_UP: cleanup.clean_up,
    Task.REBALANCE: rebalance.rebalance,
    Task.SWEEP: sweeper.sweep,
}


def _register(task: Task, step: Callable[..., None]) -> None:
    def run(*arguments: Any) -> None:
        try:
            step(runtime.current(), *arguments)
        except (EbbtideError, RedisError) as error:
            log.warning("%s will be tried again: %s", task.step, error)

    # Sweeps would bury everything else in Flower.
    app.task(name=task.value, send_events=task is not Task.SWEEP)(run)


for _task, _step in STEPS.items():
    _register(_task, _step)
