"""The step after a failed scale-up: lower the target size that no instance fills, and delete unregistered instances.

Each of those gets an ordinary deletion, whose next step is the batcher.
"""

from functools import partial

from ebbtide.cluster import api, kinds
from ebbtide.planner.disruption import DisruptionReason
from ebbtide.providers.base import Group, Refused, instance_key
from ebbtide.settings import Settings
from models import deletions, scale_ups
from models.database import Transaction
from models.states import ScaleUpState
from models.tables import Deletion, ScaleUp
from workers.engine import dispatch
from workers.engine.claims import Claim
from workers.engine.queues import Task
from workers.group_capacity import live_instances, shortest_poll
from workers.scale_up import resize


def clean_up(claim: Claim[ScaleUp]) -> None:
    (row,) = claim.rows
    with resize.step(claim, Task.CLEAN_UP):
        group = claim.provider.read(claim.group_id)
        registered = {instance_key(node.provider_id) for node in api.list_all(claim.runtime.client, kinds.NODE)}
        with claim.runtime.database.read() as tx:
            # A scale-up whose reply was lost learns its outcome from the size, which must not change first.
            unsure = any(other.state is ScaleUpState.CALLING for other in scale_ups.open_rows(tx, group=group.id))
            if unsure or resize.may_be_behind(tx, claim, group):
                claim.then(row, resize.again_in(shortest_poll(claim.provider)))
                return
            size = _size_without(tx, row, group)
        if size < group.target_size:
            _lower(claim, group, size)
        claim.then(row, partial(_remove_instances, claim.settings, group, registered))


def _size_without(tx: Transaction, row: ScaleUp, group: Group) -> int:
    """Worked out from the instances, not by subtraction, so that a retry lowers nothing twice."""
    others = [other for other in scale_ups.open_rows(tx, group=group.id) if other.id != row.id]
    expected = sum(scale_ups.outstanding(other) for other in others if other.state is ScaleUpState.PROVISIONING)
    needed = len(live_instances(tx, group)) + expected
    return max(needed, group.target_size - scale_ups.outstanding(row), group.min_size)


def _lower(claim: Claim[ScaleUp], group: Group, size: int) -> None:
    guard = resize.guard_for(claim, obeys_pause=False)
    try:
        claim.provider.resize(group, size, guard)
    except Exception as error:
        claim.finally_record(partial(guard.close, certain=isinstance(error, Refused)))
        raise
    claim.finally_record(partial(guard.close, certain=True))


def _remove_instances(settings: Settings, group: Group, registered: set[str], tx: Transaction, row: ScaleUp) -> None:
    row.cleaned_up += scale_ups.outstanding(row)
    alive = group.living()
    missing = [key for key in row.instances if key in alive and key not in registered and key not in row.registered]
    failed = [key for key in missing if alive[key].error]
    timed_out = row.called_at is not None and tx.now > row.called_at + scale_ups.provision_seconds(group, settings)
    sound = [key for key, instance in alive.items() if not instance.error]
    unmatched = sum(key not in registered for key in sound)
    if timed_out and len(missing) > len(failed):
        if unmatched * 2 > len(sound):
            row.outcome += f"; {unmatched} of the group's {len(sound)} instances match no node, so none was removed"
            row.outcome += " for that: check that this is the right cluster, and that its nodes have provider IDs"
        else:
            failed = missing
    leaving = {instance_key(other.provider_id) for other in deletions.outlines(tx, group.id)}
    removals = [_removal(tx, row, alive[key].id, settings) for key in failed if key not in leaving]
    dispatch.enqueue(tx, removals)
    row.cleaned_up += len(failed)
    row.instances = [key for key in row.instances if key not in failed]
    row.instances_before = [*row.instances_before, *failed]
    if len(missing) > len(failed) and not timed_out:
        scale_ups.move(tx, row, ScaleUpState.PROVISIONING, f"took back {row.cleaned_up}; the others are still starting")
        row.deadline_at = (row.called_at or tx.now) + scale_ups.provision_seconds(group, settings)
    else:
        scale_ups.move(tx, row, ScaleUpState.FAILED, row.outcome)


def _removal(tx: Transaction, scale_up: ScaleUp, instance_id: str, settings: Settings) -> Deletion:
    row = Deletion(
        node_name=instance_id.rpartition("/")[2],
        node_uid=f"instance:{instance_key(instance_id)}",
        node_group=scale_up.node_group,
        provider_id=instance_id,
        reason=DisruptionReason.UNREGISTERED,
        detail=f"made by scale-up {scale_up.id}, and never became a node: {scale_up.outcome}",
    )
    deletions.finish_drain(tx, deletions.begin(tx, row), settings.node_deletion_batcher_interval)
    return row
