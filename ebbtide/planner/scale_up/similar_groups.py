"""Groups whose nodes are interchangeable, such as one group for each zone."""

import re
from collections import Counter
from collections.abc import Collection, Hashable

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Node, Resources
from ebbtide.planner.accelerators import accelerator_slices, accelerators_in
from ebbtide.planner.memory import Template
from ebbtide.settings.declared import Settings

_AZURE_POOL_LABELS = ("kubernetes.azure.com/agentpool", "agentpool")
# The attributes that say what kind of device it is.
_MODEL = ("/type", "/productName", "/model", "/profile")
_PLACE_LABELS = frozenset(
    {
        keys.HOSTNAME,
        keys.TEMPLATE_CAPACITY_TYPE,
        "failure-domain.beta.kubernetes.io/zone",
        "failure-domain.beta.kubernetes.io/region",
        "beta.kubernetes.io/fluentd-ds-ready",
        "kops.k8s.io/instancegroup",
        # A spot price differs from zone to zone.
        keys.INSTANCE_PRICE,
    }
)
# Kubernetes' own, and those that CSI drivers and clouds add. They say the same under any provider.
_TOPOLOGY_LABELS = re.compile(r"topology\..+/(zone|zone-id|region|network-node-layer-\d+)")
_CLOUD_LABELS = {
    "aws": {
        keys.EKSCTL_INSTANCE_ID,
        "alpha.eksctl.io/nodegroup-name",
        "eks.amazonaws.com/nodegroup",
        "eks.amazonaws.com/nodegroup-image",
        "eks.amazonaws.com/sourceLaunchTemplateId",
        "eks.amazonaws.com/sourceLaunchTemplateVersion",
        "k8s.amazonaws.com/eniConfig",
        "lifecycle",
    },
    "azure": {
        *_AZURE_POOL_LABELS,
        "aksEngineVersion",
        "creationSource",
        "kubernetes.azure.com/consolidated-additional-properties",
        "kubernetes.azure.com/node-image-version",
        "poolName",
        "resourceNameSuffix",
    },
}


def are_similar(one: Node, other: Node, free: tuple[Resources, Resources], settings: Settings) -> bool:
    """`free` is what each node has left beside its DaemonSet and mirror pods."""
    # Or pods that need no accelerator would be spread onto nodes that have them.
    if bool(accelerators_in(one.capacity)) != bool(accelerators_in(other.capacity)):
        return False
    if settings.balancing_label:
        return _share(one, other, settings.balancing_label)
    if settings.cloud_provider == "azure" and any(_share(one, other, [label]) for label in _AZURE_POOL_LABELS):
        return True
    ignored = _PLACE_LABELS.union(_CLOUD_LABELS.get(settings.cloud_provider, ()), settings.balancing_ignore_label)
    return (
        all(key in ignored or _TOPOLOGY_LABELS.fullmatch(key) for key, _ in one.labels.items() ^ other.labels.items())
        and _within(one.capacity | {"memory": 0}, other.capacity | {"memory": 0}, 0)
        and _close(one.capacity.get("memory", 0), other.capacity.get("memory", 0), settings.memory_difference_ratio)
        and _within(one.allocatable, other.allocatable, settings.max_allocatable_difference_ratio)
        and _within(*free, settings.max_free_difference_ratio)
    )


def have_similar_devices(one: Template, other: Template, settings: Settings) -> bool:
    """Most attributes are left out, since some name a single device, as a UUID does."""
    if settings.balancing_label:
        return bool(accelerator_slices(one.slices)) == bool(accelerator_slices(other.slices))
    return _devices(one) == _devices(other)


def _devices(template: Template) -> Counter[Hashable]:
    traits = (device.traits for each in template.slices for device in each.devices)
    return Counter(
        (each.driver, each.capacity, *(a.value for a in each.attributes if a.name.endswith(_MODEL))) for each in traits
    )


def _share(one: Node, other: Node, labels: Collection[str]) -> bool:
    return all(label in one.labels and one.labels[label] == other.labels.get(label) for label in labels)


def _within(one: Resources, other: Resources, tolerance: float) -> bool:
    return all(_close(one.get(name, 0), other.get(name, 0), tolerance) for name in one.keys() | other.keys())


def _close(one: int, other: int, tolerance: float) -> bool:
    return abs(one - other) <= max(abs(one), abs(other)) * tolerance
