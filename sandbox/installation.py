"""ebbtide as its users run it: real processes, started by its command line, and judged by its tables."""

import itertools
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

import psutil
import sqlalchemy

from sandbox.child import Child, free_port
from sandbox.guardian import scratch_folder
from sandbox.waiting import PATIENCE, SandboxError
from sandbox.world import World

EBBTIDE = (sys.executable, "-m", "cli")
# Minutes of waiting cut to moments. Flags are named as in Python, with underscores.
QUICK_FLAGS: Mapping[str, object] = {
    "scan_interval": "1s",
    "leader_elect": False,
    "scale_down_unneeded_time": "1s",
    "scale_down_unready_time": "1s",
    "scale_down_delay_after_add": "0s",
    "scale_down_delay_after_failure": "1s",
    "unremovable_node_recheck_timeout": "1s",
    "node_delete_delay_after_taint": "200ms",
    "max_scale_down_parallelism": 100,
    "kube_client_qps": 1000,
    "kube_client_burst": 2000,
}


def spell_flags(flags: Mapping[str, object]) -> list[str]:
    """A list repeats its flag, and None leaves it out."""
    return [
        f"--{name.replace('_', '-')}={str(value).lower() if isinstance(value, bool) else value}"
        for name, given in flags.items()
        for value in (given if isinstance(given, list) else [given])
        if value is not None
    ]


def clean_environment() -> dict[str, str]:
    """This process's environment, without whatever could point an autoscaler at anything but the sandbox."""
    # The last would have every process compile its modules afresh, which triples the time that it takes to start.
    foreign = ("EBBTIDE_", "CELERY_", "FLOWER_", "KUBERNETES_", "PYTHONDONTWRITEBYTECODE")
    own = (name for name in os.environ if not name.startswith(foreign) and not name.lower().endswith("_proxy"))
    return {name: os.environ[name] for name in own}


def connection_flags(world: World) -> dict[str, object]:
    return {"kubeconfig": world.plane.kubeconfig, "cloud_provider": "externalgrpc", "cloud_config": world.cloud_config}


class Installation(AbstractContextManager["Installation"]):
    """Without the URLs it has the embedded database and Redis. Changed attributes count for later processes."""

    def __init__(
        self, world: World, *, database_url: str = "", redis_url: str = "", program: Sequence[str] = EBBTIDE
    ) -> None:
        self.database_url, self.redis_url, self.program = database_url, redis_url, program
        self.folder = scratch_folder("run")
        self.state_dir = self.folder / "state"
        self.flags = connection_flags(world) | dict(QUICK_FLAGS)
        self.environment = clean_environment()
        self.children: list[Child] = []
        # Where the loop that was started last serves its metrics and health check.
        self.address = ""
        self._world = world
        self._numbers = itertools.count(1)
        world.checks.append(self.check)

    # Starting. Keyword arguments are flags, on top of `flags`.

    def run(self, *arguments: str, **flags: object) -> Child:
        return self.start("run", *arguments, *self._spell(flags | self._new_address(flags)))

    def beat(self, **flags: object) -> Child:
        return self.start("beat", *self._spell(flags))

    def worker(self, role: str, **flags: object) -> Child:
        address = self._new_address(flags) if role == "loop" else {}
        return self.start("worker", f"--role={role}", *self._spell(flags | address))

    def start(self, *arguments: str) -> Child:
        """Start any subcommand with exactly these arguments."""
        log = self.folder / f"{arguments[0]}-{next(self._numbers)}.log"
        child = Child([*self.program, *arguments], log, env=self._environment(), cwd=self.folder)
        self.children.append(child)
        return child

    def command(self, *arguments: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        """Run a subcommand to its end, such as `history` or `db upgrade`."""
        done = subprocess.run(
            [*self.program, *arguments],
            env=self._environment(),
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        if check and done.returncode:
            raise SandboxError(f"`ebbtide {' '.join(arguments)}` exited with {done.returncode}: {done.stderr.strip()}")
        return done

    # Harming

    def processes(self, containing: str = "") -> list[psutil.Process]:
        """Every live process, descendants included, or those whose command line contains some text."""
        found = []
        for process in (process for child in self.children for process in child.family()):
            with suppress(psutil.NoSuchProcess):
                if containing in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def send_signal(self, pid: int, number: signal.Signals) -> None:
        """Signal one process of this installation, and none of its descendants."""
        for child in self.children:
            if child.pid == pid:
                return child.send_signal(number)
            for process in child.family():
                if process.pid == pid:
                    return process.send_signal(number)
        raise SandboxError(f"{pid} is not a process of this installation")

    def kill(self) -> None:
        """SIGKILL everything."""
        for child in self.children:
            child.kill()

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._world.checks.remove(self.check)

    # Looking

    def query(self, statement: str, **parameters: object) -> list[dict[str, Any]]:
        """Run plain SQL, with parameters written :name. SQLite gives times as text."""
        engine = self._engine()
        with engine.begin() as connection:
            result = connection.execute(sqlalchemy.text(statement), parameters)
            return [dict(row) for row in result.mappings()] if result.returns_rows else []

    def deletions(self, state: str = "") -> list[dict[str, Any]]:
        """The rows of `node_deletions`, oldest first; none before the database is migrated."""
        if not self.database_url and not (self.state_dir / "ebbtide.db").exists():
            return []
        if not sqlalchemy.inspect(self._engine()).has_table("node_deletions"):
            return []
        rows = self.query("SELECT * FROM node_deletions ORDER BY created_at, node_name")
        return [row for row in rows if state in ("", row["state"])]

    def states(self) -> dict[str, str]:
        """The state of each node's latest deletion."""
        return {row["node_name"]: row["state"] for row in self.deletions()}

    def logs(self) -> str:
        return "".join(f"--- {child.name} ---\n{child.output()}" for child in self.children)

    def check(self) -> None:
        for child in self.children:
            child.check()

    def _engine(self) -> sqlalchemy.Engine:
        url = sqlalchemy.make_url(self.database_url or f"sqlite:///{self.state_dir / 'ebbtide.db'}")
        if url.get_backend_name() == "sqlite":
            return sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, connect_args={"timeout": 30})
        return sqlalchemy.create_engine(url.set(drivername="postgresql+psycopg"), poolclass=sqlalchemy.NullPool)

    def _environment(self) -> dict[str, str]:
        own = {
            "EBBTIDE_STATE_DIR": str(self.state_dir),
            "EBBTIDE_DATABASE_URL": self.database_url,
            "EBBTIDE_REDIS_URL": self.redis_url,
            # So that a command which takes no flag for the cluster can't reach the user's own.
            "KUBECONFIG": str(self._world.plane.kubeconfig),
        }
        return self.environment | {name: value for name, value in own.items() if value}

    def _new_address(self, flags: Mapping[str, object]) -> dict[str, object]:
        self.address = str(flags.get("address") or f"127.0.0.1:{free_port()}")
        return {"address": self.address}

    def _spell(self, flags: Mapping[str, object]) -> list[str]:
        return spell_flags({**self.flags, **flags})
