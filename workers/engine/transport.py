"""kombu's Redis transport, made to survive a restart of Redis.

While it reconnects, kombu returns unacknowledged messages through a channel whose connection it has already dropped,
fails to read that connection's address, and takes the worker down. This channel remembers the address.
"""

from typing import Any

import kombu
from kombu.transport import TRANSPORT_ALIASES
from kombu.transport import redis as kombu_redis


class Channel(kombu_redis.Channel):  # type: ignore[misc]
    def _connparams(self, asynchronous: bool = False) -> dict[str, Any]:
        known = self.__dict__.setdefault("_known_parameters", {})
        if asynchronous not in known:
            known[asynchronous] = super()._connparams(asynchronous)
        return dict(known[asynchronous])


class Transport(kombu_redis.Transport):  # type: ignore[misc]
    Channel = Channel


class Connection(kombu.Connection):  # type: ignore[misc]
    def ensure_connection(self, *arguments: Any, **options: Any) -> Any:
        """Celery has no setting for these waits, and kombu's own grow to 30 s, which nodes would spend half drained."""
        if len(arguments) <= 2:
            options = {"interval_start": 1, "interval_step": 1, "interval_max": 2} | options
        return super().ensure_connection(*arguments, **options)


def install() -> None:
    """By scheme, because kombu ignores a configured transport for a URL that names a socket."""
    TRANSPORT_ALIASES.update(dict.fromkeys(("redis", "rediss"), f"{__name__}:Transport"))
