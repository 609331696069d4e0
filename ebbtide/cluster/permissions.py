"""Everything that ebbtide asks of the API server. A test holds the chart's RBAC to exactly this."""

from dataclasses import dataclass

from ebbtide.cluster import kinds
from ebbtide.settings import Settings

_CLUSTER_API = "cluster.x-k8s.io"


@dataclass(frozen=True)
class Permission:
    verb: str
    group: str
    # With its subresource, as RBAC spells it: "pods/eviction".
    resource: str
    why: str
    # Empty means the whole cluster, and any name.
    namespace: str = ""
    name: str = ""


def _allow(verbs: str, group: str, resources: str, why: str, namespace: str = "", name: str = "") -> list[Permission]:
    return [Permission(v, group, r, why, namespace, name) for r in resources.split() for v in verbs.split()]


def is_for_devices(permission: Permission) -> bool:
    return permission.group == kinds.RESOURCE_SLICE.group


def is_optional(permission: Permission, settings: Settings) -> bool:
    """Whether a role which lacks it need not be at fault: no flag calls for it, only what the cluster holds."""
    if (permission.group, permission.resource) == (_CLUSTER_API, "clusters") or is_for_devices(permission):
        return True
    return permission.resource == kinds.DEPLOYMENT.plural and not settings.surge_before_eviction


def needed(settings: Settings) -> list[Permission]:
    """What these settings call for. A dry run is not told apart, so that it proves the real run's permissions."""
    home = settings.namespace
    found = [each for kind in kinds.WATCHED for each in _allow("list watch", kind.group, kind.plural, "to plan")]
    found += _allow("get", "", "namespaces", "to recognise the cluster", name="kube-system")
    found += _allow("get patch", "", "nodes", "to taint and cordon")
    found += _allow("create", "", "pods/eviction", "to drain")
    found += _allow("get", "", "persistentvolumeclaims", "to wait for volumes to detach")
    found += _allow("create", "", "events", "to report on nodes and pods")
    if settings.surge_before_eviction:
        found += _allow("patch", "", "pods", "to detach a pod for a surge")
    if settings.has_buffers:
        for kind in kinds.HEADROOM:
            found += _allow("list watch", kind.group, kind.plural, "to keep headroom")
        found += _allow("patch", kinds.CAPACITY_BUFFER.group, "capacitybuffers/status", "to report on buffers")
    if "priority" in settings.expander.split(","):
        found += _allow("list watch", "", "configmaps", "to rank groups", home, "cluster-autoscaler-priority-expander")
    # RBAC cannot limit a create to one name.
    if settings.write_status_configmap:
        found += _allow("create", "", "configmaps", "to write the status", home)
        found += _allow("patch", "", "configmaps", "to write the status", home, settings.status_config_map_name)
    if settings.leader_elect:
        where, lease = settings.leader_elect_resource_namespace or home, settings.leader_elect_resource_name
        found += _allow("create", "coordination.k8s.io", "leases", "to be the only autoscaler", where)
        found += _allow("get update", "coordination.k8s.io", "leases", "to be the only autoscaler", where, lease)
    # With --cloud-config, Cluster API's objects are in another cluster, under other credentials.
    if settings.cloud_provider == "clusterapi" and not settings.cloud_config:
        groups = ("machinedeployments", "machinesets", "machinepools")
        found += _allow("get list", _CLUSTER_API, f"{' '.join(groups)} machines", "to read groups")
        found += _allow("list", _CLUSTER_API, "clusters", "to see that a Cluster is paused")
        found += _allow("patch", _CLUSTER_API, " ".join(f"{kind}/scale" for kind in groups), "to resize")
        found += _allow("patch", _CLUSTER_API, "machines", "to mark the machines that go")
        # Each infrastructure provider has kinds of its own.
        found += _allow("get", f"infrastructure.{_CLUSTER_API}", "*", "to grow a group from zero")
    return found
