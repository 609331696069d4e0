"""The last check before a changing cloud request leaves, and the record of when it can no longer take effect."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic

from models.database import Transaction
from models.loops import LeaderConfig
from models.tables import NodeGroup
from workers.engine.claims import Claim, NotSent, R

# From the record of a call to its last request. After that, the validation that came before is too old.
SEND_SECONDS = 10.0
# From the guard's reading of the database's clock to its request.
_LEAVE_SECONDS = 2.0


@dataclass
class SendGuard(Generic[R]):
    """A provider calls this just before each changing request. It raises `NotSent` if the request must not leave."""

    claim: Claim[R]
    row_ids: set[int]
    send_by: float
    is_paused: Callable[[LeaderConfig], bool]
    record_settling: Callable[[Transaction, float], None]
    # Whether any request may have left.
    granted: bool = False
    _settles_at: float = 0.0
    _settle_seconds: float = 0.0

    def __call__(self) -> None:
        claim, provider = self.claim, self.claim.provider
        self._settle_seconds = provider.settle_seconds
        with claim.runtime.database.write() as tx:
            group, config = claim.locked_group(tx), claim.runtime.leader_config(tx)
            if config is None or self.is_paused(config):
                raise NotSent.because_of(config)
            if tx.now > self.send_by or not self.row_ids <= claim.held_ids(tx):
                raise NotSent("the call was not sent in time")
            self._settle(tx, group, _LEAVE_SECONDS + provider.call_seconds + provider.settle_seconds)
        if time.monotonic() - tx.began > _LEAVE_SECONDS:
            raise NotSent("the call was not sent in time")
        self.granted = True

    def close(self, tx: Transaction, *, certain: bool) -> None:
        """Shortens the settling time, now that the call has returned. `certain` means that its outcome is known."""
        group = tx.group(self.claim.group_id)
        # If this process stalled, the group may have had another call since.
        if abs(group.settles_at - self._settles_at) < 1e-3:
            self._settle(tx, group, 0.0 if certain else self._settle_seconds)

    def _settle(self, tx: Transaction, group: NodeGroup, seconds: float) -> None:
        group.changed_at = tx.now
        group.settles_at = self._settles_at = tx.now + seconds
        self.record_settling(tx, self._settles_at)
