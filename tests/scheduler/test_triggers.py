"""When a loop is due between beat's ticks, on a clock that the test moves."""

from types import SimpleNamespace

import pytest

from ebbtide.cluster.devices import Allocation, ResourceClaim, ResourceSlice
from scheduler import triggers
from scheduler.triggers import Triggers, offers_devices

TICK = 1 / 64


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(triggers, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


@pytest.fixture
def idle(clock):
    return Triggers(lambda: True)


def due_after(subject, clock, meanwhile=lambda: None):
    """The seconds until a loop is due, or None if none is within a minute."""
    for ticks in range(int(60 / TICK)):
        if subject.is_due():
            return pytest.approx(ticks * TICK, abs=TICK)
        clock.now += TICK
        meanwhile()
    return None


def run_loop(subject, seconds=0.0):
    subject.loop_began()
    subject.loop_ended(seconds)


TRIGGERS = {
    "wanted": lambda subject: subject.want("a slot is free"),
    "timer": lambda subject: subject.set_timer(0),
    "pod": lambda subject: subject.saw_unschedulable_pod(),
}


@pytest.mark.parametrize(("keep_landing", "gap"), [(False, 0.5), (True, 3)])
def test_the_loop_leaves_the_workers_time_only_while_awaited_pods_keep_landing(idle, clock, keep_landing, gap):
    run_loop(idle, 1)
    idle.saw_awaited_pod_land()

    assert due_after(idle, clock, idle.saw_awaited_pod_land if keep_landing else lambda: None) == gap


def test_any_number_of_triggers_merge_into_one_loop(idle, clock):
    assert due_after(idle, clock) is None
    for trigger in 2 * list(TRIGGERS.values()):
        trigger(idle)
    assert idle.is_due()

    run_loop(idle)

    assert due_after(idle, clock) is None


@pytest.mark.parametrize("trigger", TRIGGERS)
def test_a_trigger_during_a_loop_is_kept_until_that_loop_has_ended(idle, clock, trigger):
    idle.loop_began()
    TRIGGERS[trigger](idle)
    assert due_after(idle, clock) is None

    idle.loop_ended(0.0)

    assert due_after(idle, clock) == 0.2


@pytest.mark.parametrize(
    ("trigger", "run_seconds", "gap"),
    [("wanted", 1, 3), ("timer", 1, 1), ("pod", 1, 0.5), ("wanted", 0.01, 0.2), ("wanted", 30, 5), ("pod", 30, 5)],
)
def test_the_gap_after_a_loop_grows_with_its_time_and_is_shortest_for_pods(idle, clock, trigger, run_seconds, gap):
    run_loop(idle, run_seconds)
    TRIGGERS[trigger](idle)
    assert due_after(idle, clock) == gap


def test_the_latest_timer_replaces_the_one_before(idle, clock):
    idle.set_timer(2)
    idle.set_timer(7)
    assert due_after(idle, clock) == 7


def test_pods_that_keep_coming_are_gathered_for_longer_each_time_until_they_pause(idle, clock):
    def burst():
        idle.saw_unschedulable_pod()
        return due_after(idle, clock, idle.saw_unschedulable_pod)

    for seconds in (1, 2, 4, 4):
        assert burst() == seconds
        run_loop(idle)

    idle.saw_unschedulable_pod()
    assert due_after(idle, clock) == 0.25
    run_loop(idle)
    assert burst() == 1


SLICE = ResourceSlice(name="s")
FREE, ALLOCATED = ResourceClaim(name="c"), ResourceClaim(name="c", allocation=Allocation())


@pytest.mark.parametrize(
    ("before", "after", "offers"),
    [
        (None, SLICE, True),
        (SLICE, ResourceSlice(name="s", generation=2), True),
        (SLICE, ResourceSlice(name="s"), False),
        (SLICE, None, False),
        (ALLOCATED, FREE, True),
        (ALLOCATED, None, True),
        (ALLOCATED, ALLOCATED, False),
        (FREE, ALLOCATED, False),
        (FREE, None, False),
        (None, FREE, False),
    ],
)
def test_only_a_new_slice_or_a_freed_resource_claim_offers_devices(before, after, offers):
    assert offers_devices(before, after) is offers
