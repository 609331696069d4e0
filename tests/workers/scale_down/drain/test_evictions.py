"""Which pods of a drain go first."""

import pytest

from ebbtide.settings import Settings
from tests.planner.manifests import pod, snapshot_of
from workers.scale_down.drain import timeouts
from workers.scale_down.drain.evictions import split_deferred

TIERS = Settings(drain_priority_config=((-10, 5), (0, 20), (1000, 60)))


def with_priorities(*priorities):
    specs = [{} if priority is None else {"priority": priority} for priority in priorities]
    return snapshot_of([pod(f"app{i}-1", "a", **spec) for i, spec in enumerate(specs)]).pods


@pytest.mark.parametrize(
    ("priorities", "first"),
    [
        ((0, 999, 1000), [0, 999]),
        ((-50, -5, 0), [-50, -5]),
        ((None, -5, 0), [None, -5]),
        ((None, 1000), [None]),
    ],
)
def test_the_lowest_tier_never_leaves_out_a_pod_that_is_evicted_sooner(priorities, first):
    assert [each.shape.priority for each in timeouts.lowest_tier(with_priorities(*priorities), TIERS)] == first


def test_a_pod_with_no_priority_has_the_grace_of_priority_zero():
    assert [timeouts.grace_seconds(each, TIERS) for each in with_priorities(None, -5)] == [20, 5]


@pytest.mark.parametrize(("waited", "due"), [(0, [1]), (749, [1]), (750, [1, 2, 3])])
def test_a_deferred_eviction_defers_those_of_higher_priority_until_the_drain_has_waited_long_enough(waited, due):
    pods = with_priorities(1, 2, 3)
    sent, waiting = split_deferred(pods, {pods[1].uid}, waited, Settings())
    assert ([each.shape.priority for each in sent], sent + waiting) == (due, pods)
