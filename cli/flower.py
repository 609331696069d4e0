"""``ebbtide flower``: Flower, read-only and on loopback unless told otherwise."""

import argparse
import ipaddress
import logging
import os
import signal
from dataclasses import dataclass, field

from cli.processes import options
from ebbtide.errors import EbbtideError
from ebbtide.settings import Settings, environment, locations
from ebbtide.settings.parsing import FLOWER_LOGIN
from ebbtide.settings.validation import host_and_port

log = logging.getLogger(__name__)

DEFAULT_ADDRESS = "127.0.0.1:5555"


@dataclass(frozen=True)
class Access:
    host: str
    port: int
    control: bool
    login: str = field(repr=False)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    where = f"where Flower listens (default: %(default)s); beyond loopback it needs {FLOWER_LOGIN}=USER:PASSWORD"
    parser.add_argument("--flower-address", metavar="HOST:PORT", default=DEFAULT_ADDRESS, help=where)
    parser.add_argument("--flower-control", action="store_true", help="let Flower revoke tasks and stop workers")


def checked_access(arguments: argparse.Namespace) -> Access:
    address = arguments.flower_address
    try:
        host, port = host_and_port(address)
    except ValueError:
        raise EbbtideError(f"bad value for --flower-address: expected HOST:PORT, such as {DEFAULT_ADDRESS}") from None
    login = os.environ.get(FLOWER_LOGIN, "").strip()
    user, _, password = login.partition(":")
    # Flower compares logins with hmac.compare_digest, which fails on anything but ASCII.
    if login and not (user and password and login.isascii()):
        raise EbbtideError(f"bad value for {FLOWER_LOGIN}: expected USER:PASSWORD, in ASCII")
    if not login and not _is_loopback(host):
        raise EbbtideError(f"Flower needs a login to listen on {address}: set {FLOWER_LOGIN}=USER:PASSWORD")
    options.require_free(address, "--flower-address")
    return Access(host, port, arguments.flower_control, login)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def run(arguments: argparse.Namespace, settings: Settings) -> int:
    access = checked_access(arguments)
    if settings.address != Settings.address:
        log.info("--address is the loop's, and has no effect on Flower, which takes --flower-address")
    environment.export(settings)

    from workers.engine.broker import check_redis

    check_redis(locations.redis_url(settings))
    return serve(access)


def serve(access: Access) -> int:
    from flower.app import Flower
    from flower.options import default_options as chosen
    from flower.urls import settings as web_settings

    from cli import flower_task_list
    from workers.engine.app import app

    # Set here and not through Flower's command, which would also obey FLOWER_* and a flowerconfig.py in the folder.
    chosen.address, chosen.port = access.host, access.port
    chosen.read_only = not access.control
    chosen.basic_auth = [access.login] if access.login else []
    chosen.tasks_columns, chosen.format_task = flower_task_list.COLUMNS, flower_task_list.with_error_as_result
    chosen.max_tasks = 10_000
    # A worker has a new name each time it starts.
    chosen.purge_offline_workers = 300
    templates = flower_task_list.Templates(web_settings["template_path"])
    flower = Flower(capp=app, options=chosen, template_loader=templates, **web_settings)
    port = flower.start_http_server()
    log.info("Flower is at http://%s:%d", f"[{access.host}]" if ":" in access.host else access.host or "0.0.0.0", port)
    flower.io_loop.asyncio_loop.add_signal_handler(signal.SIGTERM, flower.stop)
    flower.start()
    return 0
