"""The parts of a pod that make its shape."""

from typing import Literal

from msgspec import field

from ebbtide.cluster.objects import PodClaim, Toleration
from ebbtide.cluster.wire import common
from ebbtide.cluster.wire.common import Labels, LabelSelector, NodeSelector, Quantities, Wire

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Present(Wire):
    """An object of which only the presence matters."""


class Port(Wire):
    container_port: int = 0
    host_port: int = 0
    protocol: str = ""
    host_ip: str = field(default="", name="hostIP")


class Container(Wire):
    name: str = ""
    resources: common.ResourceRequirements | None = None
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""


class ContainerStatus(Wire):
    name: str = ""
    resources: common.ResourceRequirements | None = None
    allocated_resources: Quantities = None


class AffinityTerm(Wire):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class _WeightedTerm(Wire):
    pod_affinity_term: AffinityTerm | None = None


class _PodAffinity(Wire):
    required: tuple[AffinityTerm, ...] = field(default=(), name=_REQUIRED)
    preferred: tuple[_WeightedTerm, ...] = field(default=(), name=_PREFERRED)


class _NodeAffinity(Wire):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)


class Affinity(Wire):
    node_affinity: _NodeAffinity | None = None
    pod_affinity: _PodAffinity | None = None
    pod_anti_affinity: _PodAffinity | None = None


class SpreadConstraint(Wire):
    topology_key: str = ""
    max_skew: int = 1
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"] = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    min_domains: int = 1
    node_affinity_policy: Literal["Honor", "Ignore"] = "Honor"
    node_taints_policy: Literal["Honor", "Ignore"] = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class _PvcSource(Wire):
    claim_name: str


class _EmptyDir(Wire):
    medium: str = ""


class PodVolume(common.DiskSources):
    name: str = ""
    persistent_volume_claim: _PvcSource | None = None
    ephemeral: Present | None = None
    host_path: Present | None = None
    empty_dir: _EmptyDir | None = None
    iscsi: Present | None = None
    rbd: Present | None = None
    projected: Present | None = None
    config_map: Present | None = None
    secret: Present | None = None


class _ResourceClaim(Wire):
    name: str
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""

    def read(self) -> PodClaim:
        return PodClaim(self.name, self.resource_claim_name, self.resource_claim_template_name)


class PodSpec(Wire):
    node_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: common.ResourceRequirements | None = None
    overhead: Quantities = None
    priority: int | None = None
    preemption_policy: str = ""
    scheduling_gates: tuple[Present, ...] = ()
    termination_grace_period_seconds: int = 30
    host_network: bool = False
    node_selector: Labels = None
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    volumes: tuple[PodVolume, ...] = ()
    resource_claims: tuple[_ResourceClaim, ...] = ()


class _TemplateMetadata(common.FrozenWire, frozen=True):
    labels: Labels = None


class PodTemplateSpec(Wire):
    spec: PodSpec
    metadata: _TemplateMetadata = _TemplateMetadata()
