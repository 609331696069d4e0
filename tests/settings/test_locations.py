import socket
import sqlite3

import pytest
import sqlalchemy

from ebbtide.errors import EbbtideError
from ebbtide.settings import Settings
from ebbtide.settings.locations import database_url, redacted, redis_socket, state_dir


def test_the_state_folder_is_closed_to_other_users(tmp_path):
    assert state_dir(Settings(state_dir=str(tmp_path / "a/b"))).stat().st_mode & 0o777 == 0o700


def test_a_file_in_place_of_the_state_folder_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(EbbtideError, match="file as the state folder"):
        state_dir(Settings(state_dir=str(tmp_path / "file")))


def test_the_embedded_database_is_in_the_state_folder_whatever_its_name(tmp_path):
    folder = tmp_path / "50% of it? #1"
    engine = sqlalchemy.create_engine(database_url(Settings(state_dir=str(folder))))
    with engine.begin() as connection:
        connection.exec_driver_sql("create table here (x)")
    assert sqlite3.connect(folder / "ebbtide.db").execute("select name from sqlite_master").fetchall() == [("here",)]


@pytest.mark.parametrize("scheme", ["postgres", "postgresql", "postgresql+psycopg"])
def test_postgresql_means_psycopg(scheme):
    assert database_url(Settings(database_url=f"{scheme}://u@db/e")) == "postgresql+psycopg://u@db/e"


def test_long_state_folders_get_sockets_of_their_own_that_can_be_bound(tmp_path):
    first, second = (redis_socket(Settings(state_dir=str(tmp_path / (letter * 120)))) for letter in "ab")
    assert first != second
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(first))
    first.unlink()


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("postgresql://u:s3@cret@db:5432/e", "postgresql://u:***@db:5432/e"),
        ("postgresql://me@server:secret@db:5432/e", "postgresql://me@server:***@db:5432/e"),
        ("postgresql://me@db:5432/e", "postgresql://me@db:5432/e"),
        ("redis://:secret@cache/0", "redis://:***@cache/0"),
        ("postgresql://db/e?password=secret&sslmode=require", "postgresql://db/e?password=***&sslmode=require"),
        ("lost redis://:secret@a and redis://b:6379/0", "lost redis://:***@a and redis://b:6379/0"),
    ],
)
def test_passwords_are_redacted(url, shown):
    assert redacted(url) == shown
