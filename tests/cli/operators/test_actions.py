import getpass

from sqlalchemy import func, select

from ebbtide.cluster.objects import Node
from ebbtide.planner.disruption import DisruptionReason
from ebbtide.planner.inputs import InFlight, NodeGroups
from ebbtide.planner.results import Plan, Verdict
from ebbtide.settings import Settings
from models import actions, deletions, loops, node_requests, pruning
from models.columns import Base
from models.states import Mode
from models.tables import Deletion, Eviction, Loop, OperatorAction, ScaleUp
from scheduler.reconcile import store_plan
from tests.support.rows import DAY, ago, deletion, eviction, scale_up


def column(database, attribute):
    with database.read() as tx:
        return tx.session.scalars(select(attribute).order_by(attribute.class_.id)).all()


def sizes(database):
    with database.read() as tx:
        tables = Base.metadata.tables.items()
        return {name: tx.session.scalar(select(func.count()).select_from(table)) for name, table in tables}


def test_only_resume_lifts_a_pause_and_each_records_who_and_why(database, ebbtide):
    def switches():
        status = ebbtide.json("status")
        return status["paused"], status["growth_paused"]

    ebbtide("pause", "--reason", "incident")
    assert switches() == (True, False)
    ebbtide("pause", "--growth", "--by", "ada")
    ebbtide("pause", "--by", "bob")
    assert switches() == (True, True)
    ebbtide("resume", "--by", "cy", "--reason", "over")
    assert switches() == (False, False)
    assert column(database, OperatorAction.actor) == [getpass.getuser(), "ada", "bob", "cy"]
    assert column(database, OperatorAction.reason) == ["incident", "", "", "over"]


def test_a_timed_pause_ends_by_itself_unless_another_pause_lasts_longer(database, ebbtide):
    def switches_after(seconds):
        with ago(database, -seconds) as tx:
            actions.end_timed_pauses(tx)
            return tx.installation.paused, tx.installation.scale_up_paused

    assert "more than 0" in ebbtide("pause", "--for=0s", status=2).err
    until = ebbtide.json("pause", "--for=2h")["until"]
    ebbtide("pause", "--growth", "--for=1h")
    assert ebbtide.json("status")["paused_until"] == until
    assert [switches_after(seconds) for seconds in (3500, 3700, 7300)] == [(True, True), (True, False), (False, False)]

    ebbtide("pause")
    ebbtide("pause", "--for=1s")
    assert (switches_after(DAY), ebbtide.json("status")["paused_until"]) == ((True, False), None)


def test_cancel_and_resolve_touch_only_the_states_that_are_theirs(database, ebbtide):
    with ago(database, 0) as tx:
        for node, state in [("a-1", "draining"), ("a-2", "deleting"), ("a-3", "stuck"), ("a-4", "stuck")]:
            deletion(tx, node, state)
        deletion(tx, "a-5", "planned", dry_run=True)

    assert "too late" in ebbtide("cancel", "a-2", status=1).err
    assert "ebbtide resolve" in ebbtide("cancel", "a-3", status=1).err
    assert "no open deletion" in ebbtide("cancel", "a-5", status=1).err
    assert "only a stuck one" in ebbtide("resolve", "a-2", "--as=deleted", status=1).err
    assert "already has an open deletion" in ebbtide("remove", "a-1", status=1).err
    assert "no dry run" in ebbtide("cancel", "a-1", "--dry-run", status=1).err
    assert column(database, Deletion.state) == ["draining", "deleting", "stuck", "stuck", "planned"]

    assert "no live loop" in ebbtide("cancel", "a-1", "--by=ada", "--reason=mine").err
    ebbtide("resolve", "a-3", "--as=deleted")
    ebbtide("resolve", "4", "--as=running")

    assert column(database, Deletion.state) == ["rolling_back", "deleting", "deleted", "rolling_back", "planned"]
    assert column(database, Deletion.version) == [1, 0, 1, 1, 0]
    assert column(database, OperatorAction.deletion_id) == [1, 3, 4]
    last = ebbtide.json("show", "a-1")["events"][-1]
    assert (last["by"], last["message"]) == ("ada", "cancelled by ada: mine")


def test_a_request_that_was_withdrawn_during_planning_or_has_expired_starts_nothing(database, ebbtide):
    with ago(database, 2 * 3600) as tx:
        node_requests.request_removal(tx, actions.Signature("ada"), "a-1")
    assert "no answer yet" in ebbtide("remove", "a-2").out
    assert "already asked" in ebbtide("remove", "a-2", status=1).err
    ebbtide("remove", "a-3")
    names = ["a-1", "a-2", "a-3"]
    due = [
        Verdict(node=Node(name=name, uid=name), group="a", unneeded=True, disruption=DisruptionReason.REQUESTED)
        for name in names
    ]

    ebbtide("cancel", "a-2", "--by=bob")
    with database.write() as tx:
        store_plan.store_actions(
            tx,
            Plan(due, start=due),
            NodeGroups({}, {}),
            InFlight(forced=dict.fromkeys(names, DisruptionReason.REQUESTED)),
            Settings(),
        )
        # There is no worker to send it to.
        tx.after_commit.clear()

    assert column(database, Deletion.node_name) == ["a-3"]
    results = column(database, OperatorAction.result)
    assert results[:3] == ["expired after an hour, unanswered", "withdrawn by bob", "deletion 1"]


def test_a_request_expires_after_an_hour_even_if_no_loop_runs(database, ebbtide):
    for node, age in [("a-1", 3700), ("a-2", 3500)]:
        with ago(database, age) as tx:
            node_requests.request_removal(tx, actions.Signature("ada"), node)

    status = ebbtide("status").out
    assert ("a-1" in status, "a-2" in status) == (False, True)
    shown = [(each["state"], each["outcome"]) for each in ebbtide.json("history")["history"]]
    assert shown == [("settled", "expired after an hour, unanswered"), ("open", "")]
    assert "no request to remove it" in ebbtide("cancel", "a-1", status=1).err
    assert "no answer yet" in ebbtide("remove", "a-1").out
    assert "already asked" in ebbtide("remove", "a-2", status=1).err


def test_prune_removes_old_finished_work_with_its_children(database, ebbtide, monkeypatch):
    monkeypatch.setattr(pruning, "_ROWS_A_TURN", 2)
    with ago(database, DAY) as tx:
        deletion(tx, "b-1", "deleted", pods=["shop/new"])
    before = sizes(database)
    with ago(database, 40 * DAY) as tx:
        for number in range(5):
            deletion(tx, f"a-{number}", "deleted" if number else "failed", pods=[f"shop/web-{number}"])
        scale_up(tx, "a", "shop/web-1")
        eviction(tx, "shop/web-9", "a-9")
        actions.resume(tx, actions.Signature("ada"))
    state = {name: count for name, count in sizes(database).items() if name in ("counters", "node_setbacks")}

    assert "in the future" in ebbtide("db", "prune", "--before=2999-01-01", status=1).err
    assert "no dry run" in ebbtide("db", "prune", "--before=30d", "--dry-run", status=1).err
    removed = ebbtide.json("db", "prune", "--before=30d", "--reason=retention")["removed"]

    assert (removed["node_deletions"], removed["deletion_batches"], removed["scale_ups"]) == (5, 4, 1)
    assert sizes(database) == before | state | {"operator_actions": 1}
    assert column(database, OperatorAction.result)[0].startswith("removed 5 node_deletions, 4 deletion_batches")


def test_prune_keeps_open_work_and_what_the_loop_still_reads(database, ebbtide):
    with ago(database, 40 * DAY) as tx:
        deletion(tx, "a-1", "stuck", pods=["shop/of-open"])
        scale_up(tx, "a", "shop/waiting", state="provisioning")
        scale_up(tx, "a", "shop/still-pending")
        scale_up(tx, "a", "shop/running")
        actions.pause(tx, actions.Signature("ada"), scale_up_too=False)
        node_requests.request_removal(tx, actions.Signature("bob"), "a-7")
    with ago(database, 60) as tx:
        deletion(tx, "a-2", "deleted", pods=["shop/just-evicted"])
        deletion(tx, "a-3", "deleted")
        eviction(tx, "shop/just-shed", "a-4")
        scale_up(tx, "a", "shop/of-the-last-pass")
        loops.hold_lease(tx, "host", "cluster", Settings())
        tx.session.get_one(Loop, Mode.LIVE).planned_at = tx.now
        loops.store(tx, Mode.LIVE, loops.SCALED_UP_FOR, '["uid-shop/still-pending"]')

    ebbtide("db", "prune", "--before=0s")
    ebbtide("db", "prune", "--before=0s")

    assert column(database, Deletion.node_name) == ["a-1", "a-2"]
    assert column(database, Eviction.pod_name) == ["of-open", "just-evicted", "just-shed"]
    assert column(database, ScaleUp.id) == [1, 2, 4]
    assert column(database, OperatorAction.action) == ["pause", "remove", "prune", "prune"]
    assert len(ebbtide.json("show", "a-1")["batches"]) == 1
    with database.read() as tx:
        assert [row.node_name for row in deletions.open_rows(tx)] == ["a-1"]
