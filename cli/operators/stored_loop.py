"""The loop that `plan`, `explain` and `doctor` start from, and what it stored."""

from collections.abc import Collection
from dataclasses import dataclass

from sqlalchemy import select

from cli.basis import Basis, LoopState, Source
from ebbtide.settings import Settings, stored
from models import loops
from models.database import Transaction
from models.report import Report
from models.states import Mode
from models.tables import Loop

# A running loop's last plan is stale once it is older than both.
_STALE_SECONDS, _STALE_SCANS = 60.0, 5


@dataclass(frozen=True)
class StoredLoop:
    row: Loop
    # The loop's, with the command's own on top.
    settings: Settings
    basis: Basis
    # None before its first plan.
    report: Report | None


def read(tx: Transaction, own: Settings, given: Collection[str]) -> StoredLoop | None:
    """None if no loop has ever used this database."""
    asked = loops.mode_of(own) if "dry_run" in given else None

    def preference(loop: Loop) -> tuple[bool, bool, bool, float]:
        is_running = loop.lease_expires_at > tx.now
        return loop.mode is asked, is_running, is_running and loop.mode is Mode.LIVE, loop.lease_expires_at

    if (row := max(tx.session.scalars(select(Loop)), key=preference, default=None)) is None:
        return None
    settings, overrides = stored.overlay(row.policy, own, given)
    basis = Basis(Source.LOOP, _state_of(row, tx.now), overrides=tuple(overrides))
    return StoredLoop(row, settings, basis, loops.load(tx, row.mode, loops.REPORT, Report))


def _state_of(row: Loop, now: float) -> LoopState:
    running, age = row.lease_expires_at > now, None if row.planned_at is None else max(now - row.planned_at, 0.0)
    longest = max(_STALE_SECONDS, _STALE_SCANS * Settings().with_policy(row.policy).scan_interval)
    return LoopState(row.mode is Mode.DRY_RUN, running, row.planned_at, age, not running or (age or 0) > longest)
