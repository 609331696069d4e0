"""Taking back what an increase did not deliver: the size that no instance fills, and instances that never register."""

from functools import partial

from ebbtide.cluster import api, kinds
from ebbtide.planner.model import Cause
from ebbtide.providers.base import Group, Refused, instance_key
from ebbtide.settings import Settings
from models import deletions, scale_ups
from models.database import Transaction
from models.states import GrowthState
from models.tables import Deletion, ScaleUp
from workers import batcher, claims, confirm, grow, messages, second_look
from workers.claims import Claim
from workers.queues import Task
from workers.runtime import Runtime


def take_back(runtime: Runtime, refs: messages.Refs) -> None:
    if not (claim := claims.take(runtime, lambda tx, _: claims.matching(tx, ScaleUp, refs), lock=True)):
        return
    (row,) = claim.rows
    with grow.step(claim, Task.TAKE_BACK):
        group = claim.provider.read(claim.group_id)
        registered = {instance_key(node.provider_id) for node in api.list_all(runtime.client, kinds.NODE)}
        with runtime.database.read() as tx:
            # An increase whose reply was lost learns its outcome from the size, which must not change first.
            unsure = any(other.state is GrowthState.CALLING for other in scale_ups.open_rows(tx, group=group.id))
            if unsure or grow.may_be_behind(tx, claim, group):
                claim.then(row, grow.again_in(confirm.shortest_poll(claim.provider)))
                return
            size = _size_without(tx, row, group)
        if size < group.target_size:
            _lower(claim, group, size)
        claim.then(row, partial(_remove_instances, claim.settings, group, registered))


def _size_without(tx: Transaction, row: ScaleUp, group: Group) -> int:
    """Worked out from the instances, not by subtraction, so that a retry lowers nothing twice."""
    others = [other for other in scale_ups.open_rows(tx, group=group.id) if other.id != row.id]
    expected = sum(scale_ups.outstanding(other) for other in others if other.state is GrowthState.PROVISIONING)
    needed = len(second_look.live_instances(tx, group)) + expected
    return max(needed, group.target_size - scale_ups.outstanding(row), group.min_size)


def _lower(claim: Claim[ScaleUp], group: Group, size: int) -> None:
    permit = grow.permit_for(claim, obeys_pause=False)
    try:
        claim.provider.resize(group, size, permit)
    except Exception as error:
        claim.finally_record(partial(permit.close, certain=isinstance(error, Refused)))
        raise
    claim.finally_record(partial(permit.close, certain=True))


def _remove_instances(settings: Settings, group: Group, registered: set[str], tx: Transaction, row: ScaleUp) -> None:
    row.taken_back += scale_ups.outstanding(row)
    alive = group.living()
    missing = [key for key in row.instances if key in alive and key not in registered and key not in row.registered]
    doomed = [key for key in missing if alive[key].error]
    timed_out = row.called_at is not None and tx.now > row.called_at + scale_ups.provision_seconds(group, settings)
    sound = [key for key, instance in alive.items() if not instance.error]
    unmatched = sum(key not in registered for key in sound)
    if timed_out and len(missing) > len(doomed):
        if unmatched * 2 > len(sound):
            row.outcome += f"; {unmatched} of the group's {len(sound)} instances match no node, so none was removed"
            row.outcome += " for that: check that this is the right cluster, and that its nodes have provider IDs"
        else:
            doomed = missing
    leaving = {instance_key(other.provider_id) for other in deletions.outlines(tx, group.id)}
    removals = [_removal(tx, row, alive[key].id, settings) for key in doomed if key not in leaving]
    messages.enqueue(tx, removals)
    row.taken_back += len(doomed)
    row.instances = [key for key in row.instances if key not in doomed]
    row.instances_before = [*row.instances_before, *doomed]
    if len(missing) > len(doomed) and not timed_out:
        scale_ups.move(tx, row, GrowthState.PROVISIONING, f"took back {row.taken_back}; the others are still starting")
        row.deadline_at = (row.called_at or tx.now) + scale_ups.provision_seconds(group, settings)
    else:
        scale_ups.move(tx, row, GrowthState.FAILED, row.outcome)


def _removal(tx: Transaction, cause: ScaleUp, instance_id: str, settings: Settings) -> Deletion:
    row = Deletion(
        node_name=instance_id.rpartition("/")[2],
        node_uid=f"instance:{instance_key(instance_id)}",
        node_group=cause.node_group,
        provider_id=instance_id,
        reason=Cause.UNREGISTERED,
        detail=f"made by scale-up {cause.id}, and never became a node: {cause.outcome}",
    )
    batcher.finish_drain(settings, tx, deletions.begin(tx, row))
    return row
