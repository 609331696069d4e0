"""``ebbtide beat``: Celery's clock."""

import argparse
import signal
import sys

from cli.processes import options
from ebbtide.settings import Settings, environment, locations

add_arguments = options.add_heartbeat


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    environment.export(settings)

    from celery.signals import after_task_publish

    from workers.engine.broker import check_redis

    options.touch_on(after_task_publish, arguments.heartbeat_file)
    check_redis(locations.redis_url(settings))
    return serve()


def serve() -> int:
    from celery.beat import Service

    from workers.engine.app import app

    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    app.loader.init_worker()
    Service(app, scheduler_cls=app.conf.beat_scheduler).start()
    return 0
