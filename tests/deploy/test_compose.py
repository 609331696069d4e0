import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from ebbtide.programs import find_program
from ebbtide.settings.parsing import variable_of
from sandbox.child import free_port
from sandbox.installation import spell_flags

ROOT = Path(__file__).parents[2]


def services(folder):
    """As docker-compose resolves them in a folder that holds nothing else, with no variable set."""
    shutil.copy(ROOT / "compose.yaml", folder)
    command = [find_program("docker-compose"), "config", "--format=json"]
    done = subprocess.run(command, cwd=folder, env={"HOME": str(folder)}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def test_ports_stay_on_loopback_and_lasting_services_are_checked(tmp_path):
    found = services(tmp_path)
    assert {port["host_ip"] for service in found.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert [name for name, service in found.items() if "healthcheck" not in service] == ["migrate"]
    assert "ports" not in found["worker"], "a published port would stop it from scaling"


def test_the_image_is_built_from_files_that_exist():
    copied = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    packages = {path.parent.name for path in ROOT.glob("*/__init__.py")} - {"tests", "benchmarks"}
    assert packages <= copied
    assert [name for name in copied if not (ROOT / name).exists()] == []


def test_the_services_remove_a_node_and_their_health_checks_tell(
    world, installation, postgres_url, redis_url, tmp_path
):
    settings = (flag[2:].split("=", 1) for flag in spell_flags(installation.flags))
    lines = [f"{variable_of(name)}={value}" for name, value in settings]
    (tmp_path / ".env").write_text("\n".join([*lines, "EBBTIDE_FLOWER_LOGIN=admin:secret"]))
    found = services(tmp_path)
    found["second-worker"] = found["worker"]
    ours = ["beat", "loop", "worker", "second-worker", "flower"]
    ports = {"8085": str(free_port()), "5555": str(free_port())}
    # The installation puts its own two URLs and kubeconfig in place of the containers'.
    installation.environment |= found["worker"]["environment"]

    def on_this_machine(name, words):
        for old, new in {**ports, "0.0.0.0": "127.0.0.1", "/tmp/heartbeat": str(tmp_path / name)}.items():
            words = [word.replace(f":{old}", f":{new}") if old in ports else word.replace(old, new) for word in words]
        return words

    def healthy(name):
        kind, *words = on_this_machine(name, found[name]["healthcheck"]["test"])
        path = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
        return subprocess.run(words, shell=kind == "CMD-SHELL", env=path, capture_output=True).returncode == 0

    assert not any(map(healthy, ours))
    early = installation.command(*on_this_machine("worker", found["worker"]["command"]), check=False)
    assert "ebbtide db upgrade" in early.stderr
    [node] = world.group("a", 1)

    installation.command(*found["migrate"]["command"])
    children = [installation.start(*on_this_machine(name, found[name]["command"])) for name in ours]

    world.until(lambda: installation.states().get(node) == "deleted", "the node to be deleted")
    world.until(lambda: all(map(healthy, ours)), "every health check to pass")
    for child in children:
        child.send_signal(signal.SIGTERM)
    assert [child.wait() for child in children] == [0] * len(ours)
    os.utime(tmp_path / "beat", (0, 0))
    assert not healthy("beat")
