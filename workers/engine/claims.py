"""Claims: a step's exclusive right to some rows, and perhaps to their group's lock.

A step reads the world with no transaction open, says with `then` what should become of each row, and those changes
are stored together when it ends, for the rows that it still holds.
"""

import logging
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, TypeVar

from sqlalchemy import Executable, bindparam, select, update

from ebbtide.errors import EbbtideError
from ebbtide.providers.base import Provider
from models import deletions, journal, loops
from models.database import DatabaseUnavailable, Transaction
from models.journal import Kind
from models.loops import LeaderConfig
from models.states import Phase
from models.tables import Deletion, Eviction, MarkChange, NodeGroup, ScaleUp
from workers.engine import dispatch, group_lock
from workers.engine.runtime import Runtime

log = logging.getLogger(__name__)

R = TypeVar("R", Deletion, ScaleUp, Eviction, MarkChange)
OnError = Callable[[Transaction, R, Exception], None]
OnStored = Callable[[Transaction, Sequence[R]], None]

WAITING_FOR_LEASE = "a loop to hold the lease"
CLAIM_SECONDS = 6.0
# The holder stops sending this long before anybody else may start.
_MARGIN_SECONDS = 1.0
# Every request has a time-out, but a credential plugin has none. A step that hangs in one loses its claim.
_LONGEST_STEP_SECONDS = 600.0
# How long a cloud's reply is kept in memory for a database that is away.
_REPLY_SECONDS = 300.0


class NotSent(Exception):
    """A request was not sent, because the claim or the lease had run out, or ebbtide was paused. Nothing failed."""

    @classmethod
    def because_of(cls, config: LeaderConfig | None) -> "NotSent":
        """For a step that has found no leader, or a pause."""
        return cls("ebbtide was paused" if config else "no loop holds the lease")


class _Statements:
    """Built once for each kind of row, since building one costs more than running it."""

    def __init__(self, kind: type[dispatch.Row]) -> None:
        named = kind.id.in_(bindparam("ids"))
        self.rows: Executable = select(kind).where(named).order_by(kind.id)
        self.versions = select(kind.id, kind.version).where(named)
        self.renewal = update(kind).where(named).values(next_step_at=bindparam("until"))


_STATEMENTS = {kind: _Statements(kind) for kind in dispatch.ROW_KINDS}


def matching(tx: Transaction, kind: type[R], refs: dispatch.Refs) -> list[R]:
    """The rows that a message names, if nobody has claimed or changed them since it was sent."""
    versions = {ref[0]: ref[1] for ref in refs}
    rows = tx.session.scalars(_STATEMENTS[kind].rows, {"ids": list(versions)})
    return [row for row in rows if row.version == versions[row.id] and row.next_step_at is not None]


class Claim(Generic[R]):
    """The rows that one step works on, and the changes that it has decided on for them."""

    def __init__(
        self, runtime: Runtime, tx: Transaction, config: LeaderConfig, rows: Sequence[R], lock: NodeGroup | None = None
    ) -> None:
        self.runtime, self.config, self.settings = runtime, config, config.settings
        self.rows: list[R] = list(rows)
        self.group_id = rows[0].node_group
        # The database's time at the claim. Every read that the step makes is later than this.
        self.at, self._began = tx.now, tx.began
        self._kind: type[R] = type(rows[0])
        self._changes: dict[int, list[Callable[[Transaction, R], None]]] = defaultdict(list)
        self._decided: set[int] = set()
        self._records: list[Callable[[Transaction], None]] = []
        for row in rows:
            row.version, row.claimed, row.next_step_at = row.version + 1, True, tx.now + CLAIM_SECONDS
            if isinstance(row, Deletion | Eviction) or (isinstance(row, ScaleUp) and row.replacement_id):
                row.guarded_version = row.version
        journal.rows_claimed(tx, rows)
        self._versions: dict[int, int] = {row.id: row.version for row in rows}
        self._good_until = tx.began + CLAIM_SECONDS - _MARGIN_SECONDS
        self._token = ""
        if lock is not None:
            self._token = lock.lock_token = uuid.uuid4().hex
            lock.lock_expires_at = tx.now + CLAIM_SECONDS

    @property
    def provider(self) -> Provider:
        return self.runtime.provider(self.settings)

    def now(self) -> float:
        """The database's time, without asking it."""
        return self.at + time.monotonic() - self._began

    def check(self, row_id: int) -> None:
        """Raises unless the row is still claimed. Called last before a request leaves."""
        if row_id not in self._versions or time.monotonic() > self._good_until:
            raise NotSent("the claim ran out")

    def held(self, tx: Transaction) -> dict[int, R]:
        """The rows as they are now, less those that were taken away."""
        refs = [[row_id, version] for row_id, version in self._versions.items()]
        return {row.id: row for row in matching(tx, self._kind, refs)}

    def held_ids(self, tx: Transaction) -> set[int]:
        """The rows that are still claimed, as stored: changes that this transaction has yet to flush don't count."""
        mine = self._versions
        found = tx.session.connection().execute(_STATEMENTS[self._kind].versions, {"ids": list(mine)})
        return {row_id for row_id, version in found if mine[row_id] == version}

    def locked_group(self, tx: Transaction) -> NodeGroup:
        group = tx.group(self.group_id)
        if not self._has_lock(tx, group):
            raise NotSent("the group's lock ran out")
        return group

    def renew(self, tx: Transaction) -> None:
        if tx.now > self.at + _LONGEST_STEP_SECONDS:
            return
        self._versions = {row_id: self._versions[row_id] for row_id in self.held_ids(tx)}
        until = tx.now + CLAIM_SECONDS
        tx.session.connection().execute(_STATEMENTS[self._kind].renewal, {"ids": list(self._versions), "until": until})
        if self._token and self._has_lock(tx, group := tx.group(self.group_id)):
            group.lock_expires_at = until
        if config := self.runtime.leader_config(tx):
            self.config = config
            tx.after_commit.append(lambda: setattr(self, "_good_until", tx.began + CLAIM_SECONDS - _MARGIN_SECONDS))

    def then(self, row: R, change: Callable[[Transaction, R], None]) -> None:
        """Decides what becomes of the row when the step ends."""
        self.also(row, change)
        self._decided.add(row.id)

    def also(self, row: R, change: Callable[[Transaction, R], None]) -> None:
        """A change that leaves the row undecided."""
        self._changes[row.id].append(change)

    def finally_record(self, record: Callable[[Transaction], None]) -> None:
        """For what happened in the world, which is stored even if the claim is lost."""
        self._records.append(record)

    def undecided(self) -> list[R]:
        return [row for row in self.rows if row.id not in self._decided]

    @contextmanager
    def running(self, on_error: OnError[R], on_stored: OnStored[R] | None = None) -> Iterator[None]:
        """Runs the step. If it raises, `on_error` decides for every row that is still undecided."""
        self._on_error: OnError[R] = on_error
        self.runtime.heartbeat.add(self)
        try:
            try:
                yield
            except Exception as error:
                self._fail(self.undecided(), error)
            self._finish_patiently(on_stored)
        finally:
            self.runtime.heartbeat.remove(self)

    @contextmanager
    def alone(self, row: R) -> Iterator[None]:
        """An error in here fails only this row, and the step goes on with the others."""
        try:
            yield
        except Exception as error:
            self._fail([row], error)

    def _fail(self, rows: Sequence[R], error: Exception) -> None:
        if not isinstance(error, EbbtideError | NotSent):
            log.error("unexpected error", exc_info=error, extra={"group": self.group_id})
        change = _again_soon if isinstance(error, NotSent) else lambda tx, new: self._on_error(tx, new, error)
        for row in rows:
            self.then(row, change)
        if isinstance(error, NotSent):
            journal.add(Kind.ACTION, "sent nothing more", detail=str(error))
            return
        # A step may have decided all its rows before the error came.
        for name in [name_of(row) for row in rows] or [""]:
            journal.add(Kind.ERROR, name=name, detail=str(error) or type(error).__name__)

    def _has_lock(self, tx: Transaction, group: NodeGroup) -> bool:
        return group.lock_token == self._token and group.lock_expires_at > tx.now

    def _finish_patiently(self, on_stored: OnStored[R] | None) -> None:
        """Waits out a database outage after a cloud call, since only the reply shows that the call was accepted."""
        patience = _REPLY_SECONDS if self._token and self._records else 0.0
        give_up_at = time.monotonic() + patience
        while True:
            try:
                return self._finish(on_stored)
            except DatabaseUnavailable:
                if time.monotonic() >= give_up_at:
                    raise
                time.sleep(0.25)

    def _still_held(self, tx: Transaction) -> list[R]:
        # Only a step under the lock writes its deletions midway. For the others, the copies from the claim still hold.
        if self._token or self._kind is not Deletion:
            return list(self.held(tx).values())
        ids = self.held_ids(tx)
        rows: list[R] = [row for row in self.rows if row.id in ids]
        tx.session.add_all(rows)
        return rows

    def _cancelled_meanwhile(self, tx: Transaction, held: list[R]) -> list[Deletion]:
        """The deletions that were cancelled during this step. It sends no more, so their rollbacks can start now."""
        # A cloud call that was made under the group's lock may still take effect, so there they keep waiting.
        if self._token or self._kind is not Deletion:
            return []
        lost = [(tx.session.get(Deletion, row.id), row.version) for row in self.rows if row not in held]
        return [row for row, version in lost if row and deletions.hasten_rollback(tx, row, version)]

    def _finish(self, on_stored: OnStored[R] | None) -> None:
        with self.runtime.database.write() as tx:
            for record in self._records:
                record(tx)
            rows = self._still_held(tx)
            dispatch.enqueue(tx, self._cancelled_meanwhile(tx, rows))
            with tx.session.no_autoflush:
                for row in rows:
                    row.version, row.claimed = row.version + 1, False
                    for change in self._changes[row.id] + ([] if row.id in self._decided else [_again_soon]):
                        change(tx, row)
            # A node in a batch window is woken by the flush.
            dispatch.enqueue(tx, [row for row in rows if not _is_in_batch_window(row, tx.now)])
            if on_stored:
                on_stored(tx, rows)
            if self._token:
                group_lock.release(tx, self.group_id, self._token, rows)


def name_of(row: dispatch.Row) -> str:
    """What the journal calls the row."""
    if isinstance(row, Eviction):
        return f"pod {row.namespace}/{row.pod_name}"
    return journal.name_of_group(row.node_group) if isinstance(row, ScaleUp) else row.node_name


def _again_soon(tx: Transaction, row: R) -> None:
    row.next_step_at = tx.now + 0.5


def _is_in_batch_window(row: dispatch.Row, now: float) -> bool:
    return isinstance(row, Deletion) and row.phase is Phase.BATCH_WINDOW and row.wait_until > now


def on_rows(kind: type[R], step: Callable[[Claim[R]], None], *, lock: bool = False) -> Callable[..., None]:
    """Runs the step if the rows that its message names can be claimed."""

    def run(runtime: Runtime, refs: dispatch.Refs) -> None:
        if claim := take(runtime, lambda tx: matching(tx, kind, refs), lock=lock):
            step(claim)

    return run


def take(runtime: Runtime, choose: Callable[[Transaction], Sequence[R]], *, lock: bool = False) -> Claim[R] | None:
    """Claims the rows that `choose` picks. With `lock` they are of one group, whose lock must be free."""
    cluster_uid = runtime.cluster_uid
    with runtime.database.write() as tx:
        if (config := runtime.leader_config(tx)) is None or config.cluster_uid != cluster_uid:
            loops.require_cluster(tx, cluster_uid)
        if config is None:
            journal.add(Kind.WAIT, detail=WAITING_FOR_LEASE)
            return None
        if not (rows := choose(tx)):
            return None
        if not lock:
            return Claim(runtime, tx, config, rows)
        if not group_lock.is_free(group := tx.group(rows[0].node_group), tx.now):
            journal.add(Kind.WAIT, detail=group_lock.WAITING_FOR)
            return None
        return Claim(runtime, tx, config, rows, group)
