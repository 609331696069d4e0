"""Which nodes can go."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ebbtide.planner.disruption import DisruptionReason
from ebbtide.planner.reasons import Code, advice
from ebbtide.planner.scale_down import unneeded
from ebbtide.providers.base import GroupOptions
from tests.planner.manifests import (
    CA,
    TERMINATING,
    ago,
    annotated,
    apart,
    asking,
    haven,
    live,
    mounting,
    near,
    node,
    pdb,
    pod,
    preview,
    replica_set,
    snapshot_of,
    spread,
    term,
)

SAFE, UNSAFE = annotated("safe-to-evict", "true"), annotated("safe-to-evict", "false")
SYSTEM, YOUNG = {"namespace": "kube-system"}, {"creationTimestamp": ago(60)}
SCRATCH = [{"name": "scratch", "emptyDir": {}}, {"name": "shm", "emptyDir": {"medium": "Memory"}}]
SPENT = pdb("guard", "web", 0)
GPU = "nvidia.com/gpu"


def web(**fields):
    return pod("web-1", "a", **fields)


@pytest.mark.parametrize(
    ("items", "options", "codes"),
    [
        ([web()], {}, []),
        ([web(owner=None)], {}, [Code.NOT_REPLICATED]),
        ([web(owner=None, meta=SAFE)], {}, []),
        ([web(owner=None, status={"phase": "Failed"})], {}, []),
        ([web(owner=None, priority=-11)], {}, []),
        ([web(owner=None, priority=-10)], {}, [Code.NOT_REPLICATED]),
        ([web(owner=None, meta={"annotations": {"kubernetes.io/config.mirror": ""}})], {}, []),
        ([web(owner=None, meta={"deletionTimestamp": ago(61)})], {}, []),
        ([web(owner="Rollout")], {}, [Code.NOT_REPLICATED]),
        ([web(owner="Rollout")], {"skip_nodes_with_custom_controller_pods": False}, []),
        ([web(owner="Rollout", meta=annotated("daemonset-pod", "true"))], {}, []),
        ([web(), replica_set("other", 1)], {}, [Code.CONTROLLER_NOT_FOUND]),
        ([web(owner="Job"), replica_set("other", 1)], {}, []),
        ([web(), replica_set("web", 1)], {"min_replica_count": 2}, [Code.TOO_FEW_REPLICAS]),
        ([web(meta=UNSAFE)], {}, [Code.NOT_SAFE_TO_EVICT]),
        ([web(), pod("web-2", "a", meta=UNSAFE), pod("web-3", "a")], {}, [Code.NOT_SAFE_TO_EVICT]),
        ([web(meta=annotated("safe-to-evict", "on-completion"))], {}, [Code.AWAITS_COMPLETION]),
        ([web(meta=SYSTEM), pod("web-2", "a", meta=SYSTEM | YOUNG)], {}, [Code.SYSTEM_POD]),
        ([web(meta=SYSTEM | YOUNG), pdb("guard", "web", 1, meta=SYSTEM)], {}, []),
        ([web(meta=SYSTEM | UNSAFE)], {}, [Code.NOT_SAFE_TO_EVICT]),
        ([web(volumes=SCRATCH)], {}, [Code.LOCAL_STORAGE]),
        ([web(volumes=SCRATCH, meta=annotated("safe-to-evict-local-volumes", "logs,scratch"))], {}, []),
        ([web(volumes=SCRATCH)], {"skip_nodes_with_local_storage": False}, []),
        ([web(), SPENT], {}, [Code.PDB]),
        ([web(meta=SAFE), SPENT], {}, [Code.PDB]),
        ([web(owner="DaemonSet"), SPENT], {}, []),
        ([web(meta=TERMINATING), SPENT], {}, []),
        ([web(status={"phase": "Pending"}), SPENT], {}, []),
        ([web(ready=False), SPENT], {}, []),
        ([web(ready=False), pdb("guard", "web", 0, healthy=3, desired=4)], {}, [Code.PDB]),
        ([web(ready=False), pdb("guard", "web", 0, desired=9, unhealthyPodEvictionPolicy="AlwaysAllow")], {}, []),
        ([web(), pdb("guard", "web", 0, selector=None)], {}, []),
        ([web(), pdb("guard", "web", 0, selector={})], {}, [Code.PDB]),
        ([web(), pdb("guard", "web", 0, meta={"namespace": "other"})], {}, []),
        ([web(), pdb("guard", "web", 1, meta={"generation": 2})], {}, [Code.PDB]),
        ([web(), pdb("one", "web", 1), pdb("two", "web", 1)], {}, [Code.OVERLAPPING_PDBS]),
        ([web(), pod("web-2", "a"), pdb("guard", "web", 1)], {}, []),
        ([web(), pdb("guard", "db", 1, selector="db")], {}, [Code.UNREADABLE]),
        ([web(cpu="some", owner="DaemonSet")], {}, [Code.UNREADABLE]),
        ([web(resourceClaims=[{"name": "gpu"}])], {}, [Code.UNMODELLED]),
        ([web(volumes=mounting("absent"))], {}, [Code.UNMODELLED]),
        ([web(nodeSelector={"disk": "ssd"})], {}, [Code.NO_PLACE]),
        ([web(nodeSelector={"disk": "ssd"}, meta=TERMINATING)], {}, []),
        ([web(nodeSelector={"disk": "ssd"}, meta=TERMINATING, owner="StatefulSet")], {}, [Code.NO_PLACE]),
        ([web(), pod("filler-1", "haven", "4", priority=-100)], {}, []),
        ([web(preemptionPolicy="Never"), pod("filler-1", "haven", "4", priority=-100)], {}, [Code.NO_PLACE]),
        ([web(), pod("bad-1", "haven", "some")], {}, [Code.NO_PLACE]),
    ],
)
def test_what_a_pod_means_for_its_node(items, options, codes):
    outcome = preview([node("a"), haven(), *items], **options)
    assert outcome.codes("a") == codes
    assert outcome.unneeded == (set() if codes else {"a"})
    assert not codes or "/web-" in outcome.said("a")
    assert all(advice(code) for code in codes)


HARD_TAINT = [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]
STARTUP_TAINT = [{"key": f"startup-taint.{CA}/cni", "effect": "PreferNoSchedule"}]


@pytest.mark.parametrize(
    ("fields", "options", "codes"),
    [
        ({"unschedulable": True}, {}, []),
        ({"ready": False}, {}, []),
        ({"ready": False}, {"scale_down_unready_enabled": False}, [Code.UNREADY_KEPT]),
        ({"ready": False, "meta": YOUNG}, {}, [Code.STARTING]),
        ({"taints": STARTUP_TAINT, "meta": YOUNG}, {}, [Code.STARTING]),
        ({"labels": {"cloud.google.com/gke-accelerator": "t4"}, "meta": YOUNG}, {}, [Code.STARTING]),
        ({"taints": HARD_TAINT}, {}, [Code.BEING_DELETED]),
        ({"meta": TERMINATING}, {}, [Code.BEING_DELETED]),
        ({"meta": annotated("scale-down-disabled", "true")}, {}, [Code.OPTED_OUT]),
        ({"offers": {"memory": "much"}}, {}, [Code.UNREADABLE]),
        ({"group": ""}, {}, [Code.NO_GROUP]),
        ({}, {"scale_down_enabled": False}, [Code.SCALE_DOWN_OFF]),
        ({}, {"group": {"min_size": 1}}, [Code.GROUP_MINIMUM]),
        ({}, {"group": {"min_size": 1, "target_size": 2}}, [Code.GROUP_MINIMUM]),
        ({}, {"group": {"min_size": 1, "hold": "it is paused"}}, [Code.GROUP_HELD]),
        ({}, {"group": {"unreadable": "timed out"}}, [Code.UNREADABLE]),
        ({}, {"group": {"options": GroupOptions(zero_or_max=True)}}, [Code.ATOMIC_GROUP]),
        ({}, {"cores_total": (4, 99)}, []),
        ({}, {"cores_total": (5, 99)}, [Code.CLUSTER_MINIMUM]),
        ({}, {"memory_total": (17, 99)}, [Code.CLUSTER_MINIMUM]),
    ],
)
def test_what_keeps_an_empty_node(fields, options, codes):
    outcome = preview([node("a", **fields), haven()], **options)
    assert (outcome.codes("a"), "a" in outcome.unneeded) == (codes, not codes)


@pytest.mark.parametrize("fields", [{"taints": HARD_TAINT}, {"taints": STARTUP_TAINT}, {"meta": TERMINATING}])
def test_a_node_out_of_service_is_no_destination(fields):
    assert preview([node("a"), haven(**fields), web(tolerations=[{"operator": "Exists"}])]).codes("a") == [
        Code.NO_PLACE
    ]


AGENT = pod("agent-1", "a", "2", owner="DaemonSet")


@pytest.mark.parametrize(
    ("items", "options", "utilization", "goes"),
    [
        ([node("a"), web(cpu="2")], {}, 0.5, True),
        ([node("a"), web(containers=[asking(cpu="1", memory="12Gi")])], {}, 0.75, False),
        ([node("a"), web(), AGENT], {}, 0.625, False),
        ([node("a"), web(), AGENT], {"ignore_daemonsets_utilization": True}, 0.25, True),
        ([node("a"), web(), AGENT], {"group": {"options": GroupOptions(0.7)}}, 0.625, True),
        ([node("a"), web(cpu="4", priority=-20)], {}, 0.0, True),
        ([node("a", offers={GPU: "4"}), web(cpu="4")], {}, 0.0, True),
        (
            [node("a", offers={GPU: "4"}), web(containers=[asking(**{GPU: "1"})])],
            {"scale_down_gpu_utilization_threshold": 0.2},
            0.25,
            False,
        ),
    ],
)
def test_utilization(items, options, utilization, goes):
    verdict = preview([*items, haven(offers={GPU: "4"})], **options).verdicts["a"]
    assert (verdict.utilization, verdict.unneeded) == (utilization, goes)


@pytest.mark.parametrize(("unready", "ready", "healthy"), [(3, 1, True), (4, 5, True), (4, 4, False)])
def test_too_many_unready_nodes_stop_scale_down_and_clear_unneeded_time(unready, ready, healthy):
    outcome = live([node(f"n{i}", ready=i >= unready) for i in range(unready + ready)])
    assert outcome.plan.cluster_health.healthy is healthy
    assert len(outcome.memory.unneeded_since) == (unready + ready) * healthy


def test_a_preview_gives_every_reason_and_the_moves_that_would_work():
    outcome = preview([node("a"), haven(cpu="1"), pod("big-1", "a", "3"), web(), SPENT], group={"min_size": 1})
    assert outcome.codes("a") == [Code.PDB, Code.NO_PLACE, Code.GROUP_MINIMUM, Code.UTILIZED]
    assert "shop/big-1 fits on no other node: not enough cpu (1 node)" in outcome.said("a")
    assert outcome.moves("a") == {"web-1": "haven"}


def test_the_nodes_with_the_lowest_disruption_cost_go_and_their_pods_gather_on_the_rest():
    pods = [pod(f"web-{home}{i}", home) for home, count in (("a", 1), ("b", 4), ("c", 2)) for i in range(count)]
    outcome = preview([*map(node, "abcd"), *pods])
    assert {name: outcome.verdicts[name].disruption for name in outcome.unneeded} == {
        "a": DisruptionReason.UNDERUTILIZED,
        "c": DisruptionReason.UNDERUTILIZED,
        "d": DisruptionReason.EMPTY,
    }
    assert Code.RECEIVES_PODS in outcome.codes("b")


def test_a_node_that_was_given_pods_still_goes_when_another_turns_out_to_stay():
    tied = pod("tied-1", "b", "600m", nodeSelector={"disk": "ssd"})
    outcome = preview([node("a"), node("b", labels={"disk": "ssd"}), node("c"), web(), tied, pod("db-1", "c", "1")])
    assert outcome.unneeded == {"a", "c"}
    assert outcome.moves("a") | outcome.moves("c") == {"web-1": "b", "db-1": "b"}


def test_a_gpu_node_is_not_kept_for_pods_that_need_no_gpu():
    assert preview([node("a"), node("gpu", offers={GPU: "1"}), web(), pod("db-1", "gpu", "2")]).unneeded == {"gpu"}


def test_a_pod_follows_the_one_that_it_must_be_near():
    follower = pod("web-1", "a", "1", affinity=near(term("cache")))
    assert preview([node("a"), haven(), follower, pod("cache-1", "a")]).moves("a") == {
        "web-1": "haven",
        "cache-1": "haven",
    }


def test_a_pdb_is_spent_for_good_by_pods_that_nothing_replaces():
    pods = [pod(f"web-{home}", home, owner=None, meta=SAFE) for home in "ab"]
    outcome = preview([node("a"), node("b"), haven(), *pods, pdb("guard", "web", 1)])
    assert (outcome.unneeded, outcome.codes("b")) == ({"a"}, [Code.PDB])


def test_a_simulation_that_is_out_of_time_still_removes_empty_nodes():
    outcome = live([node("a"), node("b"), haven(), web()], scale_down_simulation_timeout=-1)
    assert (outcome.unneeded, outcome.codes("a")) == ({"b"}, [Code.OUT_OF_TIME])


APPS = {
    "plain": {},
    "lone": {"affinity": apart(term("lone"))},
    "even": {"topologySpreadConstraints": [spread("even", maxSkew=2)]},
    "fussy": {"nodeSelector": {"group": "g1"}},
    "bare": {"owner": None},
}
PODS = st.lists(
    st.tuples(st.sampled_from(list(APPS)), st.integers(0, 5), st.sampled_from([200, 700, 1900])), max_size=14
)


@pytest.mark.parametrize("many_pods", [0, unneeded.MANY_PODS])
@settings(derandomize=True, deadline=None, max_examples=80)
@given(pods=PODS, dice=st.randoms(use_true_random=False))
def test_any_plan_moves_each_pod_once_to_a_node_that_stays_and_can_take_it(many_pods, pods, dice):
    items = [node(f"n{i}", group=f"g{i % 2}") for i in range(6)]
    items += [pod(f"{app}-{i}", f"n{home}", f"{cpu}m", **APPS[app]) for i, (app, home, cpu) in enumerate(pods)]
    snapshot = snapshot_of(items)
    untouched = repr(snapshot)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(unneeded, "MANY_PODS", many_pods)
        outcome = preview(snapshot, scale_down_utilization_threshold=1.0)
        shuffled = preview(dice.sample(items, len(items)), scale_down_utilization_threshold=1.0)
    assert repr(snapshot) == untouched
    assert outcome.plan == shuffled.plan
    moves = [(p.name, to) for name in outcome.unneeded for p, to in outcome.verdicts[name].moves]
    assert sorted(name for name, _ in moves) == sorted(p.name for p in snapshot.pods if p.node_name in outcome.unneeded)
    for name, to in moves:
        there = [p for p in snapshot.pods if dict(moves).get(p.name, p.node_name) == to]
        assert to not in outcome.unneeded
        assert sum(p.shape.requests["cpu"] for p in there) <= 4000
        assert not name.startswith("bare")
        assert not name.startswith("fussy") or outcome.verdicts[to].group == "g1"
        assert not name.startswith("lone") or sum(p.name.startswith("lone") for p in there) == 1
    assert all(verdict.unneeded != bool(verdict.reasons) for verdict in outcome.plan.verdicts)
    occupied = {p.node_name for p in snapshot.pods} | {to for _, to in moves}
    assert outcome.unneeded >= outcome.verdicts.keys() - occupied


@settings(derandomize=True, deadline=None, max_examples=80)
@given(homes=st.lists(st.integers(0, 5), max_size=14), cpu=st.sampled_from([200, 700, 1300]))
def test_equal_pods_end_on_the_fewest_nodes_that_hold_them(homes, cpu):
    # No node starts out full or overfull, so each is a candidate.
    homes = [home for i, home in enumerate(homes) if (homes[:i].count(home) + 1) * cpu < 4000]
    items = [node(f"n{i}") for i in range(6)] + [pod(f"web-{i}", f"n{home}", f"{cpu}m") for i, home in enumerate(homes)]

    outcome = preview(items, scale_down_utilization_threshold=1.0)

    assert 6 - len(outcome.unneeded) == math.ceil(len(homes) / (4000 // cpu))
