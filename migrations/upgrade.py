"""Bringing a database up to date, and refusing one that this code can't work on.

Migrations only add, so old and new workers can overlap. Each one says in `schema_revisions` which is the oldest
revision whose code still works on its schema.
"""

from contextlib import closing
from pathlib import Path

from sqlalchemy import inspect, text

from ebbtide.errors import EbbtideError
from models.database import Database, Transaction
from models.tables import SchemaRevision

_ALEMBIC_TABLE = "alembic_version"
_FOLDER = Path(__file__).parent
# Read from the file names, since importing Alembic would slow every start.
REVISIONS = sorted(path.name[1:5] for path in (_FOLDER / "versions").glob("r[0-9]*.py"))


def upgrade(url: str) -> None:
    # The first look leaves another program's file untouched. The second, as the only writer, settles a race.
    with closing(Database(url, as_found=True)) as database, database.read() as tx:
        if _is_current(tx, database.name):
            return
    with closing(Database(url)) as database, database.write() as tx:
        if _is_current(tx, database.name):
            return
        if database.engine.dialect.name == "postgresql":
            # Loading Alembic on a busy machine can outlast the limit that suits ordinary writes.
            tx.session.execute(text("SET LOCAL idle_in_transaction_session_timeout = '2min'"))
        from alembic import command
        from alembic.config import Config

        config = Config(attributes={"connection": tx.session.connection()})
        config.set_main_option("script_location", str(_FOLDER).replace("%", "%%"))
        command.upgrade(config, "head")


def require_schema(url: str) -> None:
    with closing(Database(url, as_found=True)) as database, database.read() as tx:
        if not _is_current(tx, database.name):
            raise EbbtideError(f"the database {database.name} is not set up for this version: run `ebbtide db upgrade`")


def _is_current(tx: Transaction, name: str) -> bool:
    revision = _revision(tx, name)
    if revision is None or revision in REVISIONS:
        return revision == REVISIONS[-1]
    entry = tx.session.get(SchemaRevision, revision)
    if entry is None or entry.works_with not in REVISIONS:
        raise EbbtideError(f"the schema of the database {name} (revision {revision}) is too new: upgrade ebbtide")
    return True


def _revision(tx: Transaction, name: str) -> str | None:
    """None if ebbtide has no tables here yet. Other programs use Alembic too, and number their revisions alike."""
    schema, ours = inspect(tx.session.connection()), SchemaRevision.__tablename__
    names = {_ALEMBIC_TABLE, *SchemaRevision.metadata.tables}
    taken = sorted(each for each in schema.get_table_names() + schema.get_view_names() if each.lower() in names)
    if not taken:
        return None
    if {_ALEMBIC_TABLE, ours} <= set(taken) and any(each["name"] == "works_with" for each in schema.get_columns(ours)):
        return str(tx.session.scalar(text(f"SELECT version_num FROM {_ALEMBIC_TABLE}")))
    raise EbbtideError(
        f"the database {name} holds another program's tables ({', '.join(taken)}): give ebbtide a database of its own"
    )
