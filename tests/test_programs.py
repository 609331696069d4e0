import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from ebbtide import programs
from ebbtide.errors import EbbtideError
from ebbtide.programs import find_program


@pytest.fixture
def installs(monkeypatch, tmp_path):
    """The packages installed so far, by a stand-in for the download."""
    installed = []

    def install(package, prefix, lock):
        installed.append(package.name)
        (prefix / "bin").mkdir(parents=True)
        time.sleep(0.05)
        for program in package.programs:
            (prefix / "bin" / program).write_text("whole")

    monkeypatch.setattr(programs, "_install", install)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path))
    return installed


def test_only_redis_is_taken_from_the_path(installs, tmp_path):
    for name in ("redis-server", "etcd"):
        (tmp_path / name).touch(0o755)

    assert find_program("redis-server") == tmp_path / "redis-server"
    assert find_program("etcd").is_relative_to(tmp_path / "cache")
    assert installs == ["etcd"]


def test_racing_callers_install_a_package_once(installs):
    with ThreadPoolExecutor() as pool:
        found = list(pool.map(lambda name: find_program(name).read_text(), ["kube-apiserver", "kube-scheduler"] * 3))

    assert found == ["whole"] * 6
    assert installs == ["kubernetes-server"]


def test_an_interrupted_install_is_reported_and_done_again(installs, monkeypatch):
    def break_off(package, prefix, lock):
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin" / "redis-server").write_text("half")
        return "connection\nreset"

    with monkeypatch.context() as broken:
        broken.setattr(programs, "_install", break_off)
        with pytest.raises(EbbtideError, match="connection reset; or put redis-server on PATH"):
            find_program("redis-server")

    assert find_program("redis-server").read_text() == "whole"


def test_a_program_removed_from_the_cache_is_installed_again(installs):
    find_program("etcd").unlink()
    assert find_program("etcd").exists()


def test_a_cache_that_cannot_be_written_is_named(installs, tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(EbbtideError, match=f"cannot install etcd into {tmp_path}"):
        find_program("etcd")


def test_the_real_installer_says_why_it_failed_without_a_traceback(monkeypatch, tmp_path):
    monkeypatch.setattr(programs, "CHANNEL", (tmp_path / "no-such-channel").as_uri())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    with pytest.raises(EbbtideError, match=r"cannot install etcd from file:\S+: .*noarch") as refusal:
        find_program("etcd")
    assert "Traceback" not in str(refusal.value)
