"""`remove --replace`, `cancel` and `stand-down` against a running installation."""

import signal

from ebbtide.cluster import keys
from sandbox.cloud import Launch
from sandbox.faults import DELETE
from sandbox.manifests import GROUP_LABEL, pod_spec
from tests.system.scenes import NO_SCALE_DOWN, WHOLE_NODE, asked, await_clean_end, await_first_plan


def test_a_group_is_replaced_once_although_its_terminal_closes(world, installation, ebbtide):
    nodes = world.group("a", 2, min_size=2, max_size=3)
    world.app("web", nodes, pod_spec(WHOLE_NODE))
    installation.run(**NO_SCALE_DOWN)
    await_first_plan(world, installation)
    # If the tests run under nohup, the command would inherit that.
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    watcher = installation.start("remove", "--replace", "--group=a")
    signal.signal(signal.SIGHUP, inherited)
    world.until(lambda: "provisioning" in watcher.output(), "the first progress")
    installation.send_signal(watcher.pid, signal.SIGHUP)
    world.until(lambda: "The request goes on" in watcher.output(), "the watching to stop")

    shown = ebbtide("remove", "--replace", "--group=a").out

    assert "stands already" in shown
    assert shown.endswith("group a: 2 of 2 replaced.\n")
    await_clean_end(world, installation, nodes)
    assert (asked(world, "a"), len(world.referee.evictions)) == ([1, 1], 2)


def test_cancel_and_stand_down_leave_no_request_replacement_or_soft_taint(world, installation, ebbtide):
    nodes = world.group("a", 3)
    world.app("web", nodes, pod_spec(WHOLE_NODE))
    installation.run(max_replacement_parallelism=2, **NO_SCALE_DOWN)
    await_first_plan(world, installation)
    world.cloud.groups["a"].launch = Launch.NEVER_READY
    ebbtide("remove", "--replace", "-l", f"{GROUP_LABEL}=a", "--no-wait")
    world.until(lambda: world.tainted(keys.SOFT_TAINT) == nodes and asked(world, "a"), "the soft taints and the order")
    assert "provisioning" in ebbtide("remove", "--replace", nodes[0]).out

    assert "taken out of replacement 1" in ebbtide("cancel", "-l", f"{keys.HOSTNAME}={nodes[0]}").out
    world.until(lambda: world.tainted(keys.SOFT_TAINT) == nodes[1:], "its soft taint to be lifted")
    # It gives up waiting for the successors, which never turn Ready.
    assert "is provisioning" in installation.command("stand-down", "--timeout=3s", check=False).stdout

    world.until(lambda: not world.tainted(keys.SOFT_TAINT), "the other soft taints to be lifted")
    assert installation.query("SELECT id FROM operator_actions WHERE settled_at IS NULL") == []
    assert {row["state"] for row in installation.query("SELECT state FROM node_replacements")} == {"aborted"}
    assert (installation.deletions(), world.referee.evictions) == ([], [])


def test_stand_down_ends_a_replacement_whose_cloud_call_was_sent(world, installation, ebbtide):
    (node,) = world.group("a", 1)
    world.set_cloud_timeout(3)
    call = world.cloud.faults.hold(DELETE, applied=True)
    installation.run(**NO_SCALE_DOWN)
    await_first_plan(world, installation)
    ebbtide("remove", "--replace", node)
    call.wait()
    installation.kill()
    call.release()

    installation.command("stand-down")

    assert installation.query("SELECT state FROM node_replacements") == [{"state": "replaced"}]
    assert installation.query("SELECT id FROM operator_actions WHERE settled_at IS NULL") == []
