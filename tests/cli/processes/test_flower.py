import argparse
import json
import re

import pytest
import urllib3

from cli import flower
from ebbtide.errors import EbbtideError
from sandbox.cloud import Launch
from sandbox.faults import DELETE, INCREASE, Fault
from sandbox.manifests import only_in, pod_spec
from tests.system.scenes import NO_SCALE_DOWN, WHOLE_NODE, await_clean_end, await_first_plan, spare_room
from tests.system.test_rebalancing import POLICY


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


class Flower:
    """`ebbtide run --flower`, once Flower hears the workers."""

    def __init__(self, world, installation, **flags):
        self._world = world
        installation.environment["EBBTIDE_FLOWER_LOGIN"] = "admin:hunter2"
        self.run = installation.run("--flower", "--flower-address=127.0.0.1:0", **flags)
        self.url = world.until(lambda: re.search(r"Flower is at (\S+)", self.run.output()), "Flower's address")[1]
        world.until(lambda: len(self.ask("GET", "/api/workers?status=1").json()) == 2, "Flower to hear the workers")

    def ask(self, method, path):
        login = urllib3.make_headers(basic_auth="admin:hunter2")
        return urllib3.request(method, self.url + path, headers=login, timeout=60)

    def listed(self):
        """The rows of the task list, as its page asks for them."""
        query = "draw=1&start=0&length=1000&order[0][column]=0&columns[0][data]=received"
        return self.ask("GET", f"/tasks/datatable?{query}").json()["data"]

    def await_task(self, name, state, pattern):
        def found():
            named = (task for task in self.listed() if (task["name"], task["state"]) == (f"ebbtide.{name}", state))
            return next((task for task in named if re.search(pattern, task["result"])), None)

        return self._world.until(found, f"a {name} task in {state} that says {pattern}", 120)


def test_flower_names_nodes_and_groups_behind_its_login_and_changes_nothing(world, installation, redis_server):
    world.group("floor", 1, min_size=1)
    flower = Flower(world, installation)
    await_first_plan(world, installation)
    world.settle(2)
    assert [task for task in flower.listed() if task["state"] == "SUCCESS"] == [], (
        "loops that change nothing are left out"
    )

    [node] = world.group("spare", 1)

    planned = flower.await_task("loop", "SUCCESS", f"^planned the deletion of {node}$")
    tainted = flower.await_task("taint", "SUCCESS", f"^tainted {node}; waiting")
    assert tainted["args"] == f"group spare: {node}"
    assert planned["received"] < tainted["received"]
    assert 'data-column="result"' in flower.ask("GET", "/tasks").data.decode()
    assert urllib3.request("GET", f"{flower.url}/api/tasks").status == 401
    workers = world.until(lambda: flower.ask("GET", "/api/workers?refresh=1").json(), "the workers' details")
    assert flower.ask("POST", f"/api/worker/shutdown/{next(iter(workers))}").status == 403
    run = flower.run
    assert redis_server.password not in f"{workers}{flower.ask('GET', '/broker').data}{run.output()}"
    assert "hunter2" not in f"{workers}{run.output()}{[process.cmdline() for process in run.family()]}"


def test_each_step_of_a_deletion_shows_what_it_did_or_its_error(world, installation, api_proxy):
    spare_room(world)
    flower = Flower(world, installation, node_delete_delay_after_taint="3s")
    [node] = world.group("a", 1, min_size=1)
    for app in ("web", "api", "db"):
        world.app(app, [node])
    world.pdb("db", maxUnavailable=1)
    api_proxy.refuse("POST .*/pods/db-0/eviction", status=500, times=1)
    world.cloud.faults.spoil(DELETE, Fault.REFUSE)
    world.cloud.groups["a"].min_size = 0
    world.until(world.tainted, "the taint")
    world.pdb("db", maxUnavailable=0)

    flower.await_task("drain", "RETRY", f"^{node}: pod default/db-0: .*500.*; evicted 2 pods$")
    flower.await_task(
        "drain", "SUCCESS", "^waiting for the budget default/db to allow the eviction of pod default/db-0"
    )
    world.pdb("db", maxUnavailable=1)
    flower.await_task("drain", "SUCCESS", "^evicted 1 pod; waiting for pod default/db-0 to stop$")
    flower.await_task("delete", "RETRY", f"^{node}: .*the cloud had an error$")
    flower.await_task("confirm", "SUCCESS", f"deleted {node}$")

    await_clean_end(world, installation, [node])
    assert len(installation.query("SELECT * FROM deletion_batches")) == 2, "only the rows drive retries"
    assert "Traceback" not in flower.run.output()


def test_a_scale_up_that_fails_shows_as_failed_in_the_words_of_the_cloud(world, installation):
    world.group("refusing", 1, min_size=1, template=True)
    world.group("sold-out", 1, min_size=1, template=True)
    world.cloud.groups["sold-out"].launch = Launch.OUT_OF_STOCK
    world.cloud.faults.spoil(INCREASE, Fault.REFUSE)
    flower = Flower(world, installation, **NO_SCALE_DOWN)

    for group, task, words in (("refusing", "grow", "the cloud had an error"), ("sold-out", "loop", "out of stock")):
        world.app(group, 2, only_in(group, cpu=WHOLE_NODE))
        failed = flower.await_task(task, "FAILURE", f"^group {group}: .*{words}")
        assert failed["exception"] == failed["result"]

    flower.await_task("take_back", "SUCCESS", "^cleaned up after the failed scale-up of group sold-out")
    assert "Traceback" not in flower.run.output()


def test_a_loop_that_can_make_no_plan_shows_why(world, installation):
    flower = Flower(world, installation)

    world.cloud.faults.unreadable.add("")

    flower.await_task("loop", "RETRY", "^no plan: .*the cloud had an error")


def test_a_refused_rebalance_eviction_shows_as_failed(world, installation, api_proxy, tmp_path):
    hot, _ = world.group("a", 2, min_size=2)
    (tmp_path / "policy.yaml").write_text(json.dumps(POLICY))
    api_proxy.refuse("POST .*/eviction", status=403, times=1)
    flower = Flower(world, installation, policy_config_file=tmp_path / "policy.yaml", descheduling_interval="1s")

    world.app("web", [hot] * 4, pod_spec(700))

    flower.await_task("loop", "SUCCESS", "^planned to rebalance 1 pod$")
    flower.await_task("rebalance", "FAILURE", f"^{hot}: pod default/web-.*403")
    flower.await_task("rebalance", "SUCCESS", "^evicted 1 pod$")
