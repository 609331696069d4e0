"""The filters, corner by corner. tests/agreement puts the same questions to a real scheduler."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from ebbtide.cluster.objects import Node
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.planner.simulation.cluster import Simulation
from tests.planner.manifests import (
    HOSTNAME,
    REQUIRED,
    TERMINATING,
    ZONE,
    apart,
    asking,
    manifest,
    mounting,
    near,
    node,
    pod,
    pvc,
    snapshot_of,
    spread,
    storage_class,
    term,
    volume,
)

# Two nodes in zone a, one in zone b, and one in no zone.
NODES = [
    node("a1", labels={ZONE: "a", "rack": "1"}),
    node("a2", labels={ZONE: "a", "rack": "2"}),
    node("b1", labels={ZONE: "b", "rack": "30"}),
    node("x"),
]
ALL = "a1 a2 b1 x"
ELSEWHERE = {"namespace": "other"}


def places(others, nodes=NODES, tainted=(), **spec):
    snapshot = snapshot_of([*nodes, *others, pod("web-new", **spec)])
    simulation, asked = Simulation(snapshot), snapshot.pods[-1]
    for name in tainted:
        simulation.taint(name)
    fitting = [n.name for n in snapshot.nodes if simulation.fits(asked, n.name)]
    assert fitting == [n.name for n in snapshot.nodes if not simulation.why_not(asked, n.name)]
    assert simulation.find(asked) == next(iter(fitting), None)
    return " ".join(fitting)


def rule(key, operator, *values):
    return {"key": key, "operator": operator, "values": values}


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ([{"matchExpressions": [rule(ZONE, "NotIn", "a")]}], "b1 x"),
        ([{"matchExpressions": [rule(ZONE, "DoesNotExist")]}], "x"),
        ([{"matchExpressions": [rule("rack", "Gt", "1"), rule("rack", "Lt", "4")]}], "a2"),
        ([{"matchExpressions": [rule("rack", "Gt", "one")]}], ""),
        ([{"matchExpressions": [rule(ZONE, "In", "b")]}, {"matchFields": [rule("metadata.name", "In", "x")]}], "b1 x"),
        ([{"matchFields": [rule("metadata.name", "NotIn", "x")]}], "a1 a2 b1"),
        ([{}], ""),
    ],
)
def test_node_affinity(terms, expected):
    assert places([], affinity={"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}) == expected


@pytest.mark.parametrize(
    ("toleration", "expected"),
    [
        ({"key": "other", "operator": "Exists"}, "soft"),
        ({"key": "team", "value": "red"}, "hard soft"),
        ({"key": "team", "value": "blue"}, "soft"),
        ({"key": "team", "operator": "Exists", "effect": "NoExecute"}, "soft"),
        ({"operator": "Exists"}, "hard soft cordoned"),
    ],
)
def test_taints_cordons_and_readiness(toleration, expected):
    nodes = [
        node("hard", taints=[{"key": "team", "value": "red", "effect": "NoSchedule"}]),
        node("soft", taints=[{"key": "team", "effect": "PreferNoSchedule"}]),
        node("cordoned", unschedulable=True),
        node("unready", ready=False),
        node("tainted"),
    ]
    assert places([], nodes, ["tainted"], tolerations=[toleration]) == expected


def test_room_is_exact_and_only_requested_resources_count():
    nodes = [node("exact", "1"), node("short", "999m"), node("full", offers={"pods": "1"}), node("overcommitted")]
    others = [
        pod("one-1", "full"),
        pod("hog-1", "overcommitted", containers=[asking(memory="7Ei"), asking("b", **{"example.com/fpga": "1"})]),
        pod("done-1", "exact", status={"phase": "Succeeded"}),
    ]
    assert places(others, nodes, cpu="1") == "exact overcommitted"


def port(**fields):
    return [{"ports": [{"hostPort": 80, **fields}]}]


def test_host_ports_clash_by_protocol_and_address():
    others = [
        pod("any-1", "a1", containers=port()),
        pod("udp-1", "a2", containers=port(protocol="UDP")),
        pod("one-1", "b1", containers=port(hostIP="10.0.0.1")),
    ]
    assert places(others, containers=port()) == "a2 x"
    assert places(others, containers=port(hostIP="10.0.0.2")) == "a2 b1 x"


TEAM = {"namespaceSelector": {"matchLabels": {"team": "red"}}}
NOT_OTHER, NOT_SHOP = (
    {"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [name]}]}
    for name in ("other", "shop")
)


@pytest.mark.parametrize(
    ("others", "affinity", "expected"),
    [
        ([pod("db-1", "a1")], apart(term("db")), "a2 b1 x"),
        ([pod("db-1", "a1")], apart(term("db", ZONE)), "b1 x"),
        ([pod("db-1", "a1", meta=TERMINATING)], apart(term("db")), "a2 b1 x"),
        ([pod("db-1", "a1", meta=ELSEWHERE)], apart(term("db")), ALL),
        ([pod("db-1", "a1", meta=ELSEWHERE)], apart(term("db", namespaceSelector={})), "a2 b1 x"),
        ([pod("db-1", "a1", meta=ELSEWHERE), manifest("Namespace", "other")], apart(term("db", **TEAM)), ALL),
        # The namespace's labels are unknown, so the cautious answer is taken each way.
        ([pod("db-1", "a1", meta=ELSEWHERE)], apart(term("db", **TEAM)), "a2 b1 x"),
        ([pod("db-1", "a1", meta=ELSEWHERE)], near(term("db", **TEAM)), ""),
        # As in kube-scheduler 1.34, a negation leaves out a namespace only in the term of a pod that is already placed.
        ([pod("db-1", "a1", meta=ELSEWHERE)], apart(term("db", namespaceSelector=NOT_OTHER)), "a2 b1 x"),
        ([pod("db-1", "a1", meta=ELSEWHERE)], near(term("db", namespaceSelector=NOT_OTHER)), "a1"),
        ([pod("db-1", "a1", affinity=apart(term("web", namespaceSelector=NOT_SHOP)))], {}, ALL),
        ([pod("db-1", "a1", affinity=apart(term("web", ZONE)))], {}, "b1 x"),
        ([pod("db-1", "a1")], apart({"topologyKey": ZONE}), ALL),
        ([pod("db-1", "a1")], apart({"topologyKey": ZONE, "labelSelector": {}, "matchLabelKeys": ["app"]}), ALL),
        ([pod("db-1", "a1")], apart({"topologyKey": ZONE, "labelSelector": {}, "mismatchLabelKeys": ["app"]}), "b1 x"),
        ([pod("db-1", "a1")], near(term("db", ZONE)), "a1 a2"),
        ([], near(term("db", ZONE)), ""),
        ([], near(term("web", ZONE)), "a1 a2 b1"),
        ([pod("web-1", "x")], near(term("web", ZONE)), "a1 a2 b1"),
        ([pod("db-1", "a1"), pod("cache-1", "a1")], near(term("db"), term("cache")), ""),
    ],
)
def test_pod_affinity(others, affinity, expected):
    assert places(others, affinity=affinity) == expected


def webs(*homes):
    return [pod(f"web-{i}", home) for i, home in enumerate(homes)]


@pytest.mark.parametrize(
    ("others", "constraint", "options", "expected"),
    [
        (webs("a1"), spread("web", ZONE), {}, "b1"),
        (webs("a1"), spread("web", ZONE, maxSkew=2), {}, "a1 a2 b1"),
        (webs("a1"), spread("web", ZONE, whenUnsatisfiable="ScheduleAnyway"), {}, ALL),
        (webs("a1", "b1"), spread("web", ZONE, minDomains=3), {}, ""),
        (webs("a1", "a1", "a2", "b1", "x"), spread("web"), {}, "a2 b1 x"),
        ([pod("db-1", "a1")], spread("db", ZONE), {}, "a1 a2 b1"),
        (
            [pod("web-1", "a1", meta=TERMINATING), pod("web-2", "a1", meta=ELSEWHERE)],
            spread("web", ZONE),
            {},
            "a1 a2 b1",
        ),
        (webs("a1"), spread("web", ZONE, labelSelector={}), {}, "a1 a2 b1"),
        (webs("a1"), spread("web", ZONE), {"nodeSelector": {ZONE: "a"}}, "a1 a2"),
        (webs("a1"), spread("web", ZONE, nodeAffinityPolicy="Ignore"), {"nodeSelector": {ZONE: "a"}}, ""),
        (webs("a1"), spread("web", ZONE), {"tainted": ["b1"]}, ""),
        (webs("a1"), spread("web", ZONE, nodeTaintsPolicy="Honor"), {"tainted": ["b1"]}, "a1 a2"),
    ],
)
def test_topology_spread(others, constraint, options, expected):
    assert places(others, topologySpreadConstraints=[constraint], **options) == expected


def attach_limit(name, count):
    return manifest("CSINode", name, spec={"drivers": [{"name": "disks", "allocatable": {"count": count}}]})


BOUND = [pvc("data", "pv"), volume("pv")]
OTHER = [pvc("other", "pv2"), volume("pv2")]
FOR_DATA = {"namespace": "shop", "name": "data"}
WAITING = pvc("data", storageClassName="fast")
IN_B = {"allowedTopologies": [{"matchLabelExpressions": [{"key": ZONE, "values": ["b"]}]}]}
LOCAL = [
    storage_class("fast", "kubernetes.io/no-provisioner"),
    volume("pv", "b", phase="Available", storageClassName="fast"),
]
SELECTED = {"annotations": {"volume.kubernetes.io/selected-node": "a2"}}


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([pvc("data", "pv"), volume("pv", "a")], "a1 a2"),
        (
            [pvc("data", "pv"), volume("pv", meta={"labels": {"failure-domain.beta.kubernetes.io/zone": "b__c"}})],
            "b1 x",
        ),
        ([*BOUND, *OTHER, attach_limit("a1", 1), pod("db-1", "a1", volumes=mounting("other"))], "a2 b1 x"),
        ([*BOUND, attach_limit("a1", 1), pod("db-1", "a1", volumes=mounting("data"))], ALL),
        (
            [
                *BOUND,
                *OTHER,
                attach_limit("a1", 1),
                manifest("VolumeAttachment", "v", spec={"nodeName": "a1", "source": {"persistentVolumeName": "pv2"}}),
            ],
            "a2 b1 x",
        ),
        (
            [
                pvc("data", "pv", accessModes=["ReadWriteOncePod"]),
                volume("pv"),
                pod("db-1", "x", volumes=mounting("data")),
            ],
            "",
        ),
        (OTHER, ""),
        ([WAITING, storage_class("fast", volumeBindingMode="Immediate")], ""),
        ([WAITING, storage_class("fast", **IN_B)], "b1"),
        ([WAITING, *LOCAL], "b1"),
        ([WAITING, *LOCAL, volume("own", "a", phase="Available", claimRef=FOR_DATA)], "a1 a2"),
        ([WAITING, *LOCAL, volume("former", "a", phase="Released", claimRef=FOR_DATA)], "b1"),
        ([WAITING, *LOCAL, pvc("rival", storageClassName="fast"), pod("db-1", "b1", volumes=mounting("rival"))], ""),
        ([pvc("data", meta=SELECTED, storageClassName="fast"), storage_class("fast")], "a2"),
        (
            [
                WAITING,
                storage_class("fast"),
                manifest("CSIDriver", "disks", spec={"storageCapacity": True}),
                *(
                    manifest(
                        "CSIStorageCapacity",
                        zone,
                        storageClassName="fast",
                        capacity=size,
                        nodeTopology={"matchLabels": {ZONE: zone}},
                    )
                    for zone, size in (("a", "4Gi"), ("b", "5Gi"))
                ),
            ],
            "b1",
        ),
    ],
)
def test_volumes(others, expected):
    assert places(others, volumes=mounting("data")) == expected


def test_a_pod_is_taken_to_get_the_spare_volume_that_other_nodes_could_use_too():
    spare = {"phase": "Available", "storageClassName": "fast"}
    items = [LOCAL[0], volume("narrow", "a", **spare), volume("wide", **spare), WAITING]
    items += [pvc("more", storageClassName="fast"), pod("db-0", volumes=mounting("data"))]
    snapshot = snapshot_of([*NODES, *items, pod("db-1", volumes=mounting("more"))])
    simulation, (first, second) = Simulation(snapshot), snapshot.pods

    simulation.place(first, "a1")

    assert (simulation.fits(second, "a2"), simulation.fits(second, "b1")) == (True, False)


def test_an_ephemeral_volume_does_not_tie_the_replacement_to_its_zone():
    storage = [storage_class("fast"), pvc("web-1-tmp", "pv", storageClassName="fast"), volume("pv", "a")]
    snapshot = snapshot_of([*NODES, *storage, pod("web-1", "a1", volumes=[{"name": "tmp", "ephemeral": {}}])])
    simulation = Simulation(snapshot)
    simulation.unplace(snapshot.pods[0])
    assert simulation.fits(snapshot.pods[0], "b1")


@pytest.mark.parametrize(("owner", "fits"), [("web-1", True), ("an-earlier-pod", False)])
def test_a_pending_pod_waits_for_an_ephemeral_volume_of_its_own(owner, fits):
    meta = {"ownerReferences": [{"kind": "Pod", "name": "web-1", "uid": owner, "controller": True}]}
    storage = [storage_class("fast"), pvc("web-1-tmp", meta=meta, storageClassName="fast")]
    snapshot = snapshot_of([*NODES, *storage, pod("web-1", volumes=[{"name": "tmp", "ephemeral": {}}])])
    assert Simulation(snapshot).fits(snapshot.pods[0], "b1") == fits


def test_an_added_node_has_the_daemons_that_it_admits_and_can_be_rolled_back():
    daemons = [
        pod("agent-1", cpu="1", owner="DaemonSet"),
        pod("gpu-1", cpu="1", owner="DaemonSet", nodeSelector={"gpu": "y"}),
    ]
    snapshot = snapshot_of([node("small", "1"), *daemons, pod("web-1", cpu="3")])
    simulation, (*shapes, web) = Simulation(snapshot), snapshot.pods
    before = simulation.checkpoint()
    assert simulation.find(web) is None
    simulation.add_node(replace(snapshot_of([node("x")]).nodes[0], name="new"), [daemon.shape for daemon in shapes])
    assert (simulation.free("new", "cpu"), len(simulation.pods_on("new")), simulation.find(web)) == (3000, 1, "new")
    simulation.rollback(before)
    assert simulation.names(-1) == ["small"]
    assert simulation.find(web) is None


def test_a_search_finds_the_one_gap_among_many_full_nodes():
    [web] = snapshot_of([pod("web-1", cpu="2")]).pods
    sizes = [2000 if i == 700 else 1999 for i in range(900)]
    nodes = [Node(name=f"n{i}", allocatable={"cpu": cpu, "pods": 9}) for i, cpu in enumerate(sizes)]
    assert Simulation(Snapshot(nodes)).find(web) == "n700"


RULES = [
    {},
    {"containers": port()},
    {"affinity": apart(term("web"))},
    {"affinity": apart(term("db", ZONE))},
    {"affinity": near(term("web", ZONE))},
    {"topologySpreadConstraints": [spread("web", ZONE)]},
    {"topologySpreadConstraints": [spread("db", HOSTNAME)]},
    {"volumes": mounting("data")},
]
NAMES = ALL.split()
PODS = st.lists(
    st.tuples(
        st.sampled_from(["web", "db"]),
        st.sampled_from(["", *NAMES]),
        st.sampled_from(["1", "3"]),
        st.sampled_from(RULES),
    ),
    min_size=1,
    max_size=6,
)
STEPS = st.lists(st.tuples(st.integers(0, 5), st.sampled_from(["", "mark", "undo", "move", *NAMES])), max_size=12)


@settings(derandomize=True, deadline=None, max_examples=120)
@given(PODS, STEPS)
def test_after_any_changes_and_rollbacks_the_answers_are_those_of_a_fresh_start(pods, steps):
    items = [pod(f"{app}-{i}", home, cpu, **rules) for i, (app, home, cpu, rules) in enumerate(pods)]
    snapshot = snapshot_of([*NODES, *items, pvc("data", "pv", accessModes=["ReadWriteOncePod"]), volume("pv")])
    simulation, marks = Simulation(snapshot), []

    def homes():
        return [simulation.where(p) for p in snapshot.pods]

    for index, step in steps:
        chosen = snapshot.pods[index % len(items)]
        simulation.find(chosen)
        if step == "mark":
            marks.append((simulation.checkpoint(), homes()))
        elif step == "undo" and marks:
            checkpoint, before = marks.pop()
            simulation.rollback(checkpoint)
            assert homes() == before
        elif step in NAMES:
            simulation.place(chosen, step)
        else:
            simulation.unplace(chosen)
            simulation.move([chosen] if step == "move" else [])
    moved = [replace(p, node_name=home or "") for p, home in zip(snapshot.pods, homes(), strict=True)]
    fresh = Simulation(Snapshot(**vars(snapshot) | {"pods": moved}))
    for name in NAMES:
        assert all(simulation.free(name, each) == fresh.free(name, each) for each in ("cpu", "memory", "pods"))
        assert {p.name for p in simulation.pods_on(name)} == {p.name for p in fresh.pods_on(name)}
        assert [simulation.fits(p, name) for p in snapshot.pods] == [fresh.fits(p, name) for p in moved]
