"""The step after a failed scale-up: lower the target size that no instance fills, and give up the failed instances.

The loop plans the removal of those, and plans it again if it fails.
"""

from functools import partial

from ebbtide.cluster import api, kinds
from ebbtide.cluster.objects import Node
from ebbtide.providers.base import Group, Refused, instance_key
from ebbtide.settings import Settings
from models import scale_ups
from models.database import Transaction
from models.states import ScaleUpState
from models.tables import ScaleUp
from workers.engine.claims import Claim
from workers.engine.queues import Task
from workers.group_capacity import live_instances
from workers.scale_up import resize


def clean_up(claim: Claim[ScaleUp]) -> None:
    (row,) = claim.rows
    with resize.step(claim, Task.CLEAN_UP):
        group = claim.provider.read(claim.group_id)
        nodes = {instance_key(node.provider_id): node for node in api.list_all(claim.runtime.client, kinds.NODE)}
        with claim.runtime.database.read() as tx:
            # A scale-up whose reply was lost learns its outcome from the size, which must not change first.
            unsure = any(other.state is ScaleUpState.CALLING for other in scale_ups.open_rows(tx, group=group.id))
            if unsure or resize.may_be_behind(tx, claim, group):
                claim.then(row, resize.await_last_change(claim))
                return
            size = _size_without(tx, row, group)
        if size < group.target_size:
            _lower(claim, group, size)
        claim.then(row, partial(_give_up, claim.settings, group, nodes))


def _size_without(tx: Transaction, row: ScaleUp, group: Group) -> int:
    """Worked out from the instances, not by subtraction, so that a retry lowers nothing twice."""
    others = [other for other in scale_ups.open_rows(tx, group=group.id) if other.state is ScaleUpState.PROVISIONING]
    # The cloud may list instances of theirs that no loop has seen yet.
    unseen = {key for other in others for key in scale_ups.unattributed(tx, other, group)}
    expected = max(sum(map(scale_ups.outstanding, others)) - len(unseen), 0)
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


def _give_up(settings: Settings, group: Group, nodes: dict[str, Node], tx: Transaction, row: ScaleUp) -> None:
    failed = scale_ups.failed_instances(row, group, nodes, settings, tx.now)
    row.cleaned_up += scale_ups.outstanding(row) + len(failed)
    row.instances = [key for key in row.instances if key not in failed]
    row.given_up = [*row.given_up, *failed]
    if scale_ups.starting(row, group, nodes, settings, tx.now):
        scale_ups.move(tx, row, ScaleUpState.PROVISIONING, f"took back {row.cleaned_up}; the others are still starting")
        row.deadline_at = (row.called_at or tx.now) + scale_ups.provision_seconds(group, settings)
    else:
        scale_ups.move(tx, row, ScaleUpState.FAILED, row.outcome)
