"""The default budget: what a workload can afford, and how that paces a plan."""

import pytest

from ebbtide.planner.inputs import InFlight, OpenEviction
from ebbtide.planner.reasons import Code
from ebbtide.planner.workloads import Workloads
from ebbtide.settings import Settings
from tests.planner.manifests import (
    DAY,
    NOW,
    TERMINATING,
    ago,
    annotated,
    deployment,
    haven,
    live,
    manifest,
    node,
    pdb,
    pod,
    preview,
    replica_set,
    snapshot_of,
)

WEB = "ReplicaSet shop/web"


def web(ready, unready=0, replicas=None, on="n"):
    """The unready pods are the last, and new."""
    pods = [pod(f"web-{number}", on, "100m", ready=number < ready) for number in range(ready + unready)]
    for new in pods[ready:]:
        new["metadata"]["creationTimestamp"] = ago(1)
    return [*pods, replica_set("web", ready + unready if replicas is None else replicas)]


def evicted(uid="gone", *, of=4, age=60, unready=(), **fields):
    return OpenEviction(WEB, uid, uid, NOW - age, of, frozenset(unready), **fields)


def workloads(items, *evictions, **settings):
    return Workloads(snapshot_of(items), evictions, Settings(**settings), NOW)


def allowed(items, *evictions, name=WEB, **settings):
    return workloads(items, *evictions, **settings).assess(name).allowed(by_default_budget=True)


@pytest.mark.parametrize(
    ("replicas", "flag", "expected"),
    [
        (1, "25%", 1),
        (2, "25%", 1),
        (7, "25%", 1),
        (8, "25%", 2),
        (11, "25%", 2),
        (8, "3", 3),
        (3, "5", 2),
        (4, "99%", 3),
    ],
)
def test_the_budget_is_rounded_down_is_at_least_one_and_leaves_a_ready_pod(replicas, flag, expected):
    assert allowed(web(replicas), default_max_unavailable=flag) == expected


def test_a_statefulset_loses_one_member_at_a_time():
    members = [pod(f"db-{number}", "n", owner="StatefulSet") for number in range(12)]
    assert allowed(members, name="StatefulSet shop/db", default_max_unavailable="50%") == 1


def test_a_deployments_replica_sets_share_one_budget():
    items = deployment("web", *"nnnn")[:2] + deployment("web", *"nnnnnnnn", digest="v2")[1:]
    items[2]["spec"]["replicas"] = 4
    for old in items[-4:]:
        old["metadata"] |= {key: deployment("web", "n")[2]["metadata"][key] for key in ("labels", "ownerReferences")}
    assert allowed(items, name="Deployment shop/web") == 2


@pytest.mark.parametrize(
    ("items", "eviction", "expected"),
    [
        pytest.param(web(4), evicted("web-0", age=0), 0, id="the cache still shows the evicted pod"),
        pytest.param(web(3, replicas=4), evicted(), 0, id="no replacement pod yet"),
        pytest.param(web(3, 1), evicted(), 0, id="it is starting"),
        pytest.param(web(3, 1), evicted(age=30 * DAY), 0, id="it never turns Ready"),
        pytest.param(web(4), evicted(), 1, id="it is Ready"),
        pytest.param(web(3, 1), evicted(unready=["web-3"]), 1, id="another was unready before"),
        pytest.param([*web(3, replicas=4), pod("web-9", "n", ready=False)], evicted(), 1, id="an old pod fails since"),
        pytest.param(web(3), evicted(), 1, id="the workload was scaled down"),
        pytest.param(web(3), evicted(age=1), 0, id="the controller may not have acted yet"),
    ],
)
def test_an_eviction_counts_until_its_replacement_pod_is_ready(items, eviction, expected):
    assert allowed(items, eviction) == expected
    assert workloads(items, eviction).replaced() == [eviction.id] * expected


def test_a_stuck_rollouts_extra_pods_do_not_stand_in_for_a_missing_one():
    old, new = deployment("web", *"nnn")[1:-1], deployment("web", *"nn", digest="v2", ready=False)[1:]
    for item in new:
        item["metadata"] |= {"uid": f"new-{item['metadata']['name']}"}
    for each in (old[0], new[0]):
        each["metadata"]["annotations"] = {"deployment.kubernetes.io/desired-replicas": "4"}
    eviction = OpenEviction("Deployment shop/web", "web-2", "web-2", NOW - 60, 5)
    assert allowed(old + new, eviction, name=eviction.workload) == 0


def statefulset(members, replicas=None, **spec):
    """A member is R if Ready, U if not, and - if it is missing. db-N is on the node nN."""
    pods = [pod(f"db-{n}", f"n{n}", owner="StatefulSet", ready=c == "R") for n, c in enumerate(members) if c != "-"]
    spec = {"replicas": len(members) if replicas is None else replicas, **spec}
    return [*pods, manifest("StatefulSet", "db", {"namespace": "shop"}, spec=spec)]


@pytest.mark.parametrize(
    ("items", "evicted_name", "pod_count", "expected"),
    [
        pytest.param(statefulset("-RR"), "db-0", 2, 0, id="another member has come back"),
        pytest.param(statefulset("-RRR", 3), "db-0", 4, 0, id="scaled down, and the last member is still there"),
        pytest.param(statefulset("-RRR"), "db-0", 3, 0, id="scaled up"),
        pytest.param(statefulset("URR"), "db-0", 3, 0, id="starting"),
        pytest.param(statefulset("RRU"), "db-0", 3, 1, id="Ready, and another has failed since"),
        pytest.param(statefulset("RRR"), "db-3", 4, 1, id="its ordinal was scaled away"),
        pytest.param(statefulset("-RR-", 3, ordinals={"start": 1}), "db-3", 3, 0, id="ordinals from 1"),
    ],
)
def test_a_statefulsets_eviction_counts_until_the_pod_of_that_name_is_ready(items, evicted_name, pod_count, expected):
    eviction = OpenEviction("StatefulSet shop/db", "old", evicted_name, NOW - 60, pod_count)
    assert allowed(items, eviction, name=eviction.workload) == expected
    assert workloads(items, eviction).replaced() == [eviction.id] * expected


@pytest.mark.parametrize(("policy", "codes"), [("OrderedReady", [Code.PREDECESSOR_NOT_READY]), ("Parallel", [])])
def test_a_member_that_its_statefulset_would_not_replace_stays(policy, codes):
    items = [haven(), node("n0"), node("n1"), node("n2"), *statefulset("RUR", podManagementPolicy=policy)]
    outcome = preview(items)
    assert [outcome.codes(name) for name in ("n0", "n1", "n2")] == [[], [], codes]


@pytest.mark.parametrize(
    ("others", "evictions"),
    [
        ([pod("db-0", "haven", owner="Cluster", meta=TERMINATING)], []),
        ([], [OpenEviction("Cluster shop/db", "old", "db-0", NOW - 30 * DAY, 2)]),
    ],
)
def test_an_unknown_controller_keeps_its_last_ready_replica(others, evictions):
    last = pod("db-1", "a", owner="Cluster", meta=annotated("safe-to-evict", "true"))
    assert live([haven(), node("a"), last]).started == {"a"}
    assert not live([haven(), node("a"), last, *others], in_flight=InFlight(open_evictions=evictions)).started


def test_a_terminating_pod_is_not_counted_as_ready():
    assert allowed([*web(1, replicas=2), pod("web-9", "n", meta=TERMINATING)]) == 0


def test_an_eviction_that_was_never_sent_stops_counting():
    assert workloads(web(4), evicted("web-0", is_abandoned=True, id=7)).replaced() == [7]


def spread_out(count):
    nodes = [node(f"n{number}") for number in range(count)]
    return [haven(cpu="64"), *nodes, *(pod(f"web-{n}", f"n{n}") for n in range(count)), replica_set("web", count)]


def test_it_sets_the_pace_and_not_the_size_of_a_plan():
    assert len(preview(spread_out(8)).unneeded) == 8
    outcome = live(spread_out(8))
    assert len(outcome.unneeded) == 8
    assert 2 <= len(outcome.started) < 8
    assert {code for name in outcome.waiting for code in outcome.codes(name)} == {Code.WAITING_FOR_REPLICAS}
    assert len(live(spread_out(8), default_max_unavailable="100%").started) == 8


def test_an_unready_pod_pins_nothing_but_the_last_ready_one_stays():
    items = [haven(), node("a"), node("b"), pod("web-0", "a"), pod("web-1", "b", ready=False), replica_set("web", 2)]
    outcome = live(items)
    assert (outcome.started, outcome.codes("a")) == ({"b"}, [Code.LAST_READY])
    assert live([*items, pdb("loose", "web", 1, healthy=1, expected=2)]).codes("a") == [Code.LAST_READY]
    assert live(items, default_max_unavailable="100%").started == {"a", "b"}


def test_a_replacement_pod_that_never_turns_ready_keeps_the_workloads_other_nodes():
    items = [haven(), node("a"), *web(3, on="a")[:-1], *web(3, 1, on="haven")[3:]]
    outcome = live(items, in_flight=InFlight(open_evictions=[evicted(age=901)]))
    assert (outcome.started, outcome.codes("a")) == (set(), [Code.REPLACEMENT_NOT_READY])
    assert live(items).started == {"a"}


def test_a_preview_names_the_workloads_that_would_have_no_ready_pod():
    items = [
        haven(),
        node("a"),
        *deployment("solo", "a"),
        *deployment("pair", "a", "a"),
        pod("job-0", "a", owner="Job"),
    ]

    def outages(**settings):
        impacts = preview(items, **settings).plan.impacts
        return {each.reason.subject: each.prevention for each in impacts if each.reason.code is Code.NO_READY_POD}

    assert outages().keys() == {"Deployment shop/solo", "Job shop/job"}
    assert "--surge-before-eviction" in outages()["Deployment shop/solo"]
    assert "--wait-for-jobs" in outages()["Job shop/job"]
    assert "--default-max-unavailable" in outages(default_max_unavailable="100%")["Deployment shop/pair"]
    assert outages(surge_before_eviction=True, wait_for_jobs=60.0) == {}
