"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)
WORD = sa.String(32)


def upgrade() -> None:
    op.create_table(
        "counters",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("labels", sa.Text(), nullable=False),
        sa.Column("value", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name", "labels", name="pk_counters"),
    )
    op.create_table(
        "deletion_batches",
        sa.Column("id", ID, nullable=False),
        sa.Column("node_group", sa.Text(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("outcome", WORD, nullable=False),
        sa.Column("error", sa.Text(), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("send_by", TIME, nullable=False),
        sa.Column("answered_at", TIME),
        sa.Column("settles_at", TIME, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_deletion_batches"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_deletion_batches_created_at", "deletion_batches", ["created_at"])
    op.create_table(
        "installation",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("cluster_uid", sa.Text()),
        sa.Column("paused", sa.Boolean(), nullable=False),
        sa.Column("growth_paused", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_installation"),
    )
    op.create_table(
        "loop_documents",
        sa.Column("mode", WORD, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("mode", "name", name="pk_loop_documents"),
    )
    op.create_table(
        "loops",
        sa.Column("mode", WORD, nullable=False),
        sa.Column("holder", sa.Text(), nullable=False),
        sa.Column("lease_expires_at", TIME, nullable=False),
        sa.Column("policy", sa.JSON(), nullable=False),
        sa.Column("planned_at", TIME),
        sa.Column("error", sa.Text(), nullable=False),
        sa.Column("node_count", sa.Integer(), nullable=False),
        sa.Column("pod_count", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("mode", name="pk_loops"),
    )
    op.create_table(
        "mark_changes",
        sa.Column("id", ID, nullable=False),
        sa.Column("node_name", sa.Text(), nullable=False),
        sa.Column("node_uid", sa.Text(), nullable=False),
        sa.Column("node_group", sa.Text(), nullable=False),
        sa.Column("action", WORD, nullable=False),
        sa.Column("urgent", sa.Boolean(), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("claimed", sa.Boolean(), nullable=False),
        sa.Column("next_step_at", TIME),
        sa.Column("errors", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_mark_changes"),
        sa.UniqueConstraint("node_uid", name="uq_mark_changes_node_uid"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "node_deletions",
        sa.Column("id", ID, nullable=False),
        sa.Column("node_name", sa.Text(), nullable=False),
        sa.Column("node_uid", sa.Text(), nullable=False),
        sa.Column("node_group", sa.Text(), nullable=False),
        sa.Column("provider_id", sa.Text(), nullable=False),
        sa.Column("state", WORD, nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.Column("utilization", sa.Double()),
        sa.Column("dry_run", sa.Boolean(), nullable=False),
        sa.Column("needs_drain", sa.Boolean(), nullable=False),
        sa.Column("moves", sa.JSON(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("batch_id", ID),
        sa.Column("calls", sa.Integer(), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("tainted_at", TIME),
        sa.Column("drained_at", TIME),
        sa.Column("finished_at", TIME),
        sa.Column("state_since", TIME, nullable=False),
        sa.Column("deadline_at", TIME),
        sa.Column("phase", WORD),
        sa.Column("phase_since", TIME, nullable=False),
        sa.Column("waiting_for", sa.Text(), nullable=False),
        sa.Column("wait_until", TIME, nullable=False),
        sa.Column("ends_as", WORD),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("claimed", sa.Boolean(), nullable=False),
        sa.Column("next_step_at", TIME),
        sa.Column("errors", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_node_deletions"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_node_deletions_batch_id", "node_deletions", ["batch_id"])
    op.create_index("ix_node_deletions_created_at", "node_deletions", ["created_at"])
    op.create_index(
        "ix_node_deletions_due",
        "node_deletions",
        ["next_step_at"],
        sqlite_where=sa.text("next_step_at IS NOT NULL"),
        postgresql_where=sa.text("next_step_at IS NOT NULL"),
    )
    op.create_index("ix_node_deletions_node_group_created_at", "node_deletions", ["node_group", "created_at"])
    op.create_index("ix_node_deletions_node_name", "node_deletions", ["node_name"])
    op.create_index(
        "ix_node_deletions_open",
        "node_deletions",
        ["node_group", "phase"],
        sqlite_where=sa.text("finished_at IS NULL"),
        postgresql_where=sa.text("finished_at IS NULL"),
    )
    op.create_index("ix_node_deletions_state_created_at", "node_deletions", ["state", "created_at"])
    op.create_index(
        "uq_node_deletions_open",
        "node_deletions",
        ["node_uid", "dry_run"],
        unique=True,
        sqlite_where=sa.text("finished_at IS NULL"),
        postgresql_where=sa.text("finished_at IS NULL"),
    )
    op.create_table(
        "node_groups",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("min_size", sa.Integer(), nullable=False),
        sa.Column("max_size", sa.Integer(), nullable=False),
        sa.Column("gpu_resource", sa.Text(), nullable=False),
        sa.Column("gpu_name", sa.Text(), nullable=False),
        sa.Column("lock_token", sa.Text(), nullable=False),
        sa.Column("lock_expires_at", TIME, nullable=False),
        sa.Column("settles_at", TIME, nullable=False),
        sa.Column("changed_at", TIME, nullable=False),
        sa.Column("grown_at", TIME),
        sa.Column("shrunk_at", TIME),
        sa.Column("failed_at", TIME),
        sa.Column("backoff_count", sa.Integer(), nullable=False),
        sa.Column("backoff_until", TIME),
        sa.PrimaryKeyConstraint("id", name="pk_node_groups"),
    )
    op.create_table(
        "node_setbacks",
        sa.Column("node_uid", sa.Text(), nullable=False),
        sa.Column("count", sa.Integer(), nullable=False),
        sa.Column("last_at", TIME, nullable=False),
        sa.PrimaryKeyConstraint("node_uid", name="pk_node_setbacks"),
    )
    op.create_table(
        "operator_actions",
        sa.Column("id", ID, nullable=False),
        sa.Column("at", TIME, nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("target", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("settled_at", TIME),
        sa.Column("result", sa.Text(), nullable=False),
        sa.Column("deletion_id", ID),
        sa.PrimaryKeyConstraint("id", name="pk_operator_actions"),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "ix_operator_actions_open",
        "operator_actions",
        ["action"],
        sqlite_where=sa.text("settled_at IS NULL"),
        postgresql_where=sa.text("settled_at IS NULL"),
    )
    op.create_table(
        "scale_ups",
        sa.Column("id", ID, nullable=False),
        sa.Column("node_group", sa.Text(), nullable=False),
        sa.Column("state", WORD, nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.Column("dry_run", sa.Boolean(), nullable=False),
        sa.Column("delta", sa.Integer(), nullable=False),
        sa.Column("size_before", sa.Integer(), nullable=False),
        sa.Column("taken_back", sa.Integer(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("instances_before", sa.JSON(), nullable=False),
        sa.Column("instances", sa.JSON(), nullable=False),
        sa.Column("registered", sa.JSON(), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("called_at", TIME),
        sa.Column("settles_at", TIME),
        sa.Column("finished_at", TIME),
        sa.Column("deadline_at", TIME),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("claimed", sa.Boolean(), nullable=False),
        sa.Column("next_step_at", TIME),
        sa.Column("errors", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_scale_ups"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_scale_ups_created_at", "scale_ups", ["created_at"])
    op.create_index(
        "ix_scale_ups_due",
        "scale_ups",
        ["next_step_at"],
        sqlite_where=sa.text("next_step_at IS NOT NULL"),
        postgresql_where=sa.text("next_step_at IS NOT NULL"),
    )
    op.create_index("ix_scale_ups_node_group_created_at", "scale_ups", ["node_group", "created_at"])
    op.create_index(
        "ix_scale_ups_open",
        "scale_ups",
        ["node_group"],
        sqlite_where=sa.text("finished_at IS NULL"),
        postgresql_where=sa.text("finished_at IS NULL"),
    )
    op.create_index("ix_scale_ups_state_created_at", "scale_ups", ["state", "created_at"])
    op.create_table(
        "schema_revisions",
        sa.Column("revision", sa.Text(), nullable=False),
        sa.Column("works_with", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("revision", name="pk_schema_revisions"),
    )
    op.create_table(
        "batch_members",
        sa.Column("batch_id", ID, nullable=False),
        sa.Column("deletion_id", ID, nullable=False),
        sa.Column("outcome", WORD, nullable=False),
        sa.ForeignKeyConstraint(
            ["batch_id"], ["deletion_batches.id"], name="fk_batch_members_batch_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["deletion_id"], ["node_deletions.id"], name="fk_batch_members_deletion_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("batch_id", "deletion_id", name="pk_batch_members"),
    )
    op.create_index("ix_batch_members_deletion_id", "batch_members", ["deletion_id"])
    op.create_table(
        "deletion_events",
        sa.Column("id", ID, nullable=False),
        sa.Column("deletion_id", ID, nullable=False),
        sa.Column("at", TIME, nullable=False),
        sa.Column("from_state", WORD),
        sa.Column("to_state", WORD, nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["deletion_id"], ["node_deletions.id"], name="fk_deletion_events_deletion_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_deletion_events"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_deletion_events_deletion_id", "deletion_events", ["deletion_id"])
    op.create_table(
        "evictions",
        sa.Column("id", ID, nullable=False),
        sa.Column("deletion_id", ID),
        sa.Column("node_name", sa.Text(), nullable=False),
        sa.Column("node_group", sa.Text(), nullable=False),
        sa.Column("namespace", sa.Text(), nullable=False),
        sa.Column("pod_name", sa.Text(), nullable=False),
        sa.Column("pod_uid", sa.Text(), nullable=False),
        sa.Column("state", WORD, nullable=False),
        sa.Column("reason", WORD, nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.Column("dry_run", sa.Boolean(), nullable=False),
        sa.Column("priority", sa.Integer()),
        sa.Column("pod_grace_seconds", ID, nullable=False),
        sa.Column("grace_seconds", ID, nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("error", sa.Text(), nullable=False),
        sa.Column("budget", sa.Text(), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("evicted_at", TIME),
        sa.Column("updated_at", TIME, nullable=False),
        sa.Column("shape", sa.Text(), nullable=False),
        sa.Column("claims", sa.Text(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("claimed", sa.Boolean(), nullable=False),
        sa.Column("next_step_at", TIME),
        sa.Column("errors", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["deletion_id"], ["node_deletions.id"], name="fk_evictions_deletion_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_evictions"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_evictions_deletion_id", "evictions", ["deletion_id"])
    op.create_index(
        "ix_evictions_due",
        "evictions",
        ["next_step_at"],
        sqlite_where=sa.text("next_step_at IS NOT NULL"),
        postgresql_where=sa.text("next_step_at IS NOT NULL"),
    )
    op.create_index("ix_evictions_namespace_updated_at", "evictions", ["namespace", "updated_at"])
    op.create_index("ix_evictions_pod_name", "evictions", ["pod_name"], postgresql_ops={"pod_name": "text_pattern_ops"})
    op.create_index("ix_evictions_pod_uid", "evictions", ["pod_uid"])
    op.create_index(
        "ix_evictions_rebalancing",
        "evictions",
        ["deletion_id", "updated_at"],
        sqlite_where=sa.text("deletion_id IS NULL"),
        postgresql_where=sa.text("deletion_id IS NULL"),
    )
    op.create_index(
        "ix_evictions_rebalancing_node_group",
        "evictions",
        ["deletion_id", "node_group", "updated_at"],
        sqlite_where=sa.text("deletion_id IS NULL"),
        postgresql_where=sa.text("deletion_id IS NULL"),
    )
    op.create_index(
        "ix_evictions_rebalancing_node_name",
        "evictions",
        ["deletion_id", "node_name", "updated_at"],
        sqlite_where=sa.text("deletion_id IS NULL"),
        postgresql_where=sa.text("deletion_id IS NULL"),
    )
    op.create_index(
        "ix_evictions_rebalancing_state",
        "evictions",
        ["deletion_id", "state", "updated_at"],
        sqlite_where=sa.text("deletion_id IS NULL"),
        postgresql_where=sa.text("deletion_id IS NULL"),
    )
    op.create_index("ix_evictions_updated_at", "evictions", ["updated_at"])
    op.create_table(
        "failures",
        sa.Column("id", ID, nullable=False),
        sa.Column("deletion_id", ID),
        sa.Column("scale_up_id", ID),
        sa.Column("node_name", sa.Text(), nullable=False),
        sa.Column("node_group", sa.Text(), nullable=False),
        sa.Column("step", sa.Text(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("error", sa.Text(), nullable=False),
        sa.Column("at", TIME, nullable=False),
        sa.ForeignKeyConstraint(
            ["deletion_id"], ["node_deletions.id"], name="fk_failures_deletion_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["scale_up_id"], ["scale_ups.id"], name="fk_failures_scale_up_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_failures"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_failures_at", "failures", ["at"])
    op.create_index("ix_failures_deletion_id", "failures", ["deletion_id"])
    op.create_index("ix_failures_scale_up_id", "failures", ["scale_up_id"])
    op.create_table(
        "scale_up_events",
        sa.Column("id", ID, nullable=False),
        sa.Column("scale_up_id", ID, nullable=False),
        sa.Column("at", TIME, nullable=False),
        sa.Column("from_state", WORD),
        sa.Column("to_state", WORD, nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["scale_up_id"], ["scale_ups.id"], name="fk_scale_up_events_scale_up_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_scale_up_events"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_scale_up_events_scale_up_id", "scale_up_events", ["scale_up_id"])
    op.create_table(
        "scale_up_pods",
        sa.Column("scale_up_id", ID, nullable=False),
        sa.Column("pod_uid", sa.Text(), nullable=False),
        sa.Column("namespace", sa.Text(), nullable=False),
        sa.Column("pod_name", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["scale_up_id"], ["scale_ups.id"], name="fk_scale_up_pods_scale_up_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("scale_up_id", "pod_uid", name="pk_scale_up_pods"),
    )
    op.create_index("ix_scale_up_pods_namespace_scale_up_id", "scale_up_pods", ["namespace", "scale_up_id"])
    op.create_index(
        "ix_scale_up_pods_pod_name", "scale_up_pods", ["pod_name"], postgresql_ops={"pod_name": "text_pattern_ops"}
    )
    op.create_index("ix_scale_up_pods_pod_uid", "scale_up_pods", ["pod_uid"])
    op.execute("INSERT INTO installation (id, paused, growth_paused) VALUES (1, false, false)")
    op.execute("INSERT INTO schema_revisions (revision, works_with) VALUES ('0001', '0001')")
