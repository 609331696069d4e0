"""A real PostgreSQL on loopback."""

import itertools
import os
import pwd
import secrets
import signal
import stat
import sys
import tempfile
from pathlib import Path

import psycopg
from psycopg import sql

from ebbtide.programs import find_program
from sandbox.child import Child, Server, free_port
from sandbox.guardian import scratch_folder
from sandbox.waiting import SandboxError

_SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "max_connections": "200",
    # Commits still survive the loss of the process, which is all that a test can inflict.
    "fsync": "off",
    # Shared memory of the default kind would be left behind by a kill.
    "dynamic_shared_memory_type": "mmap",
    # Far from UTC, so that a time stored or read in the server's own zone shows.
    "timezone": "Pacific/Auckland",
}
# Popen's own `user` needs a full fork, which a process that serves gRPC doesn't always survive.
_RUN_AS = """
import os, sys
user, group, *command = sys.argv[1:]
os.setgroups([])
os.setgid(int(group))
os.setuid(int(user))
os.execv(command[0], command)
"""


def postgres_program(name: str) -> Path:
    """PostgreSQL refuses to run as root, and other users can't read root's cache; so root installs it elsewhere."""
    if os.geteuid() != 0:
        return find_program(name)
    shared = Path(tempfile.gettempdir()) / "ebbtide-programs"
    shared.mkdir(mode=0o755, exist_ok=True)
    found = shared.lstat()
    if found.st_uid != 0 or found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise SandboxError(f"{shared} can be written by another user; remove it")
    return find_program(name, under=shared)


class PostgresServer(Server):
    def __init__(self) -> None:
        self._folder = scratch_folder("postgres")
        self.port, self.password = free_port(), secrets.token_hex(12)
        self._numbers = itertools.count(1)
        self._launcher: list[str] = []
        password_file = self._folder / "password"
        password_file.write_text(self.password)
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._launcher = [sys.executable, "-I", "-S", "-c", _RUN_AS, str(nobody.pw_uid), str(nobody.pw_gid)]
            for path in (self._folder, password_file):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        flags = ["--pgdata=data", "--username=ebbtide", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8"]
        initdb = self._spawn("initdb", *flags, "--no-sync")
        if initdb.wait():
            raise SandboxError(f"initdb failed: {' '.join(initdb.output().split())}")
        self.start()

    def start(self) -> None:
        flags = [f"--{name}={value}" for name, value in _SETTINGS.items()]
        self.child = self._spawn("postgres", "-D", "data", "-p", str(self.port), *flags)
        self.child.await_ready(self._answers)

    def create_database(self) -> str:
        """The URL of a new, empty database."""
        name = f"ebbtide{next(self._numbers)}"
        self._execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
        return self._url(name)

    def drop_database(self, url: str) -> None:
        self._execute(sql.SQL("DROP DATABASE {} WITH (FORCE)").format(sql.Identifier(url.rpartition("/")[2])))

    def close(self) -> None:
        self.thaw()
        self.child.stop(signal.SIGQUIT)
        self.kill()

    def _spawn(self, program: str, *arguments: str) -> Child:
        command = [*self._launcher, str(postgres_program(program)), *arguments]
        return Child(command, self._folder / f"{program}.log", cwd=self._folder, env={"LC_ALL": "C"})

    def _url(self, database: str) -> str:
        return f"postgresql://ebbtide:{self.password}@127.0.0.1:{self.port}/{database}"

    def _execute(self, statement: sql.SQL | sql.Composed) -> None:
        with psycopg.connect(self._url("postgres"), autocommit=True, connect_timeout=30) as connection:
            connection.execute(statement)

    def _answers(self) -> bool:
        try:
            self._execute(sql.SQL("SELECT 1"))
        except psycopg.OperationalError:
            return False
        return True
