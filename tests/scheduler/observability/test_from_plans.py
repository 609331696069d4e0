"""The signals that follow from real plans, and the health check's limits."""

import math
from types import SimpleNamespace

import pytest

from ebbtide.errors import EbbtideError
from ebbtide.planner.disruption import DisruptionReason, Due
from ebbtide.planner.inputs import InFlight, NodeGroups
from ebbtide.settings import Settings
from models.report import report_of
from scheduler.observability import activity, plan_metrics
from scheduler.observability.events import Event, Subject
from scheduler.observability.plan_events import PlanEvents
from scheduler.reconcile.run_once import LoopInputs, LoopResult
from tests.planner.headroom.buffers import ON, spare
from tests.planner.manifests import snapshot_of
from tests.planner.scene import Scene, waiting


def one_pass(scene, after=1.0):
    plan = scene.plan(after)
    inputs = LoopInputs(
        scene.now, scene.now, 0.0, snapshot_of(scene.items), NodeGroups(scene.groups, {}), InFlight(), set()
    )
    return LoopResult(inputs, plan, changed=False)


def teller(scene):
    events = PlanEvents(Settings(**scene.settings))
    return lambda after: [event.reason for event in events.page(one_pass(scene, after))]


def test_a_pod_that_gets_no_node_is_told_once_and_again_before_its_event_expires():
    told = teller(Scene(*waiting("web", 1), max_nodes_total=1).group("a", 1))
    both = ["MaxNodesTotalReached", "NotTriggerScaleUp"]

    assert [told(1), told(10), told(1700), told(100)] == [both, [], [], both]


def test_a_new_reason_is_told_after_a_rest():
    scene = Scene(*waiting("web", 1), max_nodes_total=1).group("a", 1)
    told = teller(scene)
    told(1)

    scene.groups.clear()

    assert [told(10), told(300), told(300)] == [[], ["NotTriggerScaleUp"], []]


def test_an_event_and_the_stored_report_begin_with_the_reason_that_a_person_can_act_on():
    scene = Scene(*waiting("train", 1, cpu="8"))
    for name in ("a", "b", "c", "d", "e", "f", "gpu-a", "x", "y", "z"):
        scene.group(name, 1, cpu="16" if name == "gpu-a" else "4", max_size=1)
    done = one_pass(scene)

    (event,) = PlanEvents(Settings()).page(done)

    assert event.message.startswith("pod didn't trigger scale-up: node group gpu-a is at its maximum of 1; ")
    stored = report_of(done.plan, done.inputs.node_groups, scene.memory)
    assert list(stored.unhelped["shop/train-0"]) == ["gpu-a", *"abcdefxyz"]


def test_a_pod_that_is_only_too_new_is_not_told():
    scene = Scene(*waiting("web", 1), new_pod_scale_up_delay=10**9).group("a", 1)

    assert teller(scene)(1) == []
    assert scene.last.unhelped


def test_many_pods_are_told_a_page_at_a_time():
    told = teller(Scene(*waiting("web", 130, cpu="99")).group("a", 1))

    assert [len(told(0)) for _ in range(3)] == [100, 30, 0]


def test_an_unhealthy_cluster_is_told_once():
    told = teller(Scene().group("a", 5, looks={"ready": False}))

    assert [told(1), told(10)] == [["ClusterUnhealthy"], []]


@pytest.mark.parametrize(
    ("flags", "limit"),
    [({"cores_total": (4, 99)}, "CpuResourceLimit"), ({"memory_total": (999, 9999)}, "MemoryResourceLimit")],
)
def test_a_minimum_that_keeps_a_node_is_named(flags, limit):
    assert plan_metrics.limits_met(Scene(**flags).group("a", 1, full=False).plan()) == {("down", limit)}


def test_the_api_server_takes_an_event_about_the_longest_name(plane):
    subject = Subject("Node", "n" * 199 + "." + "n" * 53, "uid")

    stored = plane.api.create(Event(subject, "ScaleDown", "\0é" * 5000, 1e9).manifest(subject))

    assert (stored["involvedObject"]["name"], len(stored["message"])) == (subject.name, 1024)


@pytest.mark.parametrize(
    ("story", "trouble"),
    [
        ([1199], ""),
        (["fails", 1000, "fails", 201], "no loop has succeeded yet in 1201 s"),
        (["succeeds", 599], ""),
        (["succeeds", 601], "no loop has run in 601 s"),
        (["succeeds", 500, "fails", 399], ""),
        (["succeeds", 500, "fails", 401], "no loop has succeeded in 901 s"),
        (["succeeds", 5000, "stands by", 1199], ""),
        (["stands by", 1201], "no loop has succeeded yet in 1201 s"),
    ],
)
def test_the_health_check_keeps_cluster_autoscalers_limits(monkeypatch, story, trouble):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(activity, "time", clock)
    lease = SimpleNamespace(term=1, stood_by_at=-math.inf)
    loop = activity.Activity(Settings(), lease)

    def fail():
        raise EbbtideError

    for step in story:
        if step == "succeeds":
            loop.watch(lambda: one_pass(Scene()))
        elif step == "fails":
            with pytest.raises(EbbtideError):
                loop.watch(fail)
        elif step == "stands by":
            lease.stood_by_at = clock.now
        else:
            clock.now += step

    assert loop.trouble() == trouble


def test_the_bill_is_reported_by_group_and_an_unknown_price_is_never_zero():
    scene = Scene().group("a", 2, price=0.5).group("idle", 1, full=False, price=2.0).group("new").group("odd", 1)
    done = one_pass(scene)
    done.plan.verdicts[0].due = Due(DisruptionReason.EXPENSIVE, "a smaller node would do")

    samples = [sample for family in plan_metrics.collect(done, Settings()) for sample in family.samples]

    def values(name):
        return {"".join(each.labels.values()): each.value for each in samples if each.name == f"ebbtide_{name}"}

    assert values("hourly_bill") == {"a": 1.0, "idle": 2.0, "new": 0}
    assert values("unpriced_nodes") == {"a": 0, "idle": 0, "new": 0, "odd": 1}
    assert (values("unneeded_nodes_hourly_price"), values("expensive_nodes_hourly_price")) == ({"": 2.0}, {"": 0.5})
    assert values("due_nodes")["expensive"] == 1


def test_buffer_pods_lack_room_until_their_node_is_ready():
    done = one_pass(Scene(*spare(3), **ON).group("a", 1, full=False))
    families = {family.name: family for family in plan_metrics.collect(done, Settings(**ON))}
    (sample,) = families["ebbtide_buffer_pods_without_room"].samples
    assert (sample.labels, sample.value) == ({"buffer": "shop/spare"}, 2)
