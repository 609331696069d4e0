"""The loop's lease, the cluster that the database belongs to, and the documents that the loop stores."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import msgspec
from sqlalchemy import Text, cast, false, select, true

from ebbtide.errors import EbbtideError
from ebbtide.settings import Settings, stored
from models.database import Transaction
from models.states import Mode
from models.tables import Installation, Loop, LoopDocument, Replacement

T = TypeVar("T")

LEASE_SECONDS = 6.0
# Long enough for a loop to restart. A cluster that went back to an older release has no autoscaler for this long.
FENCE_SECONDS = 120.0
MEMORY, REPORT, SETUP = "memory", "report", "setup"
# The UIDs of the pending pods that have had their scale-up, whose records pruning must leave.
SCALED_UP_FOR = "served"
# The UIDs of the pods whose evictions are deferred.
DEFERRED = "held"


def mode_of(settings: Settings) -> Mode:
    return Mode.DRY_RUN if settings.dry_run else Mode.LIVE


def require_cluster(tx: Transaction, cluster_uid: str) -> None:
    known = tx.installation.cluster_uid
    if known not in (None, cluster_uid):
        raise EbbtideError(
            f"this database belongs to another cluster (its kube-system namespace has UID {known}, and this one's has"
            f" {cluster_uid}); check the kubeconfig, or give this cluster a database of its own"
        )


def hold_lease(
    tx: Transaction, holder: str, cluster_uid: str, settings: Settings, seconds: float = LEASE_SECONDS
) -> bool:
    """Takes or renews the lease, unless another loop holds it. Its holder's policy is the one that workers obey."""
    require_cluster(tx, cluster_uid)
    # Asked first: a query in between would flush the new holder without its fence.
    mode, is_replacing = mode_of(settings), _is_replacing(tx)
    loop = tx.session.get(Loop, mode)
    if loop is None:
        tx.session.add(loop := Loop(mode=mode))
    elif loop.holder != holder and loop.lease_expires_at > tx.now:
        return False
    if loop.holder != holder:
        tx.installation.cluster_uid = cluster_uid
        loop.holder, loop.policy = holder, stored.to_store(settings)
    loop.lease_expires_at = tx.now + seconds
    _set_fence(tx, loop, is_replacing=is_replacing)
    return True


def update_fence(tx: Transaction, loop: Loop) -> None:
    """For the holder of the lease, in the transaction that may have begun or ended a replacement.

    A loop of an older release knows no replacements, and would remove a successor as an empty node.
    """
    _set_fence(tx, loop, is_replacing=_is_replacing(tx))


def lift_needless_fence(tx: Transaction) -> None:
    """For a process that ends replacements without holding the lease."""
    if (loop := tx.session.get(Loop, Mode.LIVE)) and not _is_replacing(tx):
        _set_fence(tx, loop, is_replacing=False)


def is_fenced(tx: Transaction) -> bool:
    """Whether a loop of an older release is refused the lease."""
    loop = tx.session.get(Loop, Mode.LIVE)
    return bool(loop and loop.holder == loop.fenced_by and tx.now + LEASE_SECONDS <= (loop.fenced_until or 0))


_IS_REPLACING = select(
    select(Replacement.id).where(Replacement.finished_at.is_(None), Replacement.dry_run == false()).exists()
)


def _is_replacing(tx: Transaction) -> bool:
    return bool(tx.session.scalar(_IS_REPLACING))


def _set_fence(tx: Transaction, loop: Loop, *, is_replacing: bool) -> None:
    is_needed = is_replacing and loop.mode is Mode.LIVE
    loop.fenced_by, loop.fenced_until = (loop.holder, tx.now + FENCE_SECONDS) if is_needed else (None, None)


def release_lease(tx: Transaction, holder: str, mode: Mode) -> None:
    if loop := leased(tx, mode, holder):
        loop.lease_expires_at = tx.now


def leased(tx: Transaction, mode: Mode = Mode.LIVE, holder: str | None = None) -> Loop | None:
    """The loop's row while its lease is held, by `holder` if one is given."""
    loop = tx.session.get(Loop, mode)
    return loop if loop and loop.lease_expires_at > tx.now and holder in (None, loop.holder) else None


class LeaderConfig(NamedTuple):
    """What workers obey: the settings of the loop that holds the lease, and the operator's pause switches."""

    settings: Settings
    node_count: int
    pod_count: int
    cluster_uid: str | None
    paused: bool
    scale_up_paused: bool


# One prepared query, since a worker asks in nearly every transaction.
_LEADER_CONFIG = (
    select(Loop.lease_expires_at, cast(Loop.policy, Text), Loop.node_count, Loop.pod_count)
    .add_columns(Installation.cluster_uid, Installation.paused, Installation.scale_up_paused)
    .join(Installation, true())
    .where(Loop.mode == Mode.LIVE)
)


def leader_config(tx: Transaction, parse_policy: Callable[[str], Settings]) -> LeaderConfig | None:
    """None unless some loop holds the lease, and then no worker may act."""
    row = tx.session.connection().execute(_LEADER_CONFIG).first()
    return LeaderConfig(parse_policy(row[1]), *row[2:]) if row and row.lease_expires_at > tx.now else None


def load(tx: Transaction, mode: Mode, name: str, kind: type[T]) -> T | None:
    document = tx.session.get(LoopDocument, (mode, name))
    try:
        return msgspec.json.decode(document.body, type=kind) if document else None
    except msgspec.DecodeError as error:
        raise EbbtideError(f"cannot read the loop's stored {name}; is it a newer release's? {error}") from None


def store(tx: Transaction, mode: Mode, name: str, body: str) -> None:
    tx.session.merge(LoopDocument(mode=mode, name=name, body=body))
