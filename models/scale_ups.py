"""The life of a scale-up row, and the backoff of its group."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sqlalchemy import select
from sqlalchemy.engine import Row

from ebbtide.backoff import doubling
from ebbtide.cluster.objects import Node
from ebbtide.planner.group_options import startup_ends
from ebbtide.planner.node_status import failed_to_start, is_ready
from ebbtide.planner.results import ScaleUpPlan
from ebbtide.prices.lookup import Price
from ebbtide.providers.base import Group, instance_key
from ebbtide.settings import Settings
from models import counts, journal
from models.database import Transaction
from models.journal import Kind
from models.states import SCALE_UP_SUCCESSORS, ScaleUpState
from models.tables import Failure, ScaleUp, ScaleUpEvent, ScaleUpPod

log = logging.getLogger(__name__)

# A scale-up that has not been sent by then is planned afresh.
STALE_SECONDS = 120.0
# These need the group's lock, and get it before any deletion.
UNDECIDED = frozenset({ScaleUpState.PLANNED, ScaleUpState.CALLING})
_OPEN = {dry: select(ScaleUp).where(ScaleUp.finished_at.is_(None), ScaleUp.dry_run == dry) for dry in (False, True)}
# Ownership of an instance is forgotten after this many later scale-ups of its group.
_REMEMBERED = 200
_LATEST = (
    select(ScaleUp.id, ScaleUp.created_at, ScaleUp.finished_at, ScaleUp.instances, ScaleUp.registered, ScaleUp.given_up)
    .order_by(ScaleUp.created_at.desc())
    .limit(_REMEMBERED)
)
NO_PRICES: Mapping[str, Price] = {}


def latest(tx: Transaction, group_id: str) -> Sequence[Row[*tuple[Any, ...]]]:
    """The instances of a group's last scale-ups, newest first."""
    return tx.session.execute(_LATEST.where(ScaleUp.node_group == group_id)).all()


def added_by_others(tx: Transaction, group_id: str, nodes: Iterable[Node]) -> list[Node]:
    """Those of the group's nodes that no scale-up added. One that is too old to tell is left out."""
    rows = latest(tx, group_id)
    ours = {key for row in rows for key in (*row.instances, *row.given_up)}
    known_since = rows[-1].created_at if len(rows) == _REMEMBERED else 0.0
    return [node for node in nodes if node.created > known_since and instance_key(node.provider_id) not in ours]


def unattributed(tx: Transaction, row: ScaleUp, group: Group) -> list[str]:
    """The keys of the instances that are new since the scale-up's call, and that no scale-up counts as its own yet."""
    tx.session.flush()
    overlapping = (each for each in latest(tx, group.id) if (each.finished_at or tx.now) >= row.created_at)
    known = {key for each in overlapping for key in (*each.instances, *each.given_up)}.union(row.instances_before)
    return [key for key in group.living() if key not in known]


def open_rows(tx: Transaction, *, dry_run: bool = False, group: str | None = None) -> Sequence[ScaleUp]:
    rows = tx.session.scalars(_OPEN[dry_run])
    return sorted((row for row in rows if group in (None, row.node_group)), key=lambda row: row.id)


def outstanding(row: ScaleUp) -> int:
    """The instances that the scale-up asked for and that the cloud has not listed yet."""
    return max(row.delta - row.cleaned_up - len(row.instances), 0)


def provision_seconds(group: Group | None, settings: Settings) -> float:
    return (group and group.options.max_node_provision_time) or settings.max_node_provision_time


def failed_instances(
    row: ScaleUp, group: Group, nodes: Mapping[str, Node], settings: Settings, now: float
) -> dict[str, str]:
    """Why each of the scale-up's instances that will not become a working node won't. All keys are `instance_key`s."""
    is_late = now > (row.called_at or now) + provision_seconds(group, settings)
    alive, failed = group.living(), {}
    for key in row.instances:
        if node := nodes.get(key):
            if failed_to_start(node, group, settings, now):
                failed[key] = f"timed out waiting for node {node.name} to turn Ready"
        elif key in row.registered:
            continue
        elif key not in alive:
            failed[key] = f"instance {key} has gone"
        elif alive[key].error or alive[key].stopped:
            failed[key] = alive[key].error or f"instance {alive[key].id} was stopped before it registered"
        elif is_late:
            failed[key] = timed_out(row)
    return failed


def starting(row: ScaleUp, group: Group, nodes: Mapping[str, Node], settings: Settings, now: float) -> list[str]:
    """The scale-up's instances that have not registered, or whose nodes are not ready and still have time."""

    def is_starting(key: str) -> bool:
        if node := nodes.get(key):
            return not is_ready(node, settings) and now < startup_ends(node, group, settings)
        return key not in row.registered

    return list(filter(is_starting, row.instances))


def timed_out(row: ScaleUp) -> str:
    return f"timed out with {len(row.registered)} of {row.delta} nodes registered"


def begin(
    tx: Transaction,
    plan: ScaleUpPlan,
    prices: Mapping[str, Price] = NO_PRICES,
    *,
    dry_run: bool,
    replacement_id: int | None = None,
) -> ScaleUp:
    """`prices` are those of a new node, by group."""
    row = ScaleUp(node_group=plan.group, delta=plan.delta, size_before=plan.size_before, detail=plan.why)
    row.hourly_price = prices.get(plan.group, Price()).hourly
    row.state, row.dry_run, row.created_at, row.version = ScaleUpState.PLANNED, dry_run, tx.now, 0
    if replacement_id is not None:
        row.replacement_id, row.guarded_version = replacement_id, 0
    if not dry_run:
        row.next_step_at, row.deadline_at = tx.now, tx.now + STALE_SECONDS
    tx.session.add(row)
    tx.session.add_all(
        ScaleUpPod(scale_up=row, pod_uid=uid, namespace=pod.shape.namespace, pod_name=pod.name)
        for uid, pod in {pod.uid: pod for pod in plan.pods}.items()
    )
    _record(tx, row, None, f"{plan.size_before} + {plan.delta}: {plan.why}")
    return row


def move(tx: Transaction, row: ScaleUp, state: ScaleUpState, message: str) -> None:
    before = row.state
    if state not in SCALE_UP_SUCCESSORS.get(before, ()):
        raise ValueError(f"scale-up {row.id} cannot go from {before} to {state}")
    row.state, row.errors = state, 0
    # The loop follows a scale-up while it provisions, since the loop sees nodes register.
    row.next_step_at = tx.now if state in (ScaleUpState.CALLING, ScaleUpState.CLEANING_UP) else None
    if state not in SCALE_UP_SUCCESSORS:
        row.finished_at, row.outcome, row.instances_before = tx.now, message, []
    counts.scale_up_moved(tx, row, before, message)
    _record(tx, row, before, message)


def record_failure(tx: Transaction, row: ScaleUp, step: str, attempt: int, error: str) -> None:
    group = row.node_group
    tx.session.add(Failure(scale_up_id=row.id, node_group=group, step=step, attempt=attempt, error=error, at=tx.now))
    tx.count(counts.Total.FAILURES, step=step)
    journal.add(Kind.ERROR, name=journal.name_of_group(group), detail=error, tx=tx)
    tx.after_commit.append(lambda: log.warning("%s failed: %s", step, error, extra={"group": group}))


def back_off(tx: Transaction, group_id: str, settings: Settings) -> None:
    group = tx.group(group_id)
    if group.backoff_until is not None:
        if tx.now < group.backoff_until:
            # Scale-ups that overlap fail of one cause.
            return
        if tx.now > group.backoff_until + settings.node_group_backoff_reset_timeout:
            group.backoff_count = 0
    group.backoff_count += 1
    first, most = settings.initial_node_group_backoff_duration, settings.max_node_group_backoff_duration
    group.backoff_until = tx.now + doubling(first, group.backoff_count, most)


def _record(tx: Transaction, row: ScaleUp, before: ScaleUpState | None, message: str) -> None:
    state = row.state
    tx.session.add(ScaleUpEvent(scale_up=row, at=tx.now, from_state=before, to_state=state, message=message))
    journal.scale_up_moved(tx, row, before, message)
    prefix, fields = "dry run: " if row.dry_run else "", {"group": row.node_group}
    tx.after_commit.append(lambda: log.info("%sscale-up %d %s: %s", prefix, row.id, state, message, extra=fields))
