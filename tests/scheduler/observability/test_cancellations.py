"""A pause or a cancel is no failure, in Events, metrics and `status`."""

import pytest

from ebbtide.cluster import keys
from models import actions, deletions, evictions
from models.states import EvictionReason, EvictionState, Phase, State
from models.tables import Deletion
from sandbox.manifests import only_in
from scheduler.observability import row_events, stored_metrics
from tests.scheduler.observability.watching import Scrape, events, subjects
from tests.support import rows
from tests.system.scenes import NO_SECOND_TRY, annotate, await_clean_end, await_rows, spare_room
from workers.scale_down import confirm, results

CANCELLED, FAILED = ("Node", "ScaleDownCancelled", False), ("Node", "ScaleDownFailed", True)
NOT_EVICTED = ("Pod", "ScaleDownFailed", True)

cancel = results.abort("ebbtide was paused")


def fail(tx, row):
    deletions.roll_back(tx, row, "a budget refused", State.FAILED)


def go_after_all(tx, row):
    confirm.resume_waiting(60, tx, row)


def move(state):
    return lambda tx, row: deletions.move(tx, row, State(state), f"now {state}")


def resolve_as_running(tx, row):
    actions.resolve(tx, actions.Signature("ada"), row, is_deleted=False)


def announced(database):
    with database.read() as tx:
        found, _ = row_events.of_deletions(tx, (0.0, 0))
    return [(each.subject.kind, each.reason, each.warning) for each in found if each.reason != "ScaleDown"]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ([cancel, move("aborted")], [CANCELLED]),
        ([fail, move("failed")], [FAILED, NOT_EVICTED]),
        ([cancel, move("failed")], [CANCELLED, FAILED]),
        ([fail, go_after_all, cancel, move("aborted")], [FAILED, CANCELLED]),
        ([cancel, go_after_all, fail, move("failed")], [CANCELLED, FAILED, NOT_EVICTED]),
        ([*map(move, ("drained", "deleting", "stuck")), resolve_as_running], [FAILED, CANCELLED]),
    ],
)
def test_each_rollback_is_announced_as_what_it_was_when_it_began(database, changes, expected):
    with rows.ago(database, 0) as tx:
        row = rows.deletion(tx, "a-0", "draining")
        refused = evictions.describe(rows.pod("shop/db-0", "a-0"), "a", EvictionReason.DRAIN, 30, tx.now)
        refused.deletion_id, refused.state = row.id, EvictionState.REFUSED
        tx.session.add(refused)
        for change in changes:
            change(tx, row)

    assert announced(database) == expected
    with database.read() as tx:
        samples = [sample for family in stored_metrics.collect(tx) for sample in family.samples]
    given_up = [sample.value for sample in samples if sample.labels == {"eviction_result": "failed"}]
    assert given_up == [expected.count(NOT_EVICTED)]


def test_a_rollback_that_the_last_release_began_is_judged_by_its_deletion(database):
    with rows.ago(database, 0) as tx:
        cancel(tx, rows.deletion(tx, "a-0", "draining"))
        fail(tx, rows.deletion(tx, "a-1", "draining"))
    with database.engine.begin() as connection:
        connection.exec_driver_sql("UPDATE deletion_events SET ends_as = NULL")

    assert announced(database) == [CANCELLED, FAILED]


def test_status_tells_a_cancelled_rollback_from_a_failed_one(database, ebbtide):
    with rows.ago(database, 0) as tx:
        rows.deletion(tx, "a-0", "draining")
    ebbtide("cancel", "a-0")

    text = ebbtide("status").out
    assert ("rolling_back (cancelled)" in text, "fail" in text) == (True, False)

    with rows.ago(database, 0) as tx:
        fail(tx, rows.deletion(tx, "a-1", "draining"))

    assert "rolling_back (failed)" in ebbtide("status").out
    assert [each["ends_as"] for each in ebbtide.json("status")["deletions"]] == ["aborted", "failed"]


def test_a_deletion_does_not_run_out_of_time_for_having_waited_out_a_pause(database, ebbtide):
    with rows.ago(database, 1000) as tx:
        for node, phase in (("a-0", Phase.EVICTIONS), ("a-1", Phase.QUEUED), ("a-2", Phase.ACCEPTED)):
            row = rows.deletion(tx, node, "draining" if phase is Phase.EVICTIONS else "deleting")
            row.phase, row.deadline_at = phase, tx.now + 900
    with rows.ago(database, 700) as tx:
        actions.pause(tx, actions.Signature("ada"), scale_up_too=False)
    with rows.ago(database, 100) as tx:
        actions.pause(tx, actions.Signature("bob"), scale_up_too=False)

    ebbtide("resume")
    ebbtide("resume")

    with database.read() as tx:
        left = [tx.session.get_one(Deletion, number).deadline_at - tx.now for number in (1, 2, 3)]
    # A pause does not hold up the instance of a call that the cloud has accepted.
    assert left == pytest.approx([600, 600, -100], abs=50)


def test_a_running_installation_calls_no_cancelled_deletion_a_failure(world, installation, ebbtide):
    cancelled, opted_out, paused = nodes = world.group("a", 3)
    for node in nodes:
        annotate(world, node, f"{keys.DELAY_DELETION_PREFIX}hold")
    installation.run(**NO_SECOND_TRY, scale_down_delay_after_failure="1h")
    await_rows(world, installation, nodes, phase="annotation")

    ebbtide("cancel", cancelled)
    annotate(world, opted_out, keys.SCALE_DOWN_DISABLED)
    await_rows(world, installation, [cancelled, opted_out], state="aborted")
    ebbtide("pause")
    await_rows(world, installation, [paused], state="aborted")

    world.until(lambda: len(events(world, "ScaleDownCancelled")) == 3, "the Events")
    assert subjects(world, "ScaleDownCancelled") == [f"Node {node}" for node in nodes]
    assert {event["type"] for event in events(world)} == {"Normal"}
    for command in (["status"], ["history"], *(["show", node] for node in nodes)):
        assert "fail" not in ebbtide(*command).out
    scrape = Scrape(installation.address)
    assert (scrape.sum("ebbtide_failures_total"), scrape.sum("ebbtide_deletions_total", outcome="failed")) == (0, 0)


def test_an_eviction_that_is_refused_after_a_long_pause_is_tried_again(world, installation, api_proxy, ebbtide):
    spare_room(world)
    (node,) = world.group("a", 1)
    for app in ("web", "db"):
        world.app(app, [node], only_in("spare", "a"))
    api_proxy.refuse("POST .*/db-0/eviction", status=429)
    installation.run(max_pod_eviction_time="1h", **NO_SECOND_TRY)

    def refusals():
        found = installation.query("SELECT attempts FROM evictions WHERE state = 'refused'")
        return sum(row["attempts"] for row in found)

    await_rows(world, installation, [node], phase="evictions")
    ebbtide("pause")
    await_rows(world, installation, [node], waiting_for="`ebbtide resume`")
    installation.query("UPDATE evictions SET created_at = '2020-01-01 00:00:00.000000'")
    before = refusals()
    ebbtide("resume")
    world.until(lambda: refusals() > before, "another refusal")
    api_proxy.clear()

    await_rows(world, installation, [node], state={"deleted", "failed"})
    assert ebbtide.json("status")["failures"] == []
    await_clean_end(world, installation, [node])
