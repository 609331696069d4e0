"""A successor is not Ready until its devices are published."""

from ebbtide.planner.reasons import Code
from tests.planner.device_manifests import cards, device_class, gpu_pod
from tests.planner.replacement.rollout import Rollout


def with_successor(*pods):
    scene = Rollout(device_class(), cards("a-0"), *pods).busy("a", 1, "3")
    scene.step()
    (name,) = scene.arrive()
    return scene, name


def test_the_drain_waits_for_the_successors_pool():
    scene, name = with_successor(*gpu_pod("train-0", "a-0"))

    scene.step(after=300)
    assert (scene.started, scene.codes("a-0"), scene.bought) == ([], [Code.WAITING_FOR_SUCCESSOR], {"a": 1})

    scene.items.append(cards(name))
    scene.step()
    assert (scene.started, scene.moves("a-0")["train-0"]) == (["a-0"], name)


def test_a_successor_that_never_publishes_costs_no_pod_and_backs_its_group_off():
    scene, name = with_successor(*gpu_pod("train-0", "a-0"))

    (replacement,) = scene.step(after=901).replacements

    assert (scene.started, scene.bought) == ([], {"a": 1})
    assert replacement.failed_groups == {"a": f"successor {name} came without its devices of gpu.example.com"}
