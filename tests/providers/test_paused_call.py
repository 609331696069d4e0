"""A pause that arrives between the requests of one delete call."""

from models import actions
from models.tables import Deletion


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
