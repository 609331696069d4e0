"""Columns for the default budget, surge, the wait for Jobs, timed pauses, failed scale-ups and the history."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

TIME = sa.DateTime(timezone=True)
CLAIMED_BY_NEW_CODE = "NOT claimed OR guarded_version IS NULL OR guarded_version = version"
# A claim sets next_step_at 6 s ahead, so this one was made after the deadline. Without a deadline it is false.
OVERDUE = {
    "sqlite": "coalesce((julianday(next_step_at) - julianday(deadline_at)) * 86400 > 10, false)",
    "postgresql": "coalesce(next_step_at - deadline_at > interval '10 seconds', false)",
}


def upgrade() -> None:
    op.add_column("node_deletions", sa.Column("surges", sa.JSON()))
    op.add_column("node_deletions", sa.Column("awaits_jobs", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("node_deletions", sa.Column("resumed_at", TIME))
    op.add_column("node_deletions", sa.Column("pause_ended_at", TIME))
    op.add_column("deletion_events", sa.Column("ends_as", sa.String(32)))
    op.add_column("deletion_batches", sa.Column("operation", sa.Text(), nullable=False, server_default=""))
    op.add_column("evictions", sa.Column("workload", sa.Text(), nullable=False, server_default=""))
    op.add_column("evictions", sa.Column("held_by", sa.Text(), nullable=False, server_default=""))
    op.add_column("evictions", sa.Column("surged_at", TIME))
    op.add_column("evictions", sa.Column("open_since", TIME))
    op.add_column("evictions", sa.Column("pod_count", sa.Integer()))
    op.add_column("evictions", sa.Column("already_unready", sa.JSON()))
    op.add_column("evictions", sa.Column("unmatched_since", TIME))
    op.add_column("evictions", sa.Column("replacement_name", sa.Text()))
    op.add_column("evictions", sa.Column("replacement_uid", sa.Text()))
    _index_evictions("open", "workload", having="open_since")
    _index_evictions("unmatched", "unmatched_since", having="unmatched_since")
    _index_evictions("replacement_name", "replacement_name", having="replacement_name", ops="text_pattern_ops")
    op.add_column("operator_actions", sa.Column("ends_at", TIME))
    op.add_column("operator_actions", sa.Column("pauses_scale_up", sa.Boolean()))
    op.add_column("scale_ups", sa.Column("given_up", sa.JSON(), nullable=False, server_default="[]"))
    rule = f"{CLAIMED_BY_NEW_CODE} OR state IN ('deleting', 'stuck', 'rolling_back')"
    rules = {"node_deletions": f"{rule} OR {OVERDUE[op.get_bind().dialect.name]}", "evictions": rule}
    for table, rule in rules.items():
        # SQLite can add a constraint only along with a column.
        op.execute(
            f"ALTER TABLE {table} ADD COLUMN guarded_version INTEGER CONSTRAINT ck_{table}_needs_a_newer_worker"
            f" CHECK ({rule})"
        )
    op.execute("INSERT INTO schema_revisions (revision, works_with) VALUES ('0002', '0001')")


def _index_evictions(name: str, column: str, *, having: str, ops: str = "") -> None:
    where = sa.text(f"{having} IS NOT NULL")
    op.create_index(
        f"ix_evictions_{name}",
        "evictions",
        [column],
        sqlite_where=where,
        postgresql_where=where,
        postgresql_ops={column: ops} if ops else {},
    )
