from datetime import UTC, datetime

import pytest

from ebbtide.cluster import keys, permissions
from ebbtide.settings import Settings
from models import loops
from sandbox.child import free_port
from sandbox.cloud import Launch
from sandbox.installation import connection_flags, spell_flags
from sandbox.manifests import pod_spec


@pytest.fixture
def doctor(world, ebbtide):
    def run(status, **flags):
        checks = ebbtide.json("doctor", *spell_flags(connection_flags(world) | flags), status=status)["checks"]
        problems = [each for each in checks if each["status"] == "problem"]
        assert all(each["fix"] for each in problems)
        return [f"{each['check']}: {each['detail']} ({each['fix']})" for each in problems]

    return run


def hold_lease(world, holder):
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec = {"holderIdentity": holder, "leaseDurationSeconds": 600, "renewTime": now}
    metadata = {"name": "cluster-autoscaler", "namespace": "kube-system"}
    world.api.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})


def test_a_sound_set_up_passes_and_is_left_untouched_and_then_rivals_are_found(
    world, doctor, ebbtide, redis_url, tmp_path
):
    node, _ = world.group("a", 2)

    assert doctor(0, redis_url=redis_url) == []

    writes = {each.resource for each in world.plane.requests() if each.verb not in ("get", "list")}
    assert (writes, list(tmp_path.iterdir())) == ({"selfsubjectaccessreviews"}, [])

    hold_lease(world, "rival-0")
    spec = pod_spec()
    spec["containers"][0]["image"] = "example.test/autoscaling/cluster-autoscaler:v1.36.1"
    world.app("scaler", 1, spec, kind="Deployment")
    world.patch_node(node, {"spec": {"taints": [{"key": keys.HARD_TAINT, "effect": "NoSchedule"}]}})
    world.until(lambda: world.running("scaler"), "the rival to run")

    lease, deployment, taints = doctor(1)
    assert "rival-0 holds the Lease kube-system/cluster-autoscaler" in lease
    assert "kubectl -n default scale deployment scaler --replicas=0" in deployment
    assert f"on 1 node, such as {node}" in taints
    checks = ebbtide.json("doctor", "--dry-run", *spell_flags(connection_flags(world)))["checks"]
    notes = [each for each in checks if each["check"] == "rivals"]
    assert [(each["status"], each["fix"].partition(",")[0]) for each in notes] == [
        ("note", "leave it as it is for now")
    ] * 3
    assert "stands by" not in notes[0]["detail"]


def test_each_broken_part_is_named_and_the_other_checks_go_on(world, doctor, database, ebbtide):
    world.group("sound", 1)
    world.group("hidden", 1)
    world.group("elsewhere", 0)
    world.cloud.groups["elsewhere"].launch = Launch.NEVER_REGISTERS
    world.cloud.increase(world.cloud.groups["elsewhere"], 2)
    world.until(
        lambda: all(each.state == "running" for each in world.cloud.groups["elsewhere"].instances.values()), "boots"
    )
    world.cloud.faults.unreadable.add("hidden")
    hold_lease(world, "our-loop")
    with database.write() as tx:
        loops.hold_lease(tx, "our-loop", "another-cluster", Settings())
    nowhere = f"127.0.0.1:{free_port()}"

    redis, cluster, unreadable, unmatched = doctor(1, redis_url=f"redis://:hunter2@{nowhere}")

    assert redis.startswith("redis: cannot use Redis") and "hunter2" not in redis
    assert cluster.startswith("cluster: the database belongs to another cluster")
    assert unreadable.startswith("provider: group hidden cannot be read")
    assert unmatched.startswith("provider: 2 of group elsewhere's 2 running instances match no node")
    flags = connection_flags(world) | {"kubernetes": f"https://{nowhere}", "database_url": f"postgresql://{nowhere}/e"}
    text = ebbtide("doctor", *spell_flags(flags), status=1).out
    assert [line.split()[:2] for line in text.splitlines() if line.startswith(("database", "cluster", "perm"))] == [
        ["database", "problem"],
        ["cluster", "problem"],
        ["permissions", "skipped"],
    ]


def test_what_only_the_loop_can_reach_is_skipped_and_not_called_broken(world, database, ebbtide):
    world.group("a", 1)
    files = {"cloud_config": "/in/the/pod/cloud.yaml", "policy_config_file": "/in/the/pod/policy.yaml"}
    settings = Settings(cloud_provider="externalgrpc", redis_url="redis://:hunter2@127.0.0.1:1", **files)
    with database.write() as tx:
        loops.hold_lease(
            tx, "our-loop", world.api.get("/api/v1/namespaces/kube-system")["metadata"]["uid"], settings, 600
        )

    def checks_that_are(wanted, *flags, status=0):
        checks = ebbtide.json("doctor", f"--kubeconfig={world.plane.kubeconfig}", *flags, status=status)["checks"]
        return [each["check"] for each in checks if each["status"] == wanted]

    assert checks_that_are("skipped") == ["settings", "redis", "provider", "rivals"]
    assert checks_that_are("skipped", f"--cloud-config={world.cloud_config}") == ["settings", "redis"]
    assert checks_that_are("problem", f"--cloud-config={files['cloud_config']}", status=1) == ["provider"]
    with database.write() as tx:
        # As the first releases stored it.
        loops.leased(tx).policy = settings.policy()
    assert checks_that_are("skipped") == ["redis", "provider", "rivals"]


def test_beside_a_loop_that_stands_by_the_lease_is_named_and_no_flag_is_guessed(world, database, ebbtide):
    world.group("a", 1)
    hold_lease(world, "rival-0")

    def found(*flags, status):
        checks = ebbtide.json("doctor", f"--kubeconfig={world.plane.kubeconfig}", *flags, status=status)["checks"]
        raised = [each for each in checks if each["status"] in ("note", "problem")]
        return [(each["check"], each["fix"].partition(";")[0]) for each in raised]

    assert found(f"--cloud-config={world.cloud_config}", status=1) == [("rivals", "stop that autoscaler")]

    dry_run = Settings(cloud_provider="externalgrpc", cloud_config=str(world.cloud_config), dry_run=True)
    with database.write() as tx:
        loops.hold_lease(tx, "dry", world.api.get("/api/v1/namespaces/kube-system")["metadata"]["uid"], dry_run, 0)

    assert found(status=0) == [("rivals", "the dry run has stopped")]
    assert found("--dry-run=false", status=1) == [("rivals", "stop that autoscaler")]


def test_an_instance_that_holds_a_place_without_running_is_noted(world, ebbtide):
    world.group("a", 1)
    world.cloud.groups["a"].launch = Launch.OUT_OF_STOCK
    world.cloud.increase(world.cloud.groups["a"], 1)

    checks = ebbtide.json("doctor", *spell_flags(connection_flags(world)))["checks"]

    (note,) = [each for each in checks if "sandbox://a-1" in each["detail"]]
    assert note["status"] == "note" and "out of stock" in note["detail"]


def test_exactly_the_missing_permissions_are_named(world, doctor):
    world.group("a", 1)
    withheld = {("create", "pods/eviction"), ("update", "leases"), ("watch", "deployments")}
    rules = [
        {"apiGroups": [each.group], "resources": [each.resource], "verbs": [each.verb]}
        | ({"resourceNames": [each.name]} if each.name else {})
        for each in permissions.needed(Settings())
        if (each.verb, each.resource) not in withheld
    ]
    rbac, named = "rbac.authorization.k8s.io", {"metadata": {"name": "doctored"}}
    account = {"name": "doctored", "namespace": "default"}
    world.api.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account})
    world.api.create({"apiVersion": f"{rbac}/v1", "kind": "ClusterRole", "rules": rules} | named)
    binding = {
        "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": "doctored"},
        "subjects": [{"kind": "ServiceAccount", **account}],
    }
    world.api.create({"apiVersion": f"{rbac}/v1", "kind": "ClusterRoleBinding"} | named | binding)
    kubeconfig = world.plane.write_kubeconfig(world.plane.service_account_token("doctored"))
    world.until(lambda: len(doctor(1, kubeconfig=kubeconfig)) == 2, "the role to count", 30)

    evictions, lease = doctor(1, kubeconfig=kubeconfig)

    assert 'ClusterRole: {apiGroups: [""], resources: ["pods/eviction"], verbs: [create]}' in evictions
    assert "may not update leases named cluster-autoscaler" in lease and "Role in kube-system" in lease
    assert "may not watch deployments" in doctor(1, kubeconfig=kubeconfig, surge_before_eviction=True)[0]


def test_a_cluster_that_does_not_serve_devices_is_no_problem(world, api_proxy, ebbtide):
    world.group("a", 1)
    api_proxy.refuse("resource.k8s.io", status=404)

    def devices():
        checks = ebbtide.json("doctor", *spell_flags(connection_flags(world) | {"kubeconfig": api_proxy.kubeconfig}))
        (found,) = [each for each in checks["checks"] if each["check"] == "devices"]
        assert "does not serve resource.k8s.io/v1" in found["detail"]
        return found["status"], "resource claims" in ebbtide("plan", f"--kubeconfig={api_proxy.kubeconfig}").err

    assert devices() == ("ok", False)
    world.pod("train", pod_spec(resourceClaims=[{"name": "card", "resourceClaimName": "card"}]))
    assert devices() == ("note", True)
