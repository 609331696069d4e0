"""Makes shapes, and sees to it that equal ones are one object."""

import threading
import weakref

import msgspec
from msgspec.structs import replace

from ebbtide.cluster import keys, kinds
from ebbtide.cluster.objects import HostPort, Owner, PodTerm, Shape, Spread
from ebbtide.cluster.selectors import Requirement, Selector, equal_to
from ebbtide.cluster.wire.common import Labels, LabelSelector, Wire
from ebbtide.cluster.wire.pod_spec import Affinity, AffinityTerm, ContainerStatus, PodSpec, SpreadConstraint
from ebbtide.cluster.wire.requests import pod_qos, pod_requests

MOST_RECIPES = 8192

_canonical = msgspec.json.Encoder(order="deterministic").encode
_fingerprint = msgspec.msgpack.Encoder().encode
_lock = threading.Lock()
_living: weakref.WeakValueDictionary[bytes, Shape] = weakref.WeakValueDictionary()
# Saves making a shape for every pod. Many recipes can give one shape, so this is emptied when it is full.
_by_recipe: dict[bytes, Shape] = {}
# The same by the recipe without its labels, which are all that differs between the pods of a StatefulSet.
_by_unlabelled: dict[bytes, Shape] = {}


class OwnerReference(Wire):
    kind: str
    name: str
    uid: str = ""
    controller: bool = False
    api_version: str = ""

    def read(self) -> Owner:
        return Owner(kinds.owner_kind(self.kind, self.api_version), self.name, self.uid)


class Recipe(Wire, array_like=True):
    """Everything that a shape is made from."""

    namespace: str
    labels: Labels
    owners: tuple[OwnerReference, ...]
    spec: PodSpec
    statuses: tuple[ContainerStatus, ...] = ()
    qos: str = ""
    resize_infeasible: bool = False
    declared_daemon: bool = False
    is_mirror: bool = False


def shape_of(recipe: Recipe) -> Shape:
    try:
        fingerprint = _fingerprint(recipe)
    except OverflowError:  # MessagePack has no integer beyond 64 bits.
        return shared(_make(recipe))
    shape = _by_recipe.get(fingerprint)
    if shape is None:
        if len(_by_recipe) >= MOST_RECIPES:
            _by_recipe.clear()
            _by_unlabelled.clear()
        shape = _by_recipe[fingerprint] = shared(_relabelled(recipe))
    return shape


def _relabelled(recipe: Recipe) -> Shape:
    labels = recipe.labels or {}
    if keys.DETACHED in labels or _has_label_keys(recipe.spec):
        return _make(recipe)
    fingerprint = _fingerprint(replace(recipe, labels=None))
    if sibling := _by_unlabelled.get(fingerprint):
        return replace(sibling, labels=labels)
    shape = _by_unlabelled[fingerprint] = _make(recipe)
    return shape


def _has_label_keys(spec: PodSpec) -> bool:
    """Whether the pod's own labels become part of its selectors."""
    both = (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity) if spec.affinity else ()
    terms = (term for rules in both if rules for term in rules.required)
    return any(term.match_label_keys or term.mismatch_label_keys for term in terms) or any(
        rule.match_label_keys for rule in spec.topology_spread_constraints
    )


def shared(shape: Shape) -> Shape:
    """The one living shape that equals this one."""
    text = _canonical(shape)
    with _lock:
        return _living.setdefault(text, shape)


def encode_shape(shape: Shape) -> str:
    return _canonical(shape).decode()


def decode_shape(text: str) -> Shape:
    """The very object that living pods of this shape have, if there are any."""
    return shared(msgspec.json.decode(text, type=Shape))


def _make(recipe: Recipe) -> Shape:
    spec, labels = recipe.spec, recipe.labels or {}
    affinity = spec.affinity or Affinity()
    owner = next((o.read() for o in recipe.owners if o.controller), None)
    deployment = None
    if keys.DETACHED in labels:
        deployment = next((o.read() for o in recipe.owners if o.read().kind == "Deployment"), None)
    if deployment and owner is None:
        owner = Owner("ReplicaSet", f"{deployment.name}-{labels[keys.DETACHED]}")
    required_nodes = affinity.node_affinity.required if affinity.node_affinity else None
    near, apart = (rules.required if rules else () for rules in (affinity.pod_affinity, affinity.pod_anti_affinity))
    shape = Shape(
        namespace=recipe.namespace,
        labels=labels,
        owner=owner,
        owner_group=next((kinds.custom_group(o.api_version) for o in recipe.owners if o.controller), ""),
        priority=spec.priority,
        preempts=spec.preemption_policy != "Never",
        grace_seconds=spec.termination_grace_period_seconds,
        is_daemon=recipe.declared_daemon or (owner is not None and kinds.is_named_like(owner.kind, kinds.DAEMON_SET)),
        is_mirror=recipe.is_mirror,
        gated=bool(spec.scheduling_gates),
        node_selector=equal_to(spec.node_selector),
        node_affinity=required_nodes.read() if required_nodes else None,
        tolerations=spec.tolerations,
        host_ports=_host_ports(spec),
        affinity=tuple(_pod_term(term, recipe.namespace, labels) for term in near),
        anti_affinity=tuple(_pod_term(term, recipe.namespace, labels) for term in apart),
        spread=tuple(
            _spread(rule, labels)
            for rule in spec.topology_spread_constraints
            if rule.when_unsatisfiable == "DoNotSchedule"
        ),
        prefers_zones=_prefers_zones(spec, affinity),
        detached_from=deployment,
        local_volumes=tuple(
            v.name for v in spec.volumes if v.host_path or (v.empty_dir and v.empty_dir.medium != "Memory")
        ),
        has_node_storage=any(volume.host_path or volume.empty_dir for volume in spec.volumes),
        resource_claims=tuple(claim.read() for claim in spec.resource_claims),
        ephemeral_volumes=tuple(volume.name for volume in spec.volumes if volume.ephemeral),
        inline_disks=tuple(disk for volume in spec.volumes if (disk := volume.migrated_disk())),
        unmodelled=_unmodelled(spec),
    )
    try:
        shape.requests = pod_requests(spec, recipe.statuses, recipe.resize_infeasible)
        shape.qos = pod_qos(spec, recipe.qos)
    except ValueError as error:
        shape.unreadable = str(error)
    if not spec.containers:
        shape.unreadable = "spec.containers is missing"
    return shape


def _prefers_zones(spec: PodSpec, affinity: Affinity) -> bool:
    preferred = affinity.pod_anti_affinity.preferred if affinity.pod_anti_affinity else ()
    apart = [each.pod_affinity_term.topology_key for each in preferred if each.pod_affinity_term]
    return any(key in keys.ZONES for key in (*apart, *(rule.topology_key for rule in spec.topology_spread_constraints)))


def _host_ports(spec: PodSpec) -> tuple[HostPort, ...]:
    running = (*(c for c in spec.init_containers if c.restart_policy == "Always"), *spec.containers)
    return tuple(
        HostPort(number, port.protocol or "TCP", "" if port.host_ip == "0.0.0.0" else port.host_ip)
        for container in running
        for port in container.ports
        if (number := port.host_port or (port.container_port if spec.host_network else 0)) > 0
    )


def _keyed(
    selector: LabelSelector | None, labels: dict[str, str], same: tuple[str, ...], other: tuple[str, ...] = ()
) -> Selector | None:
    if selector is None:
        return None
    added = [Requirement(key, "In", (labels[key],)) for key in same if key in labels]
    added += [Requirement(key, "NotIn", (labels[key],)) for key in other if key in labels]
    # The API server may have merged the keys in already.
    return tuple(dict.fromkeys((*selector.read(), *added)))


def _pod_term(term: AffinityTerm, namespace: str, labels: dict[str, str]) -> PodTerm:
    return PodTerm(
        term.topology_key,
        _keyed(term.label_selector, labels, term.match_label_keys, term.mismatch_label_keys),
        term.namespaces or (() if term.namespace_selector else (namespace,)),
        term.namespace_selector.read() if term.namespace_selector else None,
    )


def _spread(rule: SpreadConstraint, labels: dict[str, str]) -> Spread:
    return Spread(
        rule.topology_key,
        _keyed(rule.label_selector, labels, rule.match_label_keys),
        rule.max_skew,
        rule.min_domains,
        honours_affinity=rule.node_affinity_policy == "Honor",
        honours_taints=rule.node_taints_policy == "Honor",
    )


def _unmodelled(spec: PodSpec) -> tuple[str, ...]:
    return tuple(f"the inline disk {v.name}" for v in spec.volumes if v.iscsi or v.rbd or v.migrated_disk())
