"""Scale-down, rebalancing and the search for a cheaper fleet, for pods with resource claims."""

import pytest

from ebbtide.planner.reasons import Code
from tests.planner.device_manifests import (
    DRIVER,
    cards,
    device,
    device_class,
    exactly,
    gpu_pod,
    resource_claim,
    sharing,
    wanting,
)
from tests.planner.expensive.market import Market
from tests.planner.manifests import deployment, haven, live, node, pod, preview
from tests.planner.rebalance.test_rounds import cluster, policy

LARGE = wanting(exactly(1, f'device.capacity["{DRIVER}"].memory.isGreaterThan(quantity("40Gi"))'))
IDLE = [device_class(), node("a"), cards("a", [device(f"gpu-{n}", "80Gi") for n in range(8)]), haven()]


def test_two_nodes_do_not_count_on_one_free_card():
    items = [*IDLE, node("b"), cards("b", 8), *gpu_pod("ml-0", "a"), *gpu_pod("ui-0", "b")]

    assert len(preview([*items, cards("haven", 1)]).unneeded) == 1
    assert len(preview([*items, cards("haven", 2)]).unneeded) == 2


def test_a_node_stays_and_says_which_devices_are_lacking():
    outcome = preview([*IDLE, cards("haven"), *gpu_pod("ml-0", "a", spec=LARGE)])

    assert outcome.codes("a") == [Code.NO_PLACE]
    assert "not enough matching devices of class gpu (1 node)" in outcome.said("a")


@pytest.mark.parametrize(("second", "codes"), [("ui-0", []), ("ml-1", [Code.PDB] * 2)])
def test_pods_that_share_a_card_move_only_if_their_budget_lets_them_leave_together(second, codes):
    claim = resource_claim("one", on="a", users=["ml-0", second])

    outcome = preview([*IDLE, cards("haven"), claim, sharing("ml-0", "a", "one"), sharing(second, "a", "one")])

    assert outcome.codes("a") == codes


def test_a_daemon_that_shares_the_card_keeps_the_pod_there():
    pods = [sharing("ml-0", "a", "one"), sharing("agent-0", "a", "one", owner="DaemonSet")]

    outcome = preview([*IDLE, cards("haven"), resource_claim("one", on="a", users=["ml-0", "agent-0"]), *pods])

    assert "ResourceClaim shop/one has its devices elsewhere" in outcome.said("a")


@pytest.mark.parametrize(("second_card", "deferred"), [("16Gi", ["any-0"]), ("80Gi", [])])
def test_a_pod_that_could_take_the_only_card_that_another_needs_is_evicted_after_it(second_card, deferred):
    sink = cards("haven", [device("gpu-0", "80Gi"), device("gpu-1", second_card)])
    pods = [*gpu_pod("any-0", "a", cpu="100m"), *gpu_pod("big-0", "a", (1,), LARGE, cpu="100m")]

    outcome = live([*IDLE, sink, *pods])

    assert (outcome.started, [each.name for each in outcome.plan.deferred]) == ({"a"}, deferred)


@pytest.mark.parametrize(("surges", "codes"), [(False, []), (True, [Code.NO_PLACE])])
def test_a_surge_needs_a_second_network_device(surges, codes):
    template, claim, user = gpu_pod("ml-0", "a", claim={"on": "", "pool": "rack"})
    *owners, own = deployment("ml", "a", resourceClaims=user["spec"]["resourceClaims"])
    own["status"] |= user["status"]
    items = [device_class(), node("a"), haven(), cards("", pool="rack", allNodes=True), template, claim, *owners, own]

    assert preview(items, surge_before_eviction=surges).codes("a") == codes


@pytest.mark.parametrize(
    ("user", "sink", "evicted"),
    [
        (gpu_pod("ml-0", "a-0", cpu="1"), 1, ["ml-0"]),
        (gpu_pod("ml-0", "a-0", cpu="1"), 0, []),
        ([resource_claim("one", on="a-0", users=["ml-0"]), sharing("ml-0", "a-0", "one", cpu="1")], 1, []),
    ],
)
def test_rebalancing_moves_a_pod_to_a_free_card_unless_its_claim_would_draw_it_back(user, sink, evicted):
    others = [device_class(), gpu_pod("spare-0")[0], cards("a-0"), cards("a-1", sink)]
    scene = cluster(*others, *user, pod("fixed-0", "a-0", "2", owner=None))

    assert [each.pod.name for each in scene.plan(rebalancing=policy()).rebalance_evictions] == evicted


def test_the_cheaper_fleet_keeps_a_card_for_every_claim():
    market = Market(device_class()).machine("gpu", 4.0, 3, "3", cpu=8).machine("cpu", 0.1, cpu=8)
    for number in range(3):
        market.items += [cards(f"gpu-{number}", 3), *gpu_pod(f"ml{number}-0", f"gpu-{number}", (0, 1))]
    market.items += [cards("gpu-0", 4)]

    going, _ = market.preview()

    assert len(going) == 1
    assert market.moves(going[0])[f"ml{going[0][-1]}-0"] == "gpu-0"


def test_a_pod_that_could_break_up_the_only_pair_of_cards_keeps_its_node():
    sinks = [cards("haven", 1), pod("web-0", "haven", "100m"), haven("other"), cards("other", 2)]
    pods = [*gpu_pod("one-0", "a", cpu="3"), *gpu_pod("pair-0", "a", (1, 2), cpu="100m")]

    outcome = live([*IDLE, *sinks, *pods])

    assert not outcome.started
    assert "pod shop/pair-0 could be left without room" in outcome.said("a")
