"""Follows each scale-up until its instances are ready nodes, and hands those that fail to the cleanup step."""

from collections.abc import Container, Mapping, Sequence

from ebbtide.cluster.objects import Node
from ebbtide.planner.inputs import NodeGroups, Purchase
from ebbtide.providers.base import Group, instance_key
from ebbtide.settings import Settings
from models import scale_ups
from models.database import Transaction
from models.states import ScaleUpState
from models.tables import ScaleUp
from workers.engine import dispatch

_CLEANUP_SECONDS = 600.0


def follow(
    tx: Transaction, ids: set[int], groups: NodeGroups, nodes: Sequence[Node], settings: Settings, settled_before: float
) -> bool:
    """`ids` were provisioning before `groups` was read, which shows every call that ended by `settled_before`.

    Returns whether any failed, or a replacement has got a successor.
    """
    if not ids:
        return False
    by_key = {instance_key(node.provider_id): node for node in nodes}
    rows, failed = scale_ups.open_rows(tx), []
    awaited = [(row, row.state, row.registered) for row in rows if row.replacement_id]
    for row in (row for row in rows if row.id in ids and row.state is ScaleUpState.PROVISIONING):
        group = groups.by_id.get(row.node_group)
        if group is None or group.unreadable:
            # Nothing can be cleaned up without a read, so one failed read must not end the scale-up.
            if tx.now > (row.deadline_at or 0) + _CLEANUP_SECONDS:
                failed.append(_fail(tx, row, "timed out, and the group cannot be read", settings, ScaleUpState.FAILED))
            continue
        _attribute(tx, row, group, by_key.keys())
        broken = scale_ups.failed_instances(row, group, by_key, settings, tx.now)
        if trouble := next(iter(broken.values()), "") or _why_unlisted(row, group, tx.now, settled_before):
            failed.append(_fail(tx, row, trouble, settings, ScaleUpState.CLEANING_UP))
        elif scale_ups.outstanding(row) or scale_ups.starting(row, group, by_key, settings, tx.now):
            continue
        elif row.outcome:
            scale_ups.move(tx, row, ScaleUpState.FAILED, f"{len(row.instances)} of {row.delta} came: {row.outcome}")
        else:
            scale_ups.move(tx, row, ScaleUpState.FULFILLED, f"{row.delta} registered")
    dispatch.enqueue(tx, failed)
    return bool(failed) or any((row.state, row.registered) != (state, known) for row, state, known in awaited)


def record_working(tx: Transaction, ready: Mapping[str, Purchase]) -> None:
    """An instance that became a ready node after all must not pass for a failed one if it later loses its Node."""
    for key, purchase in ready.items():
        row = tx.session.get(ScaleUp, purchase.scale_up_id)
        # An open scale-up may yet give the instance up, from an earlier read.
        if row and row.finished_at is not None:
            row.given_up = [each for each in row.given_up if each != key]
            row.instances = list(dict.fromkeys((*row.instances, key)))
            row.registered = list(dict.fromkeys((*row.registered, key)))


def _attribute(tx: Transaction, row: ScaleUp, group: Group, registered: Container[str]) -> None:
    """Clouds don't say which call made an instance, so a new one goes to the oldest scale-up that lacks one."""
    alive, known = group.living(), set(row.registered)
    row.instances = [key for key in row.instances if key in alive or key in known]
    if missing := scale_ups.outstanding(row):
        row.instances = row.instances + scale_ups.unattributed(tx, row, group)[:missing]
    row.registered = [*row.registered, *(key for key in row.instances if key in registered and key not in known)]


def _why_unlisted(row: ScaleUp, group: Group, now: float, settled_before: float) -> str:
    """Why the instances that the cloud does not list yet will not come, if that is known."""
    if not scale_ups.outstanding(row):
        return ""
    if group.launch_error and group.launch_error_at >= int(row.called_at or 0):
        return group.launch_error
    if now > (row.deadline_at or 0):
        return scale_ups.timed_out(row)
    has_all = set(row.instances) <= set(row.registered)
    if has_all and group.target_size <= group.live and (row.settles_at or 0) <= settled_before:
        return f"the group's size is {group.target_size}, so no more instances will come"
    return ""


def _fail(tx: Transaction, row: ScaleUp, why: str, settings: Settings, state: ScaleUpState) -> ScaleUp:
    scale_ups.record_failure(tx, row, "provision", 1, why)
    scale_ups.back_off(tx, row.node_group, settings)
    scale_ups.move(tx, row, state, why)
    row.outcome, row.deadline_at = why, tx.now + _CLEANUP_SECONDS
    return row
