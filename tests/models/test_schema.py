import re
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import NullPool, create_engine, func, inspect, select, text

from benchmarks import million_rows
from ebbtide.errors import EbbtideError
from migrations.upgrade import REVISIONS, require_schema, upgrade
from models.columns import Base
from models.states import CallOutcome, EvictionState, ReplacementState, ScaleUpState, State
from models.tables import Deletion, Installation, SchemaRevision

AUDIT = Path(__file__).parents[2] / "docs" / "audit.md"


def test_the_migrations_make_exactly_the_models(database):
    with database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []
        # Alembic does not compare the conditions of partial indexes.
        option = f"{connection.dialect.name}_where"
        for table in Base.metadata.tables.values():
            made = {index["name"]: index for index in inspect(connection).get_indexes(table.name)}
            for index in table.indexes:
                condition = made[index.name].get("dialect_options", {}).get(option)
                assert str(condition).strip("()") == str(index.dialect_kwargs.get(option))


def test_upgrades_at_the_same_moment_are_harmless(url, ebbtide):
    assert re.search("db upgrade|no database", ebbtide("status", status=1).err)
    together = threading.Barrier(6)

    def race(_):
        together.wait()
        upgrade(url)

    with ThreadPoolExecutor(together.parties) as pool:
        list(pool.map(race, range(together.parties)))
    ebbtide("pause")
    ebbtide("db", "upgrade")

    assert ebbtide.json("status")["paused"]


def test_the_first_upgrade_of_an_sqlite_file_waits_for_whoever_is_writing_to_it(tmp_path):
    path = tmp_path / "ebbtide.db"
    with closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as other:
        other.execute("CREATE TABLE notes (text)")
        other.execute("BEGIN IMMEDIATE")
        threading.Timer(0.5, other.commit).start()
        upgrade(f"sqlite:///{path}")
        assert other.execute("SELECT version_num FROM alembic_version").fetchall() == [(REVISIONS[-1],)]
        assert other.execute("PRAGMA journal_mode").fetchone() == ("wal",)


@pytest.mark.parametrize("works_with", [REVISIONS[-1], "9998"])
def test_a_newer_schema_is_used_only_if_it_says_that_this_code_works_on_it(database, url, ebbtide, works_with):
    with database.write() as tx:
        tx.session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
        tx.session.execute(text("ALTER TABLE installation ADD COLUMN novelty TEXT"))
        tx.session.add(SchemaRevision(revision="9999", works_with=works_with))

    if works_with in REVISIONS:
        upgrade(url)
        ebbtide("pause")
    else:
        for use in (upgrade, require_schema):
            with pytest.raises(EbbtideError, match="too new"):
                use(url)
        assert "too new" in ebbtide("pause", status=1).err

    with database.read() as tx:
        assert tx.session.scalar(text("SELECT version_num FROM alembic_version")) == "9999"
        assert tx.session.get_one(Installation, 1).paused == (works_with in REVISIONS)


def prepare(url, *statements):
    engine = create_engine(url, poolclass=NullPool)
    with engine.begin() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)
    return engine


ALEMBIC = "CREATE TABLE alembic_version (version_num TEXT)"
FIRST = "INSERT INTO alembic_version VALUES ('0001')"


@pytest.mark.parametrize(
    ("statements", "named"),
    [
        ([ALEMBIC], "alembic_version"),
        ([ALEMBIC, FIRST], "alembic_version"),
        ([ALEMBIC, "INSERT INTO alembic_version VALUES ('ae1027a6acf')"], "alembic_version"),
        ([ALEMBIC, FIRST, "CREATE TABLE schema_revisions (id INT)"], "alembic_version, schema_revisions"),
        (["CREATE TABLE failures (id INT)", "CREATE TABLE orders (id INT)"], "failures"),
        (["CREATE VIEW counters AS SELECT 1 AS one"], "counters"),
    ],
)
def test_another_programs_database_is_refused_and_left_as_it_was(url, ebbtide, tmp_path, statements, named):
    engine = prepare(url, *statements)

    def contents():
        return inspect(engine).get_table_names(), {file: file.read_bytes() for file in tmp_path.glob("*.db*")}

    before = contents()
    for command in (["db", "upgrade"], ["pause"]):
        assert f"another program's tables ({named})" in ebbtide(*command, status=1).err
    assert contents() == before


def test_a_database_can_be_shared_with_unrelated_tables(url, ebbtide):
    engine = prepare(url, "CREATE TABLE orders (id INT)", "INSERT INTO orders VALUES (7)")

    ebbtide("db", "upgrade")

    assert not ebbtide.json("status")["paused"]
    with engine.connect() as connection:
        assert connection.scalar(text("SELECT id FROM orders")) == 7


def test_a_dry_run_gets_the_tables_that_it_records_in(url, ebbtide):
    ebbtide("db", "upgrade", "--dry-run")

    assert ebbtide.json("history")["history"] == []


def test_no_query_walks_the_finished_rows(database, monkeypatch):
    # For many pods and a table this small, PostgreSQL rightly prefers one scan.
    monkeypatch.setattr(million_rows, "_PENDING", million_rows._PENDING[:20])
    rows = 12_000
    million_rows.fill(database, rows, rows)
    # Reading a row costs SQLite three steps or more.
    limit = rows if database.engine.dialect.name == "sqlite" else rows / 3

    def scan(database):
        with database.read() as tx:
            tx.session.scalar(select(func.count()).where(Deletion.provider_id == "none"))

    work = {name: million_rows.work_of(database, query) for name, query in million_rows.QUERIES.items()}

    assert million_rows.work_of(database, scan) > limit
    assert {name: count for name, count in work.items() if count > limit} == {}


def test_the_manual_names_only_real_columns_and_every_state():
    manual = AUDIT.read_text()
    sections = re.findall(r"^### `(\w+)`\n(.*?)(?=^##)", manual, re.DOTALL | re.MULTILINE)
    assert len(sections) == 13
    for table, body in sections:
        named = {name for cell in re.findall(r"^\| (`.*?) \|", body, re.MULTILINE) for name in re.findall(r"\w+", cell)}
        assert named and named <= set(Base.metadata.tables[table].columns.keys())
    assert [
        word
        for kind in (State, ScaleUpState, EvictionState, CallOutcome, ReplacementState)
        for word in kind
        if word not in manual
    ] == []
