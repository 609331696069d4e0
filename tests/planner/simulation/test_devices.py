"""Where a pod with resource claims fits, and what moving it does to the devices."""

from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ebbtide.planner.simulation.cluster import Simulation
from ebbtide.planner.simulation.filters.device_search import DeviceSearch
from ebbtide.planner.simulation.likeness import Likeness
from tests.planner.device_manifests import (
    DRIVER,
    cards,
    claim_template,
    device,
    device_class,
    exactly,
    gpu_pod,
    resource_claim,
    sharing,
    wanting,
)
from tests.planner.manifests import ZONE, node, pod, snapshot_of

LARGE = f'device.capacity["{DRIVER}"].memory.compareTo(quantity("40Gi")) >= 0'
BROKEN = f'device.attributes["{DRIVER}"].colour == "red"'
ONE_BUS = [{"matchAttribute": f"{DRIVER}/bus"}]
EAST = {"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["east"]}]}]}
NODES = [node(name, "64", labels={ZONE: zone}) for name, zone in (("a", "east"), ("b", "east"), ("c", "west"))]


class Cluster:
    def __init__(self, *items):
        self.snapshot = snapshot_of([*NODES, device_class(), claim_template("spare"), resource_claim("spare"), *items])
        self.simulation = Simulation(self.snapshot)
        self.pods = {each.name: each for each in self.snapshot.pods}

    def places(self, name):
        return "".join(each for each in "abc" if self.simulation.fits(self.pods[name], each))

    def drain(self, name):
        self.simulation.taint(name)
        placed, _ = self.simulation.move(self.simulation.pods_on(name))
        return {each.name: to for each, to in placed}


def gpus(*kinds):
    """Each is its memory in GiB and its bus, such as "16x"."""
    return [device(f"gpu-{number}", f"{kind[:-1]}Gi", bus=kind[-1]) for number, kind in enumerate(kinds)]


ADMIN, SAME = {"adminAccess": True}, "not enough matching devices of class gpu"
TAKEN, TOGETHER = "not enough free devices of class gpu", "no free devices that meet all requests"


@pytest.mark.parametrize(
    ("spec", "devices", "taken", "complaint"),
    [
        (wanting(exactly(2)), gpus("16x", "16x"), (), ""),
        (wanting(exactly(2)), gpus("16x"), (), SAME),
        (wanting(exactly(2)), gpus("16x", "16x"), (1,), TAKEN),
        (wanting(exactly(1, LARGE)), gpus("16x", "80x"), (0,), ""),
        (wanting(exactly(1, LARGE)), gpus("16x", "80x"), (1,), TAKEN),
        (wanting(exactly(1, LARGE)), gpus("16x"), (), SAME),
        (wanting(exactly(1, of="tpu")), gpus("16x"), (), "DeviceClass tpu does not exist"),
        (wanting(exactly(), exactly(1, LARGE)), gpus("80x", "16x"), (), ""),
        (wanting(exactly(1, LARGE), exactly(1, LARGE)), gpus("80x", "16x"), (), TOGETHER),
        (wanting(exactly("All")), gpus("16x", "16x"), (), ""),
        (wanting(exactly("All")), gpus("16x", "16x"), (1,), TAKEN),
        (wanting(exactly("All", LARGE)), gpus("16x", "80x"), (0,), ""),
        (wanting(exactly("All", LARGE)), gpus("16x"), (), SAME),
        (wanting(exactly("All"), exactly()), gpus("16x", "16x"), (), TOGETHER),
        (wanting(exactly("All", **ADMIN)), gpus("16x", "16x"), (0, 1), ""),
        (wanting(exactly(2, **ADMIN)), gpus("16x"), (), SAME),
        (wanting([exactly(1, LARGE), exactly(2)]), gpus("16x", "16x"), (), ""),
        (wanting([exactly(1, LARGE), exactly(2)]), gpus("16x"), (), SAME),
        (wanting([exactly(1, LARGE), exactly("All")]), gpus("16x", "16x"), (), ""),
        (wanting([exactly(1, LARGE), exactly("All")]), gpus("16x", "16x"), (1,), TAKEN),
        (wanting([exactly(2), exactly(1)], exactly()), gpus("16x", "16x"), (), ""),
        (wanting(exactly(2), constraints=ONE_BUS), gpus("16y", "16x", "16x"), (), ""),
        (wanting(exactly(2), constraints=ONE_BUS), gpus("16y", "16x", "16x"), (2,), TOGETHER),
        (wanting(exactly(), constraints=[{"matchAttribute": "other.example.com/bus"}]), gpus("16x"), (), TOGETHER),
        (wanting(exactly(), exactly(), constraints=ONE_BUS), gpus("16y", "16x"), (), TOGETHER),
        (wanting(exactly(), exactly(), constraints=[ONE_BUS[0] | {"requests": ["r0"]}]), gpus("16y", "16x"), (), ""),
        (wanting([exactly(2)], constraints=[ONE_BUS[0] | {"requests": ["r0"]}]), gpus("16y", "16x"), (), TOGETHER),
        (wanting(exactly(2), constraints=ONE_BUS), [device("p", bus=1), device("q", bus=True)], (), TOGETHER),
        (wanting(exactly(20), exactly(13)), 40, (), TOGETHER),
        (wanting(exactly(20), exactly(12)), 40, (), ""),
        (wanting(exactly(16), exactly(16)), 31, (), TOGETHER),
        (wanting(exactly()), [device("p", fields={"taints": [{"key": "hot"}]})], (), "its devices have taints"),
        (wanting(exactly(1, BROKEN)), gpus("16x"), (), "the pod would use the selector"),
    ],
)
def test_a_claim_gets_free_devices_that_pass_its_selectors_and_constraints(spec, devices, taken, complaint):
    cluster = Cluster(cards("a", devices), resource_claim("other", on="a", holds=taken), *gpu_pod("ml-0", spec=spec))

    said = cluster.simulation.why_not(cluster.pods["ml-0"], "a")

    assert said.startswith(complaint)
    assert (bool(said), cluster.places("ml-0")) == ((True, "") if complaint else (False, "a"))


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        ([cards("a"), cards("b", 0, name="new", generation=2), cards("b")], "a"),
        ([cards("a", slices=2)], "a"),
        ([cards("", pool="rack", allNodes=True)], "abc"),
        ([cards("", pool="rack", nodeSelector=EAST)], "ab"),
        ([cards("", pool="rack", allNodes=True), resource_claim("other", pool="rack")], ""),
        ([cards("a"), resource_claim("monitor", on="a", adminAccess=True)], "a"),
        ([cards("a"), cards("b"), cards("b", [{"name": 7}], name="odd")], "a"),
        ([cards("a"), cards("b"), sharing("lost-0", "b", "missing")], "a"),
        ([cards("a"), cards("b"), gpu_pod("lost-0", "b")[-1]], "a"),
        ([cards("a"), resource_claim("odd", wanting({"deviceClassName": "gpu", "allocationMode": "Few"}), on="a")], ""),
    ],
)
def test_a_node_offers_the_newest_pools_that_it_reaches_if_it_is_known_what_is_taken(others, expected):
    assert Cluster(*others, *gpu_pod("ml-0")).places("ml-0") == expected


@pytest.mark.parametrize(
    ("spec", "others", "named"),
    [
        (wanting(exactly(1, BROKEN)), [], "colour"),
        (wanting(exactly(1, "device.driver ==")), [], "the selector"),
        (wanting(exactly(tolerations=[{"operator": "Exists"}])), [], "tolerations"),
        (wanting(exactly(capacity={"requests": {"memory": "1Gi"}})), [], "capacity"),
        (wanting(exactly(), constraints=[{"distinctAttribute": f"{DRIVER}/bus"}]), [], "distinctAttribute"),
        (wanting(exactly(allocationMode="Few")), [], "can't be read"),
        (wanting(exactly("All")), [cards("c", slices=2)], "incomplete"),
        (wanting([exactly(2, LARGE), exactly("All")]), [], "All as a fallback"),
        (wanting([exactly(1, LARGE), exactly("All"), exactly()]), [], "All as a fallback"),
        (wanting(exactly("All"), constraints=ONE_BUS), [cards("c", gpus("16x", "16y"))], "differ"),
        (wanting(exactly(), exactly("All", LARGE), constraints=ONE_BUS), [cards("c", gpus("16x", "80y"))], "differ"),
        (wanting(), [cards("c", [device("twin"), device("twin")])], "one name"),
        (wanting(), [cards("a", [device("gpu-0", fields={"consumesCounters": [{}]})])], "consumesCounters"),
    ],
)
def test_what_can_not_be_judged_is_named_even_if_one_node_would_do(spec, others, named):
    cluster = Cluster(cards("a"), cards("b", gpus("16x")), *others, *gpu_pod("ml-0", "a", spec=spec))

    (what,) = cluster.simulation.unmodelled(cluster.pods["ml-0"])

    assert named in what


def test_a_selector_is_not_tried_on_nodes_that_the_pod_may_not_run_on():
    red, spec = [device("gpu-0", colour="red")], wanting(exactly(1, BROKEN))
    cluster = Cluster(cards("b", red), cards("c"), *gpu_pod("ml-0", spec=spec, nodeSelector={ZONE: "east"}))

    assert (cluster.simulation.unmodelled(cluster.pods["ml-0"]), cluster.places("ml-0")) == ([], "b")


def test_a_replacement_pod_is_judged_by_the_template_and_a_pending_one_by_its_claim():
    now = claim_template("ml-cards", wanting(exactly(2)))
    cluster = Cluster(cards("a"), cards("b"), cards("c", 2), *gpu_pod("ml-0", "a"), *gpu_pod("ml-1"), now)

    assert (cluster.places("ml-1"), cluster.drain("a")) == ("bc", {"ml-0": "c"})


def test_a_pod_whose_template_has_gone_would_not_come_back():
    cluster = Cluster(cards("a"), cards("b"), *gpu_pod("ml-0", "a")[1:])

    assert cluster.drain("a") == {}
    assert cluster.simulation.why_not(cluster.pods["ml-0"], "b") == "ResourceClaimTemplate shop/ml-cards does not exist"


@pytest.mark.parametrize(
    ("users", "others", "moves"),
    [
        (["ml-0"], [], {"ml-0": "b"}),
        (["ml-0", "ui-0"], [sharing("ui-0", "a", "one")], {"ml-0": "b", "ui-0": "b"}),
        (["ml-0", "somebody"], [], {}),
    ],
)
def test_a_named_claim_moves_once_all_its_consumers_have_left(users, others, moves):
    claim = resource_claim("one", on="a", users=users)
    cluster = Cluster(cards("a"), cards("b"), cards("c"), claim, sharing("ml-0", "a", "one"), *others)

    assert cluster.drain("a") == moves


@pytest.mark.parametrize(("peer_on", "moves"), [("b", {"ml-0": "b"}), ("a", {"ml-0": "b", "ui-0": "b"})])
def test_a_shared_network_device_keeps_its_pods_within_its_reach(peer_on, moves):
    claim = resource_claim("one", pool="rack", reach=EAST, users=["ml-0", "ui-0"])
    items = [cards("", pool="rack", nodeSelector=EAST), cards("c"), claim, sharing("ui-0", peer_on, "one")]
    assert Cluster(*items, sharing("ml-0", "a", "one")).drain("a") == moves
    cluster = Cluster(*items, sharing("ml-0", "a", "one"))
    cluster.simulation.taint("b")
    assert cluster.drain("a") == {}


@pytest.mark.parametrize(("users", "moves"), [(["ml-0", "somebody"], {"ml-0": "b"}), (["ml-0"], {})])
def test_a_claim_needs_its_class_only_to_be_allocated(users, moves):
    claim = resource_claim("one", wanting(exactly(of="gone")), pool="rack", reach=EAST, users=users)
    assert Cluster(cards("", pool="rack", nodeSelector=EAST), claim, sharing("ml-0", "a", "one")).drain("a") == moves


def test_a_claim_that_its_pod_has_left_on_a_draining_node_does_not_pin_the_next_pod():
    cluster = Cluster(cards("a"), cards("b"), resource_claim("one", on="a", users=["old"]), sharing("ml-0", "", "one"))
    assert cluster.places("ml-0") == "a"
    cluster.simulation.taint("a")
    assert cluster.places("ml-0") == "b"


def test_each_added_node_has_devices_of_its_own_which_its_daemons_take_first():
    cluster = Cluster(cards("a", 2), *gpu_pod("agent-0", "a", owner="DaemonSet"), *gpu_pod("ml-0"), *gpu_pod("ml-1"))
    simulation, slices, pods = cluster.simulation, cluster.snapshot.slices, cluster.pods
    first, second = snapshot_of([node("new"), node("newer")]).nodes
    checkpoint = simulation.checkpoint()
    for each in (first, second):
        simulation.add_node(each, [pods["agent-0"].shape], slices=slices)

    placed, _ = simulation.move([pods["ml-0"], pods["ml-1"]], ["new", "newer"])

    assert [to for _, to in placed] == ["new", "newer"]
    simulation.rollback(checkpoint)
    simulation.add_node(first)
    assert simulation.why_not(pods["ml-0"], "new") == "no devices"


def test_pods_are_alike_by_what_their_claims_ask_for():
    items = [*gpu_pod("ml-0"), *gpu_pod("ui-0"), *gpu_pod("big-0", holds=(0, 1)), *gpu_pod("ml-1", claim={"on": "a"})]
    abroad = pod("ml-2", resourceClaims=items[2]["spec"]["resourceClaims"], meta={"namespace": "lab"})
    cluster = Cluster(*items, abroad)
    alike = {name: Likeness(cluster.snapshot).of(each) for name, each in cluster.pods.items()}

    assert alike["ml-0"] == alike["ui-0"]
    assert len(set(alike.values())) == 4


KINDS = st.lists(st.sampled_from(["16x", "16y", "80x", "80y"]), max_size=6)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(KINDS, st.lists(st.tuples(st.integers(1, 3), st.booleans()), min_size=1, max_size=3), st.booleans())
def test_the_search_finds_devices_whenever_trying_every_way_does(kinds, requests, on_one_bus):
    def can_serve(left, free, bus):
        if not left:
            return True
        (count, is_large), *rest = left
        suitable = [n for n in free if kinds[n][-1] in bus and (not is_large or kinds[n].startswith("80"))]
        return any(can_serve(rest, free - set(picked), bus) for picked in combinations(suitable, count))

    spec = wanting(*(exactly(count, *[LARGE] * large) for count, large in requests), constraints=ONE_BUS * on_one_bus)
    expected = any(can_serve(requests, set(range(len(kinds))), bus) for bus in ("xy" if on_one_bus else ["xy"]))

    assert Cluster(cards("a", gpus(*kinds)), *gpu_pod("ml-0", spec=spec)).places("ml-0") == "a" * expected


MOVES = st.lists(st.tuples(st.sampled_from(["any-0", "any-1", "big-0", "ml-0", "ui-0"]), st.sampled_from("abc-")))


@settings(max_examples=100, derandomize=True, deadline=None)
@given(MOVES, MOVES)
def test_a_rollback_gives_every_claim_the_very_devices_that_it_had(kept, undone):
    def play(*rounds):
        large, named = wanting(exactly(1, LARGE)), resource_claim("one", on="b", holds=(1,), users=["ml-0"])
        pods = [*gpu_pod("any-0", "a", (1,)), *gpu_pod("any-1"), *gpu_pod("big-0", "b", spec=large)]
        pods += [named, sharing("ml-0", "b", "one"), sharing("ui-0", "", "one")]
        probes = [*gpu_pod("probe-0", spec=large), *gpu_pod("pair-0", holds=(0, 1)), *gpu_pod("single-0")]
        cluster = Cluster(*(cards(name, gpus("80x", "16x")) for name in "abc"), *pods, *probes)
        for moves in rounds:
            checkpoint = cluster.simulation.checkpoint()
            for name, to in moves:
                cluster.simulation.unplace(cluster.pods[name])
                if to in cluster.places(name):
                    cluster.simulation.place(cluster.pods[name], to)
        cluster.simulation.rollback(checkpoint)
        return [cluster.places(name) for name in ("probe-0", "pair-0", "single-0", "ui-0")]

    assert play(kept, undone) == play(kept, [])


def test_a_full_node_is_not_searched_again_because_a_card_was_freed_on_another(monkeypatch):
    rack = cards("", [], pool="rack", allNodes=True)
    cluster = Cluster(rack, cards("a"), cards("b"), *gpu_pod("ml-0", "a"), *gpu_pod("ml-1", "b"), *gpu_pod("ml-2"))
    assert cluster.places("ml-2") == ""
    searches, run = [], DeviceSearch.run
    monkeypatch.setattr(DeviceSearch, "run", lambda search: searches.append(search) or run(search))

    cluster.simulation.unplace(cluster.pods["ml-0"])

    assert (cluster.places("ml-2"), len(searches)) == ("a", 1)
