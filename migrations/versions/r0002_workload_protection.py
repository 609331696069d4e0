"""Columns for the default budget, surge, the wait for Jobs, timed pauses and failed scale-ups."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.add_column("node_deletions", sa.Column("surges", sa.JSON()))
    op.add_column("node_deletions", sa.Column("awaits_jobs", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("node_deletions", sa.Column("resumed_at", TIME))
    op.add_column("deletion_events", sa.Column("ends_as", sa.String(32)))
    op.add_column("deletion_batches", sa.Column("operation", sa.Text(), nullable=False, server_default=""))
    op.add_column("evictions", sa.Column("workload", sa.Text(), nullable=False, server_default=""))
    op.add_column("evictions", sa.Column("held_by", sa.Text(), nullable=False, server_default=""))
    op.add_column("evictions", sa.Column("surged_at", TIME))
    op.add_column("evictions", sa.Column("open_since", TIME))
    op.add_column("evictions", sa.Column("pod_count", sa.Integer()))
    op.add_column("evictions", sa.Column("already_unready", sa.JSON()))
    is_open = sa.text("open_since IS NOT NULL")
    op.create_index("ix_evictions_open", "evictions", ["workload"], sqlite_where=is_open, postgresql_where=is_open)
    op.add_column("operator_actions", sa.Column("ends_at", TIME))
    op.add_column("operator_actions", sa.Column("pauses_scale_up", sa.Boolean()))
    op.add_column("scale_ups", sa.Column("given_up", sa.JSON(), nullable=False, server_default="[]"))
    for table in ("node_deletions", "evictions"):
        # SQLite can add a constraint only along with a column.
        op.execute(
            f"ALTER TABLE {table} ADD COLUMN guarded_version INTEGER CONSTRAINT ck_{table}_needs_a_newer_worker"
            " CHECK (NOT claimed OR guarded_version IS NULL OR guarded_version = version"
            " OR state IN ('deleting', 'stuck', 'rolling_back'))"
        )
    op.execute("INSERT INTO schema_revisions (revision, works_with) VALUES ('0002', '0001')")
