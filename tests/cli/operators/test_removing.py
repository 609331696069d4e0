"""`remove` and `cancel` for several nodes and for replacements, on both databases. The tests play the loop."""

import json
import re
import signal
from types import SimpleNamespace

import pytest

from cli.operators import progress
from ebbtide.cluster import keys
from models import known_nodes
from models.states import Mode
from models.tables import Deletion, NodeBackoff, OperatorAction, ScaleUp
from tests.support.requests_loop import RequestsLoop

pytestmark = pytest.mark.usefixtures("no_messages")
ROLL = ("remove", "--replace", "--group=a")


@pytest.fixture
def between_looks(monkeypatch):
    return lambda action: monkeypatch.setattr(progress, "time", SimpleNamespace(sleep=lambda _: action()))


@pytest.mark.parametrize("command", ["remove", "cancel"])
@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "say which nodes"),
        (["-l", ""], "an empty selector would mean every node"),
        (["--selector= "], "an empty selector would mean every node"),
        (["-l", "pool in web"], "'pool in web' is not a label requirement"),
        (["--group="], "expected 1 to"),
        (["a-0", "node/a-0"], "a-0 is named twice"),
        (["a-0", "--group=a"], "give either"),
        (["-l", "a=b", "--group=a"], "give either"),
        (["-l", "a=b", "-l", "c=d"], "give either"),
    ],
)
def test_an_unclear_choice_of_nodes_is_a_mistake_on_the_command_line(ebbtide, command, words, complaint):
    assert complaint in ebbtide(command, *words, status=2).err


def test_a_set_shows_its_progress_and_fails_if_a_node_is_refused(database, ebbtide, between_looks):
    loop = RequestsLoop(database, max_replacement_parallelism=1).busy("a", 3)
    loop.item("a-2")["metadata"]["annotations"] = {keys.SCALE_DOWN_DISABLED: "true"}
    between_looks(loop.roll)

    done = ebbtide(*ROLL, status=1)

    lines = done.out.splitlines()
    stages = [line.split(": ")[1] for line in lines if line.startswith("a-1: ")]
    assert stages == ["waiting", "provisioning", "draining", "replaced"]
    assert "a-0: replaced: deletion 1 (1 of 3 replaced, 1 refused)" in lines
    assert lines[-1] == "group a: 2 of 3 replaced, 1 refused."
    assert done.err.count("no live loop is running") == 1
    assert "no node matches" in ebbtide("remove", "-l", "pool=none", status=1).out
    assert "no node group c; the loop has seen a, b" in ebbtide("remove", "--group=c", status=1).err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_a_signal_stops_only_the_watching_and_the_same_command_resumes_it(database, ebbtide, between_looks, number):
    loop = RequestsLoop(database).busy("a", 2)
    usual = {signal.SIGINT: signal.default_int_handler, signal.SIGHUP: signal.SIG_DFL}[number]
    inherited = signal.signal(number, usual)
    between_looks(lambda: (loop.roll(2), signal.raise_signal(number)))
    try:
        stopped = ebbtide("remove", "--replace", "-l", "group in (a, c),!old", "-o", "json", status=128 + number)
    finally:
        signal.signal(number, inherited)
    assert "The request goes on" in stopped.err
    assert "already asked to replace" in ebbtide("remove", "-l", "!old,group in (a,c)", status=1).err
    between_looks(loop.roll)

    done = ebbtide.json("remove", "--replace", "-l", "!old, group in (c,a)")

    assert (done["id"], done["settled"], done["result"]) == (json.loads(stopped.out)["id"], True, "2 of 2 replaced")
    assert done["nodes"][0] == {"node": "a-0", "state": "replaced", "result": "replaced: deletion 1", "deletion": 1}
    assert loop.launched == 2


def test_status_has_one_line_for_a_set_from_the_moment_it_is_made(database, ebbtide):
    def requests():
        lines = ebbtide("status").out.partition("\nRequests\n")[2].partition("\n\n")[0].splitlines()[1:]
        return [(verb, nodes, answer) for verb, nodes, _, _, answer in (re.split(" {2,}", x.strip()) for x in lines)]

    loop = RequestsLoop(database, max_replacement_parallelism=1).busy("a", 4)
    ebbtide(*ROLL, "--no-wait")
    ebbtide("cancel", "-l", "pool=none")
    assert requests() == [("replace", "group a", "no answer yet"), ("cancel", "selector pool=none", "no answer yet")]
    assert "is in flight" not in ebbtide("status").out
    loop.roll(4)
    ebbtide("remove", "b-0")
    ebbtide("remove", *(f"c-{number}" for number in range(7)), "--no-wait")

    waits = "a-2 is waiting: it waits for one of the replacements in flight to finish"
    assert requests() == [
        ("replace", "group a", f"1 of 4 replaced; 2 waiting, 1 provisioning; {waits}"),
        ("remove", "b-0", "no answer yet"),
        ("remove", "nodes c-0, c-1, c-2, c-3, c-4 and 2 more", "0 of 7 removed; 7 unanswered"),
    ]
    status = ebbtide.json("status")
    assert [(each["action"], len(each["nodes"])) for each in status["sets"]] == [("replace-set", 4), ("remove-set", 7)]
    assert [each["target"] for each in status["requests"]][:4] == ["a-1", "a-2", "a-3", "b-0"]


def test_wait_follows_one_node_until_it_has_gone(database, ebbtide, between_looks):
    between_looks(RequestsLoop(database).busy("a", 1).roll)
    assert ebbtide("remove", "--replace", "a-0", "--wait").out.endswith("\nnode a-0: 1 of 1 replaced.\n")


def test_history_takes_no_set_for_a_node_and_finds_one_by_its_group(database, ebbtide):
    ebbtide(*ROLL, "--no-wait")
    ebbtide("remove", "b-0", "b-1", "--no-wait", "--by=bob")

    def entries(*words):
        return [(each["node"], each["group"], each["target"]) for each in ebbtide.json("history", *words)["history"]]

    group = (None, "a", "group a")
    assert entries() == [group, (None, None, "nodes b-0, b-1"), ("b-0", None, None), ("b-1", None, None)]
    assert (entries("--group=a"), entries("--group=b"), entries("--group=a", "--node=b-0")) == ([group], [], [])
    assert re.search(r"remove-set +open +- +- +nodes b-0, b-1, by bob", ebbtide("history").out)


def test_a_removal_that_lacks_only_room_points_to_replace(database, ebbtide):
    loop = RequestsLoop(database).busy("a", 3).busy("b", 1, "4", min_size=1, max_size=1)
    loop.item("a-2")["metadata"]["annotations"] = {keys.SCALE_DOWN_DISABLED: "true"}
    for words in (["a-0"], ["a-1", "a-2", "--no-wait"], ["b-0", "--replace"]):
        ebbtide("remove", *words)

    loop.run(3)

    assert set(loop.stages().values()) == {"refused"}
    assert [name for name, result in loop.results().items() if "give --replace" in result] == ["a-0", "a-1"]


def test_one_node_has_one_request_and_none_is_a_plain_removal_to_an_older_loop(database, ebbtide):
    loop = RequestsLoop(database).busy("a", 4)
    assert "no answer yet" in ebbtide("remove", "--replace", "a-0").out
    loop.run()
    assert "provisioning: replacement 1" in ebbtide("remove", "--replace", "a-0").out
    assert "already asked to replace a-0" in ebbtide("remove", "a-0", status=1).err
    for names in (("a-1", "a-2"), ("a-2", "a-1")):
        assert ebbtide.json("remove", *names, "--no-wait")["id"] == 2
    assert "already asked to remove a-1" in ebbtide("remove", "--replace", "a-1", status=1).err
    assert {row.action for row in loop.all_of(OperatorAction)} == {"replace", "remove-set", "remove-member"}


@pytest.mark.parametrize(
    ("words", "needs_loop"),
    [(["--group=a"], False), (["a-0", "a-1", "a-2"], False), (["-l", "group==a"], False), (["-l", "group"], True)],
)
def test_cancel_stops_the_rest_of_a_set(database, ebbtide, words, needs_loop):
    loop = RequestsLoop(database, max_replacement_parallelism=2).busy("a", 3)
    with loop.write() as tx:
        known_nodes.store(tx, Mode.LIVE, {f"a-{n}": known_nodes.KnownNode(f"a-{n}", "a", "", 0) for n in range(3)})
    ebbtide("remove", "--replace", "-l", "group=a", "--no-wait")
    loop.roll(2)
    loop.run()
    assert list(loop.stages().values()) == ["draining", "draining", "waiting"]

    cancelled = ebbtide.json("cancel", *words, "--by=bob")
    assert cancelled["result"] == ("" if needs_loop else "3 cancelled")
    loop.run(2)

    assert {loop.results()[f"a-{n}"] for n in range(3)} == {"withdrawn by bob"}
    assert [row.state for row in loop.all_of(Deletion)] == ["rolling_back"] * 2
    assert (loop.under_replacement(), len(loop.all_of(ScaleUp))) == ([], 1)
    assert all(row.settled_at for row in loop.all_of(OperatorAction))


def test_cancel_says_for_which_nodes_it_came_too_late_or_had_nothing_to_do(database, ebbtide):
    loop = RequestsLoop(database, max_replacement_parallelism=1).busy("a", 2)
    ebbtide(*ROLL, "--no-wait")
    loop.roll(2)
    loop.run()
    loop.move_deletions("drained", "deleting")
    assert "too late" in ebbtide("cancel", "a-0", status=1).err

    nodes = ebbtide.json("cancel", "a-0", "a-1", "typo", "--by=bob", status=1)["nodes"]

    assert [each["state"] for each in nodes] == ["too_late", "cancelled", "nothing_to_cancel"]
    assert (loop.results()["a-0"], loop.under_replacement()) == ("withdrawn by bob; too late for deletion 1", ["a-0"])
    assert "no node of it is to be removed" in ebbtide("cancel", "--group=b", status=1).out


def test_a_cancel_reaches_a_set_that_no_loop_has_seen_and_spares_a_later_one(database, ebbtide):
    loop = RequestsLoop(database).busy("a", 1).busy("b", 1)
    ebbtide(*ROLL, "--no-wait")
    assert "the request is withdrawn" in ebbtide("cancel", "--group=a").out
    assert "nothing is cancelled until one is" in ebbtide("cancel", "-l", "group").err
    ebbtide("remove", "--replace", "b-0")
    loop.run(2)
    assert loop.under_replacement() == ["b-0"]


def test_cancel_takes_an_expired_node_out_of_its_replacement_while_it_waits_for_its_successor(database, ebbtide):
    loop = RequestsLoop(database, max_node_age=3600).busy("a", 1)
    loop.run()

    assert "cancel takes nodes" in ebbtide("cancel", "replacement/1", status=1).err
    assert ebbtide("cancel", "a-0").out == "a-0: it is taken out of replacement 1.\n"
    loop.run()

    assert (loop.under_replacement(), [row.state for row in loop.all_of(ScaleUp)]) == ([], ["aborted"])
    assert [row.count for row in loop.all_of(NodeBackoff)] == [1]


def test_prune_keeps_all_the_rows_of_a_standing_set(database, ebbtide):
    loop = RequestsLoop(database, max_replacement_parallelism=1).busy("a", 2)
    loop.ahead = -60
    ebbtide(*ROLL, "--no-wait")
    loop.roll(4)
    assert loop.stages()["a-0"] == "replaced"

    ebbtide("db", "prune", "--before=0s")
    loop.roll(3)

    assert loop.results()["group a"] == "2 of 2 replaced"
    ebbtide("db", "prune", "--before=0s")
    assert loop.results() == {}
