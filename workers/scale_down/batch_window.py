"""A group's batch window in Redis: who is in it, and when it closes.

Its key outlives the batch window by a fixed margin, so its time to live tells every worker, on Redis's own clock,
how long is left. An early, doubled or late flush therefore cuts no batch window short.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from redis import Redis

_MARGIN_MS = 60_000

_TAKE = """
local left = redis.call('PTTL', KEYS[1]) - tonumber(ARGV[1])
if left > 0 then return {left, {}} end
local members = redis.call('SMEMBERS', KEYS[2])
redis.call('DEL', KEYS[1], KEYS[2])
return {0, members}
"""


@dataclass(frozen=True)
class Joined:
    opened: bool
    seconds_left: float


def _keys(group_id: str) -> tuple[str, str]:
    return f"ebbtide:window:{group_id}", f"ebbtide:members:{group_id}"


def join(redis: Redis, group_id: str, deletion_ids: Sequence[int], seconds: float) -> Joined:
    timer, members = _keys(group_id)
    lifetime = math.ceil(seconds * 1000) + _MARGIN_MS
    with redis.pipeline(transaction=True) as multi:
        multi.sadd(members, *deletion_ids)
        multi.pexpire(members, lifetime)
        multi.set(timer, 1, nx=True, px=lifetime)
        multi.pttl(timer)
        _, _, opened, lives_ms = multi.execute()
    return Joined(bool(opened), max(lives_ms - _MARGIN_MS, 0) / 1000)


def take(redis: Redis, group_id: str) -> tuple[list[int], float]:
    """Empties a batch window that has closed. For one that is open, no members and the seconds left."""
    left_ms, members = redis.eval(_TAKE, 2, *_keys(group_id), _MARGIN_MS)
    return sorted(map(int, members)), left_ms / 1000
