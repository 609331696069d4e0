"""Finds the programs that pip can't install, fetching each from conda-forge the first time it is asked for."""

import fcntl
import logging
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from ebbtide.errors import EbbtideError

log = logging.getLogger(__name__)

CHANNEL = "conda-forge"


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    programs: tuple[str, ...]
    # Any recent Redis will do. The others are pinned because what the tests expect depends on their version.
    prefer_path: bool = False


PACKAGES = (
    Package("redis-server", "8.8.0", ("redis-server",), prefer_path=True),
    Package("etcd", "3.4.16", ("etcd",)),
    Package("kubernetes-server", "1.34.3", ("kube-apiserver", "kube-controller-manager", "kube-scheduler")),
    Package("postgresql", "17.10", ("postgres", "initdb")),
    Package("kubernetes-helm", "3.19.0", ("helm",)),
    Package("docker-compose", "2.40.1", ("docker-compose",)),
    Package("bubblewrap", "0.11.1", ("bwrap",)),
)


def cache_dir() -> Path:
    return platformdirs.user_cache_path("ebbtide")


def find_program(name: str, *, under: Path | None = None) -> Path:
    """The path of a program in `PACKAGES`, installed first if need be, in the user's cache unless `under` is given."""
    package = next((package for package in PACKAGES if name in package.programs), None)
    if package is None:
        raise EbbtideError(f"{name} is not a program that ebbtide installs")
    if package.prefer_path and (found := shutil.which(name)):
        return Path(found).absolute()
    prefix = (under or cache_dir() / "programs") / f"{package.name}-{package.version}"
    try:
        _ensure_installed(package, prefix)
    except OSError as error:
        raise EbbtideError(f"cannot install {name} into {prefix}: {error.strerror or error}") from error
    return prefix / "bin" / name


def _ensure_installed(package: Package, prefix: Path) -> None:
    # A conda prefix has its own path written into it, so it can't be built aside and renamed. This is written last.
    mark = prefix / ".complete"

    def complete() -> bool:
        return mark.exists() and all((prefix / "bin" / program).exists() for program in package.programs)

    if complete():
        return
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with prefix.with_name(f"{prefix.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if complete():
            return
        if prefix.exists():
            mark.unlink(missing_ok=True)
            shutil.rmtree(prefix)
        log.warning("Installing %s %s from %s; this happens once", package.name, package.version, CHANNEL)
        if failure := _install(package, prefix, lock.fileno()):
            advice = f"; or put {package.name} on PATH" if package.prefer_path else ""
            raise EbbtideError(f"cannot install {package.name} from {CHANNEL}: {' '.join(failure.split())}{advice}")
        mark.touch()


def _install(package: Package, prefix: Path, lock: int) -> str:
    """Returns what went wrong, if anything. The installer shares the lock, since it may outlive this process."""
    arguments = [CHANNEL, f"{package.name} =={package.version}", str(prefix), str(cache_dir())]
    command = [sys.executable, "-P", "-m", "ebbtide.conda_install", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", pass_fds=[lock], check=False)
    return (done.stderr.strip() or f"the installer ended with status {done.returncode}") if done.returncode else ""
