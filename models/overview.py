"""The state of an installation at one moment, from the database alone."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import select

from models import actions, deletions, loops, node_requests, progress, replacements, scale_ups, set_progress
from models.database import Transaction
from models.progress import Progress
from models.report import Report
from models.set_progress import SetProgress
from models.states import Mode
from models.tables import Deletion, Eviction, Failure, Loop, NodeGroup, OperatorAction, ScaleUp

RECENT_SECONDS = 24 * 3600.0
_RECENT_ROWS = 10


@dataclass(frozen=True)
class Overview:
    now: float
    loops: Sequence[Loop]
    paused: bool
    scale_up_paused: bool
    pause: OperatorAction | None
    pause_ends: float | None
    report: Report
    is_dry_run_report: bool
    # The --disruption-window of the loop that made the report.
    windows: list[str]
    # When each running backoff ends, by group.
    backoffs: dict[str, float]
    deletions: Sequence[Deletion]
    scale_ups: Sequence[ScaleUp]
    replacements: Sequence[Progress]
    # About one node each, so with the members of the sets.
    requests: Sequence[OperatorAction]
    sets: Sequence[SetProgress]
    # The latest few of the last day, oldest first.
    rebalancing: Sequence[Eviction]
    failures: Sequence[Failure]


def read(tx: Transaction) -> Overview:
    session, recently = tx.session, tx.now - RECENT_SECONDS
    groups = session.scalars(select(NodeGroup).where(NodeGroup.backoff_until > tx.now))
    evictions = select(Eviction).where(Eviction.deletion_id.is_(None), Eviction.updated_at > recently)
    failures = select(Failure).where(Failure.at > recently)
    pauses, (loop, report) = actions.pauses(tx), latest_report(tx)
    replacing = [*replacements.open_rows(tx), *replacements.open_rows(tx, dry_run=True)]
    return Overview(
        now=tx.now,
        loops=session.scalars(select(Loop).order_by(Loop.mode.desc())).all(),
        paused=tx.installation.paused,
        scale_up_paused=tx.installation.scale_up_paused,
        pause=pauses[0] if pauses else None,
        pause_ends=actions.pause_end(pauses),
        report=report,
        is_dry_run_report=loop is not None and loop.mode is Mode.DRY_RUN,
        windows=loop.policy.get("disruption_window", []) if loop else [],
        backoffs={group.id: group.backoff_until or 0.0 for group in groups},
        deletions=[*deletions.open_rows(tx), *deletions.open_rows(tx, dry_run=True)],
        scale_ups=[*scale_ups.open_rows(tx), *scale_ups.open_rows(tx, dry_run=True)],
        replacements=progress.read(tx, replacing, report),
        requests=node_requests.standing(tx),
        sets=set_progress.standing(tx),
        rebalancing=session.scalars(evictions.order_by(Eviction.updated_at.desc()).limit(_RECENT_ROWS)).all()[::-1],
        failures=session.scalars(failures.order_by(Failure.at.desc()).limit(_RECENT_ROWS)).all()[::-1],
    )


def latest_report(tx: Transaction) -> tuple[Loop | None, Report]:
    """That of the live loop while it runs, and else of whichever loop planned last."""
    planners = [loop for loop in tx.session.scalars(select(Loop)) if loop.planned_at is not None]
    if not planners:
        return None, Report()
    live = loops.leased(tx)
    loop = max(planners, key=lambda each: (each is live, each.planned_at))
    return loop, loops.load(tx, loop.mode, loops.REPORT, Report) or Report()
