"""Groups whose nodes are interchangeable, such as one group for each zone."""

from collections.abc import Collection

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Node, Resources
from ebbtide.settings.declared import Settings

_AZURE_POOL_LABELS = ("kubernetes.azure.com/agentpool", "agentpool")
_PLACE_LABELS = frozenset(
    {
        keys.HOSTNAME,
        "topology.kubernetes.io/zone",
        "topology.kubernetes.io/region",
        "failure-domain.beta.kubernetes.io/zone",
        "failure-domain.beta.kubernetes.io/region",
        "beta.kubernetes.io/fluentd-ds-ready",
        "kops.k8s.io/instancegroup",
    }
)
_CLOUD_LABELS = {
    "aws": {
        "alpha.eksctl.io/instance-id",
        "alpha.eksctl.io/nodegroup-name",
        "eks.amazonaws.com/nodegroup",
        "k8s.amazonaws.com/eniConfig",
        "lifecycle",
        "topology.ebs.csi.aws.com/zone",
        "topology.k8s.aws/zone-id",
    },
    "azure": {
        *_AZURE_POOL_LABELS,
        "aksEngineVersion",
        "creationSource",
        "kubernetes.azure.com/consolidated-additional-properties",
        "kubernetes.azure.com/node-image-version",
        "poolName",
        "resourceNameSuffix",
        "topology.disk.csi.azure.com/zone",
    },
    "gce": {"topology.gke.io/zone"},
}


def are_similar(one: Node, other: Node, free: tuple[Resources, Resources], settings: Settings) -> bool:
    """`free` is what each node has left beside its DaemonSet and mirror pods."""
    if settings.balancing_label:
        return _share(one, other, settings.balancing_label)
    if settings.cloud_provider == "azure" and any(_share(one, other, [label]) for label in _AZURE_POOL_LABELS):
        return True
    ignored = _PLACE_LABELS.union(_CLOUD_LABELS.get(settings.cloud_provider, ()), settings.balancing_ignore_label)
    return (
        all(key in ignored for key, _ in one.labels.items() ^ other.labels.items())
        and _within(one.capacity | {"memory": 0}, other.capacity | {"memory": 0}, 0)
        and _close(one.capacity.get("memory", 0), other.capacity.get("memory", 0), settings.memory_difference_ratio)
        and _within(one.allocatable, other.allocatable, settings.max_allocatable_difference_ratio)
        and _within(*free, settings.max_free_difference_ratio)
    )


def _share(one: Node, other: Node, labels: Collection[str]) -> bool:
    return all(label in one.labels and one.labels[label] == other.labels.get(label) for label in labels)


def _within(one: Resources, other: Resources, tolerance: float) -> bool:
    return all(_close(one.get(name, 0), other.get(name, 0), tolerance) for name in one.keys() | other.keys())


def _close(one: int, other: int, tolerance: float) -> bool:
    return abs(one - other) <= max(abs(one), abs(other)) * tolerance
