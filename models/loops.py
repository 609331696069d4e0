"""The loop's lease, the cluster that the database belongs to, and the documents that the loop stores."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import msgspec
from sqlalchemy import Text, cast, select, true

from ebbtide.errors import EbbtideError
from ebbtide.settings import Settings, stored
from models.database import Transaction
from models.states import Mode
from models.tables import Installation, Loop, LoopDocument

T = TypeVar("T")

LEASE_SECONDS = 6.0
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
    mode = mode_of(settings)
    loop = tx.session.get(Loop, mode)
    if loop is None:
        tx.session.add(loop := Loop(mode=mode))
    elif loop.holder != holder and loop.lease_expires_at > tx.now:
        return False
    if loop.holder != holder:
        loop.holder, loop.policy = holder, stored.to_store(settings)
        tx.installation.cluster_uid = cluster_uid
    loop.lease_expires_at = tx.now + seconds
    return True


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
