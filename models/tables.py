"""The tables. docs/audit.md describes them for people who query by hand."""

from typing import Any

from sqlalchemy import JSON, ForeignKey, Index, false, text
from sqlalchemy.orm import Mapped, mapped_column, relationship

from models.columns import ID, Base, Key, Time
from models.states import (
    CallOutcome,
    EvictionReason,
    EvictionState,
    MarkAction,
    Mode,
    Phase,
    ReplacementState,
    ScaleUpState,
    State,
)

# Without this, SQLite reuses the ID of a deleted row, and a late message could claim its successor.
_NEVER_REUSE_IDS = {"sqlite_autoincrement": True}


def _partial(name: str, *columns: str, where: str, **options: Any) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where), **options)


def _due(table: str) -> Index:
    return _partial(f"ix_{table}_due", "next_step_at", where="next_step_at IS NOT NULL")


def _by_replacement(table: str) -> Index:
    return _partial(f"ix_{table}_replacement_id", "replacement_id", where="replacement_id IS NOT NULL")


def _by_pod_name() -> Index:
    # In byte order, which a search by the start of a name needs.
    return Index(None, "pod_name", postgresql_ops={"pod_name": "text_pattern_ops"})


def _rebalancing(*columns: str) -> Index:
    # The NULL stands first, or SQLite would prefer the plain index on it, and sort.
    name = "_".join(("ix_evictions_rebalancing", *columns))
    return _partial(name, "deletion_id", *columns, "updated_at", where="deletion_id IS NULL")


def _child_of(parent: str, **options: Any) -> Any:
    return mapped_column(ID, ForeignKey(f"{parent}.id", ondelete="CASCADE"), **options)


class Work(Base):
    """A row that tasks move along. A message names its ID and version, and only one claim of a version succeeds."""

    __abstract__ = True

    id: Mapped[Key]
    version: Mapped[int] = mapped_column(default=0, sort_order=1)
    claimed: Mapped[bool] = mapped_column(default=False, sort_order=1)
    # When the sweeper may enqueue it again. NULL means that no task has anything to do, as in a dry run.
    next_step_at: Mapped[Time | None] = mapped_column(sort_order=1)
    # Errors in a row.
    errors: Mapped[int] = mapped_column(default=0, sort_order=1)


class Deletion(Work):
    """One attempt to remove one node."""

    __tablename__ = "node_deletions"
    __table_args__ = (
        _partial("uq_node_deletions_open", "node_uid", "dry_run", where="finished_at IS NULL", unique=True),
        _partial("ix_node_deletions_open", "node_group", "phase", where="finished_at IS NULL"),
        Index(None, "node_group", "created_at"),
        Index(None, "state", "created_at"),
        _due(__tablename__),
        _by_replacement(__tablename__),
        _NEVER_REUSE_IDS,
    )

    node_name: Mapped[str] = mapped_column(index=True)
    node_uid: Mapped[str]
    node_group: Mapped[str]
    provider_id: Mapped[str]
    state: Mapped[State]
    reason: Mapped[str]
    detail: Mapped[str] = mapped_column(default="")
    utilization: Mapped[float | None]
    dry_run: Mapped[bool] = mapped_column(default=False)
    needs_drain: Mapped[bool] = mapped_column(default=False)
    # For the UID of each pod that the plan found room for: "namespace/name -> node".
    moves: Mapped[dict[str, str]] = mapped_column(default=dict)
    outcome: Mapped[str] = mapped_column(default="")
    batch_id: Mapped[int | None] = mapped_column(ID, index=True)
    calls: Mapped[int] = mapped_column(default=0)
    created_at: Mapped[Time] = mapped_column(index=True)
    tainted_at: Mapped[Time | None]
    drained_at: Mapped[Time | None]
    finished_at: Mapped[Time | None]
    state_since: Mapped[Time]
    deadline_at: Mapped[Time | None]
    phase: Mapped[Phase | None]
    phase_since: Mapped[Time]
    waiting_for: Mapped[str] = mapped_column(default="")
    # When its next step was first due. Unlike next_step_at, it is not moved by sweeps, claims or retries.
    wait_until: Mapped[Time]
    # The state that a rollback ends in.
    ends_as: Mapped[State | None]
    # The UIDs of the pods that the plan has surge.
    surges: Mapped[list[str] | None] = mapped_column(JSON)
    # It holds no slot, and evicts nothing, until the loop has seen its Jobs end. `resumed_at` is when that was.
    awaits_jobs: Mapped[bool] = mapped_column(default=False, server_default=false())
    resumed_at: Mapped[Time | None]
    # The end of the last pause that it waited out. The time limits of its evictions start over then.
    pause_ended_at: Mapped[Time | None]
    replacement_id: Mapped[int | None] = mapped_column(ID)
    # When the cloud takes the node, if an interruption notice says so.
    notice_deadline_at: Mapped[Time | None]
    # The version under which code of schema 0002 or later last claimed the row, or NULL if that never touched it.
    # Older code evicts without today's protections. It can't set this, so a CHECK in the migrations refuses its claim
    # until the row is past evicting, or so overdue that it would only be rolled back.
    guarded_version: Mapped[int | None]


class DeletionEvent(Base):
    """A transition, or with equal states a note."""

    __tablename__ = "deletion_events"
    __table_args__ = (_NEVER_REUSE_IDS,)

    id: Mapped[Key]
    deletion_id: Mapped[int] = _child_of("node_deletions", index=True)
    at: Mapped[Time]
    from_state: Mapped[State | None]
    to_state: Mapped[State]
    message: Mapped[str]
    # The operator, if one caused it.
    actor: Mapped[str] = mapped_column(default="")
    # For the start of a rollback: whether it is to end as aborted or as failed. Code of schema 0001 leaves it NULL.
    ends_as: Mapped[State | None]


class Batch(Base):
    """One cloud call, recorded before it is sent."""

    __tablename__ = "deletion_batches"
    __table_args__ = (_NEVER_REUSE_IDS,)

    id: Mapped[Key]
    node_group: Mapped[str]
    size: Mapped[int]
    outcome: Mapped[CallOutcome]
    error: Mapped[str] = mapped_column(default="")
    # The cloud's name for the work that it accepted, if that may still fail.
    operation: Mapped[str] = mapped_column(default="", server_default="")
    created_at: Mapped[Time] = mapped_column(index=True)
    send_by: Mapped[Time]
    answered_at: Mapped[Time | None]
    # After this the call can no longer take effect, and reads show whatever it did.
    settles_at: Mapped[Time]


class BatchMember(Base):
    __tablename__ = "batch_members"

    batch_id: Mapped[int] = _child_of("deletion_batches", primary_key=True)
    deletion_id: Mapped[int] = _child_of("node_deletions", primary_key=True, index=True)
    outcome: Mapped[CallOutcome]


class Eviction(Work):
    """One pod's eviction, however many requests it took. Only those that rebalance are claimed by themselves."""

    __tablename__ = "evictions"
    __table_args__ = (
        _by_pod_name(),
        Index(None, "namespace", "updated_at"),
        _rebalancing(),
        _rebalancing("node_name"),
        _rebalancing("node_group"),
        _rebalancing("state"),
        _partial("ix_evictions_open", "workload", where="open_since IS NOT NULL"),
        _partial("ix_evictions_unmatched", "unmatched_since", where="unmatched_since IS NOT NULL"),
        _partial(
            "ix_evictions_replacement_name",
            "replacement_name",
            where="replacement_name IS NOT NULL",
            postgresql_ops={"replacement_name": "text_pattern_ops"},
        ),
        _due(__tablename__),
        _NEVER_REUSE_IDS,
    )

    deletion_id: Mapped[int | None] = _child_of("node_deletions", index=True)
    node_name: Mapped[str]
    node_group: Mapped[str]
    namespace: Mapped[str]
    pod_name: Mapped[str]
    pod_uid: Mapped[str] = mapped_column(index=True)
    state: Mapped[EvictionState]
    reason: Mapped[EvictionReason]
    detail: Mapped[str] = mapped_column(default="")
    dry_run: Mapped[bool] = mapped_column(default=False)
    priority: Mapped[int | None]
    pod_grace_seconds: Mapped[int] = mapped_column(ID)
    grace_seconds: Mapped[int] = mapped_column(ID)
    attempts: Mapped[int] = mapped_column(default=0)
    # The last refusal, and the PDB behind it.
    error: Mapped[str] = mapped_column(default="")
    pdb: Mapped[str] = mapped_column("budget", default="")
    created_at: Mapped[Time]
    evicted_at: Mapped[Time | None]
    updated_at: Mapped[Time] = mapped_column(index=True)
    # What its replacement pod will need, for the planner. The PVCs are names, with spaces between.
    shape: Mapped[str]
    pvcs: Mapped[str] = mapped_column("claims", default="")
    # Such as "Deployment shop/web".
    workload: Mapped[str] = mapped_column(default="", server_default="")
    # The reason code that last kept it from being sent.
    held_by: Mapped[str] = mapped_column(default="", server_default="")
    # Set just before the pod is detached for a surge.
    surged_at: Mapped[Time | None]
    # Set from the first request until the replacement pod is Ready. `OpenEviction` describes the other two.
    open_since: Mapped[Time | None]
    pod_count: Mapped[int | None]
    already_unready: Mapped[list[str] | None] = mapped_column(JSON)
    # Set while the loop looks for its replacement pod, to the earliest time at which that can have been created.
    unmatched_since: Mapped[Time | None]
    replacement_name: Mapped[str | None]
    replacement_uid: Mapped[str | None]
    # As for a deletion, but an eviction has no deadline.
    guarded_version: Mapped[int | None]


class ScaleUp(Work):
    """One raise of a group's target size, followed until its nodes are ready."""

    __tablename__ = "scale_ups"
    __table_args__ = (
        _partial("ix_scale_ups_open", "node_group", where="finished_at IS NULL"),
        Index(None, "node_group", "created_at"),
        Index(None, "state", "created_at"),
        _due(__tablename__),
        _by_replacement(__tablename__),
        _NEVER_REUSE_IDS,
    )

    node_group: Mapped[str]
    state: Mapped[ScaleUpState]
    detail: Mapped[str]
    dry_run: Mapped[bool] = mapped_column(default=False)
    delta: Mapped[int]
    size_before: Mapped[int]
    cleaned_up: Mapped[int] = mapped_column("taken_back", default=0)
    outcome: Mapped[str] = mapped_column(default="")
    # Instance IDs: those there before the call, those attributed to it, and those of them that became nodes.
    instances_before: Mapped[list[str]] = mapped_column(default=list)
    instances: Mapped[list[str]] = mapped_column(default=list)
    registered: Mapped[list[str]] = mapped_column(default=list)
    # Those that were attributed to it and failed. The loop removes them.
    given_up: Mapped[list[str]] = mapped_column(default=list, server_default="[]")
    created_at: Mapped[Time] = mapped_column(index=True)
    called_at: Mapped[Time | None]
    settles_at: Mapped[Time | None]
    finished_at: Mapped[Time | None]
    deadline_at: Mapped[Time | None]
    replacement_id: Mapped[int | None] = mapped_column(ID)
    # As for a deletion. Set only for a replacement's, which older code would let start a cooldown.
    guarded_version: Mapped[int | None]


class ScaleUpPod(Base):
    __tablename__ = "scale_up_pods"
    __table_args__ = (_by_pod_name(), Index(None, "namespace", "scale_up_id"))

    scale_up_id: Mapped[int] = _child_of("scale_ups", primary_key=True)
    pod_uid: Mapped[str] = mapped_column(primary_key=True, index=True)
    namespace: Mapped[str]
    pod_name: Mapped[str]

    scale_up: Mapped[ScaleUp] = relationship()


class ScaleUpEvent(Base):
    __tablename__ = "scale_up_events"
    __table_args__ = (_NEVER_REUSE_IDS,)

    id: Mapped[Key]
    scale_up_id: Mapped[int] = _child_of("scale_ups", index=True)
    at: Mapped[Time]
    from_state: Mapped[ScaleUpState | None]
    to_state: Mapped[ScaleUpState]
    message: Mapped[str]

    scale_up: Mapped[ScaleUp] = relationship()


class Replacement(Base):
    """Ties the deletions of old nodes to the scale-ups that make room for them. Only the loop moves it along."""

    __tablename__ = "node_replacements"
    __table_args__ = (_partial("ix_node_replacements_open", "dry_run", where="finished_at IS NULL"), _NEVER_REUSE_IDS)

    id: Mapped[Key]
    state: Mapped[ReplacementState]
    reason: Mapped[str]
    detail: Mapped[str]
    outcome: Mapped[str] = mapped_column(default="")
    dry_run: Mapped[bool] = mapped_column(default=False)
    # How many plans have ordered successors for it.
    attempts: Mapped[int] = mapped_column(default=0)
    created_at: Mapped[Time] = mapped_column(index=True)
    finished_at: Mapped[Time | None]
    # For its next drain to start. While it waits for successors, the deadlines of its scale-ups hold instead.
    deadline_at: Mapped[Time | None]

    old_nodes: Mapped[list["OldNode"]] = relationship(
        back_populates="replacement", lazy="selectin", order_by="OldNode.node_name", passive_deletes=True
    )


class OldNode(Base):
    """One node's part in a replacement. It may have several deletions, if the first are rolled back."""

    __tablename__ = "replaced_nodes"
    __table_args__ = (Index(None, "node_group", "replacement_id"), Index(None, "ended_as", "replacement_id"))

    replacement_id: Mapped[int] = _child_of("node_replacements", primary_key=True)
    node_uid: Mapped[str] = mapped_column(primary_key=True)
    node_name: Mapped[str] = mapped_column(index=True)
    node_group: Mapped[str]
    reason: Mapped[str]
    detail: Mapped[str]
    # NULL while it is under replacement.
    ended_as: Mapped[ReplacementState | None]
    outcome: Mapped[str] = mapped_column(default="")
    finished_at: Mapped[Time | None]

    replacement: Mapped[Replacement] = relationship(back_populates="old_nodes")


class ReplacementEvent(Base):
    """A transition, or with equal states a note."""

    __tablename__ = "replacement_events"
    __table_args__ = (_NEVER_REUSE_IDS,)

    id: Mapped[Key]
    replacement_id: Mapped[int] = _child_of("node_replacements", index=True)
    at: Mapped[Time]
    from_state: Mapped[ReplacementState | None]
    to_state: Mapped[ReplacementState]
    message: Mapped[str]
    # The old node that it concerns, if only one; and the operator, if one caused it.
    node_name: Mapped[str] = mapped_column(default="")
    actor: Mapped[str] = mapped_column(default="")

    replacement: Mapped[Replacement] = relationship()


class Failure(Base):
    __tablename__ = "failures"
    __table_args__ = (_NEVER_REUSE_IDS,)

    id: Mapped[Key]
    deletion_id: Mapped[int | None] = _child_of("node_deletions", index=True)
    scale_up_id: Mapped[int | None] = _child_of("scale_ups", index=True)
    node_name: Mapped[str] = mapped_column(default="")
    node_group: Mapped[str] = mapped_column(default="")
    step: Mapped[str]
    attempt: Mapped[int]
    error: Mapped[str]
    at: Mapped[Time] = mapped_column(index=True)


class OperatorAction(Base):
    __tablename__ = "operator_actions"
    __table_args__ = (_partial("ix_operator_actions_open", "action", where="settled_at IS NULL"), _NEVER_REUSE_IDS)

    id: Mapped[Key]
    at: Mapped[Time]
    actor: Mapped[str]
    action: Mapped[str]
    # A node, or for a set its `Selection`: "group a", "selector pool=web" or "nodes a-0, a-1".
    target: Mapped[str] = mapped_column(default="")
    reason: Mapped[str] = mapped_column(default="")
    # NULL while a request stands. models/node_requests.py has the kinds of request, and when each ends.
    settled_at: Mapped[Time | None]
    result: Mapped[str] = mapped_column(default="")
    deletion_id: Mapped[int | None] = mapped_column(ID)
    # When a pause ends by itself, or a request expires unless it makes progress. A plain `remove` has none.
    ends_at: Mapped[Time | None]
    # For a pause. An older release leaves it NULL.
    pauses_scale_up: Mapped[bool | None]
    # The set that it is a member of.
    parent_id: Mapped[int | None] = mapped_column(ID, index=True)
    # The node that a request means, once a loop has seen it. A later node of the same name is left alone.
    node_uid: Mapped[str | None]


class MarkChange(Work):
    """A change to the marks of a node that has no deletion. The row goes when it is done."""

    __tablename__ = "mark_changes"
    __table_args__ = (_NEVER_REUSE_IDS,)

    node_name: Mapped[str]
    node_uid: Mapped[str] = mapped_column(unique=True)
    node_group: Mapped[str]
    action: Mapped[MarkAction]
    # Drains planned at or after its creation evict nothing for as long as the row exists.
    urgent: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[Time]


class NodeGroup(Base):
    """A group's bounds as the loop last read them, its lock, and the times that cooldowns count from."""

    __tablename__ = "node_groups"

    id: Mapped[str] = mapped_column(primary_key=True)
    min_size: Mapped[int]
    max_size: Mapped[int]
    # What its nodes were last seen to have, for the labels of metrics.
    gpu_resource: Mapped[str] = mapped_column(default="")
    gpu_name: Mapped[str] = mapped_column(default="")
    lock_token: Mapped[str] = mapped_column(default="")
    lock_expires_at: Mapped[Time] = mapped_column(default=0.0)
    # No other change is sent before then, since the last may still take effect.
    settles_at: Mapped[Time] = mapped_column(default=0.0)
    changed_at: Mapped[Time] = mapped_column(default=0.0)
    grown_at: Mapped[Time | None]
    shrunk_at: Mapped[Time | None]
    failed_at: Mapped[Time | None]
    backoff_count: Mapped[int] = mapped_column(default=0)
    backoff_until: Mapped[Time | None]


class NodeBackoff(Base):
    """How often a node's deletion failed or was cancelled by an operator. The row goes with the node."""

    __tablename__ = "node_setbacks"

    node_uid: Mapped[str] = mapped_column(primary_key=True)
    count: Mapped[int]
    last_at: Mapped[Time]


class Loop(Base):
    """The lease, and what its holder last stored. A dry run has a row of its own, which no worker obeys."""

    __tablename__ = "loops"

    mode: Mapped[Mode] = mapped_column(primary_key=True)
    holder: Mapped[str] = mapped_column(default="")
    lease_expires_at: Mapped[Time] = mapped_column(default=0.0)
    policy: Mapped[dict[str, Any]] = mapped_column(default=dict)
    planned_at: Mapped[Time | None]
    error: Mapped[str] = mapped_column(default="")
    node_count: Mapped[int] = mapped_column(default=0)
    pod_count: Mapped[int] = mapped_column(default=0)
    # Set while a replacement is open. A CHECK refuses any other holder whose lease would end before that time, so
    # only code that knows these columns can take the lease over.
    fenced_by: Mapped[str | None]
    fenced_until: Mapped[Time | None]


class LoopDocument(Base):
    """The planner's memory or last report, as JSON. Apart from the lease, which is read and written far more often."""

    __tablename__ = "loop_documents"

    mode: Mapped[Mode] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    body: Mapped[str]


class Installation(Base):
    """One row."""

    __tablename__ = "installation"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    cluster_uid: Mapped[str | None]
    paused: Mapped[bool]
    scale_up_paused: Mapped[bool] = mapped_column("growth_paused")


class Counter(Base):
    """Totals for /metrics, which outlast restarts and pruning."""

    __tablename__ = "counters"

    name: Mapped[str] = mapped_column(primary_key=True)
    # A JSON object with sorted keys.
    labels: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[float]


class SchemaRevision(Base):
    """For each migration, the oldest one whose code still works on its schema."""

    __tablename__ = "schema_revisions"

    revision: Mapped[str] = mapped_column(primary_key=True)
    works_with: Mapped[str]
