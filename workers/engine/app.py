"""The Celery app. It reads its settings from the environment when it is first used.

Messages are hints. Each may be lost, doubled or late, because SQL holds the state and the sweeper sends again.
"""

import logging
import os
from functools import cache
from typing import Any

from celery import Celery, signals
from celery.app.amqp import AMQP
from kombu import Queue
from redis import RedisError

from ebbtide import logs
from ebbtide.settings.environment import from_environment
from ebbtide.settings.locations import redis_url
from workers.engine import broker, transport
from workers.engine.queues import ACTIONS, LOOP, Task
from workers.engine.stalled_queues import StalledQueues


class _Messaging(AMQP):  # type: ignore[misc]
    Connection = transport.Connection


transport.install()
app = Celery("ebbtide", amqp=_Messaging, include=["workers.tasks", "scheduler.tasks"])


def _configuration() -> dict[str, Any]:
    return broker.celery_options(redis_url(from_environment(os.environ))) | {
        "beat_scheduler": "scheduler.beat:Scheduler",
        "broker_connection_max_retries": None,
        "broker_connection_retry_on_startup": True,
        "broker_transport_options": {
            "visibility_timeout": 120,
            "socket_timeout": broker.SOCKET_SECONDS,
            "socket_connect_timeout": broker.SOCKET_SECONDS,
        },
        "task_queues": [Queue(name, routing_key=name) for name in (ACTIONS, LOOP)],
        "task_default_queue": ACTIONS,
        "task_routes": {Task.LOOP.value: {"queue": LOOP}},
        "task_ignore_result": True,
        "task_publish_retry_policy": {"max_retries": 1, "interval_start": 0},
        "worker_pool": "threads",
        "worker_concurrency": 32,
        "worker_prefetch_multiplier": 2,
        "worker_send_task_events": True,
        "worker_disable_rate_limits": True,
        "worker_redirect_stdouts": False,
        "timezone": "UTC",
    }


app.add_defaults(_configuration)


@signals.setup_logging.connect  # type: ignore[untyped-decorator]
def _log_as_ebbtide_does(**_: Any) -> None:
    logs.configure(from_environment(os.environ))


def _without_redis_traceback(record: logging.LogRecord) -> bool:
    """A message that can't be acknowledged because Redis is away at most comes twice, which is harmless."""
    if record.exc_info and isinstance(record.exc_info[1], RedisError):
        record.exc_info, record.levelno, record.levelname = None, logging.WARNING, "WARNING"
    return True


logging.getLogger("celery.worker.request").addFilter(_without_redis_traceback)


@cache
def _stalled_queues() -> StalledQueues:
    return StalledQueues(broker.open_redis(redis_url(from_environment(os.environ))))


@signals.after_task_publish.connect  # type: ignore[untyped-decorator]
def _trim_stalled_queues(**_: Any) -> None:
    _stalled_queues().trim()
