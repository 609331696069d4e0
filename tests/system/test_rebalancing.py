import json

from sandbox.manifests import pod_spec

LIMITS = {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 60}}
PROFILE = {
    "name": "spread",
    "pluginConfig": [{"name": "LowNodeUtilization", "args": LIMITS}],
    "plugins": {"balance": {"enabled": ["LowNodeUtilization"]}},
}
POLICY = {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "profiles": [PROFILE]}


def test_rebalancing_is_recorded_and_obeys_a_dry_run_and_a_pause(world, installation, tmp_path):
    hot, *cool = world.group("a", 3, min_size=3)
    for name, priority in (("low", 1), ("high", 1000)):
        world.priority_class(name, priority)
        world.app(name, [hot] * 4, pod_spec(450, priorityClassName=name))
    before = set(world.pods)
    (tmp_path / "policy.yaml").write_text(json.dumps(POLICY))
    installation.flags |= {"policy_config_file": tmp_path / "policy.yaml", "descheduling_interval": "1s"}
    installation.command("db", "upgrade")

    def evictions(dry_run):
        return installation.query("SELECT * FROM evictions WHERE dry_run = :dry ORDER BY id", dry=dry_run)

    dry_run = installation.run(dry_run=True)
    world.until(lambda: evictions(True), "the dry run's record", 120)
    world.settle(3)
    assert [row["pod_name"] for row in evictions(True)] == ["low-0", "low-1", "low-2"]
    dry_run.stop()

    installation.command("pause", "--reason", "a sale")
    installation.run()
    world.until(lambda: installation.query("SELECT * FROM node_groups"), "a plan while paused", 120)
    world.settle(3)
    assert (evictions(False), set(world.pods)) == ([], before)

    installation.command("resume")
    world.until(lambda: sum(pod["spec"]["nodeName"] in cool for pod in world.running("low")) == 3, "the moves")
    world.settle(3)
    rows = evictions(False)
    assert [(row["pod_name"], row["state"], row["reason"]) for row in rows] == [
        (f"low-{number}", "evicted", "rebalance") for number in range(3)
    ]
    assert rows[0]["detail"] == f"{hot} had 90% of its cpu requested, above the target of 60% (spread)"
