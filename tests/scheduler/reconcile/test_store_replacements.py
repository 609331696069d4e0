"""A replacement's rows, as plans are stored and read back."""

import dataclasses

import pytest
from sqlalchemy import select

from ebbtide.planner.inputs import InFlight, NodeGroups
from ebbtide.settings import Settings
from models import actions, deletions, replacements, scale_ups
from models.states import ReplacementState, ScaleUpState, State
from models.tables import Deletion, NodeBackoff, Replacement, ReplacementEvent, ScaleUp
from scheduler.reconcile import store_plan, store_replacements
from tests.planner.manifests import haven
from tests.planner.replacement.rollout import Rollout
from tests.support import rows

pytestmark = pytest.mark.usefixtures("no_messages")
BY = actions.Signature("ops")


def plan_of(database, scene):
    """Without the deadlines, since the scene has a clock of its own."""
    with rows.ago(database, 0) as tx:
        known = [dataclasses.replace(each, deadline=None) for each in replacements.open_replacements(tx)]
    return scene.plan(replacements=known)


def store(database, plan):
    with database.write() as tx:
        store_replacements.store(tx, plan, Settings())
        store_plan.store_actions(tx, plan, NodeGroups({}, {}), InFlight(), Settings())


def all_of(database, table):
    with database.read() as tx:
        return tx.session.scalars(select(table)).all()


def test_a_replacement_is_followed_from_its_order_to_its_deletion(database):
    scene = Rollout().busy("a", 1, "3")
    for _ in range(2):
        store(database, plan_of(database, scene))
    (scale_up,) = all_of(database, ScaleUp)
    assert (scale_up.replacement_id, scale_up.delta, all_of(database, Deletion)) == (1, 1, [])

    scene.deliver("a-1")
    with database.write() as tx:
        row = tx.session.get_one(ScaleUp, scale_up.id)
        row.instances = ["test://a-1"]
        for state in (ScaleUpState.CALLING, ScaleUpState.PROVISIONING, ScaleUpState.FULFILLED):
            scale_ups.move(tx, row, state, "")
    store(database, plan_of(database, scene))
    with database.write() as tx:
        (deletion,) = deletions.open_rows(tx)
        assert (deletion.replacement_id, deletion.reason) == (1, "expired")
        for state in (State.DRAINED, State.DELETING, State.DELETED):
            deletions.move(tx, deletion, state, "")
    scene.scale_down("a-0")
    store(database, plan_of(database, scene))

    assert all_of(database, Replacement)[0].outcome == "1 of 1 node(s) replaced"
    moves = [each.to_state for each in all_of(database, ReplacementEvent) if each.from_state != each.to_state]
    assert moves == ["provisioning", "draining", "replaced"]


@pytest.mark.parametrize("meanwhile", ["pause", "backoff"])
def test_nothing_is_ordered_after_a_pause_or_backoff_that_came_while_planning(database, meanwhile):
    plan = plan_of(database, Rollout().busy("a", 1, "3"))
    with database.write() as tx:
        if meanwhile == "pause":
            actions.pause(tx, BY, scale_up_too=False)
        else:
            scale_ups.back_off(tx, "a", Settings())
    store(database, plan)
    assert (all_of(database, Replacement), all_of(database, ScaleUp)) == ([], [])


def test_a_node_that_was_cancelled_while_planning_is_not_drained(database):
    scene = Rollout(haven()).busy("a", 1, "3")
    store(database, plan_of(database, scene))
    plan = plan_of(database, scene)
    assert scene.started == ["a-0"]
    with database.write() as tx:
        replacements.cancel_all(tx, "cancelled", BY.actor)
    store(database, plan)
    assert all_of(database, Deletion) == []


def test_an_order_that_was_not_sent_ends_with_its_replacement(database):
    scene = Rollout().busy("a", 1, "3")
    store(database, plan_of(database, scene))
    scene.scale_down("a-0")
    store(database, plan_of(database, scene))
    assert all_of(database, Replacement)[0].state is ReplacementState.ABORTED
    assert (all_of(database, ScaleUp)[0].state, all_of(database, NodeBackoff)) == (ScaleUpState.ABORTED, [])


def test_the_time_that_one_drain_took_is_not_held_against_the_next(database):
    scene = Rollout(haven(), max_drain_parallelism=1).busy("a", 2, "1")
    for _ in range(2):
        store(database, plan_of(database, scene))
    with database.write() as tx:
        assert replacements.open_replacements(tx)[0].deadline is not None
        (deletion,) = deletions.open_rows(tx)
        for state in (State.DRAINED, State.DELETING, State.DELETED):
            deletions.move(tx, deletion, state, "")
    with database.read() as tx:
        (replacement,) = replacements.open_replacements(tx)
    assert (replacement.old_nodes, replacement.deadline) == ({"a-1"}, None)
