"""The table of levers: for each reason code, the changes that would lift it, and how each alters a plan's inputs."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from msgspec import structs

from cli.plan_inputs import Inputs
from cli.plan_totals import nodes_by_group
from ebbtide.cluster import keys
from ebbtide.cluster.objects import Pdb, Pod
from ebbtide.planner.accelerators import gpu_resource
from ebbtide.planner.eviction_rules import controller_kind
from ebbtide.planner.gpu_totals import resource_of
from ebbtide.planner.node_devices import NodeDevices
from ebbtide.planner.reasons import Code, Reason, subject_of
from ebbtide.planner.results import Plan, Verdict
from ebbtide.prices.machines import SPOT, capacity_type_of
from ebbtide.settings import Settings
from ebbtide.settings.spellings import gpu_bounds

# With no margin at all, nodes would be replaced whenever a spot price moved.
_MANY_GPUS = 100_000
_SMALL_SAVING = 0.02
_THRESHOLD_STEPS = 20


@dataclass(frozen=True)
class Lever:
    """One change. Those that read the same are the same."""

    subject: str
    action: str
    pull: Callable[[Inputs], Inputs] = field(compare=False)
    # It switches something on, and does not undo the reason that it is listed under.
    is_feature: bool = False


class Levers:
    """Finds the levers of one plan."""

    def __init__(self, inputs: Inputs, plan: Plan) -> None:
        self.inputs, self.settings, self.plan = inputs, inputs.settings, plan

    def of(self, reason: Reason, verdict: Verdict) -> list[Lever]:
        """Each would do by itself. The narrowest comes first."""
        return [lever for row in _LEVERS.get(reason.code, ()) for lever in row(self, reason, verdict)]

    @cached_property
    def pods(self) -> dict[str, list[Pod]]:
        """By the subject of their reasons."""
        found = defaultdict(list)
        for pod in self.inputs.snapshot.pods:
            found[subject_of(pod)].append(pod)
        return found

    @cached_property
    def workloads(self) -> dict[str, str]:
        """The subject of each pod, by its key."""
        return {pod.key: subject for subject, pods in self.pods.items() for pod in pods}

    @cached_property
    def pdbs(self) -> dict[str, Pdb]:
        return {pdb.title: pdb for pdb in self.inputs.snapshot.pdbs}

    @cached_property
    def thresholds(self) -> dict[str, Lever]:
        """By node. Each lever goes just above the fullest node that it holds."""
        groups, held = self.inputs.node_groups, defaultdict[tuple[str, str], list[Verdict]](list)
        devices = NodeDevices(self.inputs.snapshot)
        for verdict in self.plan.verdicts:
            if verdict.group in groups.by_id and any(each.code is Code.UTILIZED for each in verdict.reasons):
                gpu = gpu_resource(verdict.node, groups, devices.slices(verdict.node.name))
                name = f"scale_down{'_gpu' * bool(gpu)}_utilization_threshold"
                has_own = getattr(groups.by_id[verdict.group].options, name) is not None
                held[name, verdict.group * has_own] += [verdict] if verdict.utilization <= 1 else []
        found: dict[str, Lever] = {}
        for (name, group), verdicts in held.items():
            value = math.ceil(max((v.utilization for v in verdicts), default=1) * _THRESHOLD_STEPS) / _THRESHOLD_STEPS
            lever = _flag(name, value, f"{value:g}")
            if group:
                options = replace(groups.by_id[group].options, **dict[str, Any]({name: value}))
                action = f"At the provider, set node group {group}'s own value of {lever.subject} to {value:g}."
                lever = _group(group, action, options=options)
            found |= {verdict.node.name: lever for verdict in verdicts}
        return found

    @cached_property
    def replacing(self) -> list[Lever]:
        """What would let more nodes be replaced by cheaper ones. That takes real prices."""
        if all(verdict.price.hourly is None for verdict in self.plan.verdicts):
            return []
        settings = self.settings
        has_spot = any(capacity_type_of(each.node) == SPOT for each in self.plan.templates.values())
        spot = [_switch("allow_spot_replacement")] if has_spot and not settings.allow_spot_replacement else []
        if not settings.replace_expensive_nodes:
            switch = _switch("replace_expensive_nodes")
            return [switch, *(_both(switch, each) for each in spot)]
        lower = [_flag("min_replacement_saving", _SMALL_SAVING)] * (settings.min_replacement_saving > _SMALL_SAVING)
        return [*spot, *lower, *self.maximums.values(), *self.totals]

    @cached_property
    def totals(self) -> list[Lever]:
        """Lifts each maximum of the whole cluster that has been set."""
        found = [_flag("max_nodes_total", 0)] if self.settings.max_nodes_total else []
        for name in ("cores_total", "memory_total"):
            (least, most), usual = getattr(self.settings, name), getattr(Settings(), name)[1]
            found += [_flag(name, (least, usual), f"{least}:{usual}")] if most < usual else []
        for kind, least, _ in dict.fromkeys(map(gpu_bounds, self.settings.gpu_total)):
            found.append(_gpu_total(self.settings, kind, least, _MANY_GPUS))
        return found

    @cached_property
    def maximums(self) -> dict[str, Lever]:
        """By subject, for the groups that the plan takes to their maximum. Each gets room to replace every node."""
        found = []
        for total in nodes_by_group(self.plan, self.inputs.node_groups):
            group, most = total.group, total.max_size
            if group and most is not None and total.before + total.upcoming + total.add >= most:
                new = most + len(self.plan.verdicts)
                action = f"Raise the maximum size of node group {group} from {most} to {new}."
                found.append(_group(group, action, max_size=new))
        return {lever.subject: lever for lever in found}


def _flag(name: str, value: object, spelled: str = "") -> Lever:
    flag, changes = f"--{name.replace('_', '-')}", dict[str, Any]({name: value})
    action = f"Set {flag}={spelled or str(value).lower()}."
    return Lever(flag, action, lambda inputs: _with_settings(inputs, **changes))


def _gpu_total(settings: Settings, kind: str, least: int, most: int) -> Lever:
    others = tuple(each for each in settings.gpu_total if gpu_bounds(each)[0] != kind)
    spelled = f"{kind}:{least}:{most}"
    return replace(_flag("gpu_total", (*others, spelled), spelled), subject=f"--gpu-total={kind}")


def _switch(name: str) -> Lever:
    lever = _flag(name, True)
    return replace(lever, action=f"Set {lever.subject}.", is_feature=True)


def _both(one: Lever, other: Lever) -> Lever:
    action = f"Set {one.subject} and {other.subject}."
    return Lever(other.subject, action, lambda inputs: other.pull(one.pull(inputs)), is_feature=True)


def _group(group: str, action: str, **changes: Any) -> Lever:
    def pull(inputs: Inputs) -> Inputs:
        by_id = inputs.node_groups.by_id
        by_id = by_id | {group: replace(by_id[group], **changes)}
        return replace(inputs, node_groups=replace(inputs.node_groups, by_id=by_id))

    return Lever(f"node group {group}", action, pull)


def _with_settings(inputs: Inputs, **changes: Any) -> Inputs:
    return replace(inputs, settings=replace(inputs.settings, **changes))


def _with_snapshot(inputs: Inputs, **changes: Any) -> Inputs:
    return replace(inputs, snapshot=replace(inputs.snapshot, **changes))


def _annotated(annotations: dict[str, str], key: str, value: str | None) -> dict[str, str]:
    others = {name: text for name, text in annotations.items() if name != key}
    return others if value is None else others | {key: value}


def _pod_annotation(levers: Levers, subject: str, key: str, value: str | None = None, warning: str = "") -> Lever:
    """Sets it on a workload's pods, or removes it."""

    def pull(inputs: Inputs) -> Inputs:
        chosen = {pod.key for pod in levers.pods[subject]}
        pods = [
            structs.replace(pod, annotations=_annotated(pod.annotations, key, value)) if pod.key in chosen else pod
            for pod in inputs.snapshot.pods
        ]
        return _with_snapshot(inputs, pods=pods)

    whom = subject if subject.startswith("Pod ") else f"the pods of {subject}"
    action = f"Remove the annotation {key} from {whom}" if value is None else f"Annotate {whom} {key}={value}"
    return Lever(subject, f"{action}{warning}.", pull)


def _node_annotation(name: str, key: str) -> Lever:
    def pull(inputs: Inputs) -> Inputs:
        nodes = [
            structs.replace(node, annotations=_annotated(node.annotations, key, None)) if node.name == name else node
            for node in inputs.snapshot.nodes
        ]
        return _with_snapshot(inputs, nodes=nodes)

    return Lever(f"Node {name}", f"Remove the annotation {key} from node {name}.", pull)


_Row = Callable[[Levers, Reason, Verdict], Iterator[Lever]]


def _setting(name: str, value: object, spelled: str = "") -> _Row:
    lever = _flag(name, value, spelled)
    return lambda levers, _, __: iter([lever] * (getattr(levers.settings, name) != value))


def _opt_out(key: str, levers: Levers, reason: Reason, verdict: Verdict) -> Iterator[Lever]:
    yield _pod_annotation(levers, reason.subject, key) if reason.subject else _node_annotation(verdict.node.name, key)


def _safe_to_evict(levers: Levers, reason: Reason, verdict: Verdict) -> Iterator[Lever]:
    """Without the annotation, a pod with no controller would still hold its node."""
    is_bare = reason.subject.startswith("Pod ")
    return _controller(levers, reason, verdict) if is_bare else _opt_out(keys.SAFE_TO_EVICT, levers, reason, verdict)


def _threshold(levers: Levers, _: Reason, verdict: Verdict) -> Iterator[Lever]:
    if lever := levers.thresholds.get(verdict.node.name):
        yield lever


def _replacing(levers: Levers, _: Reason, __: Verdict) -> Iterator[Lever]:
    return iter(levers.replacing)


def _controller(levers: Levers, reason: Reason, _: Verdict) -> Iterator[Lever]:
    if not (kind := controller_kind(levers.pods[reason.subject][0].shape)):
        yield _pod_annotation(levers, reason.subject, keys.SAFE_TO_EVICT, "true", ", if it may be lost for good")
        return

    def pull(inputs: Inputs) -> Inputs:
        return _with_settings(inputs, evictable_controller=(*inputs.settings.evictable_controller, kind))

    yield Lever(f"--evictable-controller={kind}", f"Add --evictable-controller={kind}.", pull)
    yield _flag("skip_nodes_with_custom_controller_pods", False)


def _local_volumes(levers: Levers, reason: Reason, _: Verdict) -> Iterator[Lever]:
    names = ",".join(sorted({name for pod in levers.pods[reason.subject] for name in pod.shape.local_volumes}))
    yield _pod_annotation(levers, reason.subject, keys.SAFE_TO_EVICT_LOCAL_VOLUMES, names, ", if that data may be lost")


def _pdb(levers: Levers, reason: Reason, _: Verdict) -> Iterator[Lever]:
    if (pdb := levers.pdbs.get(reason.subject)) is None or pdb.stale:
        return
    desired = max(min(pdb.desired, pdb.healthy) - 1, 0)
    relaxed = structs.replace(pdb, desired=desired, allowed=pdb.healthy - desired, forbids_all=False)
    action = f"Relax {pdb.title} to minAvailable: {desired}."
    if not pdb.healthy:
        relaxed = structs.replace(pdb, always_allows_unhealthy=True)
        action = f"Give {pdb.title} unhealthyPodEvictionPolicy: AlwaysAllow."

    def pull(inputs: Inputs) -> Inputs:
        return _with_snapshot(inputs, pdbs=[relaxed if each is pdb else each for each in inputs.snapshot.pdbs])

    yield Lever(pdb.title, action, pull)


def _overlapping_pdbs(_: Levers, reason: Reason, __: Verdict) -> Iterator[Lever]:
    first, *others = reason.subject.partition(" ")[2].split(", ")

    def pull(inputs: Inputs) -> Inputs:
        return _with_snapshot(inputs, pdbs=[pdb for pdb in inputs.snapshot.pdbs if pdb.key not in others])

    yield Lever(reason.subject, f"Keep PodDisruptionBudget {first}, and delete {', '.join(others)}.", pull)


def _surge(levers: Levers, _: Reason, __: Verdict) -> Iterator[Lever]:
    if levers.inputs.snapshot.deployments and not levers.settings.surge_before_eviction:
        yield _switch("surge_before_eviction")


def _window(levers: Levers, reason: Reason, __: Verdict) -> Iterator[Lever]:
    kind, _, name = reason.subject.partition(" ")

    def open_namespace(inputs: Inputs) -> Inputs:
        known = inputs.snapshot.namespaces
        return _with_snapshot(inputs, namespaces=known | {name: structs.replace(known[name], disruption_window=None)})

    if kind == "Node":
        yield _node_annotation(name, keys.DISRUPTION_WINDOW)
    elif kind == "Namespace":
        action = f"Remove the annotation {keys.DISRUPTION_WINDOW} from namespace {name}."
        yield Lever(reason.subject, action, open_namespace)
    elif kind == "pod":
        yield _pod_annotation(levers, levers.workloads[name], keys.DISRUPTION_WINDOW)
    else:
        yield replace(_flag("disruption_window", ()), action="Remove --disruption-window.")


def _group_minimum(levers: Levers, _: Reason, verdict: Verdict) -> Iterator[Lever]:
    group = levers.inputs.node_groups.by_id[verdict.group]
    if group.min_size:
        yield _group(
            group.id, f"Lower the minimum size of node group {group.id} from {group.min_size} to 0.", min_size=0
        )


def _group_maximum(levers: Levers, reason: Reason, _: Verdict) -> Iterator[Lever]:
    if lever := levers.maximums.get(reason.subject):
        yield lever


def _cluster_minimum(levers: Levers, reason: Reason, _: Verdict) -> Iterator[Lever]:
    for kind, _least, most in map(gpu_bounds, levers.settings.gpu_total):
        if reason.message.endswith(f" {resource_of(kind)}"):
            return iter([_gpu_total(levers.settings, kind, 0, most)])
    totals = {name: getattr(levers.settings, name) for name in ("cores_total", "memory_total")}
    lowered = [_flag(name, (0, most), f"0:{most}") for name, (least, most) in totals.items() if least]
    if len(lowered) > 1:
        action = f"{lowered[0].action.removesuffix('.')} and {lowered[1].action.removeprefix('Set ')}"
        lowered.append(replace(_both(*lowered), action=action, is_feature=False))
    return reversed(lowered)


def _cluster_maximum(levers: Levers, reason: Reason, _: Verdict) -> Iterator[Lever]:
    return (lever for lever in levers.totals if lever.subject in reason.message)


_NO_DEFAULT_BUDGET = _setting("default_max_unavailable", "100%")
_LEVERS: dict[Code, tuple[_Row, ...]] = {
    Code.SCALE_DOWN_OFF: (_setting("scale_down_enabled", True),),
    Code.UNREADY_KEPT: (_setting("scale_down_unready_enabled", True),),
    Code.UTILIZED: (_threshold, _replacing),
    Code.NO_PLACE: (_replacing,),
    Code.RECEIVES_PODS: (_replacing,),
    Code.SAVING_TOO_SMALL: (_replacing,),
    Code.OPTED_OUT: (partial(_opt_out, keys.SCALE_DOWN_DISABLED),),
    Code.DO_NOT_DISRUPT: (partial(_opt_out, keys.DO_NOT_DISRUPT),),
    Code.NOT_SAFE_TO_EVICT: (_safe_to_evict,),
    Code.AWAITS_COMPLETION: (_safe_to_evict,),
    Code.NOT_REPLICATED: (_controller,),
    Code.LOCAL_STORAGE: (_local_volumes, _setting("skip_nodes_with_local_storage", False)),
    Code.SYSTEM_POD: (_setting("skip_nodes_with_system_pods", False),),
    Code.TOO_FEW_REPLICAS: (_setting("min_replica_count", 0),),
    Code.PDB: (_pdb, _surge),
    Code.OVERLAPPING_PDBS: (_overlapping_pdbs,),
    Code.LAST_READY: (_NO_DEFAULT_BUDGET, _surge),
    Code.PREDECESSOR_NOT_READY: (_NO_DEFAULT_BUDGET,),
    Code.REPLACEMENT_NOT_READY: (_NO_DEFAULT_BUDGET,),
    Code.OUTSIDE_WINDOW: (_window,),
    Code.RECENTLY_EVICTED: (_setting("repeat_eviction_delay", 0.0, "0s"),),
    Code.GROUP_MINIMUM: (_group_minimum,),
    Code.GROUP_MAXIMUM: (_group_maximum,),
    Code.CLUSTER_MINIMUM: (_cluster_minimum,),
    Code.CLUSTER_MAXIMUM: (_cluster_maximum,),
}
