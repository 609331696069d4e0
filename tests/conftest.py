"""Real servers for the tests, started once in each pytest process and cleaned between tests: docs/development.md."""

import contextlib
import json
import logging
import os
import threading
from types import SimpleNamespace

import pytest

from cli.main import main
from ebbtide.settings import Settings, locations
from migrations.upgrade import upgrade
from models.database import Database
from sandbox.api_proxy import ApiProxy
from sandbox.installation import Installation
from sandbox.plane import Plane
from sandbox.postgres_server import PostgresServer
from sandbox.redis_server import RedisServer
from sandbox.world import World
from workers.engine import dispatch

LOG_TAIL = 30_000


@pytest.fixture(scope="session", autouse=True)
def _no_real_state_folder(tmp_path_factory):
    """Code that is given no --state-dir must neither make nor find the user's own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state-home")))
        yield


@pytest.fixture(scope="session")
def _plane():
    with Plane(audit=True) as plane:
        yield plane


@pytest.fixture
def plane(_plane):
    """An empty cluster with its controllers and scheduler, and no kubelets."""
    _plane.wipe()
    return _plane


@pytest.fixture
def world(plane):
    """The cluster with kubelets, a cloud and a referee. A violation that is left on record fails the test."""
    with World(plane) as world:
        yield world
    world.check()
    assert world.referee.violations == []


@pytest.fixture
def api_proxy(plane):
    with contextlib.closing(ApiProxy(plane)) as proxy:
        yield proxy


@pytest.fixture(scope="session")
def _redis_server():
    with contextlib.closing(RedisServer()) as server:
        yield server


@pytest.fixture
def redis_server(_redis_server):
    _redis_server.revive()
    _redis_server.empty()
    return _redis_server


@pytest.fixture
def redis_url(redis_server):
    return redis_server.url


@pytest.fixture(scope="session")
def _postgres_server():
    with contextlib.closing(PostgresServer()) as server:
        yield server


@pytest.fixture
def postgres_server(_postgres_server):
    _postgres_server.revive()
    return _postgres_server


@pytest.fixture
def postgres_url(postgres_server):
    url = postgres_server.create_database()
    yield url
    postgres_server.revive()
    postgres_server.drop_database(url)


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path):
    """An empty database, not migrated."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'ebbtide.db'}"
    return request.getfixturevalue("postgres_url")


@pytest.fixture
def installation(request, world):
    """ebbtide for the world, not started. It uses the database, Redis and proxy that the test asks for, if any."""

    def asked(*names):
        return next((request.getfixturevalue(name) for name in names if name in request.fixturenames), None)

    redis, proxy = asked("redis_server"), asked("api_proxy")
    database_url = asked("database_url", "postgres_url") or ""
    with Installation(world, database_url=database_url, redis_url=redis.url if redis else "") as installation:
        if proxy:
            installation.flags["kubeconfig"] = proxy.kubeconfig
        yield installation


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when == "call":
        if installation := item.funcargs.get("installation"):
            report.sections += [(f"Log of {child.name}", child.output()[-LOG_TAIL:]) for child in installation.children]
        if world := item.funcargs.get("world"):
            changes = [call for call in world.cloud.calls if call.nodes or call.delta]
            seen = {"nodes": sorted(world.nodes), "tainted": world.tainted(), "pending": world.pending()}
            lines = [f"{name}: {value}" for name, value in seen.items()] + list(map(str, changes))
            report.sections.append(("The world", "\n".join(lines + world.referee.violations)))
    return report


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


@pytest.fixture
def no_messages(monkeypatch):
    """Keeps this process from sending tasks, for which it has no Redis."""
    monkeypatch.setattr(dispatch, "_not_sending", threading.Lock())
    dispatch.stop_sending()
