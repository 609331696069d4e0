"""The life of a request, from its expansion to its end, on both databases."""

import pytest

from ebbtide.cluster import keys
from models import actions, cancelling, node_requests
from models.node_requests import Selection
from models.tables import Deletion, OperatorAction, ReplacementEvent, ScaleUp
from tests.planner.manifests import haven, pod
from tests.support.requests_loop import RequestsLoop

pytestmark = pytest.mark.usefixtures("no_messages")
ADA, GROUP, HOUR = actions.Signature("ada", "new image"), Selection(group="a"), 3600


def ask(loop, nodes=GROUP, *, replace=True):
    with loop.write() as tx:
        node_requests.request_set(tx, ADA, nodes, replace=replace)


def opt_out(loop, name):
    loop.item(name)["metadata"]["annotations"] = {keys.SCALE_DOWN_DISABLED: "true"}


@pytest.mark.parametrize(
    ("nodes", "limits"),
    [(GROUP, {}), (Selection(selector="group in (a)"), {}), (GROUP, {"min_size": 4, "max_size": 5})],
    ids=["group", "selector", "room for one more node"],
)
def test_a_set_is_replaced_once_however_many_hours_it_takes(database, nodes, limits):
    loop = RequestsLoop(database, max_replacement_parallelism=2).busy("a", 4, **limits).busy("b", 1, max_size=1)
    ask(loop, nodes)

    loop.roll(14, after=HOUR * 0.9)

    assert loop.results()[nodes.target] == "4 of 4 replaced"
    assert sorted(loop.groups["a"].instances) == [f"test://a-{number}" for number in range(100, 104)]
    assert all(row.settled_at for row in loop.all_of(OperatorAction))
    assert {(row.reason, row.detail) for row in loop.all_of(Deletion)} == {("requested", "requested by ada: new image")}
    assert {each.actor for each in loop.all_of(ReplacementEvent) if each.from_state is None} == {"ada"}


def test_a_request_lives_while_it_queues_behind_another(database):
    loop = RequestsLoop(database, max_replacement_parallelism=1).busy("a", 3).busy("b", 1)
    ask(loop)
    ask(loop, Selection(group="b"))
    loop.roll(12, after=HOUR * 0.9)
    assert set(loop.stages().values()) == {"replaced"}


def test_only_the_nodes_that_need_a_person_are_refused(database):
    loop = RequestsLoop(database).busy("a", 3).busy("b", 1, "4", min_size=1, max_size=1)
    opt_out(loop, "a-0")
    loop.items.append(pod("bare", "a-1", owner=None))
    ask(loop, Selection(nodes=("a-0", "a-1", "a-2", "b-0", "typo")))

    loop.roll(6, after=60)

    results = loop.results()
    assert results.pop("nodes a-0, a-1, a-2, b-0, typo") == "1 of 5 replaced, 4 refused"
    wanted = {"a-0": "disabled", "a-1": "shop/bare", "a-2": "replaced", "b-0": "maximum", "typo": "no such node"}
    assert {name: words for name, words in wanted.items() if words not in results[name]} == {}


@pytest.mark.parametrize(
    ("nodes", "result"),
    [
        (Selection(selector="pool=none"), "refused: no node matches the selector"),
        (Selection(selector=" "), "refused: an empty selector would mean every node"),
        (Selection(group="b"), "refused: the group has no nodes"),
        (Selection(group="c"), "refused: there is no node group c"),
    ],
)
def test_a_set_without_nodes_is_refused(database, nodes, result):
    loop = RequestsLoop(database).busy("a", 1).busy("b", 0)
    with loop.write() as tx:
        node_requests.open_request(tx, ADA, node_requests.Action.REPLACE_SET, nodes.target)
    loop.run()
    assert loop.results() == {nodes.target: result}


def test_a_group_that_cannot_be_read_holds_its_request(database):
    loop = RequestsLoop(database).busy("a", 1)
    instances = loop.groups["a"].instances
    ask(loop)
    for expected in ({}, {"a-0": "waiting"}):
        loop.change("a", unreadable="throttled", instances={})
        loop.run()
        assert loop.stages() == expected
        loop.change("a", unreadable="", instances=instances)
        loop.run()
    assert loop.stages() == {"a-0": "provisioning"}


def test_a_later_node_of_the_same_name_is_left_alone(database):
    loop = RequestsLoop(database).busy("a", 1)
    ask(loop)
    loop.run()
    loop.item("a-0")["metadata"]["uid"] = "another"

    loop.run()

    assert [(each.due, each.next_in_line) for each in loop.last.verdicts] == [(None, False)]
    assert (loop.results()["group a"], loop.all_of(ScaleUp)) == ("0 of 1 replaced, 1 gone", [])


@pytest.mark.parametrize("cause", ["pause", "outage"])
def test_a_request_that_stood_still_for_an_hour_starts_nothing_more(database, cause):
    loop = RequestsLoop(database, max_replacement_parallelism=1).busy("a", 2)
    ask(loop)
    loop.roll(2)
    loop.run()
    assert loop.stages() == {"a-0": "draining", "a-1": "waiting"}
    if cause == "pause":
        with loop.write() as tx:
            actions.pause(tx, ADA, scale_up_too=False)
        loop.run(3, after=HOUR / 2)
        with loop.write() as tx:
            actions.resume(tx, ADA)
    else:
        loop.ahead += 48 * HOUR

    assert loop.stages() == {"a-0": "draining", "a-1": "expired"}
    loop.roll(4)
    assert (loop.results()["group a"], loop.launched) == ("1 of 2 replaced, 1 expired", 1)


def test_a_drain_that_fails_is_tried_again_with_its_successor_but_not_for_ever(database):
    loop = RequestsLoop(database, unremovable_node_recheck_timeout=10).busy("a", 1)
    with loop.write() as tx:
        node_requests.request_replacement(tx, ADA, "a-0")
    loop.roll()
    for _ in range(3):
        loop.run(after=200)
        assert loop.stages() == {"a-0": "draining"}
        loop.move_deletions("rolling_back")
        loop.run()
        loop.move_deletions("failed")

    loop.run(2)

    assert loop.results() == {"a-0": "refused: it failed 3 times, the last time because it is failed"}
    assert (loop.launched, loop.under_replacement()) == (1, [])


def test_a_request_stands_while_its_node_waits_for_jobs(database):
    loop = RequestsLoop(database, wait_for_jobs=10 * HOUR).busy("a", 1)
    loop.items.append(pod("batch-0", "a-0", owner="Job"))
    ask(loop)
    loop.roll(2)
    loop.run()
    loop.move_deletions("draining")

    loop.run(4, after=HOUR * 0.9)
    assert [row.awaits_jobs for row in loop.all_of(Deletion)] == [True]
    loop.remove("batch-0")
    loop.roll(2)

    assert loop.results()["a-0"] == "replaced: deletion 1"


def test_a_set_whose_successors_never_come_stops(database):
    loop = RequestsLoop(database, max_replacement_parallelism=1).busy("a", 5)
    ask(loop)
    loop.run()
    for _ in range(5):
        loop.run(after=HOUR * 0.6)
        loop.fail_to_launch()
        loop.run(2)

    assert (loop.results()["group a"], len(loop.all_of(ScaleUp))) == ("0 of 5 replaced, 5 refused", 3)
    assert "the request has stopped, since a-0 failed 3 times" in loop.results()["a-4"]


def test_a_stuck_deletion_ends_its_request(database):
    loop = RequestsLoop(database).busy("a", 1)
    ask(loop)
    loop.roll(2)
    loop.run()
    loop.move_deletions("drained", "deleting", "stuck")
    loop.run()
    assert loop.results()["a-0"] == "refused: deletion 1 is stuck; see `ebbtide resolve`"


@pytest.mark.parametrize(
    ("stays", "summary"), [("", "0 of 3 removed, 3 refused"), ("a-2", "2 of 3 removed, 1 refused")]
)
def test_nodes_that_are_removed_together_take_none_of_each_others_pods(database, stays, summary):
    loop = RequestsLoop(database).busy("a", 3, "1")
    if stays:
        opt_out(loop, stays)
    ask(loop, replace=False)

    loop.roll(5)

    assert (loop.results()["group a"], loop.launched) == (summary, 0)
    assert all(move.endswith(f"-> {stays}") for row in loop.all_of(Deletion) for move in row.moves.values())


@pytest.mark.parametrize(
    ("is_begun", "stage", "launched"), [(False, "refused", 0), (True, "deletion", 1)], ids=["due", "under replacement"]
)
def test_a_plain_removal_buys_nothing_but_lets_a_replacement_go_on(database, is_begun, stage, launched):
    loop = RequestsLoop(database, max_node_age=HOUR).busy("a", 1)
    loop.run(int(is_begun))
    with loop.write() as tx:
        node_requests.request_removal(tx, ADA, "a-0")
    loop.roll(1 + is_begun)
    assert (loop.results()["a-0"].startswith(stage), loop.launched) == (True, launched)


@pytest.mark.parametrize("then", ["nothing", "replace"])
def test_a_plan_for_a_request_that_was_cancelled_meanwhile_starts_nothing(database, then):
    loop = RequestsLoop(database).busy("a", 1)
    loop.items.append(haven())
    ask(loop, Selection(nodes=("a-0",)), replace=then == "nothing")

    def change_of_mind():
        with loop.write() as tx:
            cancelling.cancel_node(tx, ADA, "a-0")
            if then == "replace":
                node_requests.request_replacement(tx, ADA, "a-0")

    loop.run(meanwhile=change_of_mind)

    assert loop.last.start or loop.last.replacements
    assert (loop.all_of(Deletion), loop.under_replacement()) == ([], [])
