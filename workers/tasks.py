"""The action tasks. Each hands its IDs to a plain function."""

import logging
from collections.abc import Callable
from typing import Any

from redis import RedisError

from ebbtide.errors import EbbtideError
from workers import (
    batcher,
    confirm,
    delete,
    drain,
    grow,
    marking,
    rebalance,
    rollback,
    runtime,
    sweep,
    taint,
    take_back,
)
from workers.app import app
from workers.queues import Task

log = logging.getLogger(__name__)

_STEPS: dict[Task, Callable[..., None]] = {
    Task.MARK: marking.mark,
    Task.TAINT: taint.taint,
    Task.DRAIN: drain.drain,
    Task.GATHER: batcher.gather,
    Task.FLUSH: batcher.flush,
    Task.DELETE: delete.delete,
    Task.CONFIRM: confirm.confirm,
    Task.ROLL_BACK: rollback.roll_back,
    Task.GROW: grow.grow,
    Task.TAKE_BACK: take_back.take_back,
    Task.REBALANCE: rebalance.rebalance,
    Task.SWEEP: sweep.sweep,
}


def _register(task: Task, step: Callable[..., None]) -> None:
    def run(*arguments: Any) -> None:
        try:
            step(runtime.current(), *arguments)
        except (EbbtideError, RedisError) as error:
            log.warning("%s will be tried again: %s", task.step, error)

    # Sweeps would bury everything else in Flower.
    app.task(name=task.value, send_events=task is not Task.SWEEP)(run)


for _task, _step in _STEPS.items():
    _register(_task, _step)
