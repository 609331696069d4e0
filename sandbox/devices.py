"""The objects of a made-up device driver, each of whose nodes has one pool of cards."""

from sandbox.api import Object

_VERSION = "resource.k8s.io/v1"
CLASSES, SLICES = f"/apis/{_VERSION}/deviceclasses", f"/apis/{_VERSION}/resourceslices"
DRIVER, DEVICE_CLASS = "gpu.example.com", "gpu"


def _object(kind: str, name: str, spec: Object) -> Object:
    return {"apiVersion": _VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec}


def device_class() -> Object:
    return _object("DeviceClass", DEVICE_CLASS, {})


def resource_slice(node: str, cards: int) -> Object:
    """The slice and its pool have the node's name."""
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    devices = [{"name": f"gpu-{index}"} for index in range(cards)]
    return _object("ResourceSlice", node, {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices})


def claim_template(name: str, count: int) -> Object:
    request = {"name": "card", "exactly": {"deviceClassName": DEVICE_CLASS, "count": count}}
    return _object("ResourceClaimTemplate", name, {"spec": {"devices": {"requests": [request]}}})
