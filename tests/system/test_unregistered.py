from sandbox.cloud import Launch
from sandbox.manifests import pod_spec
from tests.system.scenes import await_clean_end, await_rows, timeline

WHOLE_NODE = 3000


def test_an_instance_that_registers_after_its_deletion_was_planned_is_kept_and_its_sibling_goes(world, installation):
    # Nothing is cleaned up in a group where most instances match no node.
    world.app("old", world.group("a", 3), pod_spec(WHOLE_NODE))
    group = world.cloud.groups["a"]
    group.launch = Launch.NEVER_REGISTERS
    world.app("web", 2, pod_spec(WHOLE_NODE))
    world.until(lambda: len(world.referee.unschedulable_at) == 2, "the scheduler to try both pods")
    late, never = "a-3", "a-4"
    # The pause holds both deletions short of their validation for as long as the test needs; a batch window would not.
    installation.command("db", "upgrade")
    installation.command("pause")
    installation.run(max_node_provision_time="2s", node_deletion_batcher_interval="1s", scale_down_unneeded_time="1h")
    await_rows(world, installation, [late, never], state="drained", reason="unregistered")

    world.kubelets.register(group.node(late))
    installation.command("resume")

    await_clean_end(world, installation, [never])
    kept = await_rows(world, installation, [late], state="aborted")[late]
    assert kept["outcome"] == f"the instance registered after all, as {late}"
    assert timeline(installation, kept) == ["planned", "drained", "rolling_back", "aborted"]
    assert [call.nodes for call in world.cloud.deletes] == [(never,)]
    world.until(lambda: [pod["spec"]["nodeName"] for pod in world.running("web")] == [late], "a pod on the late node")
