"""A new node of a Cluster API group: what its infrastructure template reports, then its capacity annotations."""

import os
import re
from typing import Any

from msgspec.structs import replace

from ebbtide.cluster.objects import Node, Taint
from ebbtide.providers import declarations
from ebbtide.providers.base import ProviderError
from ebbtide.providers.clusterapi.resources import Api, Object
from ebbtide.providers.reads import warn_once

_ANNOTATION = "capacity.cluster-autoscaler.kubernetes.io/"
_RESOURCES = {"cpu": "cpu", "memory": "memory", "ephemeral-disk": "ephemeral-storage", "maxPods": "pods"}
# What one slice can hold.
_MOST_DEVICES = 128
# Cluster API copies a Machine's labels to its Node only in these domains and those below them.
_NODE_DOMAINS = (".node-role.kubernetes.io", ".node-restriction.kubernetes.io", ".node.cluster.x-k8s.io")


def build_template(api: Api, owner: Object) -> Node | None:
    declared = declarations.under(_ANNOTATION, owner.metadata.annotations)
    quantities = {resource: declared[key] for key, resource in _RESOURCES.items() if declared.get(key)}
    devices = _declared_devices(owner.id, declared)
    if declared.get("gpu-count") and (declared.get("gpu-type") or not devices):
        quantities[declared.get("gpu-type") or declarations.GPU] = declared["gpu-count"]
    spec = owner.spec.template.get("spec", {})
    status: dict[str, Any] = {}
    try:
        if reference := spec.get("infrastructureRef"):
            status = api.infrastructure_status(owner.metadata.namespace, reference)
    except ProviderError as error:
        if not quantities.keys() >= {"cpu", "memory"}:
            raise
        warn_once(f"the template of {owner.id} comes from its annotations alone: {error}")
    quantities = {resource: str(amount) for resource, amount in status.get("capacity", {}).items()} | quantities
    if not quantities.keys() >= {"cpu", "memory"}:
        return None
    system = status.get("nodeInfo", {})
    arch = system.get("architecture") or os.environ.get("CAPI_SCALE_ZERO_DEFAULT_ARCH") or "amd64"
    labels = declarations.machine_labels("", "", "", arch=arch, system=system.get("operatingSystem") or "linux")
    for key, value in owner.spec.template.get("metadata", {}).get("labels", {}).items():
        if f".{key.partition('/')[0]}".endswith(_NODE_DOMAINS):
            labels[key] = value
    labels |= declarations.pairs(declared.get("labels", ""))
    taints = [Taint(each["key"], each["effect"], each.get("value", "")) for each in spec.get("taints", [])]
    taints += declarations.taint_list(owner.id, declared.get("taints", ""))
    node = declarations.template_node(owner.id, labels, taints, declarations.resources(owner.id, quantities))
    return replace(node, declared_devices=devices)


def _declared_devices(group_id: str, declared: dict[str, str]) -> tuple[tuple[str, int], ...]:
    if not (driver := declared.get("dra-driver", "").strip()) or not declared.get("gpu-count"):
        return ()
    count = declarations.resources(group_id, {"gpu-count": declared["gpu-count"]}).get("gpu-count", 0)
    if not re.fullmatch(r"[A-Za-z0-9][-A-Za-z0-9.]{0,62}", driver):
        raise ProviderError(f"the dra-driver of {group_id} is {driver[:80]!r}: expected a name such as gpu.nvidia.com")
    if count > _MOST_DEVICES:
        raise ProviderError(f"the gpu-count of {group_id} is {count}: expected at most {_MOST_DEVICES} with dra-driver")
    return ((driver, count),) if count > 0 else ()
