"""Validation: what is checked again, under the group's lock and by live reads, before every cloud call that deletes."""

from collections.abc import Sequence

from ebbtide.cluster import api, kinds
from ebbtide.planner.eviction_rules import must_leave
from ebbtide.providers.base import Group, Target, instance_key
from models import deletions
from models.database import Transaction
from models.states import State
from models.tables import Deletion
from workers import live_reads
from workers.engine.claims import Claim
from workers.group_capacity import is_alive, live_instances
from workers.scale_down import confirm, live_nodes, results


def validate(claim: Claim[Deletion], rows: Sequence[Deletion], group: Group) -> list[tuple[Deletion, Target]]:
    """The rows that may go. The others are decided here, and leave the batch."""
    running = [row for row in rows if _is_still_there(claim, row, group)]
    passed = _still_unregistered(claim, [row for row in running if not deletions.has_node(row)], group)
    for live in live_nodes.read_tainted(
        claim, [row for row in running if deletions.has_node(row)], live_reads.current_pods
    ):
        row, now = live.row, claim.now()
        if pod := next((pod for pod in live.pods if must_leave(pod, live.node, claim.settings, now)), None):
            claim.then(row, results.abort(f"pod {pod.key} arrived after the drain"))
        else:
            passed.append((row, Target(group.instances[instance_key(row.provider_id)].id, live.node)))
    return passed


def above_minimum(tx: Transaction, group: Group) -> tuple[int, int]:
    """How many instances can go, and the minimum that limits them."""
    minimum = max(group.min_size, tx.group(group.id).min_size)
    return max(min(group.target_size, len(live_instances(tx, group))) - minimum, 0), minimum


def _is_still_there(claim: Claim[Deletion], row: Deletion, group: Group) -> bool:
    if is_alive(row, group):
        return True
    if row.state is State.DELETING:
        claim.then(row, confirm.accept)
    else:
        claim.then(row, results.vanish("somebody else removed the instance"))
    return False


def _still_unregistered(claim: Claim[Deletion], rows: list[Deletion], group: Group) -> list[tuple[Deletion, Target]]:
    if not rows:
        return []
    nodes = {instance_key(node.provider_id): node for node in api.list_all(claim.runtime.client, kinds.NODE)}
    passed = []
    for row in rows:
        key = instance_key(row.provider_id)
        if key in nodes:
            claim.then(row, results.abort(f"the instance registered after all, as {nodes[key].name}"))
        else:
            passed.append((row, Target(group.instances[key].id)))
    return passed
