"""Node replacements, what ties other rows to them, and what keeps older code away from them."""

import sqlalchemy as sa
from alembic import op

from migrations.versions.r0002_workload_protection import CLAIMED_BY_NEW_CODE, OVERDUE

revision = "0003"
down_revision = "0002"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)
WORD = sa.String(32)


def upgrade() -> None:
    op.create_table(
        "node_replacements",
        sa.Column("id", ID, nullable=False),
        sa.Column("state", WORD, nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("dry_run", sa.Boolean(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("finished_at", TIME),
        sa.Column("deadline_at", TIME),
        sa.PrimaryKeyConstraint("id", name="pk_node_replacements"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_node_replacements_created_at", "node_replacements", ["created_at"])
    _partial_index("ix_node_replacements_open", "node_replacements", "dry_run", "finished_at IS NULL")
    op.create_table(
        "replaced_nodes",
        sa.Column("replacement_id", ID, nullable=False),
        sa.Column("node_uid", sa.Text(), nullable=False),
        sa.Column("node_name", sa.Text(), nullable=False),
        sa.Column("node_group", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("detail", sa.Text(), nullable=False),
        sa.Column("ended_as", WORD),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("finished_at", TIME),
        _child_of_replacement("replaced_nodes"),
        sa.PrimaryKeyConstraint("replacement_id", "node_uid", name="pk_replaced_nodes"),
    )
    op.create_index("ix_replaced_nodes_node_name", "replaced_nodes", ["node_name"])
    for column in ("node_group", "ended_as"):
        op.create_index(f"ix_replaced_nodes_{column}_replacement_id", "replaced_nodes", [column, "replacement_id"])
    op.create_table(
        "replacement_events",
        sa.Column("id", ID, nullable=False),
        sa.Column("replacement_id", ID, nullable=False),
        sa.Column("at", TIME, nullable=False),
        sa.Column("from_state", WORD),
        sa.Column("to_state", WORD, nullable=False),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("node_name", sa.Text(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        _child_of_replacement("replacement_events"),
        sa.PrimaryKeyConstraint("id", name="pk_replacement_events"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_replacement_events_replacement_id", "replacement_events", ["replacement_id"])
    for table in ("node_deletions", "scale_ups"):
        op.add_column(table, sa.Column("replacement_id", ID))
        _partial_index(f"ix_{table}_replacement_id", table, "replacement_id", "replacement_id IS NOT NULL")
    op.add_column("node_deletions", sa.Column("notice_deadline_at", TIME))
    rule = f"{CLAIMED_BY_NEW_CODE} OR {OVERDUE[op.get_bind().dialect.name]}"
    _add_checked("scale_ups", "guarded_version INTEGER", "ck_scale_ups_needs_a_newer_worker", rule)
    op.add_column("loops", sa.Column("fenced_until", TIME))
    rule = "fenced_until IS NULL OR holder = fenced_by OR lease_expires_at > fenced_until"
    _add_checked("loops", "fenced_by TEXT", "ck_loops_needs_a_newer_loop", rule)
    op.add_column("operator_actions", sa.Column("parent_id", ID))
    op.add_column("operator_actions", sa.Column("node_uid", sa.Text()))
    op.create_index("ix_operator_actions_parent_id", "operator_actions", ["parent_id"])
    op.execute("INSERT INTO schema_revisions (revision, works_with) VALUES ('0003', '0001')")


def _add_checked(table: str, column: str, name: str, rule: str) -> None:
    # SQLite can add a constraint only along with a column.
    op.execute(f"ALTER TABLE {table} ADD COLUMN {column} CONSTRAINT {name} CHECK ({rule})")


def _child_of_replacement(table: str) -> sa.ForeignKeyConstraint:
    name = f"fk_{table}_replacement_id"
    return sa.ForeignKeyConstraint(["replacement_id"], ["node_replacements.id"], name=name, ondelete="CASCADE")


def _partial_index(name: str, table: str, column: str, where: str) -> None:
    op.create_index(name, table, [column], sqlite_where=sa.text(where), postgresql_where=sa.text(where))
