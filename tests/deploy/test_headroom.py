"""The chart's definition and permissions, and a real loop that keeps headroom with them."""

import json

import pytest

from sandbox.api import ApiError
from sandbox.manifests import pod_spec
from tests.deploy.test_rbac import apply

FLAGS = {"capacity_buffer_controller_enabled": True, "capacity_buffer_pod_injection_enabled": True}
DEFINITION = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/capacitybuffers.autoscaling.x-k8s.io"
BUFFERS = "/apis/autoscaling.x-k8s.io/v1beta1/namespaces/default/capacitybuffers"


def buffer(**spec):
    kind = {"apiVersion": "autoscaling.x-k8s.io/v1beta1", "kind": "CapacityBuffer"}
    return kind | {"metadata": {"name": "spare"}, "spec": spec}


def test_the_definition_is_installed_only_if_asked_for_and_outlasts_the_release(release):
    assert release().of("CustomResourceDefinition") == []
    [definition] = release(capacityBuffers={"installCRD": True}).of("CustomResourceDefinition")
    assert definition["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"


def test_a_buffer_gets_its_node_and_its_status_and_gives_the_node_back(world, installation, release):
    flags = {name.replace("_", "-"): True for name in FLAGS}
    rendered = release(cloudProvider="externalgrpc", extraArgs=flags, capacityBuffers={"installCRD": True})
    assert (
        "does not serve CapacityBuffer"
        in installation.command("doctor", *(f"--{f}" for f in flags), check=False).stdout
    )
    apply(world.api, rendered)
    try:
        world.until(lambda: world.api.answers(BUFFERS), "the definition to be served")
        with pytest.raises(ApiError, match="needs replicas or limits"):
            world.api.request("POST", BUFFERS, buffer(podTemplateRef={"name": "large"}))
        world.group("a", 1)
        world.app("web", 1, pod_spec(3000), kind="Deployment")
        web = {"apiGroup": "apps", "kind": "Deployment", "name": "web"}
        world.api.request("POST", BUFFERS, buffer(scalableRef=web, percentage=10, limits={"cpu": 8, "memory": "1.5Gi"}))
        kubeconfig = world.plane.write_kubeconfig(world.plane.service_account_token("ebbtide", "scaling"))

        installation.run(**FLAGS, kubeconfig=kubeconfig, namespace="scaling")

        def status():
            found = world.api.get(f"{BUFFERS}/spare").get("status")
            return found if "1 of 1 buffer pods have room" in str(found) else None

        written = world.until(status, "the buffer to be filled", 120)
        assert (written["replicas"], [each["status"] for each in written["conditions"]]) == (
            1,
            ["True", "False", "True"],
        )
        for command in ("status", "plan"):
            [shown] = json.loads(installation.command(command, "-o", "json").stdout)["buffers"]
            assert len(shown["held"]) == 1
        assert (len(world.nodes), len(world.pods)) == (2, 1)
        writes = [each.status for each in world.plane.requests() if each.verb == "patch" and "buffer" in each.resource]
        assert 1 <= writes.count(200) <= 3
        world.api.delete(f"{BUFFERS}/spare")
        world.until(lambda: len(world.nodes) == 1, "the spare node to go", 120)
    finally:
        world.api.delete(DEFINITION)
