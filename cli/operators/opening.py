"""Opening the database of an installation, and never making one. SQLAlchemy is imported only if there is one."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from ebbtide.errors import EbbtideError
from ebbtide.settings import Settings, locations

if TYPE_CHECKING:
    from models.database import Database


def missing_file(settings: Settings) -> Path | None:
    """The SQLite file that the settings name, if it is not there."""
    if not settings.database_url:
        path = locations.state_path(settings) / "ebbtide.db"
    elif settings.database_url.startswith("sqlite"):
        from sqlalchemy import make_url

        path = Path(make_url(settings.database_url).database or "")
    else:
        return None
    try:
        return None if path.is_file() else path
    except OSError as error:
        raise EbbtideError(f"cannot use the database {path}: {error.strerror}") from None


@contextmanager
def open_database(settings: Settings) -> Iterator["Database"]:
    if path := missing_file(settings):
        raise EbbtideError(f"there is no database at {path}: give the --state-dir or --database-url that ebbtide uses")
    from migrations.upgrade import require_schema
    from models.database import Database

    url = locations.database_url(settings)
    require_schema(url)
    with closing(Database(url)) as database:
        yield database
