"""Controllers, PDBs, namespaces, priority classes and ConfigMaps."""

import math

import msgspec
from msgspec import Raw

from ebbtide.cluster import keys
from ebbtide.cluster.objects import ConfigMap, Controller, Deployment, Namespace, Pdb, PriorityClass, Toleration
from ebbtide.cluster.wire.common import FrozenWire, Labels, LabelSelector, Metadata, Wire
from ebbtide.cluster.wire.pod_spec import PodTemplateSpec, Present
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


_placed_template = msgspec.json.Decoder(_PlacedTemplate).decode


def _pinned_to(template: Raw) -> str:
    try:
        return _placed_template(template).spec.node_name if template else ""
    except ValueError as error:
        problem, _, path = str(error).removesuffix("`").partition(" - at `$")
        raise ValueError(f"{problem} - at `$.spec.template{path}`") from error


class _Ordinals(FrozenWire, frozen=True):
    start: int = 0


class _ControllerSpec(FrozenWire, frozen=True):
    replicas: int | None = None
    selector: LabelSelector | None = None
    template: Raw = Raw()
    parallelism: int | None = None
    pod_replacement_policy: str = ""
    pod_failure_policy: Present | None = None
    pod_management_policy: str = ""
    ordinals: _Ordinals = _Ordinals()


class _ControllerStatus(FrozenWire, frozen=True):
    replicas: int = 0
    # A Job's. A suspended one has none.
    start_time: str | None = None


class WireController(Wire):
    metadata: Metadata
    spec: _ControllerSpec = _ControllerSpec()
    status: _ControllerStatus = _ControllerStatus()

    def read(self) -> Controller:
        meta, spec = self.metadata, self.spec
        desired = (meta.annotations or {}).get(keys.DESIRED_REPLICAS, "")
        # A Deployment's old ReplicaSets and finished Jobs are many, and no buffer is for them.
        is_idle = not (self.status.replicas or self.status.start_time or desired)
        return Controller(
            name=meta.name,
            namespace=meta.namespace or "default",
            replicas=spec.replicas,
            deployment_replicas=int(desired) if desired.isdecimal() else None,
            # A ReplicationController's selector is a plain map, and so reads as empty, which selects every pod.
            selector=spec.selector.read() if spec.selector else (),
            pinned_to=_pinned_to(spec.template),
            awaits_end=spec.pod_replacement_policy == "Failed" or spec.pod_failure_policy is not None,
            first_ordinal=spec.ordinals.start,
            is_ordered=spec.pod_management_policy == "OrderedReady",
            parallelism=spec.parallelism,
            idle_template=bytes(spec.template) if is_idle else b"",
        )


class _RollingUpdate(FrozenWire, frozen=True):
    max_surge: int | str = "25%"


class _Strategy(FrozenWire, frozen=True):
    type: str = "RollingUpdate"
    rolling_update: _RollingUpdate = _RollingUpdate()


class _DeploymentSpec(FrozenWire, frozen=True):
    replicas: int = 1
    strategy: _Strategy = _Strategy()
    min_ready_seconds: int = 0
    paused: bool = False
    template: Raw = Raw()


class _DeploymentStatus(FrozenWire, frozen=True):
    observed_generation: int = 0
    replicas: int = 0
    updated_replicas: int = 0


class WireDeployment(Wire):
    metadata: Metadata
    spec: _DeploymentSpec = _DeploymentSpec()
    status: _DeploymentStatus = _DeploymentStatus()

    def read(self) -> Deployment:
        meta, spec, status = self.metadata, self.spec, self.status
        surge = str(spec.strategy.rolling_update.max_surge)
        amount = int(surge.removesuffix("%"))
        return Deployment(
            name=meta.name,
            namespace=meta.namespace or "default",
            uid=meta.uid,
            recreates=spec.strategy.type == "Recreate",
            max_surge=math.ceil(amount * max(spec.replicas, 1) / 100) if surge.endswith("%") else amount,
            min_ready_seconds=spec.min_ready_seconds,
            paused=spec.paused,
            is_rolling_out=status.observed_generation < meta.generation or status.replicas > status.updated_replicas,
            replicas=spec.replicas,
            idle_template=b"" if status.replicas else bytes(spec.template),
        )


class _DaemonSetSpec(FrozenWire, frozen=True):
    template: PodTemplateSpec | None = None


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
            labels = template.metadata.labels or {}
            if generation := (meta.annotations or {}).get(keys.DAEMON_SET_GENERATION):
                labels = labels | {keys.POD_TEMPLATE_GENERATION: generation}
            daemon_set.template = shape_of(Recipe(daemon_set.namespace, labels, (owner,), spec))
            daemon_set.unreadable = daemon_set.template.unreadable
        return daemon_set


class _PdbSpec(FrozenWire, frozen=True):
    selector: LabelSelector | None = None
    max_unavailable: int | str | None = None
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
            forbids_all=spec.max_unavailable in (0, "0", "0%"),
            always_allows_unhealthy=spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
            stale=status.observed_generation < meta.generation,
            disrupted=frozenset(status.disrupted_pods or ()),
        )


class WireNamespace(Wire):
    metadata: Metadata

    def read(self) -> Namespace:
        meta = self.metadata
        window = (meta.annotations or {}).get(keys.DISRUPTION_WINDOW)
        return Namespace(name=meta.name, labels=meta.labels or {}, disruption_window=window)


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
