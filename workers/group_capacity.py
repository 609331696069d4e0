"""Which of a group's instances really remain. Scale-down and scale-up both need that before they change a group."""

from ebbtide.providers.base import Group, InstanceState, Provider, instance_key
from models import deletions
from models.database import Transaction
from models.states import Phase
from models.tables import Deletion


def is_called(row: Deletion | deletions.Outline) -> bool:
    """Whether the cloud has accepted the instance's deletion, or may have."""
    return row.phase in (Phase.UNSURE, Phase.ACCEPTED)


def is_alive(row: Deletion, group: Group) -> bool:
    instance = group.find(row.provider_id)
    return instance is not None and instance.state is not InstanceState.DELETING


def live_instances(tx: Transaction, group: Group) -> set[str]:
    """Less those that the cloud has agreed to delete, or may have, whatever its lists still say."""
    going = {instance_key(row.provider_id) for row in deletions.outlines(tx, group.id) if is_called(row)}
    return group.living().keys() - going


def shortest_poll(provider: Provider) -> float:
    """A cloud that is slow to show changes is also one that limits reads."""
    return max(provider.settle_seconds / 8, 1.0)
