import subprocess
import sys
from pathlib import Path

import psutil
import psycopg
import pytest
import redis

from sandbox.guardian import is_alive
from sandbox.waiting import until

OWNER = """
import signal, sys
from sandbox.child import Child
from sandbox.guardian import scratch_folder
from sandbox.waiting import until

folder = scratch_folder("test")
parent = "import subprocess; subprocess.run(['sleep', '600'], start_new_session=True)"
child = Child([sys.executable, "-c", parent], folder / "child.log")
until(lambda: len(child.family()) == 2, "the grandchild")
child.freeze()
print(folder, *(process.pid for process in child.family()), flush=True)
signal.pause()
"""


def test_nothing_outlives_an_owner_that_is_killed():
    with subprocess.Popen([sys.executable, "-c", OWNER], stdout=subprocess.PIPE, text=True) as owner:
        folder, *pids = owner.stdout.readline().split()
        family = [psutil.Process(int(pid)) for pid in pids]
        owner.kill()

    until(lambda: not Path(folder).exists(), "the folder to go")
    assert [is_alive(process) for process in family] == [False, False]


def test_redis_can_be_frozen_and_comes_back_empty_from_a_restart(redis_server):
    redis_server.client.set("key", "value")
    redis_server.freeze()
    with pytest.raises(redis.TimeoutError):
        redis.Redis.from_url(redis_server.url, socket_timeout=0.2, retry=None).ping()
    redis_server.thaw()
    assert redis_server.client.get("key") == b"value"

    redis_server.restart()
    assert redis_server.client.get("key") is None


def test_postgres_keeps_a_commit_through_a_kill(postgres_server, postgres_url):
    with psycopg.connect(postgres_url) as connection:
        connection.execute("CREATE TABLE kept AS SELECT 7 AS number")

    postgres_server.kill()
    with pytest.raises(psycopg.OperationalError):
        psycopg.connect(postgres_url)
    postgres_server.start()

    with psycopg.connect(postgres_url) as connection:
        assert connection.execute("SELECT number FROM kept").fetchall() == [(7,)]
