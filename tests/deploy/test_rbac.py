import pytest

from cli.command_line import split_flags
from sandbox import manifests
from sandbox.api import ApiError, collection_path

WORKLOADS = ("Deployment", "StatefulSet", "Job")
POLICY = {
    "nodeSelector": f"{manifests.GROUP_LABEL}=uneven",
    "profiles": [
        {
            "name": "spread",
            "pluginConfig": [
                {"name": "LowNodeUtilization", "args": {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 60}}}
            ],
            "plugins": {"balance": {"enabled": ["LowNodeUtilization"]}},
        }
    ],
}


def apply(api, rendered):
    """Workloads and their pods are only validated, since a simulated kubelet would not run them."""
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "scaling", "labels": restricted}})
    for each in rendered.objects:
        dry = "&dryRun=All" if each["kind"] in WORKLOADS else ""
        api.request("POST", f"{collection_path(each)}?fieldValidation=Strict{dry}", each)


def in_group(group, cpu):
    return manifests.pod_spec(cpu, nodeSelector={manifests.GROUP_LABEL: group})


def test_the_api_server_takes_every_object_and_admits_the_pods_as_restricted(world, release):
    rendered = release(flower={"enabled": True, "loginSecret": "login"}, deschedulerPolicy=POLICY)
    apply(world.api, rendered)
    # A StatefulSet adds this volume itself.
    rendered.pods["database"]["spec"]["volumes"].append({"name": "data", "persistentVolumeClaim": {"claimName": "c"}})
    pods = [manifests.pod(name, pod["spec"], namespace="scaling") for name, pod in rendered.pods.items()]

    world.until(lambda: all(map(world.api.accepts, pods)), "admission to know the priority class")

    with pytest.raises(ApiError, match="violates PodSecurity"):
        world.api.create(manifests.pod("unconfined", manifests.pod_spec(), namespace="scaling"))


def test_the_service_account_can_scale_down_scale_up_and_rebalance(world, installation, release, tmp_path):
    rendered = release(
        cloudProvider="externalgrpc",
        extraArgs={"expander": "priority", "descheduling-interval": "1s", "leader-elect": True},
        expanderPriorities={"10": ["full"]},
        deschedulerPolicy=POLICY,
    )
    apply(world.api, rendered)
    [policy] = [each["data"]["policy.yaml"] for each in rendered.of("ConfigMap") if "policy.yaml" in each["data"]]
    (tmp_path / "policy.yaml").write_text(policy)
    world.app("idle", world.group("spare", 2), in_group("spare", 500))
    world.app("big", world.group("full", 1), in_group("full", 3000))
    crowded, empty = world.group("uneven", 2, min_size=2)
    world.app("piled", [crowded] * 6, in_group("uneven", 600))
    world.scale("big", 2)

    flags = {each.name.replace("-", "_"): each.text for each in split_flags(rendered.container("loop")["args"])[0]}
    kubeconfig = world.plane.write_kubeconfig(world.plane.service_account_token("ebbtide", "scaling"))
    installation.run(**flags | {"kubeconfig": kubeconfig, "policy_config_file": tmp_path / "policy.yaml"})

    world.until(lambda: installation.deletions("deleted") and len(world.running("idle")) == 2, "the scale-down")
    world.until(lambda: len(world.running("big")) == 2, "the scale-up")
    world.until(lambda: empty in map(manifests.node_of, world.running("piled")), "the rebalance")
    signals = {("create", "events"), ("update", "leases"), ("patch", "configmaps"), ("watch", "configmaps")}
    world.until(lambda: signals <= {(each.verb, each.resource) for each in world.plane.requests()}, "the signals")
    requests = world.plane.requests()
    assert {request.user for request in requests} == {"system:serviceaccount:scaling:ebbtide"}
    assert [request for request in requests if request.status == 403] == []


@pytest.mark.parametrize(
    ("values", "granted"),
    [({}, False), ({"rbac": {"surge": True}}, True), ({"extraArgs": {"surge-before-eviction": True}}, True)],
)
def test_pods_can_be_patched_only_if_surge_is_asked_for(release, values, granted):
    rules = [rule for role in release(**values).of("ClusterRole") for rule in role["rules"]]
    assert any("pods" in rule["resources"] and "patch" in rule["verbs"] for rule in rules) is granted
