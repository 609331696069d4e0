"""Redis, as Celery's broker and for the batch windows."""

import ssl
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from ebbtide.errors import EbbtideError
from ebbtide.settings.locations import redacted

SOCKET_SECONDS = 5


def open_redis(url: str) -> redis.Redis:
    return redis.Redis.from_url(
        url, socket_timeout=SOCKET_SECONDS, socket_connect_timeout=SOCKET_SECONDS, retry=Retry(NoBackoff(), 1)
    )


def check_redis(url: str) -> None:
    try:
        with open_redis(url) as client:
            client.ping()
    except (redis.RedisError, ValueError, TypeError) as error:
        raise EbbtideError(f"cannot use Redis at {redacted(url)}: {redacted(str(error))}") from error


def celery_options(url: str) -> dict[str, Any]:
    """Celery's settings for a URL in redis-py's spelling."""
    parts = parse_url(url)  # type: ignore[no-untyped-call]
    if "path" in parts:
        return {"broker_url": f"redis+socket://{parts['path']}?virtual_host={parts.get('db', 0)}"}
    options: dict[str, Any] = {"broker_url": url.partition("?")[0]}
    if url.startswith("rediss:"):
        # Left to itself, kombu would accept any certificate.
        checks = {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True}
        options["broker_use_ssl"] = checks | {key: value for key, value in parts.items() if key.startswith("ssl_")}
    return options
