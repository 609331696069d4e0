"""Adds drift to a group that has been read. A failure to find it out costs the group nothing else."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from ebbtide.backoff import doubling
from ebbtide.providers.base import Busy, Group, InstanceState, ProviderError

logger = logging.getLogger(__name__)

_LEAST_PAUSE_SECONDS, _MOST_PAUSE_SECONDS = 10.0, 300.0


@dataclass(frozen=True)
class _Failure:
    cause: str
    count: int
    retry_at: float


class DriftReader:
    """Pauses after a failure, since an endpoint that never answers would hold up every listing for its time-out."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._failures: dict[str, _Failure] = {}

    def add_to(self, group: Group, find: Callable[[], Mapping[str, str]]) -> Group:
        """`find` gives the drift of instances by their keys."""
        last = self._failures.get(group.id)
        if last and self._clock() < last.retry_at:
            return replace(group, drift_error=last.cause)
        try:
            found = find()
        except ProviderError as error:
            if last is None:
                logger.warning("drift is unknown, so no node is replaced for it: %s", error, extra={"group": group.id})
            count = last.count + 1 if last else 1
            asked = min(error.retry_after, _MOST_PAUSE_SECONDS) if isinstance(error, Busy) else 0.0
            pause = max(asked, doubling(_LEAST_PAUSE_SECONDS, count, _MOST_PAUSE_SECONDS))
            self._failures[group.id] = _Failure(str(error), count, self._clock() + pause)
            return replace(group, drift_error=str(error))
        self._failures.pop(group.id, None)
        drifted = {
            key: replace(instance, drift=found[key])
            for key, instance in group.instances.items()
            if found.get(key) and instance.state is InstanceState.RUNNING
        }
        return replace(group, instances=group.instances | drifted)
