"""Keeps this process's claims alive while their steps run.

Claims are short, so that work resumes soon after a crash. A slow step keeps its claim by these renewals; a killed or
frozen process stops renewing, and loses it.
"""

import logging
import threading
import time
from typing import Protocol

from ebbtide.errors import EbbtideError
from models.database import Database, Transaction

log = logging.getLogger(__name__)

_BEAT_SECONDS = 1.0


class Renewable(Protocol):
    def renew(self, tx: Transaction) -> None: ...


class Heartbeat:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._since: dict[Renewable, float] = {}
        threading.Thread(target=self._run, name="heartbeat", daemon=True).start()

    def add(self, claim: Renewable) -> None:
        self._since[claim] = time.monotonic()

    def remove(self, claim: Renewable) -> None:
        self._since.pop(claim, None)

    def _run(self) -> None:
        while True:
            time.sleep(_BEAT_SECONDS)
            old = [claim for claim, since in self._since.copy().items() if time.monotonic() - since > _BEAT_SECONDS]
            if not old:
                continue
            try:
                with self._database.write() as tx:
                    for claim in old:
                        claim.renew(tx)
            except Exception as error:
                log.warning("cannot renew claims: %s", error, exc_info=not isinstance(error, EbbtideError))
