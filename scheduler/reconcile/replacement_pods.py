"""Records which pod replaced each evicted one, since its name is the only one that the pod's owner still sees."""

from collections.abc import Sequence
from itertools import islice

from sqlalchemy import bindparam, select, update

from ebbtide.cluster.objects import Pod
from ebbtide.cluster.wire.shapes import decode_shape
from ebbtide.planner.eviction_times import CLOCK_SLACK_SECONDS, latest_replacement, replacement_pods
from ebbtide.planner.inputs import EvictedPod
from models.database import Transaction
from models.tables import Eviction

# By eviction ID: its replacement pod, or None if none came in time.
Matches = dict[int, Pod | None]

# A match is final, so a pod that seems older than the eviction is taken only when no newer one has come for this long.
_PATIENCE_SECONDS = 30.0
_NAMES_A_QUERY = 5000
_UNMATCHED = select(
    Eviction.id, Eviction.pod_uid, Eviction.pod_name, Eviction.node_name, Eviction.shape, Eviction.unmatched_since
).where(Eviction.unmatched_since.is_not(None))
_RECORD = (
    update(Eviction)
    .where(Eviction.id == bindparam("eviction"))
    .values(unmatched_since=None, replacement_name=bindparam("name"), replacement_uid=bindparam("uid"))
)


def find(tx: Transaction, pods: Sequence[Pod]) -> Matches:
    """`pods` were read before the transaction began, so every eviction that they show has its row."""
    rows = tx.session.execute(_UNMATCHED).all()
    if not rows:
        return {}
    shapes = {text: decode_shape(text) for text in {row.shape for row in rows}}
    entries = {
        row.id: EvictedPod(row.pod_uid, row.pod_name, row.node_name, shapes[row.shape], row.unmatched_since)
        for row in rows
    }
    staying = {pod.uid for pod in pods if pod.deleted is None and not pod.shape.detached_from}
    # A pod whose surge was undone has a row for each attempt, and the new pod is the latest attempt's.
    ids = {entry.uid: number for number, entry in sorted(entries.items()) if entry.uid not in staying}
    due = [entries[number] for number in ids.values()]
    new = _not_matched_yet(tx, due, pods)
    found = {entry.uid: pod for entry, pod in replacement_pods(due, new, clock_slack=0)}
    taken = {pod.uid for pod in found.values()}
    late = [entry for entry in due if entry.uid not in found and tx.now > entry.at + _PATIENCE_SECONDS]
    found |= {entry.uid: pod for entry, pod in replacement_pods(late, [pod for pod in new if pod.uid not in taken])}
    expired: Matches = {number: None for number, entry in entries.items() if tx.now > latest_replacement(entry)}
    return expired | {ids[uid]: pod for uid, pod in found.items()}


def record(tx: Transaction, matches: Matches) -> None:
    """It leaves `updated_at` alone, which dates the eviction in the history and in its Event."""
    if values := [{"eviction": key, "name": pod and pod.name, "uid": pod and pod.uid} for key, pod in matches.items()]:
        tx.session.connection().execute(_RECORD, values)


def _not_matched_yet(tx: Transaction, due: list[EvictedPod], pods: Sequence[Pod]) -> list[Pod]:
    """The pods that are young enough to have replaced one of these, and are not on record as replacing another."""
    if not due:
        return []
    since, namespaces = min(entry.at for entry in due) - CLOCK_SLACK_SECONDS, {entry.shape.namespace for entry in due}
    young = [pod for pod in pods if pod.created >= since and pod.shape.namespace in namespaces]
    taken: set[str | None] = set()
    names = (pod.name for pod in young)
    while chunk := list(islice(names, _NAMES_A_QUERY)):
        taken.update(tx.session.scalars(select(Eviction.replacement_uid).where(Eviction.replacement_name.in_(chunk))))
    return [pod for pod in young if pod.uid not in taken]
