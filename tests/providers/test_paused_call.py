"""A pause that arrives at a delete call."""

from models import actions
from models.states import EvictionReason
from models.tables import Deletion
from tests.support import rows


def test_a_pause_between_marking_a_machine_and_lowering_the_replicas_is_no_failure(steps_for, capi):
    steps = steps_for(capi, capi.add_group("apple", 2))
    steps.plan_deletion(capi.alive("apple")[0])

    def pause_before_lowering(path):
        if path.endswith("/scale"):
            with steps.database.write() as tx:
                actions.pause(tx, actions.Signature("ada"), scale_up_too=False)

    capi.before_write = pause_before_lowering
    steps.run(90, every=10)

    assert [(row.state, row.calls, row.outcome) for row in steps.all(Deletion)] == [
        ("aborted", 1, "ebbtide was paused")
    ]
    assert (steps.errors(), capi.size("apple"), capi.marked("apple")) == ([], 2, [])


def test_a_call_that_waited_out_a_pause_has_its_whole_time_before_it_is_stuck(steps_for, capi):
    steps = steps_for(capi, capi.add_group("apple", 2))
    steps.plan_deletion(capi.alive("apple")[0])
    with steps.database.write() as tx:
        # Having lost a pod, the node waits for the pause to end.
        rows.eviction(tx, "shop/web-0", "apple-0", EvictionReason.DRAIN).deletion_id = 1

    def pause_once(_):
        capi.before_write = lambda _: None
        with steps.database.write() as tx:
            actions.pause(tx, actions.Signature("ada"), scale_up_too=False)

    capi.before_write = pause_once
    steps.run(600, every=60)
    with steps.database.write() as tx:
        actions.resume(tx, actions.Signature("ada"))
    steps.run(5)

    [row] = steps.all(Deletion)
    assert row.phase == "accepted"
    assert round(row.deadline_at - row.pause_ended_at) == steps.own_settings.max_node_deletion_time
