"""Node replacements, what ties other rows to them, and what keeps older code away from them."""

import sqlite3

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)
WORD = sa.String(32)
CLAIMED_BY_NEW_CODE = "NOT claimed OR guarded_version IS NULL OR guarded_version = version"
# A claim sets next_step_at 6 s ahead, so this one was made after the deadline. Without a deadline it is false.
OVERDUE = {
    "sqlite": "coalesce((julianday(next_step_at) - julianday(deadline_at)) * 86400 > 10, false)",
    "postgresql": "coalesce(next_step_at - deadline_at > interval '10 seconds', false)",
}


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
    _guard_claims()
    op.add_column("loops", sa.Column("fenced_until", TIME))
    rule = "fenced_until IS NULL OR holder = fenced_by OR lease_expires_at > fenced_until"
    _add_checked("loops", "fenced_by TEXT", "ck_loops_needs_a_newer_loop", rule)
    op.add_column("operator_actions", sa.Column("parent_id", ID))
    op.add_column("operator_actions", sa.Column("node_uid", sa.Text()))
    op.create_index("ix_operator_actions_parent_id", "operator_actions", ["parent_id"])
    op.execute("INSERT INTO schema_revisions (revision, works_with) VALUES ('0003', '0001')")


def _guard_claims() -> None:
    dialect = op.get_bind().dialect.name
    rule = f"{CLAIMED_BY_NEW_CODE} OR {OVERDUE[dialect]}"
    _add_checked("scale_ups", "guarded_version INTEGER", "ck_scale_ups_needs_a_newer_worker", rule)
    # The rule of 0002 for deletions gains the same end.
    name = "ck_node_deletions_needs_a_newer_worker"
    rule += " OR state IN ('deleting', 'stuck', 'rolling_back')"
    if dialect == "postgresql":
        op.execute(f"ALTER TABLE node_deletions DROP CONSTRAINT {name}, ADD CONSTRAINT {name} CHECK ({rule})")
    elif sqlite3.sqlite_version_info >= (3, 35):
        # An older SQLite can't drop a column, and keeps the stricter rule.
        op.execute("ALTER TABLE node_deletions RENAME COLUMN guarded_version TO outdated")
        _add_checked("node_deletions", "guarded_version INTEGER", name, rule)
        op.execute("UPDATE node_deletions SET guarded_version = outdated WHERE outdated IS NOT NULL")
        op.execute("ALTER TABLE node_deletions DROP COLUMN outdated")


def _add_checked(table: str, column: str, name: str, rule: str) -> None:
    # SQLite can add a constraint only along with a column.
    op.execute(f"ALTER TABLE {table} ADD COLUMN {column} CONSTRAINT {name} CHECK ({rule})")


def _child_of_replacement(table: str) -> sa.ForeignKeyConstraint:
    name = f"fk_{table}_replacement_id"
    return sa.ForeignKeyConstraint(["replacement_id"], ["node_replacements.id"], name=name, ondelete="CASCADE")


def _partial_index(name: str, table: str, column: str, where: str) -> None:
    op.create_index(name, table, [column], sqlite_where=sa.text(where), postgresql_where=sa.text(where))
