"""One real replacement, read through everything that an operator looks at."""

from sandbox.cloud import Launch
from sandbox.manifests import pod_spec
from tests.cli.processes.test_flower import Flower
from tests.scheduler.observability.watching import await_metric, events
from tests.system.scenes import WHOLE_NODE


def test_a_replacement_shows_everywhere_from_its_failed_order_to_its_deletion(world, installation, ebbtide):
    world.app("web", world.group("a", 1), pod_spec(WHOLE_NODE))
    world.group("b", 0, max_size=1, template=True)
    world.cloud.groups["a"].launch = Launch.OUT_OF_STOCK

    flower = Flower(world, installation, max_node_age="3s")

    # The successor expires too, and then has nowhere to go.
    scrape = await_metric(world, installation.address, "ebbtide_blocked_due_nodes", 1, reason="expired")
    assert scrape.sum("ebbtide_replacements_total", reason="expired", outcome="replaced") == 1
    assert scrape.sum("scaled_down_nodes_total", reason="expired") == 1
    [due] = ebbtide.json("status")["due"]
    assert (due["reason"], due["held_by"], due["nodes"]) == ("expired", "NodeGroupMaxSizeReached", ["b-0"])

    shown = ebbtide.json("show", "b-0")
    assert [(each["group"], each["state"]) for each in shown["scale_ups"]] == [("a", "failed"), ("b", "fulfilled")]
    assert shown["successors"] == {"ordered": 1, "registered": ["b-0"]}
    assert [(each["node"], each["state"]) for each in shown["deletions"]] == [("a-0", "deleted")]

    flower.await_task("loop", "SUCCESS", r"began replacement 1: a-0 \(expired\)")
    flower.await_task("grow", "SUCCESS", r"scaled up group b.* \[replacement 1\]$")
    flower.await_task("drain", "SUCCESS", r"evicted 1 pod.* \[replacement 1\]$")

    def told(node):
        return {each["reason"] for each in events(world) if each["involvedObject"]["name"] == node}

    story = {"ReplacementStarted", "SuccessorOrdered", "SuccessorFailed", "ScaleDown", "Replaced"}
    world.until(lambda: (told("a-0"), told("b-0")) == (story, {"ReplacementBlocked"}), "the Events")
