"""Builders for CapacityBuffers."""

from tests.planner.manifests import asking, manifest

ON = {"capacity_buffer_controller_enabled": True, "capacity_buffer_pod_injection_enabled": True}


def capacity_buffer(name="spare", status=None, **spec):
    return manifest("CapacityBuffer", name, {"namespace": "shop"}, spec=spec, status=status or {})


def template(cpu, labels=None, **spec):
    return {"metadata": {"labels": labels or {}}, "spec": {"containers": [asking(cpu=cpu)], **spec}}


def pod_template(name, cpu, **options):
    return manifest("PodTemplate", name, {"namespace": "shop"}, template=template(cpu, **options))


def spare(replicas, cpu="3", name="spare", **options):
    """A buffer, and the template `name`-pod."""
    buffer = capacity_buffer(name, podTemplateRef={"name": f"{name}-pod"}, replicas=replicas)
    return [buffer, pod_template(f"{name}-pod", cpu, **options)]


def quota(hard, used=None, namespace="shop", **spec):
    return manifest(
        "ResourceQuota", "team", {"namespace": namespace}, spec={"hard": hard, **spec}, status={"used": used}
    )
