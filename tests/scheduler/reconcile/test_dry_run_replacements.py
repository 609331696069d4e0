"""The replacements that a dry run records, from real plans."""

import dataclasses

from sqlalchemy import event

from ebbtide.planner.inputs import InFlight, NodeGroups, OpenReplacement
from ebbtide.settings import Settings
from models import counts, deletions, scale_ups
from models.states import ScaleUpState, State
from models.tables import Deletion, Eviction, Replacement, ReplacementEvent, ScaleUp
from scheduler.reconcile import dry_run
from scheduler.reconcile.read_in_flight import read_in_flight
from tests.planner.manifests import haven, live, node, pod, snapshot_of
from tests.scheduler.reconcile.test_dry_run import stored
from tests.support import rows
from workers.engine import claims, sweeper

KINDS = (Replacement, ReplacementEvent, ScaleUp, Deletion, Eviction)


def full(*names, **options):
    return [item for name in names for item in (node(name, **options), pod(f"{name}-0", name, "3"))]


def loop(database, items, *, change=lambda plan: plan, **options):
    options = {"max_node_age": 60.0, "max_replacement_parallelism": 2, "group": {"max_size": 9}} | options
    plan = change(live(items, **options).plan)
    with database.write() as tx:
        dry_run.record(
            tx, plan, snapshot_of(items).pods, NodeGroups({}, {}), Settings(dry_run=True), is_between_rounds=False
        )


def sizes(database):
    return [len(stored(database, kind)) for kind in KINDS]


def states(database, kind):
    return [row.state for row in stored(database, kind)]


def test_the_first_nodes_in_line_are_recorded_once_with_their_scale_up_and_evictions(database):
    loop(database, full("a", "b", "c"))
    first = sizes(database)
    loop(database, full("a", "b", "c"))

    assert sizes(database) == first
    [row], [scale_up] = stored(database, Replacement), stored(database, ScaleUp)
    assert (row.dry_run, row.reason, [old.node_name for old in row.old_nodes]) == (True, "expired", ["a", "b"])
    assert (scale_up.dry_run, scale_up.state, scale_up.delta, scale_up.replacement_id) == (True, "planned", 2, row.id)
    assert [
        (each.node_name, each.reason, each.replacement_id, each.dry_run) for each in stored(database, Deletion)
    ] == [(name, "expired", row.id, True) for name in "ab"]
    assert [(each.pod_name, each.state) for each in stored(database)] == [("a-0", "planned"), ("b-0", "planned")]


def test_a_node_keeps_its_deletion_when_the_line_moves_and_all_close_when_no_plan_wants_them(database):
    loop(database, full("a", "b", "c"))
    loop(database, full("b", "c"))

    first, second = stored(database, Replacement)
    assert [old.outcome for old in first.old_nodes] == ["somebody else removed the node", "the plan has changed"]
    assert (first.state, second.state, states(database, ScaleUp)) == ("aborted", "provisioning", ["aborted", "planned"])
    assert [(each.node_name, each.state, each.replacement_id) for each in stored(database, Deletion)] == [
        ("a", "vanished", first.id),
        ("b", "planned", second.id),
        ("c", "planned", second.id),
    ]

    loop(database, full("b", "c"), max_node_age=0.0)

    assert all(row.finished_at for kind in (Replacement, ScaleUp, Deletion) for row in stored(database, kind))
    assert states(database, Eviction) == ["gone", "dropped", "dropped"]


def test_a_node_that_is_no_longer_due_but_unneeded_leaves_its_replacement(database):
    items = [haven(), node("a"), pod("web-0", "a")]
    loop(database, items)
    assert (states(database, Replacement), states(database, ScaleUp)) == (["provisioning"], [])

    loop(database, items, max_node_age=0.0)

    [deletion] = stored(database, Deletion)
    assert (deletion.state, deletion.reason, deletion.replacement_id) == ("planned", "underutilized", None)
    assert states(database, Replacement) == ["aborted"]


def test_the_scale_up_of_a_pending_pod_comes_and_goes_beside_that_of_a_replacement(database):
    items = [*full("a"), node("z", group="other", meta={"creationTimestamp": "2200-01-01T00:00:00Z"})]
    items += [pod("z-0", "z", "4")]
    for pending in ([], [pod("late-0", "", "3", nodeSelector={"group": "other"})], []):
        loop(database, items + pending)

    assert [(row.node_group, row.state, row.replacement_id) for row in stored(database, ScaleUp)] == [
        ("pool", "planned", 1),
        ("other", "aborted", None),
    ]


def test_another_draw_among_groups_is_no_new_replacement(database):
    def redraw(plan):
        [each] = plan.replacements
        each.scale_ups = [dataclasses.replace(each.scale_ups[0], group=group, delta=1) for group in ("pool", "twin")]
        return plan

    loop(database, full("a", "b"))
    loop(database, full("a", "b"), change=redraw)

    assert states(database, ScaleUp) == ["planned"]


def test_a_replacement_of_the_live_loop_is_not_recorded_again(database):
    loop(database, full("a"), in_flight=InFlight(replacements=[OpenReplacement(7, frozenset({"a"}))]))

    assert sizes(database) == [0] * len(KINDS)


def test_no_live_loop_or_worker_acts_on_the_rows_and_they_close_with_the_dry_run(database):
    loop(database, full("a"))

    for _ in ("open", "closed"):
        with rows.ago(database, -3600) as tx:
            assert read_in_flight(tx, [], 5.0, repeat_delay=3600.0) == InFlight()
            assert (sweeper.overdue(tx), counts.read(tx)) == ([], {})
            for kind in (Deletion, ScaleUp):
                assert claims.matching(tx, kind, [[row.id, row.version] for row in tx.session.query(kind)]) == []
            dry_run.end_unless_running(tx)

    assert [states(database, kind) for kind in (Replacement, ScaleUp, Deletion)] == [["aborted"]] * 3
    assert "the dry run ended" in stored(database, Replacement)[0].outcome


def test_a_replacement_is_closed_although_the_last_release_has_closed_its_other_rows(database):
    loop(database, [haven(), node("a"), *full("b")])
    with database.write() as tx:
        for row in deletions.open_rows(tx, dry_run=True):
            deletions.move(tx, row, State.ABORTED, "the dry run ended")
        for row in scale_ups.open_rows(tx, dry_run=True):
            scale_ups.move(tx, row, ScaleUpState.ABORTED, "the dry run ended")

    with database.write() as tx:
        dry_run.end_unless_running(tx)

    assert states(database, Replacement) == ["aborted"]


def test_with_nothing_to_close_a_live_loop_asks_for_the_rows_only_once(database):
    sent = []
    with database.write() as tx:
        event.listen(tx.session.connection(), "before_cursor_execute", lambda _, __, sql, *___: sent.append(sql))
        dry_run.end_unless_running(tx)

    assert sum("dry_run" in sql for sql in sent) == 1
