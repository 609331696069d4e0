import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ebbtide.cluster import keys
from ebbtide.descheduler.policy_file import parse_policy
from ebbtide.planner.inputs import EvictedPod
from tests.planner.manifests import (
    NOW,
    TERMINATING,
    ago,
    annotated,
    apart,
    asking,
    manifest,
    mounting,
    node,
    pdb,
    pod,
    pvc,
    replica_set,
    term,
    volume,
)
from tests.planner.scene import Scene

EVICT = {"annotations": {"descheduler.alpha.kubernetes.io/evict": ""}}
RELUCTANT = {"annotations": {"descheduler.alpha.kubernetes.io/prefer-no-eviction": ""}}
INTERVAL = 300


def policy(evictor=None, top=None, **arguments):
    arguments = {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 60}} | arguments
    config = [{"name": "LowNodeUtilization", "args": arguments}, {"name": "DefaultEvictor", "args": evictor}]
    profile = {"name": "spread", "pluginConfig": config, "plugins": {"balance": {"enabled": ["LowNodeUtilization"]}}}
    return parse_policy(
        {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "profiles": [profile]} | (top or {})
    )


def cluster(*items, nodes=2, min_size=None, **settings):
    """Four-core nodes a-0, a-1 and so on, which scale-down can't take unless `min_size` is given."""
    return Scene(*items, **settings).group("a", nodes, full=False, min_size=nodes if min_size is None else min_size)


def hot(app="web", count=8, on="a-0", cpu="450m", **options):
    return [pod(f"{app}-{on[-1]}{number}", on, cpu, **options) for number in range(count)]


def fixed(on, cpu):
    return pod(f"fixed-{on[-1]}", on, cpu, owner="")


def rebalanced(scene, rules=None, after=1.0, **in_flight):
    return [each.pod.name for each in scene.plan(after, rebalancing=rules or policy(), **in_flight).rebalance_evictions]


def evictions(scene):
    return [
        EvictedPod(s.pod.uid, s.pod.name, s.pod.node_name, s.pod.shape, scene.now, True)
        for s in scene.last.rebalance_evictions
    ]


def test_a_node_gives_up_just_enough_and_says_why():
    scene = cluster(*hot())

    assert len(rebalanced(scene, policy(top={"gracePeriodSeconds": 7}))) == 3
    first = scene.last.rebalance_evictions[0]
    assert (first.to, first.grace_seconds) == ("a-1", 7)
    assert first.why == "a-0 had 90% of its cpu requested, above the target of 60% (spread)"


def test_pods_leave_by_priority_then_class_and_reluctant_ones_last():
    exact = {"cpu": "100m", "memory": "1Mi"}
    guaranteed = [{"name": "app", "resources": {"requests": exact, "limits": exact}}]
    pods = [
        pod("top-1", "a-0", "100m", priority=9),
        pod("b-1", "a-0", containers=guaranteed, priority=1),
        pod("c-1", "a-0", "100m", priority=1, meta=RELUCTANT),
        pod("d-1", "a-0", "100m", priority=1),
        pod("e-1", "a-0", containers=[asking()], priority=1),
        pod("f-1", "a-0", "100m", priority=-5),
        pod("g-1", "a-0", "100m"),
    ]
    by_count = policy(thresholds={"pods": 0, "cpu": 0}, targetThresholds={"pods": 6.5, "cpu": 60})
    scene = cluster(*pods, *hot("fixed", 8, cpu="0", owner=""))

    assert rebalanced(scene, by_count) == ["g-1", "f-1", "e-1", "d-1", "c-1", "b-1", "top-1"]


def test_a_pod_that_relieves_nothing_stays():
    idle = pod("idle-1", "a-0", containers=[asking(memory="1Gi")], priority=0)

    assert rebalanced(cluster(idle, fixed("a-0", "2"), pod("web-1", "a-0", "1", priority=5))) == ["web-1"]


@pytest.mark.parametrize(
    ("items", "rules", "count"),
    [
        ([fixed("a-1", "800m")], {}, 3),
        ([fixed("a-1", "801m")], {}, 0),
        ([], {"targetThresholds": {"cpu": 90}}, 0),
        ([], {"targetThresholds": {"cpu": 25}}, 2),
        ([], {"numberOfNodes": 1}, 0),
        ([], {"useDeviationThresholds": True, "targetThresholds": {"cpu": 30}}, 2),
        ([], {"thresholds": {"cpu": 20, "nvidia.com/gpu": 0}, "targetThresholds": {"cpu": 60, "nvidia.com/gpu": 9}}, 3),
        ([], {"evictionLimits": {"node": 2}}, 2),
        ([], {"evictableNamespaces": {"exclude": ["shop"]}}, 0),
        ([], {"top": {"maxNoOfPodsToEvictPerNode": 1}}, 1),
        ([], {"top": {"maxNoOfPodsToEvictPerNamespace": 2}}, 2),
        ([], {"top": {"maxNoOfPodsToEvictTotal": 0}}, 0),
        ([], {"top": {"nodeSelector": "kubernetes.io/hostname!=a-1"}}, 0),
        ([], {"top": {"nodeSelector": "group=b"}}, 0),
        ([], {"evictor": {"nodeFit": True, "nodeSelector": "group=b"}}, 0),
        ([pdb("web", "web", 2, healthy=8, expected=8)], {}, 2),
        ([pdb("one", "web", 5), pdb("two", "web", 5)], {}, 0),
        ([pod("spare-1", "a-1", containers=[asking(memory="16Gi")], priority=-99)], {}, 0),
    ],
)
def test_thresholds_limits_and_pdbs_bound_a_round(items, rules, count):
    pods = hot(containers=[asking(cpu="450m", memory="1Mi")])

    assert len(rebalanced(cluster(*pods, *items), policy(**rules))) == count


SCRATCH = {"volumes": [{"name": "tmp", "emptyDir": {"medium": "Memory"}}]}
DATA = {"volumes": mounting("data")}
CLASS = manifest("PriorityClass", "gold", value=100)


def protecting(name):
    config = {"PodsWithPVC": {"protectedStorageClasses": [{"name": name}]}}
    return {"podProtections": {"extraEnabled": ["PodsWithPVC"], "config": config}}


@pytest.mark.parametrize(
    ("options", "evictor", "evicted"),
    [
        ({}, {}, True),
        ({"owner": ""}, {"evictFailedBarePods": True}, False),
        ({"owner": "", "meta": EVICT}, {}, True),
        ({"owner": "DaemonSet"}, {"evictDaemonSetPods": True}, False),
        ({"meta": {"annotations": {keys.MIRROR_POD: "x", **EVICT["annotations"]}}}, {}, False),
        ({"meta": {"annotations": {"kubernetes.io/config.source": "file"}}}, {}, False),
        ({"meta": TERMINATING}, {}, False),
        (
            {"meta": {"annotations": annotated("safe-to-evict", "false")["annotations"] | EVICT["annotations"]}},
            {},
            False,
        ),
        ({"meta": annotated("safe-to-evict", "on-completion")}, {}, False),
        (SCRATCH, {}, False),
        (SCRATCH, {"evictLocalStoragePods": True}, True),
        (SCRATCH | {"meta": EVICT}, {}, True),
        ({"priority": 2_000_000_000}, {}, False),
        ({"priority": 2_000_000_000}, {"evictSystemCriticalPods": True, "priorityThreshold": {"value": 1}}, True),
        ({"priority": 99}, {"priorityThreshold": {"name": "gold"}}, True),
        ({"priority": 100}, {"priorityThreshold": {"name": "gold"}}, False),
        ({"priority": 0}, {"priorityThreshold": {"value": 0}}, False),
        (DATA, {}, True),
        (DATA, {"ignorePvcPods": True}, False),
        (DATA, protecting("fast"), False),
        (DATA, protecting("slow"), True),
        ({}, {"ignorePodsWithoutPDB": True}, False),
        ({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}, {}, False),
        ({}, {"labelSelector": {"matchLabels": {"app": "web"}}}, True),
        ({}, {"labelSelector": {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["web"]}]}}, False),
        ({}, {"namespaceLabelSelector": {"matchLabels": {"team": "retail"}}}, True),
        ({"meta": EVICT}, {"namespaceLabelSelector": {"matchLabels": {"team": "bank"}}}, False),
        ({}, {"minReplicas": 2}, False),
        ({"status": {"startTime": ago(3600)}}, {"minPodAge": "1h"}, True),
        ({"status": {"startTime": ago(3000)}}, {"minPodAge": "1h"}, False),
        ({"meta": RELUCTANT}, {}, True),
        ({"meta": RELUCTANT}, {"noEvictionPolicy": "Mandatory"}, False),
        ({"nodeSelector": {"kubernetes.io/hostname": "a-0"}}, {}, False),
        ({"affinity": apart(term("fixed"))}, {}, False),
    ],
)
def test_the_evictor_and_the_pods_own_rules_decide_whether_it_may_move(options, evictor, evicted):
    context = [
        fixed("a-0", "2"),
        fixed("a-1", "0"),
        CLASS,
        pvc("data", "disk", storageClassName="fast"),
        volume("disk"),
    ]
    shop = manifest("Namespace", "shop", {"labels": {"team": "retail"}})

    assert (
        rebalanced(cluster(pod("web-1", "a-0", "1", **options), shop, *context), policy(evictor)) == ["web-1"] * evicted
    )


def test_a_pod_whose_controller_is_gone_stays():
    assert rebalanced(cluster(*hot(), replica_set("other", 1))) == []


def test_a_missing_priority_class_evicts_nothing_and_is_reported():
    scene = cluster(*hot())

    assert rebalanced(scene, policy({"priorityThreshold": {"name": "gold"}})) == []
    assert "PriorityClass gold" in scene.last.warnings[0]


def test_rounds_keep_their_interval_and_wait_out_a_pause():
    scene = cluster(*hot())

    assert rebalanced(scene, paused=True) == []
    assert rebalanced(scene)
    due = scene.now + INTERVAL
    assert rebalanced(scene, after=INTERVAL - 1) == []
    assert scene.last.due == due
    assert rebalanced(scene)


@pytest.mark.parametrize("stage", ["ordered", "terminating", "gone", "replaced"])
def test_evictions_in_flight_have_relieved_their_node_and_taken_the_headroom(stage):
    scene = cluster(*hot(), nodes=3, descheduling_interval=1)
    scene.items.append(fixed("a-2", "2"))
    names = rebalanced(scene)
    evicted = evictions(scene)
    scene.items += hot("db", 4, on="a-2")
    if stage != "ordered":
        scene.remove(*names)
    if stage == "terminating":
        scene.items += [pod(name, "a-0", "450m", meta=TERMINATING) for name in names]
    if stage == "replaced":
        scene.items += [pod(f"{name}x", "", "450m", meta=scene.born_now(), status={"conditions": []}) for name in names]

    assert rebalanced(scene, evicted=evicted) == ["db-20", "db-21"]


def test_evictions_in_flight_count_against_the_limits():
    scene, rules = (
        cluster(*hot(count=4), *hot("db", 4), descheduling_interval=1),
        policy(top={"maxNoOfPodsToEvictTotal": 1}),
    )

    assert len(rebalanced(scene, rules)) == 1
    assert rebalanced(scene, rules, evicted=evictions(scene)) == []


@pytest.mark.parametrize(("lands_on", "next_round"), [("a-0", ["db-00"]), ("a-1", ["db-10"]), ("a-2", ["web-01"])])
def test_a_workload_whose_replacement_came_back_or_overfilled_another_node_is_left_alone(lands_on, next_round):
    web, db = hot(count=2, cpu="700m", priority=0), hot("db", 1, cpu="700m", priority=5)
    others = [fixed("a-0", "900m"), fixed("a-1", "1400m"), *hot("db", 1, "a-1", "700m", priority=5)]
    scene = cluster(*web, *db, *others, nodes=4)
    assert rebalanced(scene) == ["web-00"]
    scene.remove("web-00")
    scene.items.append(pod("web-new", lands_on, "700m", priority=0, meta=scene.born_now()))
    if lands_on == "a-2":
        scene.items.append(pod("late-1", "a-0", "700m", owner=""))

    assert rebalanced(scene, after=INTERVAL) == next_round
    assert rebalanced(scene, after=86_400) == next_round


def test_a_node_that_scale_down_wants_is_no_destination():
    scene = cluster(*hot(), min_size=1)

    assert rebalanced(scene) == []
    assert [verdict.node.name for verdict in scene.last.verdicts if verdict.unneeded] == ["a-1"]


@pytest.mark.parametrize(
    "looks",
    [
        {"unschedulable": True},
        {"ready": False},
        {"taints": [{"key": "dedicated", "effect": "NoSchedule"}]},
        {"taints": [{"key": keys.SOFT_TAINT, "effect": "PreferNoSchedule"}]},
    ],
)
def test_a_node_that_takes_no_pods_is_no_destination(looks):
    assert rebalanced(cluster(*hot(), node("other", group="", **looks), nodes=1)) == []


@pytest.mark.parametrize(("min_size", "count"), [(1, 4), (0, 3)])
def test_a_node_is_not_rebalanced_into_being_drained(min_size, count):
    scene = cluster(*hot(), node("large", "16", group=""), nodes=1, min_size=min_size)

    assert len(rebalanced(scene, policy(targetThresholds={"cpu": 50}))) == count


def test_a_drain_has_first_call_on_a_pdb():
    items = [*hot(), pod("web-9", "b-0", "450m"), pdb("web", "web", 2, healthy=9, expected=9)]
    scene = cluster(*items, scale_down_unneeded_time=0).group("b", 1, full=False)

    assert len(rebalanced(scene)) == 1
    assert [verdict.node.name for verdict in scene.last.start] == ["b-0"]


def test_a_preview_shows_a_round_whenever_the_last_was():
    scene = cluster(*hot())
    scene.memory.rebalanced_at = NOW

    assert len(rebalanced(scene, preview=True)) == 3


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.lists(st.sampled_from([100, 300, 700, 1000]), max_size=4), min_size=2, max_size=6))
def test_rounds_end_with_each_pod_moved_at_most_once_and_no_node_pushed_over(layout):
    homes = {f"app{n}{i}-0": [f"a-{n}", cpu] for n, sizes in enumerate([*layout, []]) for i, cpu in enumerate(sizes)}
    scene, moved = cluster(nodes=len(layout) + 1), set()
    nodes = scene.items

    def used(name):
        return sum(cpu for on, cpu in homes.values() if on == name)

    for _ in range(len(homes) + 1):
        scene.items = nodes + [pod(name, on, f"{cpu}m") for name, (on, cpu) in homes.items()]
        if not rebalanced(scene, after=INTERVAL):
            break
        for each in scene.last.rebalance_evictions:
            assert each.pod.name not in moved
            assert used(each.pod.node_name) > 2400
            moved.add(each.pod.name)
            homes[each.pod.name][0] = each.to
            assert used(each.to) <= 2400
    loads = [used(f"a-{n}") for n in range(len(nodes))]
    assert max(loads) <= 2400 or min(loads) > 800
