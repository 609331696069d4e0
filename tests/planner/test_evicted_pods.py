"""Where a replacement would not do as a copy of its pod, placed at once, would."""

import pytest

from ebbtide.planner.inputs import DeletionStage, EvictedPod, InFlight, OpenDeletion
from ebbtide.planner.reasons import Code
from tests.planner.manifests import (
    HOSTNAME,
    NO_WAITS,
    NOW,
    TERMINATING,
    ZONE,
    ago,
    annotated,
    apart,
    asking,
    haven,
    live,
    manifest,
    mounting,
    near,
    node,
    pdb,
    pod,
    preview,
    pvc,
    snapshot_of,
    spread,
    storage_class,
    term,
    volume,
)
from tests.planner.scene import Scene

SHOP = {"namespace": "shop"}
BARE = {"owner": None, "meta": annotated("safe-to-evict", "true")}
DRAINING = [OpenDeletion("old", "old", "pool", "test://old", DeletionStage.DRAINING)]


def zone(name):
    return {"labels": {ZONE: name}}


def evicted(item, seconds_ago=1):
    [read] = snapshot_of([item]).pods
    return EvictedPod(read.uid, read.name, read.node_name, read.shape, NOW - seconds_ago, pvcs=read.lasting_pvcs)


@pytest.mark.parametrize("kind", ["ReplicaSet", "Job", "StatefulSet"])
@pytest.mark.parametrize("skip_custom", [True, False])
@pytest.mark.parametrize(("named", "codes"), [("a", [Code.UNMODELLED]), ("", [])])
def test_a_template_that_names_its_node_keeps_it(kind, skip_custom, named, codes):
    controller = manifest(kind, "web", SHOP, spec={"template": {"spec": {"nodeName": named}}})
    items = [node("a"), haven(), pod("web-1", "a", owner=kind), controller]
    assert preview(items, skip_nodes_with_custom_controller_pods=skip_custom).codes("a") == codes


@pytest.mark.parametrize(
    ("spec", "codes"),
    [
        ({}, []),
        ({"podReplacementPolicy": "TerminatingOrFailed"}, []),
        ({"podReplacementPolicy": "Failed"}, [Code.NO_PLACE]),
        ({"podFailurePolicy": {"rules": []}}, [Code.NO_PLACE]),
    ],
)
def test_a_job_that_waits_for_its_pod_to_end_still_needs_room(spec, codes):
    stopping = pod("sum-1", "a", "2", owner="Job", meta=TERMINATING)
    assert preview([node("a"), haven(cpu="1"), stopping, manifest("Job", "sum", SHOP, spec=spec)]).codes("a") == codes


@pytest.mark.parametrize(
    ("key", "allowed", "codes"),
    [(HOSTNAME, 1, [Code.PDB] * 2), (HOSTNAME, 2, []), (ZONE, 1, [])],
)
def test_pods_that_must_stay_together_go_only_if_their_pdb_lets_them_regroup(key, allowed, codes):
    pods = [pod(f"web-{i}", "a", affinity=near(term("web", key))) for i in range(2)]
    outcome = preview([node("a", **zone("x")), haven(**zone("x")), *pods, pdb("guard", "web", allowed)])
    assert (outcome.codes("a"), bool(outcome.unneeded)) == (codes, not codes)


@pytest.mark.parametrize(
    ("bare_on", "other_on", "allowed", "going"),
    [("a", "a", 1, "b"), ("a", "a", 2, "ab"), ("a", "b", 1, "a"), ("b", "a", 1, "a"), ("a", "b", 2, "ab")],
)
def test_a_pod_that_nothing_replaces_leaves_a_disruption_for_the_others(bare_on, other_on, allowed, going):
    pods = [pod("web-1", bare_on, **BARE), pod("web-2", other_on)]
    assert preview([node("a"), node("b"), haven(), *pods, pdb("guard", "web", allowed)]).unneeded == set(going)


@pytest.mark.parametrize(("allowed", "codes"), [(1, [Code.PDB]), (2, [])])
def test_a_drain_under_way_may_take_the_last_disruption_for_good(allowed, codes):
    items = [node("old"), node("a"), haven(), pod("web-1", "old", **BARE), pod("web-2", "a")]
    assert live([*items, pdb("guard", "web", allowed)], in_flight=InFlight(DRAINING)).codes("a") == codes


def test_a_disruption_that_will_come_back_only_makes_a_node_wait():
    pods = [pod("web-1", "old", **BARE), pod("web-2", "old"), pod("web-3", "a")]
    outcome = live([node("old"), node("a"), haven(), *pods, pdb("guard", "web", 2)], in_flight=InFlight(DRAINING))
    assert (outcome.unneeded, outcome.codes("a")) == ({"a"}, [Code.WAITING_FOR_PDB])


def test_a_node_is_not_blamed_for_pods_that_it_was_only_to_receive():
    together = {"affinity": near(term("web"))}
    pods = [pod("web-1", "a", **together), pod("web-2", "b", "1", **together)]
    outcome = preview([node("a"), node("b"), haven(), *pods, pdb("guard", "web", 1)])
    assert outcome.unneeded == {"a"}
    assert "web-1" not in outcome.said("b")


def test_no_recovery_is_expected_from_a_pod_that_nothing_replaces():
    items = [node("a"), haven(), pod("web-1", "a"), pdb("guard", "web", 0, healthy=3, desired=3)]
    assert live(items, in_flight=InFlight(evicted=[evicted(pod("web-2", "old", **BARE))])).codes("a") == [Code.PDB]


PORT = {"containers": [asking(cpu="1") | {"ports": [{"containerPort": 80, "hostPort": 80}]}]}
NEVER = {"preemptionPolicy": "Never"}
AVOIDS_FILLERS, AVOIDS_WEB = ({"affinity": apart(term(app, ZONE))} for app in ("filler", "web"))


@pytest.mark.parametrize(
    ("mover", "filler", "fillers_on", "goes"),
    [
        (PORT, PORT, ["haven"], True),
        (PORT | NEVER, PORT, ["haven"], False),
        (AVOIDS_FILLERS, {}, ["haven"], True),
        (AVOIDS_FILLERS | NEVER, {}, ["haven"], False),
        (AVOIDS_FILLERS, {}, ["barred"], False),
        (AVOIDS_FILLERS, {}, ["barred", "haven"], False),
        ({}, AVOIDS_WEB, ["haven"], True),
        ({}, AVOIDS_WEB, ["barred"], False),
    ],
)
def test_an_expendable_pod_makes_way_only_on_the_node_where_it_is_preempted(mover, filler, fillers_on, goes):
    nodes = [node("a", **zone("x")), haven(**zone("y")), haven("barred", unschedulable=True, **zone("y"))]
    fillers = [pod(f"filler-{home}", home, priority=-100, **filler) for home in fillers_on]
    assert bool(preview([*nodes, pod("web-1", "a", **mover), *fillers]).unneeded) is goes


@pytest.mark.parametrize(("havens", "going"), [(1, set()), (2, {"a"})])
def test_the_replacement_of_a_stopping_pod_counts_for_topology_spread(havens, going):
    even = {"owner": "StatefulSet", "topologySpreadConstraints": [spread("db")]}
    pods = [pod("db-0", "old", meta=TERMINATING, **even), pod("db-1", "a", **even)]
    items = [node("old"), node("a"), *(haven(f"haven{i}") for i in range(havens)), *pods]
    assert live(items, in_flight=InFlight(DRAINING), default_max_unavailable="100%").unneeded == going


def test_room_for_an_evicted_pod_is_held_where_its_volume_is():
    gone = evicted(pod("sum-1", "old", owner="Job", volumes=mounting("data")))
    items = [node("b", **zone("y")), haven(**zone("x")), pvc("data", "disk"), volume("disk", "y")]
    assert live(items, in_flight=InFlight(evicted=[gone])).codes("b") == [Code.RECEIVES_PODS]


def member(name, home, **options):
    """Of a StatefulSet whose member N has its volume in zone N."""
    return pod(name, home, "3", owner="StatefulSet", volumes=mounting(f"data-{name}"), **options)


MEMBERS_STORAGE = [item for n in "01" for item in (pvc(f"data-db-{n}", f"disk-{n}"), volume(f"disk-{n}", n))]
TWO_MEMBERS = manifest("StatefulSet", "db", SHOP, spec={"replicas": 2})
REBORN = {"uid": "reborn", "creationTimestamp": ago(0)}


@pytest.mark.parametrize("controllers", [[], [TWO_MEMBERS]])
@pytest.mark.parametrize(("first", "second"), [(5, 1), (1, 5)])
def test_room_is_held_for_the_member_of_a_stateful_set_that_is_missing(controllers, first, second):
    gone = [evicted(member("db-0", "old"), first), evicted(member("db-1", "old"), second)]
    items = [node("old"), haven(**zone("0")), node("b", **zone("1")), member("db-0", "haven", meta=REBORN)]
    outcome = live([*items, *MEMBERS_STORAGE, *controllers], in_flight=InFlight(DRAINING, gone))
    assert (outcome.codes("b"), outcome.plan.cancellations) == ([Code.RECEIVES_PODS], {})


@pytest.mark.parametrize("controllers", [[], [TWO_MEMBERS]])
@pytest.mark.parametrize("earlier", ["db-0", "db-1"])
def test_a_member_that_is_stopping_is_missing_only_once(controllers, earlier):
    stopping = member("db-1", "old", meta=TERMINATING)
    gone = [evicted(member(earlier, "old", meta={"uid": "earlier"}), 9), evicted(stopping)]
    items = [node("old"), haven(**zone("0")), haven("b", **zone("1")), member("db-0", "haven", meta=REBORN), stopping]
    assert live([*items, *MEMBERS_STORAGE, *controllers], in_flight=InFlight(DRAINING, gone)).plan.cancellations == {}


def test_no_room_is_held_for_a_member_that_was_scaled_away():
    stopping, gone = member("db-0", "old", meta=TERMINATING), member("db-1", "old")
    items = [node("old"), haven(**zone("0")), stopping, manifest("StatefulSet", "db", SHOP, spec={"replicas": 1})]
    in_flight = InFlight(DRAINING, [evicted(gone), evicted(stopping)])
    assert live([*items, *MEMBERS_STORAGE], in_flight=in_flight).plan.cancellations == {}


def test_a_member_that_was_scaled_away_does_not_make_up_for_a_missing_one():
    surplus = pod("db-2", "old", owner="StatefulSet", meta=TERMINATING)
    items = [node("old"), node("b", **zone("0")), haven(**zone("1")), member("db-1", "haven"), surplus, TWO_MEMBERS]
    in_flight = InFlight(DRAINING, [evicted(member("db-0", "old")), evicted(surplus)])
    assert live([*items, *MEMBERS_STORAGE], in_flight=in_flight).codes("b") == [Code.RECEIVES_PODS]


SCRATCH = [{"name": "tmp", "ephemeral": {}}]


def test_a_volume_that_goes_with_an_evicted_pod_does_not_tie_its_replacement():
    stopping = pod("db-0", "old", owner="StatefulSet", meta=TERMINATING, volumes=SCRATCH)
    items = [node("old", **zone("y")), haven(**zone("x")), stopping, pvc("db-0-tmp", "disk"), volume("disk", "y")]
    assert live(items, in_flight=InFlight(DRAINING, [evicted(stopping)])).plan.cancellations == {}


@pytest.mark.parametrize(("meta", "deletions"), [({}, DRAINING), (TERMINATING, DRAINING), (TERMINATING, [])])
def test_room_for_an_evicted_pod_is_held_where_its_ephemeral_volume_can_be_made(meta, deletions):
    only_in_y = [{"matchLabelExpressions": [{"key": ZONE, "values": ["y"]}]}]
    storage = [storage_class("fast", allowedTopologies=only_in_y), pvc("db-0-tmp", "disk", storageClassName="fast")]
    moving = pod("db-0", "old", "3", owner="StatefulSet", meta=meta, volumes=SCRATCH)
    items = [node("old", **zone("y")), node("b", **zone("y")), haven(**zone("x")), *storage, volume("disk", "y")]
    assert live([*items, moving], in_flight=InFlight(deletions, [evicted(moving)])).codes("b") == [Code.RECEIVES_PODS]


@pytest.mark.parametrize(("room", "codes"), [("9Gi", [Code.NO_PLACE]), ("10Gi", [])])
def test_the_new_volumes_of_one_pod_need_a_driver_s_capacity_together(room, codes):
    items = [node("a"), haven(), storage_class("fast"), manifest("CSIDriver", "disks", spec={"storageCapacity": True})]
    items.append(manifest("CSIStorageCapacity", "all", storageClassName="fast", capacity=room, nodeTopology={}))
    items.append(pod("web-1", "a", volumes=[{"name": name, "ephemeral": {}} for name in "xy"]))
    for name in "xy":
        items += [pvc(f"web-1-{name}", name, storageClassName="fast"), volume(name)]
    assert preview(items).codes("a") == codes


@pytest.mark.parametrize(("room", "codes"), [("9Gi", [Code.NO_PLACE]), ("10Gi", [])])
def test_new_volumes_use_up_a_driver_s_capacity_and_existing_ones_do_not(room, codes):
    items = [node("a"), haven(), storage_class("fast"), manifest("CSIDriver", "disks", spec={"storageCapacity": True})]
    items.append(manifest("CSIStorageCapacity", "all", storageClassName="fast", capacity=room, nodeTopology={}))
    for name, home in (("web-1", "a"), ("web-2", "a"), ("web-3", "haven")):
        items += [pod(name, home, volumes=SCRATCH), pvc(f"{name}-tmp", name, storageClassName="fast"), volume(name)]
    assert preview(items).codes("a") == codes


@pytest.mark.parametrize("ready", [True, False])
def test_room_is_held_for_a_replacement_whose_volume_fits_only_once_the_old_one_has_gone(ready):
    items = [storage_class("fast"), manifest("CSIDriver", "disks", spec={"storageCapacity": True})]
    items.append(manifest("CSIStorageCapacity", "all", storageClassName="fast", capacity="2Gi", nodeTopology={}))
    items += [node("old", ready=ready), node("b"), pvc("db-0-tmp", "disk", storageClassName="fast"), volume("disk")]
    items.append(pod("db-0", "old", owner="StatefulSet", meta=TERMINATING, volumes=SCRATCH))
    outcome = live(items, in_flight=InFlight(DRAINING))
    assert (outcome.codes("b"), outcome.plan.cancellations) == ([Code.RECEIVES_PODS], {})


def test_the_claims_of_a_pending_pod_are_judged_one_by_one_as_the_scheduler_does():
    items = [haven(), storage_class("fast"), manifest("CSIDriver", "disks", spec={"storageCapacity": True})]
    items.append(manifest("CSIStorageCapacity", "all", storageClassName="fast", capacity="9Gi", nodeTopology={}))
    items += [pod("web-1", volumes=mounting("x", "y")), *(pvc(name, storageClassName="fast") for name in "xy")]
    assert preview(items).plan.expected == {"shop/web-1": "haven"}


def test_a_pod_that_waits_for_a_node_does_not_yet_even_out_a_spread():
    even = {"topologySpreadConstraints": [spread("web", ZONE)]}
    pods = [pod("web-1", "a-0", **even), pod("web-2", "haven", **even), pod("web-3", **even)]
    scene = Scene(haven(**zone("x")), *pods).group("a", 1, full=False, looks=zone("x"))
    scene.group("c", 1, looks=zone("y"), target_size=2)
    plan = scene.plan()
    assert "upcoming" in plan.expected["shop/web-3"]
    assert [reason.code for reason in plan.verdicts[0].reasons] == [Code.NO_PLACE]


@pytest.mark.parametrize(
    ("waiting", "mover", "codes"),
    [
        ({}, {}, []),
        (AVOIDS_WEB, {}, [Code.NO_PLACE]),
        ({}, {"affinity": apart(term("job", ZONE))}, [Code.NO_PLACE]),
        ({}, {"affinity": near(term("job", ZONE))}, [Code.NO_PLACE]),
    ],
)
def test_a_pod_that_waits_for_a_node_already_repels_and_does_not_yet_attract(waiting, mover, codes):
    pods = [pod("web-1", "a-0", **mover), pod("job-1", cpu="3", nodeSelector={"group": "c"}, **waiting)]
    scene = Scene(haven(**zone("y")), *pods, **NO_WAITS).group("a", 1, full=False, looks=zone("x"))
    scene.group("c", 1, looks=zone("y"), target_size=2)
    plan = scene.plan()
    assert "upcoming" in plan.expected["shop/job-1"]
    assert [reason.code for reason in plan.verdicts[0].reasons] == codes
