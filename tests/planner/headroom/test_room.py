"""What buffers buy and hold, and what they leave to real pods."""

import random

import pytest

from ebbtide.planner.disruption import DisruptionReason
from ebbtide.planner.inputs import DeletionStage, OpenDeletion
from ebbtide.planner.reasons import Code
from tests.planner.device_manifests import cards, claim_template, device_class
from tests.planner.expensive.market import Market
from tests.planner.headroom.buffers import ON, capacity_buffer, spare
from tests.planner.manifests import DAY, apart, haven, node, pod, preview, term
from tests.planner.rebalance.test_rounds import policy
from tests.planner.replacement.test_interrupted import interrupted
from tests.planner.scene import Scene, only, waiting


def test_it_buys_once_and_holds_the_nodes_until_it_is_deleted():
    scene = Scene(*spare(2), capacity_buffer("none", provisioningStrategy="other"), **ON).group("a", 1, price=0.5)
    (scale_up,) = scene.plan().scale_ups
    assert (scale_up.delta, scale_up.pods, scene.last.expected) == (2, [], {})
    assert "CapacityBuffer shop/spare" in scale_up.why
    assert (scene.scale_ups(promised={"a": 3}), scene.last.buffers[0].upcoming) == ({}, 2)
    scene.deliver("a-1")
    scene.deliver("a-2")

    (report,) = scene.plan().buffers
    assert (report.held, report.hourly_cost, scene.last.scale_ups) == (["a-1", "a-2"], 1.0, [])
    scene.remove("spare")
    assert [verdict.node.name for verdict in scene.plan().verdicts if verdict.unneeded] == ["a-1", "a-2"]


@pytest.mark.parametrize(("cpu", "added"), [("1", 1), ("3", 2)])
def test_it_shares_a_scale_up_with_pending_pods(cpu, added):
    scene = Scene(*spare(1, cpu), *waiting("web", 1), **ON).group("a", 1)
    assert (scene.scale_ups(), scene.last.buffers[0].upcoming) == ({"a": added}, 1)


def test_it_waits_for_a_group_that_is_resizing():
    scene = Scene(*spare(1), **ON).group("a", 1)
    assert (scene.scale_ups(resizing={"a"}), scene.last.buffers[0].reasons[0][0]) == ({}, Code.GROUP_RESIZING)


def test_a_pending_pod_gets_the_last_node_and_then_the_upcoming_one():
    scene = Scene(*spare(1), *waiting("web", 1), **ON).group("a", 1, max_size=2)
    for promised in ({}, {"a": 2}):
        plan = scene.plan(promised=promised)
        assert (list(plan.expected), plan.buffers[0].reasons[0][0]) == (["shop/web-0"], Code.GROUP_MAXIMUM)


def test_it_gives_its_node_up_to_a_pod_that_a_cluster_limit_keeps_pending():
    items = [*spare(1, **only("a")), *waiting("web", 1, **only("b"))]
    plan = Scene(*items, max_nodes_total=2, **ON).group("a", 1, full=False).group("b", 1).plan()
    assert (plan.verdicts[0].unneeded, plan.buffers[0].reasons[0][0]) == (True, Code.CLUSTER_MAXIMUM)


def test_it_prefers_a_node_that_stays_and_then_the_cheapest():
    scene = Scene(*spare(2), haven(), **ON).group("cheap", 1, full=False, price=1).group("dear", 1, full=False, price=2)
    assert scene.plan().buffers[0].nodes == {"cheap-0": 1, "haven": 1}


def test_its_room_is_held_against_pods_that_would_move_and_an_unknown_price_is_not_zero():
    outcome = preview([haven(), node("a"), pod("web-0", "a", "2"), *spare(1)], **ON)
    assert outcome.codes("a") == [Code.NO_PLACE]
    (report,) = preview([node("a"), *spare(1)], **ON).plan.buffers
    assert (report.held, report.hourly_cost, report.unpriced_nodes) == (["a"], None, 1)


def test_its_anti_affinity_parts_its_own_pods_and_keeps_no_real_one_out():
    buffer = spare(2, "1", labels={"app": "web"}, affinity=apart(term("web")))
    outcome = preview([haven("x"), haven("y"), node("a"), pod("web-0", "a"), *buffer], **ON)
    assert (outcome.plan.buffers[0].nodes, outcome.unneeded) == ({"x": 1, "y": 1}, {"a"})


def test_it_takes_devices():
    items = [node("a"), node("b"), device_class(), cards("b"), claim_template("cards")]
    buffer = spare(1, "1", resourceClaims=[{"name": "card", "resourceClaimTemplateName": "cards"}])
    assert preview([*items, *buffer], **ON).unneeded == {"a"}


def test_it_buys_a_node_for_its_devices_once():
    buffer = spare(2, "1", resourceClaims=[{"name": "card", "resourceClaimTemplateName": "cards"}])
    scene = Scene(*buffer, device_class(), cards("a-0"), claim_template("cards"), **ON)
    scene.group("a", 1, full=False, offered=False)
    assert (scene.scale_ups(), scene.scale_ups(promised={"a": 2})) == ({"a": 1}, {})
    scene.deliver("a-1")
    assert (scene.scale_ups(), scene.last.buffers[0].upcoming) == ({}, 1)
    scene.items.append(cards("a-1"))
    assert scene.plan().buffers[0].held == ["a-0", "a-1"]


def test_it_cancels_no_drain_and_a_reservation_buys_it_no_node():
    scene = Scene(*spare(1), haven(), pod("web-0", "a-0", "2"), **ON).group("a", 1, full=False)
    plan = scene.plan(deletions=[OpenDeletion("a-0", "a-0", "a", "test://a-0", DeletionStage.DRAINING)])
    assert (plan.cancellations, plan.scale_ups, plan.buffers[0].reasons[0][0]) == ({}, [], Code.WAITING_FOR_PODS)


def test_it_does_not_hold_a_node_that_an_operator_removes():
    scene = Scene(*spare(1), **ON).group("a", 1, full=False)
    assert (scene.scale_ups(forced={"a-0": DisruptionReason.REQUESTED}), len(scene.last.start)) == ({"a": 1}, 1)


def test_a_node_that_is_not_as_its_template_stops_it_from_buying():
    scene = Scene(*spare(1), **ON).group("a", 1)
    assert scene.scale_ups() == {"a": 1}
    scene.deliver("a-1", unschedulable=True)
    assert (scene.scale_ups(), scene.last.buffers[0].reasons[0][0]) == ({}, Code.TEMPLATE_MISMATCH)
    assert scene.scale_ups(3600) == {"a": 1}


@pytest.mark.parametrize("scale_down", [True, False])
@pytest.mark.parametrize(("replicas", "evicts"), [(0, True), (1, False)])
def test_its_node_invites_no_rebalancing(replicas, evicts, scale_down):
    pods = [pod(f"web-{n}", "a-0", "900m") for n in range(4)]
    scene = Scene(*pods, *spare(replicas, "1"), scale_down_enabled=scale_down, **ON)
    scene.group("a", 2, full=False, min_size=2)
    assert bool(scene.plan(rebalancing=policy()).rebalance_evictions) is evicts


class Growing(Market):
    def settle_with_buffers(self):
        """Returns how many nodes were bought for them."""
        bought, busy_at = 0, self.now
        for _ in range(200):
            self.step(150)
            is_busy = self.arrive() or self.last.start or self.open or self.last.scale_ups
            self.drain_as_the_scheduler_would()
            for scale_up in self.last.scale_ups:
                for _ in range(scale_up.delta):
                    bought += 1
                    self.grow(scale_up.group, f"{scale_up.group}-b{bought}")
            busy_at = self.now if is_busy else busy_at
            if self.now > busy_at + 1500:
                assert all(each.placed == each.pods for each in self.last.buffers)
                return bought
        raise AssertionError("it never comes to rest")

    def grow(self, group, name):
        self.deliver(name, cpu=f"{self.templates[group].allocatable['cpu']}m")


def test_no_drain_starts_whose_pods_would_land_in_its_room():
    market = Growing(*spare(1), replace_expensive_nodes=False, **ON).machine("a", 1.0, 2, "1500m")
    assert (market.settle_with_buffers(), market.sizes) == (1, {"a": 3})
    assert any(Code.TIGHT_FIT in market.codes(name) for name in ("a-0", "a-1"))


@pytest.mark.parametrize("loads", [(), ("1",)])
def test_a_cheaper_fleet_has_room_for_it(loads):
    market = Growing(*spare(1), **ON).machine("old", 1.0, 1, *loads).machine("new", 0.3).machine("tiny", 0.2, cpu=1)
    assert market.preview() == (["old-0"], ["new"])
    assert [moved.name for moved, _ in market.last.verdicts[0].moves if "buffer" in moved.name] == []
    assert (market.settle_with_buffers(), market.sizes) == (0, {"new": 1})


@pytest.mark.parametrize("seed", range(12))
def test_no_cluster_buys_and_removes_in_circles(seed):
    dice = random.Random(seed)
    buffers = [*spare(dice.randint(1, 3), dice.choice("23")), *spare(dice.randint(0, 6), "500m", name="small")]
    market = Growing(*buffers, replace_expensive_nodes=bool(seed % 3), **ON).machine("old", 1.0, 5)
    market.machine("new", 0.4).machine("large", 0.7, cpu=8)
    market.scatter(seed, [{"cpu": 300}, {"cpu": 900}, {"cpu": 1500}], dice.choice([0.3, 0.6]))
    assert market.settle_with_buffers() <= 4


@pytest.mark.parametrize(("most", "successors"), [(9, {"old": 1}), (1, {})])
def test_a_due_nodes_pods_take_its_room_only_if_no_successor_can_be_had(most, successors):
    market = Growing(haven(), *spare(1), max_node_age=DAY / 2, replace_expensive_nodes=False, **ON)
    market.machine("old", 1.0, 1, "2", max_size=most).step()
    assert (market.under_replacement, market.bought) == (["old-0"], successors)
    market.settle_with_buffers()
    assert "old-0" not in [verdict.node.name for verdict in market.last.verdicts]


def test_a_due_node_that_it_holds_is_replaced():
    market = Growing(*spare(1), max_node_age=DAY / 2, replace_expensive_nodes=False, **ON).machine("old", 1.0, 1)
    assert (market.settle_with_buffers(), market.last.buffers[0].held) == (1, ["old-b1"])


def test_the_node_that_it_buys_invites_no_drain():
    scene = (
        Scene(pod("web-0", "a-0", "1500m"), *spare(1), **ON).group("a", 1, full=False, max_size=1).group("b", 0, "8")
    )
    assert scene.scale_ups() == {"b": 1}
    scene.deliver("b-0", cpu="8")
    assert [verdict.node.name for verdict in scene.plan(900).verdicts if verdict.unneeded] == []
    assert any("would need node b-0" in why.message for verdict in scene.last.verdicts for why in verdict.reasons)


def test_no_expensive_nodes_pods_are_moved_to_a_node_that_only_it_holds():
    market = Growing(*spare(1), **ON).machine("a", 1.0, 1, "3", max_size=1).machine("b", 0.5, 1, cpu=8, max_size=1)
    assert market.preview() == ([], [])
    assert market.last.buffers[0].held == ["b-0"]


def test_an_interrupted_nodes_pods_take_its_room_at_once_and_it_buys_more():
    scene = interrupted(haven(), *spare(1), **ON)
    assert [(each.group, each.delta) for each in scene.step().scale_ups] == [("a", 1)]
    (verdict,) = scene.step(promised={"a": 2}).start
    assert ([name for _, name in verdict.moves], scene.bought, scene.last.scale_ups) == (["haven"], {}, [])
