"""Which slots a deletion holds, and which changes of that wake the loop."""

import pytest

from models.deletions import stage_of
from models.states import Phase, State
from models.tables import Deletion
from workers.scale_down.results import changes_the_plan


def stage(state, phase=None, needs_drain=True):
    return stage_of(Deletion(state=State(state), phase=phase, needs_drain=needs_drain))


@pytest.mark.parametrize(
    ("found", "slot", "drain_slot"),
    [
        (stage("planned"), True, True),
        (stage("draining"), True, True),
        (stage("draining", needs_drain=False), True, False),
        (stage("drained"), True, False),
        (stage("deleting"), True, False),
        (stage("deleting", Phase.ACCEPTED), False, False),
        (stage("stuck"), False, False),
        (stage("rolling_back"), False, False),
        *((stage(state), False, False) for state in ("deleted", "aborted", "failed", "vanished")),
    ],
)
def test_slots(found, slot, drain_slot):
    assert (found.holds_slot, found.holds_drain_slot) == (slot, drain_slot)


@pytest.mark.parametrize(
    ("before", "after", "wakes"),
    [
        (stage("planned"), stage("draining"), False),
        (stage("draining"), stage("drained"), True),
        (stage("draining", needs_drain=False), stage("drained"), False),
        (stage("drained"), stage("deleting"), False),
        (stage("deleting"), stage("deleting", Phase.ACCEPTED), True),
        (stage("deleting", Phase.ACCEPTED), stage("deleted"), False),
        (stage("drained"), stage("rolling_back"), True),
        (stage("rolling_back"), stage("rolling_back"), False),
        (stage("rolling_back"), stage("aborted"), True),
    ],
)
def test_the_loop_is_woken_by_a_freed_slot_or_a_node_back_in_service(before, after, wakes):
    assert changes_the_plan(before, after) is wakes
