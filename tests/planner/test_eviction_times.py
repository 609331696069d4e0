"""Disruption windows, the repeat delay and Karpenter's opt-out. NOW is a Friday, at 08:00 UTC."""

import pytest

from ebbtide.cluster import keys
from ebbtide.planner.disruption import DisruptionReason
from ebbtide.planner.inputs import EvictedPod, InFlight
from ebbtide.planner.reasons import Code
from tests.planner.manifests import NOW, ago, haven, live, manifest, node, pod, snapshot_of

OPEN, CLOSED = "7:00-9:00", "10:00-11:00"


def window(text):
    return {"annotations": {keys.DISRUPTION_WINDOW: text}} if text is not None else {}


@pytest.mark.parametrize(
    ("on_pod", "on_namespace", "on_node", "flag", "codes"),
    [
        (None, None, None, OPEN, []),
        (None, None, None, CLOSED, [Code.OUTSIDE_WINDOW]),
        (None, None, OPEN, CLOSED, []),
        (None, CLOSED, OPEN, OPEN, [Code.OUTSIDE_WINDOW]),
        (OPEN, CLOSED, CLOSED, CLOSED, []),
        (CLOSED, None, None, None, [Code.OUTSIDE_WINDOW]),
        ("nights", None, None, OPEN, [Code.INVALID_ANNOTATION]),
        (None, "", None, None, [Code.INVALID_ANNOTATION]),
        (None, None, "Fri", None, [Code.INVALID_ANNOTATION]),
    ],
)
def test_the_most_specific_window_counts(on_pod, on_namespace, on_node, flag, codes):
    items = [haven(), node("a", meta=window(on_node)), pod("web-0", "a", meta=window(on_pod))]
    outcome = live(
        [*items, manifest("Namespace", "shop", window(on_namespace))], disruption_window=(flag,) * bool(flag)
    )
    assert (outcome.codes("a"), "a" in outcome.started) == (codes, not codes)


def test_a_node_waits_for_all_its_pods_windows_and_says_until_when():
    items = [haven(), node("a"), pod("web-0", "a", meta=window("7:00-10:30")), pod("api-0", "a", meta=window(CLOSED))]
    (reason,) = live(items).verdicts["a"].reasons
    assert reason.until == NOW + 7200
    assert "2027-01-15T10:00:00Z" in reason.message
    assert live(items, now=NOW + 7200).started == {"a"}
    assert "never open together" in live([*items, pod("db-0", "a", meta=window(OPEN))]).said("a")


def test_empty_unready_and_requested_nodes_have_no_window():
    items = [haven(), node("empty"), pod("agent-0", "empty", owner="DaemonSet", meta=window(CLOSED))]
    items += [node("down", ready=False), pod("web-0", "down"), node("asked"), pod("api-0", "asked")]
    in_flight = InFlight(forced={"asked": DisruptionReason.REQUESTED})
    assert live(items, in_flight=in_flight, disruption_window=(CLOSED,)).started == {"empty", "down", "asked"}


def past(name, age, **options):
    (old,) = snapshot_of([pod(name, "gone", **options)]).pods
    return InFlight(past_evictions=[EvictedPod("old", name, "gone", old.shape, NOW - age)])


def born(age):
    return {"creationTimestamp": ago(age)}


def test_only_the_pod_that_replaced_an_evicted_one_is_left_alone():
    items = [haven(), *map(node, "abc"), pod("web-1", "a", meta=born(100)), pod("web-2", "b", meta=born(50))]
    items += [pod("web-3", "c")]
    given = {"in_flight": past("web-0", 100), "default_max_unavailable": "100%"}
    outcome = live(items, repeat_eviction_delay=600.0, **given)
    assert (outcome.started, outcome.codes("a")) == ({"b", "c"}, [Code.RECENTLY_EVICTED])
    assert outcome.verdicts["a"].reasons[0].until == NOW + 500
    assert live(items, repeat_eviction_delay=99.0, **given).started == live(items, **given).started == set("abc")


def test_a_statefulsets_replacement_pod_is_known_by_its_name():
    members = [pod(f"db-{on}", on, owner="StatefulSet", meta=born(age)) for on, age in (("a", 90), ("b", 60))]
    in_flight = past("db-b", 100, owner="StatefulSet")
    outcome = live([haven(), node("a"), node("b"), *members], in_flight=in_flight, repeat_eviction_delay=600.0)
    assert (outcome.started, outcome.codes("b")) == ({"a"}, [Code.RECENTLY_EVICTED])


@pytest.mark.parametrize(
    ("value", "started", "codes"),
    [
        ("true", 3600, [Code.DO_NOT_DISRUPT]),
        ("false", 3600, []),
        ("1h1s", 3600, [Code.DO_NOT_DISRUPT]),
        ("1h", 3600, []),
        ("1h", None, [Code.DO_NOT_DISRUPT]),
        ("always", 3600, [Code.INVALID_ANNOTATION]),
    ],
)
def test_karpenters_opt_out_on_a_pod(value, started, codes):
    status = {"startTime": ago(started)} if started else {}
    held = pod("web-0", "a", meta={"annotations": {keys.DO_NOT_DISRUPT: value}}, status=status)
    assert live([haven(), node("a"), held]).codes("a") == codes


def test_karpenters_opt_out_keeps_even_an_empty_node():
    assert live([node("a", meta={"annotations": {keys.DO_NOT_DISRUPT: "true"}})]).codes("a") == [Code.DO_NOT_DISRUPT]
