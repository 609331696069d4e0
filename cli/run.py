"""``ebbtide run``: migrate, check, then keep beat, the loop and the action workers running."""

import argparse
import contextlib
import gc
import importlib
import logging
import os
from functools import partial

from cli import beat, flower, worker
from cli.processes import embedded, options
from cli.processes.supervisor import Child, Supervisor
from ebbtide.settings import Settings, environment, locations

log = logging.getLogger(__name__)

# What more than one child would otherwise import for itself.
_SHARED_MODULES = (
    "workers.tasks",
    "scheduler.tasks",
    "scheduler.preflight",
    "celery.apps.worker",
    "celery.backends.base",
    "celery.beat",
    "celery.concurrency.thread",
    "celery.worker.consumer",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workers", type=options.from_one_to(64), default=1, metavar="N", help="action worker processes (default: 1)"
    )
    worker.add_concurrency(parser)
    parser.add_argument("--flower", action="store_true", help="also run Flower")
    flower.add_arguments(parser)


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    # Importing makes objects that all stay, so collecting meanwhile is wasted time. Each child turns it back on.
    gc.disable()
    # Importing NumPy would otherwise start a pool of threads, which nothing here uses and a fork must not meet.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with Supervisor() as supervisor:
        # With both servers elsewhere, the state folder is not used at all.
        lock = -1 if settings.database_url and settings.redis_url else embedded.lock_state_dir(settings)
        children = _children(arguments, settings)
        environment.export(settings)
        redis = None if settings.redis_url else embedded.EmbeddedRedis(settings, lock)
        if redis:
            supervisor.start(redis.child)
        # Just what the migration needs, so that it runs while the rest is imported.
        importlib.import_module("migrations.upgrade")
        migration = supervisor.start(Child("ebbtide db upgrade", partial(_migrate, settings)))
        _import_shared(settings)
        supervisor.finish(migration)
        if redis:
            redis.await_ready(supervisor)
        supervisor.finish(supervisor.start(Child("ebbtide preflight", partial(_check, settings))))
        for child in children:
            supervisor.start(child)
        log.info("Running, with the database at %s", locations.redacted(locations.database_url(settings)))
        gc.enable()
        supervisor.watch()
    return 0


def _children(arguments: argparse.Namespace, settings: Settings) -> list[Child]:
    if settings.address:
        options.require_free(settings.address, "--address")
    act = partial(worker.serve, settings, "actions", arguments.concurrency)
    children = [
        Child("ebbtide worker --role loop", partial(worker.serve, settings, "loop")),
        *(Child("ebbtide worker --role actions", act) for _ in range(arguments.workers)),
        Child("ebbtide beat", beat.serve),
    ]
    if arguments.flower:
        children.append(Child("ebbtide flower", partial(flower.serve, flower.checked_access(arguments))))
    return children


def _import_shared(settings: Settings) -> None:
    for module in _SHARED_MODULES:
        importlib.import_module(module)
    postgresql = settings.database_url.startswith("postgres")
    for module in ("sqlalchemy.dialects.postgresql", "psycopg") if postgresql else ("sqlalchemy.dialects.sqlite",):
        importlib.import_module(module)
    # The checks name the command that installs a missing SDK.
    with contextlib.suppress(ModuleNotFoundError):
        importlib.import_module(f"ebbtide.providers.{settings.cloud_provider}.provider")


def _migrate(settings: Settings) -> None:
    from migrations.upgrade import upgrade

    upgrade(locations.database_url(settings))


def _check(settings: Settings) -> None:
    from scheduler import preflight
    from workers.engine.broker import check_redis

    check_redis(locations.redis_url(settings))
    preflight.check(settings)
