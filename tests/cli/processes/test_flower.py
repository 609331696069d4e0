import argparse
import re

import pytest
import urllib3

from cli import flower
from ebbtide.errors import EbbtideError


@pytest.mark.parametrize(
    ("address", "login", "message"),
    [
        ("0.0.0.0:5555", "", "needs a login"),
        (":5555", "", "needs a login"),
        ("[::]:5555", "", "needs a login"),
        ("127.0.0.1:5555", "hunter2", "expected USER:PASSWORD"),
        ("5555", "", "expected HOST:PORT"),
    ],
)
def test_flower_refuses_to_be_open_to_the_network(monkeypatch, address, login, message):
    monkeypatch.setenv("EBBTIDE_FLOWER_LOGIN", login)
    with pytest.raises(EbbtideError, match=message):
        flower.checked_access(argparse.Namespace(flower_address=address, flower_control=False))


def test_flower_names_nodes_and_groups_behind_its_login_and_changes_nothing(world, installation, redis_server):
    installation.environment["EBBTIDE_FLOWER_LOGIN"] = "admin:hunter2"
    run = installation.run("--flower", "--flower-address=127.0.0.1:0")
    url = world.until(lambda: re.search(r"Flower is at (\S+)", run.output()), "Flower's address")[1]

    def ask(method, path):
        return urllib3.request(method, url + path, headers=urllib3.make_headers(basic_auth="admin:hunter2"), timeout=60)

    world.until(lambda: ask("GET", "/api/tasks").json(), "Flower to hear the workers")
    [node] = world.group("spare", 1)

    def shown():
        return [task["args"] for task in ask("GET", "/api/tasks").json().values() if node in (task["args"] or "")]

    assert "spare" in world.until(shown, "a task that names the node")[0].replace(node, "")
    assert urllib3.request("GET", f"{url}/api/tasks").status == 401
    workers = world.until(lambda: ask("GET", "/api/workers?refresh=1").json(), "the workers' details")
    assert ask("POST", f"/api/worker/shutdown/{next(iter(workers))}").status == 403
    assert redis_server.password not in f"{workers}{ask('GET', '/broker').data}{run.output()}"
    assert "hunter2" not in f"{workers}{run.output()}{[process.cmdline() for process in run.family()]}"
