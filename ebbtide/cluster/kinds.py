"""The kinds of object that ebbtide reads, and where the API server lists them."""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Kind:
    name: str
    api_version: str
    plural: str
    # Few clusters need it, so the loop goes on without it if it is not served, or RBAC forbids reading it.
    is_optional: bool = False

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def path(self) -> str:
        """Its list across all namespaces."""
        return f"{self._root}/{self.plural}"

    def path_in(self, namespace: str) -> str:
        return f"{self._root}/namespaces/{namespace}/{self.plural}"

    @property
    def _root(self) -> str:
        return f"/{'apis' if self.group else 'api'}/{self.api_version}"


NODE = Kind("Node", "v1", "nodes")
POD = Kind("Pod", "v1", "pods")
NAMESPACE = Kind("Namespace", "v1", "namespaces")
CONFIG_MAP = Kind("ConfigMap", "v1", "configmaps")
PRIORITY_CLASS = Kind("PriorityClass", "scheduling.k8s.io/v1", "priorityclasses")
PDB = Kind("PodDisruptionBudget", "policy/v1", "poddisruptionbudgets")

PVC = Kind("PersistentVolumeClaim", "v1", "persistentvolumeclaims")
VOLUME = Kind("PersistentVolume", "v1", "persistentvolumes")
STORAGE_CLASS = Kind("StorageClass", "storage.k8s.io/v1", "storageclasses")
CSI_NODE = Kind("CSINode", "storage.k8s.io/v1", "csinodes")
CSI_DRIVER = Kind("CSIDriver", "storage.k8s.io/v1", "csidrivers")
STORAGE_CAPACITY = Kind("CSIStorageCapacity", "storage.k8s.io/v1", "csistoragecapacities")
VOLUME_ATTACHMENT = Kind("VolumeAttachment", "storage.k8s.io/v1", "volumeattachments")

REPLICA_SET = Kind("ReplicaSet", "apps/v1", "replicasets")
REPLICATION_CONTROLLER = Kind("ReplicationController", "v1", "replicationcontrollers")
STATEFUL_SET = Kind("StatefulSet", "apps/v1", "statefulsets")
JOB = Kind("Job", "batch/v1", "jobs")
DAEMON_SET = Kind("DaemonSet", "apps/v1", "daemonsets")
DEPLOYMENT = Kind("Deployment", "apps/v1", "deployments", is_optional=True)

DEVICE_CLASS = Kind("DeviceClass", "resource.k8s.io/v1", "deviceclasses", is_optional=True)
RESOURCE_SLICE = Kind("ResourceSlice", "resource.k8s.io/v1", "resourceslices", is_optional=True)
RESOURCE_CLAIM = Kind("ResourceClaim", "resource.k8s.io/v1", "resourceclaims", is_optional=True)
CLAIM_TEMPLATE = Kind("ResourceClaimTemplate", "resource.k8s.io/v1", "resourceclaimtemplates", is_optional=True)

CAPACITY_BUFFER = Kind("CapacityBuffer", "autoscaling.x-k8s.io/v1beta1", "capacitybuffers", is_optional=True)
POD_TEMPLATE = Kind("PodTemplate", "v1", "podtemplates", is_optional=True)
RESOURCE_QUOTA = Kind("ResourceQuota", "v1", "resourcequotas", is_optional=True)

CONTROLLERS = (REPLICA_SET, REPLICATION_CONTROLLER, STATEFUL_SET, JOB, DAEMON_SET)
STORAGE = (PVC, VOLUME, STORAGE_CLASS, CSI_NODE, CSI_DRIVER, STORAGE_CAPACITY, VOLUME_ATTACHMENT)
DEVICES = (DEVICE_CLASS, RESOURCE_SLICE, RESOURCE_CLAIM, CLAIM_TEMPLATE)
# Everything that a plan needs from the whole cluster.
WATCHED = (NODE, POD, PDB, NAMESPACE, PRIORITY_CLASS, *CONTROLLERS, DEPLOYMENT, *STORAGE, *DEVICES)
# Read only if a flag asks for headroom.
HEADROOM = (CAPACITY_BUFFER, POD_TEMPLATE, RESOURCE_QUOTA)
BY_NAME = {kind.name: kind for kind in (*WATCHED, *HEADROOM, CONFIG_MAP)}


def owner_kind(name: str, api_version: str) -> str:
    """A custom kind that has a built-in one's name gets its group, as in "StatefulSet.apps.kruise.io".

    So it is never taken for the built-in kind, except by code that asks `is_named_like`.
    """
    group = custom_group(api_version)
    return f"{name}.{group}" if name in BY_NAME and group else name


def custom_group(api_version: str) -> str:
    """Empty for a built-in controller."""
    group = api_version.rpartition("/")[0]
    # A custom resource's group must have a dot. `apps`, `batch` and the former `extensions` have none.
    return group if "." in group else ""


def is_named_like(name: str, kind: Kind) -> bool:
    """Whether an owner's kind is this built-in one, or its namesake in another API group."""
    return name.partition(".")[0] == kind.name
