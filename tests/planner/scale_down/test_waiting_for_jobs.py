from dataclasses import replace

import pytest

from ebbtide.cluster import keys
from ebbtide.planner.disruption import DisruptionReason
from ebbtide.planner.inputs import DeletionStage, InFlight, OpenDeletion
from ebbtide.planner.reasons import Code
from tests.planner.manifests import annotated, haven, live, node, pod
from tests.planner.scene import Scene

WAIT = {"wait_for_jobs": 3600.0}
TAINTED = {"taints": [{"key": keys.HARD_TAINT, "effect": "NoSchedule"}]}
JOB = pod("report-0", "a", "1", owner="Job")
ON_COMPLETION = pod("render-0", "a", "1", owner=None, meta=annotated("safe-to-evict", "on-completion"))


def deletion(name, stage=DeletionStage.AWAITING_JOBS, group="pool"):
    return OpenDeletion(name, name, group, f"test://{name}", stage)


def waiting(*items, others=(), **options):
    in_flight = InFlight(deletions=[deletion("a"), *others])
    return live([node("a", **TAINTED), *items], in_flight=in_flight, **WAIT | options)


@pytest.mark.parametrize("job", [JOB, ON_COMPLETION, pod("report-0", "a", "1", owner="Job", priority=-20)])
def test_a_job_needs_no_new_place_and_its_node_needs_no_slot(job):
    items = [haven(cpu="600m"), node("a"), job, pod("web-0", "a"), node("b", **TAINTED)]
    busy = InFlight(deletions=[deletion("b", DeletionStage.DRAINING)])
    outcome = live(items, in_flight=busy, max_scale_down_parallelism=1, max_drain_parallelism=1, **WAIT)
    assert (outcome.started, outcome.moves("a")) == ({"a"}, {"web-0": "haven"})
    assert [each.name for each in outcome.verdicts["a"].jobs] == [job["metadata"]["name"]]


def test_without_the_flag_a_job_is_evicted_and_an_on_completion_pod_keeps_its_node_open():
    assert live([haven(), node("a"), JOB]).moves("a") == {"report-0": "haven"}
    outcome = live([haven(), node("a"), ON_COMPLETION])
    assert (outcome.started, outcome.codes("a")) == (set(), [Code.AWAITS_COMPLETION])


def test_a_waiting_node_holds_no_slot_and_needs_one_once_its_jobs_have_ended():
    items, one = [haven(), pod("web-0", "a"), node("b"), pod("api-0", "b")], {"max_scale_down_parallelism": 1}
    outcome = waiting(*items, JOB, **one)
    assert (outcome.started, outcome.codes("a"), outcome.plan.cancellations) == ({"b"}, [Code.WAITING_FOR_JOBS], {})
    assert waiting(*items, pod("report-0", "a", owner="Job", status={"phase": "Succeeded"}), **one).started == {"a"}


def test_a_waiting_node_counts_once_against_its_groups_minimum():
    outcome = waiting(JOB, node("b"), node("c"), group={"min_size": 1})
    assert (len(outcome.started), outcome.plan.cancellations) == (1, {})
    assert waiting(JOB, group={"min_size": 1}).plan.cancellations.keys() == {"a"}


def test_a_waiting_node_is_given_back_when_its_other_pods_lose_their_room():
    assert waiting(JOB, pod("web-0", "a"), haven(cpu="100m")).plan.cancellations.keys() == {"a"}


def test_a_node_that_recovers_while_it_waits_obeys_windows_again():
    in_flight = InFlight(deletions=[replace(deletion("a"), reason=DisruptionReason.UNREADY)])
    items = [haven(), node("a", **TAINTED), pod("web-0", "a")]
    outcome = live(items, in_flight=in_flight, disruption_window=("10:00-11:00",), **WAIT)
    assert (outcome.started, outcome.codes("a")) == (set(), [Code.OUTSIDE_WINDOW])


def test_a_pending_pod_gets_the_waiting_node_and_no_scale_up():
    scene = Scene(pod("report-0", "a-0", owner="Job"), pod("web-0", "", "3"), **WAIT)
    plan = scene.group("a", 1, full=False, looks=TAINTED).plan(deletions=[deletion("a-0", group="a")])
    assert (plan.cancellations.keys(), plan.scale_ups) == ({"a-0"}, [])
