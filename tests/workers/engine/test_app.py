from types import SimpleNamespace

import pytest
import redis
from celery.worker.request import logger
from kombu.message import Message

import workers.engine.app  # noqa: F401


@pytest.mark.parametrize(
    ("error", "level", "has_traceback"), [(redis.ConnectionError, "WARNING", False), (KeyError, "CRITICAL", True)]
)
def test_an_acknowledgement_that_redis_misses_logs_no_traceback(caplog, error, level, has_traceback):
    def fail(*_, **__):
        raise error("gone")

    message = Message(body=b"", delivery_tag=1, channel=SimpleNamespace(basic_ack=fail, no_ack_consumers=None))

    message.ack_log_error(logger, (error,))

    assert [(record.levelname, bool(record.exc_info)) for record in caplog.records] == [(level, has_traceback)]
