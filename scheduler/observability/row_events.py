"""Events from the audit tables. The tables are the queue: each reader returns a page and the place after it."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from sqlalchemy import func, select

from ebbtide.name_lists import few
from models import counts, deletions
from models.database import Transaction
from models.states import EvictionReason, EvictionState, ReplacementState, ScaleUpState, State
from models.tables import (
    Deletion,
    DeletionEvent,
    Eviction,
    OldNode,
    Replacement,
    ReplacementEvent,
    ScaleUp,
    ScaleUpEvent,
    ScaleUpPod,
)
from scheduler.observability.events import Event, Subject

# The time and ID of the last row that was read.
Place = tuple[float, int]
Page = tuple[list[Event], Place]

# An older row is no news, and is passed over. That bounds the backlog.
NEWS_SECONDS = 600.0
_PAGE_ROWS = 100
_MOST_PODS = 500
_NAMES_SHOWN = 10
_ANNOUNCED = (State.DRAINING, State.ROLLING_BACK, State.STUCK, State.FAILED, State.DELETED)
# The Event's reason and its verb, by how an old node's part ended.
_PART_ENDS = {
    ReplacementState.REPLACED: ("Replaced", "has replaced the node"),
    ReplacementState.ABORTED: ("ReplacementCancelled", "has dropped the node"),
    ReplacementState.FAILED: ("ReplacementFailed", "has failed for the node"),
}


def of_deletions(tx: Transaction, after: Place) -> Page:
    end = _page_end(tx, DeletionEvent, after)
    query = select(DeletionEvent, Deletion).join(Deletion).where(DeletionEvent.id > after[1], DeletionEvent.id <= end)
    query = query.where(DeletionEvent.to_state.in_(_ANNOUNCED), ~Deletion.dry_run).order_by(DeletionEvent.id)
    events: list[Event] = []
    removed: dict[tuple[str, bool], list[tuple[str, float]]] = defaultdict(list)
    for change, row in tx.session.execute(query) if end > after[1] else ():
        if change.from_state is change.to_state:
            continue
        if not deletions.has_node(row):
            events += _about_instance(change, row)
        elif change.to_state is State.DELETED:
            removed[row.node_group, row.needs_drain].append((row.node_name, change.at))
        else:
            events += _about_node(tx, change, row)
    events += [_removal(group, nodes, drained=drained) for (group, drained), nodes in removed.items()]
    return events, (0.0, end)


def _page_end(tx: Transaction, table: type[DeletionEvent | ScaleUpEvent], after: Place) -> int:
    """IDs rise in commit order, so no row will appear below one that is visible."""
    page = select(table.id).where(table.id > after[1]).order_by(table.id).limit(5 * _PAGE_ROWS).subquery()
    return tx.session.scalar(select(func.max(page.c.id))) or after[1]


def _about_node(tx: Transaction, change: DeletionEvent, row: Deletion) -> Iterator[Event]:
    node, which = Subject("Node", row.node_name, row.node_uid), f"deletion {row.id}"
    which += f" in replacement {row.replacement_id}" if row.replacement_id else ""
    if change.to_state is State.DRAINING:
        yield Event(node, "ScaleDown", f"marked the node as toBeDeleted ({which}): {row.detail}", change.at)
    elif change.to_state is State.STUCK:
        yield Event(node, "ScaleDownFailed", f"{which} is stuck: {change.message}", change.at, warning=True)
    elif change.to_state is State.ROLLING_BACK and (change.ends_as or row.ends_as) is State.ABORTED:
        yield Event(node, "ScaleDownCancelled", f"{which} is rolled back: {change.message}", change.at)
    elif change.to_state is State.ROLLING_BACK or row.ends_as is State.ABORTED:
        # Either it is rolled back for a failure, or it was cancelled and then its rollback failed.
        yield Event(node, "ScaleDownFailed", f"{which} failed: {change.message}", change.at, warning=True)
    else:
        refused = select(Eviction).where(Eviction.deletion_id == row.id, Eviction.state == EvictionState.REFUSED)
        for record in tx.session.scalars(refused):
            why = f"cannot evict the pod to remove node {row.node_name}: {record.error}"
            yield Event(_pod(record), "ScaleDownFailed", why, change.at, warning=True)


def _about_instance(change: DeletionEvent, row: Deletion) -> Iterator[Event]:
    instance = f"unregistered instance {row.provider_id} of group {row.node_group}"
    if change.to_state is State.DELETED:
        yield Event(None, "DeleteUnregistered", f"Removed the {instance}", change.at)
    elif change.to_state in (State.STUCK, State.FAILED):
        why = f"Cannot remove the {instance}: {change.message}"
        yield Event(None, "DeleteUnregisteredFailed", why, change.at, warning=True)


def _removal(group: str, nodes: list[tuple[str, float]], *, drained: bool) -> Event:
    names = few([name for name, _ in nodes], _NAMES_SHOWN)
    reason, kind = ("ScaleDown", "drained") if drained else ("ScaleDownEmpty", "empty")
    return Event(None, reason, f"Scale-down: removed from group {group}, {kind}: {names}", nodes[-1][1])


def of_evictions(tx: Transaction, after: Place) -> Page:
    """By time, since a row is stored before it takes effect, and is not changed again after."""
    at, last_id = max(after, (tx.now - NEWS_SECONDS, 0))
    query = select(Eviction).where(Eviction.updated_at >= at, (Eviction.updated_at > at) | (Eviction.id > last_id))
    query = query.where(Eviction.state == EvictionState.EVICTED).order_by(Eviction.updated_at, Eviction.id)
    rows = tx.session.scalars(query.limit(_PAGE_ROWS)).all()
    return [_eviction(row) for row in rows], (rows[-1].updated_at, rows[-1].id) if rows else after


def _eviction(row: Eviction) -> Event:
    if row.reason is EvictionReason.REBALANCE:
        return Event(_pod(row), "Descheduled", f"evicted from node {row.node_name}: {row.detail}", row.updated_at)
    why = f"evicted to remove node {row.node_name} (deletion {row.deletion_id})"
    return Event(_pod(row), "ScaleDown", why, row.updated_at)


def of_scale_ups(tx: Transaction, after: Place) -> Page:
    query = select(ScaleUpEvent, ScaleUp).join(ScaleUp).where(ScaleUpEvent.id > after[1]).order_by(ScaleUpEvent.id)
    found = tx.session.execute(query.limit(_PAGE_ROWS // 5)).all()
    events = [event for change, row in found if not row.dry_run for event in _about_scale_up(tx, change, row)]
    # The pods' own come last, since there may be hundreds.
    events.sort(key=lambda event: event.subject is not None)
    return events, (0.0, found[-1][0].id) if found else after


def _about_scale_up(tx: Transaction, change: ScaleUpEvent, row: ScaleUp) -> Iterator[Event]:
    sizes = f"group {row.node_group} from {row.size_before} to {row.size_before + row.delta}"
    sizes += f" for replacement {row.replacement_id}" if row.replacement_id else ""
    if (change.from_state, change.to_state) == (ScaleUpState.CALLING, ScaleUpState.PROVISIONING):
        yield Event(None, "ScaledUpGroup", f"Scale-up: {sizes}", change.at)
        for pod in tx.session.scalars(select(ScaleUpPod).where(ScaleUpPod.scale_up_id == row.id).limit(_MOST_PODS)):
            yield Event(_pod(pod), "TriggeredScaleUp", f"pod triggered scale-up: {sizes}", change.at)
        for node in _awaiting(tx, row, change.at):
            yield Event(node, "SuccessorOrdered", f"scaled up {sizes}", change.at)
    elif counts.is_failure(change.from_state, change.to_state):
        reason = "ScaleUpTimedOut" if counts.failure_reason(change.message) == "timeout" else "FailedToScaleUpGroup"
        yield Event(None, reason, f"Scale-up of {sizes} failed: {change.message}", change.at, warning=True)
        for node in _awaiting(tx, row, change.at):
            why = f"the scale-up of {sizes} failed: {change.message}"
            yield Event(node, "SuccessorFailed", why, change.at, warning=True)


def _awaiting(tx: Transaction, row: ScaleUp, at: float) -> list[Subject]:
    """The old nodes that the scale-up was to make room for at that time."""
    replacement = tx.session.get(Replacement, row.replacement_id) if row.replacement_id else None
    return [_node(old) for old in replacement.old_nodes if (old.finished_at or at) >= at] if replacement else []


def of_replacements(tx: Transaction, after: Place) -> Page:
    query = select(ReplacementEvent, Replacement).join(Replacement).where(ReplacementEvent.id > after[1])
    found = tx.session.execute(query.order_by(ReplacementEvent.id).limit(_PAGE_ROWS)).all()
    events = [event for change, row in found if not row.dry_run for event in _about_replacement(change, row)]
    return events, (0.0, found[-1][0].id) if found else after


def _about_replacement(change: ReplacementEvent, row: Replacement) -> Iterator[Event]:
    """The start of a drain is told by its deletion."""
    for old in row.old_nodes:
        if change.from_state is None:
            why = f"replacement {row.id} has begun ({row.reason}): {old.detail}"
            yield Event(_node(old), "ReplacementStarted", why, change.at)
        elif old.ended_as and (change.node_name, change.at) == (old.node_name, old.finished_at):
            (reason, verb), is_failure = _PART_ENDS[old.ended_as], old.ended_as is ReplacementState.FAILED
            yield Event(_node(old), reason, f"replacement {row.id} {verb}: {old.outcome}", change.at, is_failure)


def _node(old: OldNode) -> Subject:
    return Subject("Node", old.node_name, old.node_uid)


def _pod(row: Eviction | ScaleUpPod) -> Subject:
    return Subject("Pod", row.pod_name, row.pod_uid, row.namespace)


READERS: dict[str, Callable[[Transaction, Place], Page]] = {
    "deletions": of_deletions,
    "evictions": of_evictions,
    "scale_ups": of_scale_ups,
    "replacements": of_replacements,
}
