import contextlib
import json
import logging
import os
from types import SimpleNamespace

import pytest

from cli.main import main
from ebbtide.settings import Settings, locations
from migrations.upgrade import upgrade
from models.database import Database


@pytest.fixture
def url(database_url):
    """The empty database, in SQLAlchemy's spelling."""
    return locations.database_url(Settings(database_url=database_url))


@pytest.fixture
def database(url):
    upgrade(url)
    with contextlib.closing(Database(url)) as database:
        yield database


@pytest.fixture
def ebbtide(request, capsys, monkeypatch, tmp_path):
    """Runs a command that needs only the database in this process, which saves a start of Python for each."""
    for name in [name for name in os.environ if name.startswith("EBBTIDE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))
    monkeypatch.setattr(logging.root, "handlers", [])
    state_dir, database_url = tmp_path / "state", ""
    if "installation" in request.fixturenames:
        installation = request.getfixturevalue("installation")
        state_dir, database_url = installation.state_dir, installation.database_url
    elif "database_url" in request.fixturenames:
        database_url = request.getfixturevalue("database_url")
    monkeypatch.setenv("EBBTIDE_STATE_DIR", str(state_dir))
    monkeypatch.setenv("EBBTIDE_DATABASE_URL", database_url)

    def run(*words, status=0):
        capsys.readouterr()
        code = main([str(word) for word in words])
        out, err = capsys.readouterr()
        assert code == status, out + err
        return SimpleNamespace(out=out, err=err)

    run.json = lambda *words, **options: json.loads(run(*words, "-o", "json", **options).out)
    return run
