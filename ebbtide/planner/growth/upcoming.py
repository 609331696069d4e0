"""Nodes that are paid for and can't take pods yet. Each is counted once, at whichever stage it is seen:

a size that no listed instance fills, then an instance without a node, then a node that is starting.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from msgspec.structs import replace

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Node
from ebbtide.planner.draft import Draft
from ebbtide.planner.drainability import about
from ebbtide.planner.growth import templates
from ebbtide.planner.growth.templates import BIRTH_TAINTS, SETTLE_SECONDS, comes_with_node, is_young
from ebbtide.planner.model import GroupHistory, Template
from ebbtide.planner.reasons import Code, Reason
from ebbtide.planner.standing import GPU_RESOURCES, Standing, option
from ebbtide.providers.base import Group, instance_key


@dataclass
class Supply:
    """What each group has, and has on its way."""

    templates: dict[str, Template]
    # Its target size, counting increases that the cloud may not show yet.
    sizes: dict[str, int] = field(default_factory=dict)
    # Its upcoming nodes that have no Node object.
    unregistered: Counter[str] = field(default_factory=Counter)
    # The group of each node in the simulation that is upcoming, or has only just come.
    arrivals: dict[str, str] = field(default_factory=dict)


def add_upcoming(draft: Draft) -> Supply:
    """Put the upcoming nodes in the simulation, with the pods that they were bought for."""
    supply = Supply(templates.choose_templates(draft))
    members: dict[str, list[Node]] = defaultdict(list)
    for verdict in draft.plan.verdicts:
        members[verdict.group].append(verdict.node)
    strays = [node for node in members[""] if draft.standing[node.name] in (Standing.SERVING, Standing.STARTING)]
    for group in sorted(draft.fleet.groups.values(), key=lambda group: group.id):
        template, nodes = supply.templates.get(group.id), members[group.id]
        if group.unreadable:
            supply.unregistered[group.id] = _still_expected(group, draft)
        else:
            supply.sizes[group.id] = max(group.target_size, draft.flight.promised.get(group.id, 0))
            unlisted = _unlisted(group, supply.sizes[group.id], nodes, draft)
            early = _claim_strays(strays, unlisted, template) if template else []
            nodes += early
            supply.unregistered[group.id] = len(unlisted) - len(early) + _booting(group, draft)
        if template and draft.unbound:
            _add_arrivals(group.id, template, nodes, supply, draft)
    _restore_seats(supply, draft)
    return supply


def postpone_upcoming(supply: Supply, draft: Draft) -> None:
    """Until their nodes come, the pods that wait for them even out no spread and satisfy no affinity."""
    for name in supply.arrivals:
        if name not in draft.verdicts:
            draft.simulation.postpone(name)


def _unlisted(group: Group, size: int, nodes: list[Node], draft: Draft) -> list[float]:
    """Since when each instance that the size calls for, and that may still come, has been missing from the list."""
    dying, now = draft.fleet.dying, draft.now
    known = group.live + sum(node.name not in dying and group.find(node.provider_id) is None for node in nodes)
    limit = option(group, draft.settings, "max_node_provision_time")

    def may_come(since: float) -> bool:
        return now <= since + limit and not (group.launch_error and group.launch_error_at >= since)

    before = draft.previous.unlisted_since.get(group.id, [])
    hopeful, hopeless = [t for t in before if may_come(t)], [t for t in before if not may_come(t)]
    # Instances are listed in the order in which they were asked for, and before any that was given up on.
    missing = max(size - known, 0)
    kept = (hopeful + hopeless)[max(len(before) - missing, 0) :]
    since_now = [now] * (missing - len(kept))
    # The provision time runs from the call, and an increase may wait for the group's lock before that.
    if remembered := sorted(kept if group.id in draft.flight.resizing else kept + since_now):
        draft.memory.unlisted_since[group.id] = remembered
    if _is_backed_off(group, draft):
        return []
    coming = sorted(filter(may_come, kept + since_now))
    if coming:
        draft.wake_at(coming[0] + limit + 1)
    return coming


def _booting(group: Group, draft: Draft) -> int:
    limit, since = option(group, draft.settings, "max_node_provision_time"), draft.memory.unregistered_since
    waiting = group.instances.keys() & since.keys()
    if waiting:
        waiting -= {instance_key(departure.instance_id) for departure in draft.flight.departures}
    deadlines = [since[key] + limit for key in waiting if not group.instances[key].error]
    deadlines = [deadline for deadline in deadlines if draft.now <= deadline]
    if deadlines:
        draft.wake_at(min(deadlines) + 1)
    return len(deadlines)


def _still_expected(group: Group, draft: Draft) -> int:
    """A failed read says nothing about what is on its way, so its pods go on waiting for their nodes."""
    history = draft.flight.history.get(group.id, GroupHistory())
    is_awaited = draft.now <= (history.grown or 0) + draft.settings.max_node_provision_time
    if _is_backed_off(group, draft) or not (is_awaited or group.id in draft.flight.promised):
        return 0
    return len({seat.node for seat in draft.previous.seats if seat.group == group.id})


def _is_backed_off(group: Group, draft: Draft) -> bool:
    return draft.now < (draft.flight.history.get(group.id, GroupHistory()).backoff_until or 0)


def _claim_strays(strays: list[Node], unlisted: list[float], template: Template) -> list[Node]:
    """Take out of `strays` the nodes that registered before the cloud listed their instances."""
    claimed = [
        node
        for node in (strays if unlisted else ())
        if node.created >= unlisted[0] - SETTLE_SECONDS
        and node.capacity.get("cpu") == template.node.capacity.get("cpu")
        and template.node.labels.items() <= node.labels.items()
    ][: len(unlisted)]
    for node in claimed:
        strays.remove(node)
    return claimed


def _add_arrivals(group: str, template: Template, nodes: list[Node], supply: Supply, draft: Draft) -> None:
    starting = []
    for node in nodes:
        standing = draft.standing[node.name]
        if standing is Standing.SERVING and _is_unfinished(node, template, draft):
            standing = draft.standing[node.name] = Standing.STARTING
            draft.verdicts[node.name].reasons.append(Reason(Code.STARTING, "it is still starting"))
            draft.simulation.close(node.name)
        if standing is Standing.STARTING and not node.unschedulable and not node.unreadable:
            starting.append(node)
        elif standing is Standing.SERVING and is_young(node, draft.now):
            supply.arrivals[node.name] = group
    for node in starting:
        supply.arrivals[_stand_in_for(node, template, draft)] = group
    for number in range(1, supply.unregistered[group] + 1):
        name = f"{group} (upcoming node {number})"
        templates.add_copy(template, name, draft)
        supply.arrivals[name] = group


def _is_unfinished(node: Node, template: Template, draft: Draft) -> bool:
    """Whether a node that calls itself ready is new, and still lacks what the others of its group have."""
    if draft.now >= node.created + option(draft.group(node.name), draft.settings, "max_node_startup_time"):
        return False
    if any(taint.key in BIRTH_TAINTS for taint in node.taints):
        return True
    lacking = [name for name, amount in template.node.allocatable.items() if amount and not node.allocatable.get(name)]
    # Device plugins report within a minute. A GPU's driver is often installed first, and takes several.
    return any(name in GPU_RESOURCES or ("/" in name and is_young(node, draft.now)) for name in lacking)


def _stand_in_for(node: Node, template: Template, draft: Draft) -> str:
    name, own = f"{node.name} (starting)", templates.sanitized(node, draft.settings)
    present = {resource: amount for resource, amount in own.allocatable.items() if amount}
    finished = replace(
        template.node, labels=template.node.labels | own.labels, allocatable=template.node.allocatable | present
    )
    # With a hostname of its own it would be a second, empty domain for topology spread.
    templates.add_copy(replace(template, node=finished), name, draft, node.labels.get(keys.HOSTNAME, ""))
    for pod in draft.simulation.pods_on(node.name):
        if not comes_with_node(pod.shape):
            draft.simulation.unplace(pod)
            draft.simulation.place(pod, name)
    return name


def _restore_seats(supply: Supply, draft: Draft) -> None:
    """Pack pods as the last plan did. In another order they could need more nodes than were bought for them."""
    if not draft.previous.seats:
        return
    simulation = draft.simulation
    vacant: dict[str, list[str]] = defaultdict(list)
    for name, group in reversed(supply.arrivals.items()):
        if all(comes_with_node(pod.shape) for pod in simulation.pods_on(name)):
            vacant[group].append(name)
    waiting = {pod.uid: pod for pod in draft.unbound if not pod.nominated_node}
    given: dict[tuple[str, int], str] = {}
    for seat in draft.previous.seats:
        pod, spare, party = waiting.pop(seat.pod_uid, None), vacant[seat.group], (seat.group, seat.node)
        name = given.get(party, spare[-1] if spare else "")
        if pod is None or not name or not simulation.fits(pod, name):
            continue
        if party not in given:
            given[party] = spare.pop()
            if name in draft.verdicts:
                draft.verdicts[name].reasons.append(about(pod, Code.PENDING_POD, "is pending, and fits on this node"))
        simulation.place(pod, name)
        draft.plan.expected[pod.key] = name
