"""Pods. A large cluster has 150,000, so this path builds little and calls little."""

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Pod
from ebbtide.cluster.wire.common import FrozenWire, Labels, Time, Wire
from ebbtide.cluster.wire.pod_spec import ContainerStatus, PodSpec
from ebbtide.cluster.wire.shapes import OwnerReference, Recipe, shape_of

_KEPT_ANNOTATIONS = (
    "cluster-autoscaler.kubernetes.io/",
    "controller.kubernetes.io/",
    "descheduler.alpha.kubernetes.io/",
    "ebbtide/",
    "karpenter.sh/",
    keys.MIRROR_POD,
    "kubernetes.io/config.source",
)
_NO_ANNOTATIONS: dict[str, str] = {}


class _Metadata(Wire):
    name: str
    namespace: str = "default"
    uid: str = ""
    labels: Labels = None
    annotations: Labels = None
    owner_references: tuple[OwnerReference, ...] = ()
    creation_timestamp: Time = None
    deletion_timestamp: Time = None
    finalizers: tuple[str, ...] = ()


class _Condition(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""
    last_transition_time: Time = None


class _ClaimStatus(Wire):
    name: str
    resource_claim_name: str = ""


class _Status(FrozenWire, frozen=True):
    phase: str = ""
    conditions: tuple[_Condition, ...] = ()
    nominated_node_name: str = ""
    qos_class: str = ""
    start_time: Time = None
    # Where releases before 1.33 report a resize.
    resize: str = ""
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[_ClaimStatus, ...] = ()


class WirePod(Wire):
    metadata: _Metadata
    spec: PodSpec
    status: _Status = _Status()
    kind: str = ""
    api_version: str = "v1"

    def read(self) -> Pod:
        meta, spec, status = self.metadata, self.spec, self.status
        ready = unschedulable = False
        ready_since = 0.0
        infeasible = status.resize == "Infeasible"
        for condition in status.conditions:
            if condition.type == "Ready":
                ready = condition.status == "True"
                if ready and condition.last_transition_time:
                    ready_since = condition.last_transition_time.timestamp()
            elif condition.reason == "Unschedulable":
                unschedulable = condition.type == "PodScheduled" and condition.status == "False"
            elif condition.reason == "Infeasible":
                infeasible = condition.type == "PodResizePending"
        statuses = status.container_statuses + status.init_container_statuses
        recipe = Recipe(
            meta.namespace, meta.labels, meta.owner_references, spec, statuses, status.qos_class, infeasible
        )
        annotations = _NO_ANNOTATIONS
        if meta.annotations:
            annotations = {k: v for k, v in meta.annotations.items() if k.startswith(_KEPT_ANNOTATIONS)} or annotations
            recipe.declared_daemon = annotations.get(keys.DAEMONSET_POD) == "true"
            recipe.is_mirror = keys.MIRROR_POD in annotations
        # What differs between the pods of one controller comes out of the spec before it is fingerprinted.
        node_name, spec.node_name = spec.node_name, ""
        pvcs = self._take_pvcs() if spec.volumes else ()
        if spec.affinity and node_name and any(o.controller and o.kind == "DaemonSet" for o in recipe.owners):
            spec.affinity.node_affinity = None
        made = status.resource_claim_statuses
        created, deleted = meta.creation_timestamp, meta.deletion_timestamp
        return Pod(
            name=meta.name,
            shape=shape_of(recipe),
            uid=meta.uid,
            node_name=node_name,
            nominated_node=status.nominated_node_name,
            annotations=annotations,
            pvcs=pvcs,
            generated_claims=tuple((each.name, each.resource_claim_name) for each in made) if made else (),
            phase=status.phase or ("Running" if node_name else "Pending"),
            ready=ready,
            ready_since=ready_since,
            unschedulable=unschedulable,
            started=status.start_time.timestamp() if status.start_time else 0.0,
            created=created.timestamp() if created else 0.0,
            deleted=deleted.timestamp() if deleted else None,
            has_finalizers=meta.finalizers != (),
        )

    def _take_pvcs(self) -> tuple[str, ...]:
        """The pod's PVCs. Leaves in the spec only the volumes that may bear on its shape."""
        pvcs, kept = [], []
        for volume in self.spec.volumes:
            if volume.persistent_volume_claim:
                pvcs.append(volume.persistent_volume_claim.claim_name)
            elif not (volume.projected or volume.config_map or volume.secret):
                kept.append(volume)
                if volume.ephemeral:
                    pvcs.append(f"{self.metadata.name}-{volume.name}")
        self.spec.volumes = tuple(kept)
        return tuple(pvcs)
