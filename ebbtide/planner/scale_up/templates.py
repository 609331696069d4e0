"""What a new node of each group would look like."""

from collections import Counter

from msgspec.structs import replace

from ebbtide.cluster import keys, kinds, marks
from ebbtide.cluster.objects import Node, Shape, Taint
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.planner.accelerators import accelerator_slices, accelerators_in, lacks_gpus
from ebbtide.planner.context import PlanContext
from ebbtide.planner.expected_pools import ExpectedPools
from ebbtide.planner.interruptions import is_incident_taint
from ebbtide.planner.memory import Source, Template
from ebbtide.planner.node_status import NodeStatus, NodeStatuses, is_ready, is_startup_taint
from ebbtide.planner.scale_up import template_slices
from ebbtide.planner.scale_up.node_local import NodeLocal
from ebbtide.planner.simulation.cluster import Simulation
from ebbtide.planner.simulation.nodes import barring_taints
from ebbtide.settings import Settings

# A node that has been ready this long has its DaemonSet pods, and the labels and devices that they add.
SETTLE_SECONDS = 60.0
# A group that one listing misses may be back in the next, and at zero nodes nothing else may say what it makes.
MOST_ABSENT_GROUPS = 50

_TEMPORARY_TAINTS = keys.NEW_NODE_TAINTS | {keys.HARD_TAINT, keys.SOFT_TAINT}


def choose_templates(context: PlanContext, statuses: NodeStatuses) -> tuple[dict[str, Template], dict[str, Template]]:
    """A template for each group that has one, with the pods of every DaemonSet; and the templates to remember."""
    snapshot, groups, previous = context.snapshot, context.node_groups.by_id, context.previous.templates
    chosen, remembered, local, pools = {}, {}, NodeLocal(context), ExpectedPools(context)
    for group in sorted(groups):
        old, offered = previous.get(group), context.node_groups.templates.get(group)
        offered = None if offered and offered.unreadable else offered
        if old and old.source == Source.PROVIDER and offered:
            old = None
        if old:
            # An earlier release may have stored it, or too few nodes may have shown which labels are their own.
            cleaned = replace(old, node=sanitized(old.node, context.settings))
            old = _without_labels(cleaned, local.label_keys(old.node, group))
        live = _from_nodes(group, old, context, statuses, local, pools)
        best = live if live and (old is None or live.source <= old.source) else old
        if best and best.source < Source.UNREADY_NODE:
            own = tuple(shape for shape in best.daemons if not _has_daemon_set(shape, snapshot))
            node, slices = _without_later_taints(best.node, old), template_slices.to_remember(best.slices)
            remembered[group] = replace(best, node=node, daemons=own, slices=slices)
        if offered and _yields_to(offered, best, context, is_remembered=best is old):
            has_changed = best is not None and _has_another_type(offered, best, context)
            slices = template_slices.of_offer(offered, best.slices if best and not has_changed else ())
            is_news = bool(offered.declared_devices or (best and best.slices))
            best = Template(sanitized(offered, context.settings), (), Source.PROVIDER, slices=slices)
            if is_news and (has_changed or group not in remembered):
                # The provider is not asked once the group has a Ready node, which may be before that has its devices.
                remembered[group] = replace(best, slices=template_slices.to_remember(slices))
        if best:
            chosen[group] = replace(best, daemons=_with_daemon_sets(best.daemons, snapshot, context.settings))
    absent = [(group, old) for group, old in previous.items() if group not in groups]
    return chosen, remembered | dict(absent[:MOST_ABSENT_GROUPS])


def sanitized(node: Node, settings: Settings) -> Node:
    """The node without its identity, and without what has happened to it since it was made."""
    dropped = {keys.HOSTNAME, *keys.INCIDENT_LABELS}
    if marks.Mark.LOAD_BALANCER_LABEL in marks.owned(node):
        dropped.add(keys.EXCLUDE_FROM_LOAD_BALANCERS)
    return Node(
        name=node.name,
        created=node.created,
        labels={key: value for key, value in node.labels.items() if key not in dropped},
        taints=tuple(replace(taint, time_added=None) for taint in node.taints if _lasts(taint, settings)),
        capacity=node.capacity,
        allocatable=node.allocatable,
    )


def add_copy(template: Template, name: str, simulation: Simulation, hostname: str = "") -> None:
    labels = dict.fromkeys(template.own_labels, name) | template.node.labels | {keys.HOSTNAME: hostname or name}
    node = replace(template.node, name=name, labels=labels)
    simulation.add_node(
        node, template.daemons, like=template.node.name, storage=template.storage, slices=template.slices
    )


def is_young(node: Node, now: float) -> bool:
    return now < max(node.created, node.ready_changed) + SETTLE_SECONDS


def comes_with_node(shape: Shape) -> bool:
    return shape.is_daemon or shape.is_mirror


def _lasts(taint: Taint, settings: Settings) -> bool:
    key = taint.key
    is_status = key in settings.status_taint or key.startswith(keys.STATUS_TAINT_PREFIX)
    return not (
        key in _TEMPORARY_TAINTS or is_status or is_startup_taint(key, settings) or is_incident_taint(taint, settings)
    )


def _yields_to(offered: Node, best: Template | None, context: PlanContext, *, is_remembered: bool) -> bool:
    if best is None or best.source > Source.PROVIDER:
        return True
    return is_remembered and _has_another_type(offered, best, context)


def _has_another_type(offered: Node, best: Template, context: PlanContext) -> bool:
    """Whether the group has been given another machine type since the node that `best` was made from."""
    has_other_cores = offered.capacity.get("cpu") != best.node.capacity.get("cpu")
    return has_other_cores or template_slices.is_outdated(best, offered, context)


def _without_labels(template: Template, own: tuple[str, ...]) -> Template:
    labels = {key: value for key, value in template.node.labels.items() if key not in own}
    own = tuple(sorted({*own, *template.own_labels}))
    return replace(template, node=replace(template.node, labels=labels), own_labels=own)


def _without_later_taints(node: Node, old: Template | None) -> Node:
    """A taint put on a group's last nodes would otherwise bar pods from the group for ever once those are gone."""
    if old is None or old.source != Source.SETTLED_NODE or node.created > old.node.created:
        return node
    return replace(node, taints=tuple(taint for taint in node.taints if taint in old.node.taints))


def _short_of_accelerators(nodes: list[Node], old: Template | None, group: str, context: PlanContext) -> set[str]:
    """The nodes that lack accelerators which their group is known to have, though no label may say so."""
    # Each by number of cores, since a group that was given another machine type may rightly have none.
    equipped: set[int | None] = set()
    models: dict[int | None, Node] = {}
    if old and accelerators_in(old.node.allocatable):
        models[old.node.capacity.get("cpu")] = old.node
    for node in sorted((node for node in nodes if accelerators_in(node.allocatable)), key=lambda node: node.created):
        equipped.add(cores := node.capacity.get("cpu"))
        if not context.is_new(node):
            models[cores] = node
    offered = context.node_groups.templates.get(group)
    promised = {offered.capacity.get("cpu")} if offered and accelerators_in(offered.allocatable) else set()

    def is_short(node: Node) -> bool:
        cores, is_new = node.capacity.get("cpu"), context.is_new(node)
        if not (own := accelerators_in(node.allocatable)):
            is_expected = cores in equipped or (is_new and (cores in models or cores in promised))
            return is_expected and not accelerator_slices(context.devices.slices(node.name))
        # A node offers whole GPUs until they have been partitioned. The cloud's template never shows the partitions.
        model = models.get(cores, node)
        return is_new and model.name != node.name and not accelerators_in(model.allocatable).keys() <= own.keys()

    return {node.name for node in nodes if is_short(node)} if equipped or models or promised else set()


def _from_nodes(
    group: str,
    old: Template | None,
    context: PlanContext,
    statuses: NodeStatuses,
    local: NodeLocal,
    pools: ExpectedPools,
) -> Template | None:
    settings, nodes = context.settings, [node for node in context.members[group] if not node.unreadable]
    short, devices = _short_of_accelerators(nodes, old, group, context), context.devices
    awaited = {node.name for node in nodes if pools.is_awaited(node)}
    # An older node that lacks a pool still shows the rest of a new node, if no other can.
    has_whole = any(node.name not in awaited and is_ready(node, settings) for node in nodes) if awaited else False
    short |= {node.name for node in nodes if node.name in awaited and (has_whole or context.is_new(node))}

    def source(node: Node) -> Source:
        if (
            not is_ready(node, settings)
            or node.name in short
            or lacks_gpus(node, context.node_groups, devices.slices(node.name))
        ):
            return Source.UNREADY_NODE
        if statuses[node.name] is not NodeStatus.READY or node.unschedulable:
            return Source.TAINTED_NODE
        return Source.YOUNG_NODE if is_young(node, context.now) else Source.SETTLED_NODE

    def rank(node: Node) -> tuple[Source, int, int, float, str]:
        # A taint that somebody put on one node must not make the whole group look useless.
        taints = sum(_lasts(taint, settings) for taint in barring_taints(node)) if node.taints else 0
        kind = source(node)
        # Accelerators of an unknown name make all of a group's nodes look unready. Some have them all the same.
        resources = sum(map(bool, node.allocatable.values())) if kind is Source.UNREADY_NODE else 0
        return kind, taints, -resources, -node.created, node.name

    if (node := min(nodes, key=rank, default=None)) is None:
        return None
    pods = [pod for pod in context.pods_on[node.name] if comes_with_node(pod.shape) and pod.deleted is None]
    daemons = tuple(pod.shape for pod in sorted(pods, key=lambda pod: pod.key))
    own, cores = local.label_keys(node, group, old.own_labels if old else ()), node.capacity.get("cpu")
    storage = local.storage((each for each in nodes if each.capacity.get("cpu") == cores), own)
    if not storage and old and old.node.capacity.get("cpu") == cores and context.is_new(node):
        # A driver reports a new node's disks some time after the node is ready.
        storage = old.storage
    slices = template_slices.of_node(node, pools.lacking(node), old, context)
    template = Template(sanitized(node, settings), daemons, source(node), storage=storage, slices=slices)
    return _without_labels(template, own)


def _has_daemon_set(shape: Shape, snapshot: Snapshot) -> bool:
    """Whether the DaemonSets, as they are when a node is added, will say if it gets this pod."""
    return bool(_daemon_set_of(shape)) and kinds.DAEMON_SET.name in snapshot.controllers


def _daemon_set_of(shape: Shape) -> str:
    owner = shape.owner
    return f"{shape.namespace}/{owner.name}" if owner and owner.kind == kinds.DAEMON_SET.name else ""


def _as_made_now(running: Shape, wanted: Shape | None) -> Shape:
    """Only a running pod shows what admission changes, and only its DaemonSet shows what has been changed since."""
    generation = running.labels.get(keys.POD_TEMPLATE_GENERATION)
    if wanted is None or (generation and generation == wanted.labels.get(keys.POD_TEMPLATE_GENERATION)):
        return running
    requests = dict(Counter(running.requests) | Counter(wanted.requests))
    ports = tuple(dict.fromkeys((*running.host_ports, *wanted.host_ports)))
    is_same = requests == running.requests and ports == running.host_ports
    return running if is_same else replace(running, requests=requests, host_ports=ports)


def _with_daemon_sets(running: tuple[Shape, ...], snapshot: Snapshot, settings: Settings) -> tuple[Shape, ...]:
    wanted = {each.key: each.template for each in snapshot.daemon_sets if each.template}
    owners = [_daemon_set_of(shape) for shape in running]
    present = [_as_made_now(shape, wanted.get(key)) for shape, key in zip(running, owners, strict=True)]
    others = [shape for key, shape in wanted.items() if key not in owners]
    cutoff = settings.expendable_pods_priority_cutoff
    readable = (shape for shape in (*present, *others) if not shape.unreadable)
    return tuple(shape for shape in readable if shape.priority is None or shape.priority >= cutoff)
