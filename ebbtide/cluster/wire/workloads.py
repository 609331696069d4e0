"""Controllers, PDBs, namespaces, priority classes and ConfigMaps."""

from ebbtide.cluster.objects import ConfigMap, Controller, Namespace, Pdb, PriorityClass, Toleration
from ebbtide.cluster.wire.common import FrozenWire, Labels, LabelSelector, Metadata, Wire
from ebbtide.cluster.wire.pod_spec import PodSpec, Present
from ebbtide.cluster.wire.shapes import OwnerReference, Recipe, shape_of

# The DaemonSet controller adds these to each of its pods.
_DAEMON_TOLERATIONS = tuple(
    Toleration(f"node.kubernetes.io/{name}", "Exists", effect=effect)
    for effect, names in (
        ("NoExecute", ("not-ready", "unreachable")),
        ("NoSchedule", ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")),
    )
    for name in names
)
_HOST_NETWORK_TOLERATION = Toleration("node.kubernetes.io/network-unavailable", "Exists", effect="NoSchedule")


class _Placement(FrozenWire, frozen=True):
    node_name: str = ""


class _PlacedTemplate(FrozenWire, frozen=True):
    spec: _Placement = _Placement()


class _ControllerSpec(FrozenWire, frozen=True):
    replicas: int | None = None
    template: _PlacedTemplate = _PlacedTemplate()
    pod_replacement_policy: str = ""
    pod_failure_policy: Present | None = None


class WireController(Wire):
    metadata: Metadata
    spec: _ControllerSpec = _ControllerSpec()

    def read(self) -> Controller:
        meta, spec = self.metadata, self.spec
        return Controller(
            name=meta.name,
            namespace=meta.namespace or "default",
            replicas=spec.replicas,
            pinned_to=spec.template.spec.node_name,
            awaits_end=spec.pod_replacement_policy == "Failed" or spec.pod_failure_policy is not None,
        )


class _TemplateMetadata(FrozenWire, frozen=True):
    labels: Labels = None


class _Template(Wire):
    spec: PodSpec
    metadata: _TemplateMetadata = _TemplateMetadata()


class _DaemonSetSpec(FrozenWire, frozen=True):
    template: _Template | None = None


class WireDaemonSet(Wire):
    metadata: Metadata
    spec: _DaemonSetSpec = _DaemonSetSpec()

    def read(self) -> Controller:
        meta, template = self.metadata, self.spec.template
        daemon_set = Controller(name=meta.name, namespace=meta.namespace or "default")
        if template and not meta.deletion_timestamp:
            spec = template.spec
            spec.tolerations += _DAEMON_TOLERATIONS + ((_HOST_NETWORK_TOLERATION,) if spec.host_network else ())
            owner = OwnerReference("DaemonSet", meta.name, meta.uid, controller=True)
            daemon_set.template = shape_of(Recipe(daemon_set.namespace, template.metadata.labels, (owner,), spec))
            daemon_set.unreadable = daemon_set.template.unreadable
        return daemon_set


class _PdbSpec(FrozenWire, frozen=True):
    selector: LabelSelector | None = None
    unhealthy_pod_eviction_policy: str = ""


class _PdbStatus(FrozenWire, frozen=True):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0
    disrupted_pods: Labels = None


class WirePdb(Wire):
    metadata: Metadata
    spec: _PdbSpec = _PdbSpec()
    status: _PdbStatus = _PdbStatus()

    def read(self) -> Pdb:
        meta, spec, status = self.metadata, self.spec, self.status
        return Pdb(
            name=meta.name,
            namespace=meta.namespace or "default",
            selector=spec.selector.read() if spec.selector else None,
            allowed=status.disruptions_allowed,
            healthy=status.current_healthy,
            desired=status.desired_healthy,
            expected=status.expected_pods,
            always_allows_unhealthy=spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
            stale=status.observed_generation < meta.generation,
            disrupted=frozenset(status.disrupted_pods or ()),
        )


class WireNamespace(Wire):
    metadata: Metadata

    def read(self) -> Namespace:
        return Namespace(name=self.metadata.name, labels=self.metadata.labels or {})


class WirePriorityClass(Wire):
    metadata: Metadata
    value: int = 0

    def read(self) -> PriorityClass:
        return PriorityClass(name=self.metadata.name, value=self.value)


class WireConfigMap(Wire):
    metadata: Metadata
    data: Labels = None

    def read(self) -> ConfigMap:
        return ConfigMap(name=self.metadata.name, namespace=self.metadata.namespace, data=self.data or {})
