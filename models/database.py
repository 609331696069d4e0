"""Connections and transactions.

Writers take turns on both databases, so whatever a transaction has read still holds when it commits, IDs rise in
commit order, and nothing deadlocks. That is cheap because no transaction spans a network call.
"""

import json
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from sqlalchemy import Engine, create_engine, event, exc, insert, make_url, text
from sqlalchemy.orm import Session

from ebbtide.errors import EbbtideError
from ebbtide.settings.locations import redacted
from models.tables import Deletion, DeletionEvent, Installation, NodeGroup

_WRITE_LOCK = 0xEBB71DE
_BUSY_SECONDS = 30
_BEGIN = {
    "sqlite": {True: "BEGIN IMMEDIATE", False: "BEGIN"},
    "postgresql": {
        # The first time-out ends the turn of a frozen process. Set here, they also work through a pooling proxy.
        True: f"SELECT set_config('idle_in_transaction_session_timeout', '15s', true),"
        f" set_config('lock_timeout', '{_BUSY_SECONDS}s', true), pg_advisory_xact_lock({_WRITE_LOCK})",
        False: "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY",
    },
}
_SERVER_CLOCK = text("SELECT extract(epoch FROM clock_timestamp())")
_ADD_EVENT = insert(DeletionEvent)
_ADD_TO_COUNTER = text(
    "INSERT INTO counters (name, labels, value) VALUES (:name, :labels, :value)"
    " ON CONFLICT (name, labels) DO UPDATE SET value = counters.value + excluded.value"
)
_POSTGRES_TIMEOUTS = {"connect_timeout": 5, "keepalives_idle": 10, "keepalives_interval": 3, "tcp_user_timeout": 20_000}


class DatabaseUnavailable(EbbtideError):
    pass


@dataclass
class Transaction:
    """One short transaction, with the database's time and what is to be done once it has committed."""

    session: Session
    # The database's clock, which every deadline is measured on.
    now: float
    # This process's monotonic clock, read just before `now`.
    began: float
    after_commit: list[Callable[[], object]] = field(default_factory=list)
    _counts: defaultdict[tuple[str, str], float] = field(default_factory=lambda: defaultdict(float))
    _events: list[tuple[Deletion, dict[str, Any]]] = field(default_factory=list)
    # The session forgets a row that nothing refers to, and would read it again.
    _groups: dict[str, NodeGroup] = field(default_factory=dict)

    @cached_property
    def installation(self) -> Installation:
        return self.session.get_one(Installation, 1)

    def group(self, group_id: str) -> NodeGroup:
        if group_id not in self._groups:
            self._groups[group_id] = self.session.get_one(NodeGroup, group_id)
        return self._groups[group_id]

    def add_event(self, row: Deletion, **values: Any) -> None:
        """Stored at the commit, with all the others in one statement."""
        self._events.append((row, values))

    def count(self, name: str, amount: float = 1, **labels: str) -> None:
        self._counts[name, json.dumps(labels, sort_keys=True)] += amount

    def _commit(self) -> None:
        if self._events:
            self.session.flush()
            events = [{"deletion_id": row.id, "at": self.now, **values} for row, values in self._events]
            self.session.connection().execute(_ADD_EVENT, events)
        if amounts := [{"name": str(key[0]), "labels": key[1], "value": value} for key, value in self._counts.items()]:
            self.session.connection().execute(_ADD_TO_COUNTER, amounts)
        self.session.commit()


class Database:
    """SQLite or PostgreSQL. `write` and `read` each give a transaction."""

    def __init__(self, url: str, *, as_found: bool = False) -> None:
        """`as_found` keeps an SQLite file's journal mode, for a look at a file that may be another program's."""
        self.name = redacted(url)
        try:
            self.engine = _engine(url, as_found=as_found)
        except (exc.ArgumentError, ValueError) as error:
            raise EbbtideError(f"cannot use the database {self.name}: bad port or option: {error}") from None
        # SQLite's own wait is a sleep and a retry, which is slow and unfair among many threads.
        self._turn = threading.Lock()

    @contextmanager
    def write(self) -> Iterator[Transaction]:
        if not self._turn.acquire(timeout=_BUSY_SECONDS):
            raise DatabaseUnavailable(f"cannot use the database {self.name}: it stayed busy for {_BUSY_SECONDS} s")
        try:
            with self._transaction(writes=True) as tx:
                yield tx
                tx._commit()
        finally:
            self._turn.release()
        for action in tx.after_commit:
            action()

    @contextmanager
    def read(self) -> Iterator[Transaction]:
        with self._transaction(writes=False) as tx:
            yield tx
        for action in tx.after_commit:
            action()

    def close(self) -> None:
        self.engine.dispose()

    @contextmanager
    def _transaction(self, *, writes: bool) -> Iterator[Transaction]:
        dialect = self.engine.dialect.name
        try:
            with Session(self.engine, expire_on_commit=False) as session:
                connection = session.connection()
                connection.exec_driver_sql(_BEGIN[dialect][writes])
                began = time.monotonic()
                # SQLite runs in this process, and has no other clock.
                now = round(time.time(), 3) if dialect == "sqlite" else float(connection.scalar(_SERVER_CLOCK))
                yield Transaction(session, now, began)
        except (exc.IntegrityError, exc.DataError):
            raise
        except (exc.DBAPIError, exc.TimeoutError) as error:
            cause = " ".join(str(getattr(error, "orig", error)).split())
            raise DatabaseUnavailable(f"cannot use the database {self.name}: {cause}") from error


def _engine(url: str, *, as_found: bool) -> Engine:
    parsed = make_url(url)
    if parsed.get_backend_name() != "sqlite":
        timeouts = {name: value for name, value in _POSTGRES_TIMEOUTS.items() if name not in parsed.query}
        return create_engine(parsed, pool_pre_ping=True, connect_args=timeouts | {"prepare_threshold": None})
    engine = create_engine(parsed, pool_size=16, connect_args={"isolation_level": None, "timeout": _BUSY_SECONDS})

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: Any) -> None:
        if not as_found:
            _switch_to_wal(connection)
        # FULL, since the record of a cloud call must outlast a power cut.
        for pragma in ("synchronous=FULL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _switch_to_wal(connection: sqlite3.Connection) -> None:
    """SQLite's own time-out does not cover this: if another process is about to write, it gives up at once."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode=WAL")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
        else:
            return
