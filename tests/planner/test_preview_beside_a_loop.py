"""Given a loop's memory and its work in flight, a preview promises nothing that the loop would refuse."""

from ebbtide.planner.inputs import Backoff
from ebbtide.planner.reasons import Code
from tests.planner.manifests import NOW, pod
from tests.planner.scene import Scene, waiting


def test_a_node_in_backoff_stays_and_another_goes_in_its_place():
    scene = Scene().group("a", 2, full=False, min_size=1)
    backoffs = {"a-0": Backoff(1, NOW)}
    loop = scene.plan(node_backoffs=backoffs)

    plan = scene.plan(preview=True, node_backoffs=backoffs)

    assert [each.unneeded for each in plan.verdicts] == [each.unneeded for each in loop.verdicts] == [False, True]
    assert Code.BACKOFF in [reason.code for reason in plan.verdicts[0].reasons]


def test_a_stale_nomination_keeps_its_node_as_it_does_for_the_loop():
    scene = Scene(pod("huge-0", "", "99", status={"nominatedNodeName": "a-0"})).group("a", 1, full=False)
    scene.plan()

    (verdict,) = scene.plan(preview=True).verdicts

    assert [reason.code for reason in verdict.reasons] == [Code.NOMINATED]


def test_a_pod_whose_new_node_did_not_fit_is_promised_no_other():
    wants_ssd = waiting("web", 1, nodeSelector={"disk": "ssd"})
    scene = Scene(*wants_ssd).group("a", looks={"labels": {"disk": "ssd"}})
    assert scene.scale_ups() == {"a": 1}
    scene.deliver("a-0")
    scene.plan()

    assert scene.scale_ups(preview=True) == {}
    assert list(scene.why("web-0").values()) == [Code.TEMPLATE_MISMATCH]
