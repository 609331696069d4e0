"""A plan's nodes by zone and group, before and after, each with how full it is."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from cli.plan_inputs import Inputs
from cli.plan_new_nodes import daemons_of, successors_without_node
from cli.plan_totals import is_leaving
from ebbtide.cluster.objects import Node, Shape
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.planner.accelerators import accelerator_slices, accelerators_in, published_count
from ebbtide.planner.eviction_rules import is_expendable
from ebbtide.planner.node_devices import NodeDevices, Slices
from ebbtide.planner.results import Plan
from ebbtide.planner.simulation.device_counts import device_requests


class Fate(StrEnum):
    KEPT = "kept"
    REMOVED = "removed"
    NEW = "new"


class Tile(NamedTuple):
    name: str
    fate: Fate
    # The largest share of its CPU, memory or accelerators that pods request, up to 100.
    percent: int


@dataclass
class Place:
    """The nodes of one group in one zone. Those that are kept come first, and the fullest first among them."""

    before: list[Tile] = field(default_factory=list)
    after: list[Tile] = field(default_factory=list)


def node_map(inputs: Inputs, plan: Plan) -> dict[str, dict[str, Place]]:
    """By zone and then by group. "" stands for none, and comes last."""
    present, arriving = _loads(inputs, plan)
    places: dict[tuple[str, str], Place] = defaultdict(Place)
    snapshot, devices = inputs.snapshot, NodeDevices(inputs.snapshot)
    for verdict in plan.verdicts:
        node, place = verdict.node, places[verdict.node.zone, verdict.group]
        goes = verdict.unneeded or is_leaving(verdict, plan)
        slices, shapes = devices.slices(node.name), present[node.name]
        place.before.append(
            Tile(node.name, Fate.REMOVED if goes else Fate.KEPT, _percent(node, slices, shapes, snapshot))
        )
        if not goes:
            place.after.append(
                Tile(node.name, Fate.KEPT, _percent(node, slices, shapes + arriving[node.name], snapshot))
            )
    daemons = {group: daemons_of(template) for group, template in plan.templates.items()}
    for name, group, zone in _coming(plan):
        node = plan.templates[group].node if group in plan.templates else Node(name=name)
        slices = plan.templates[group].slices if group in plan.templates else ()
        percent = _percent(node, slices, [*daemons.get(group, ()), *arriving[name]], snapshot)
        places[zone or node.zone, group].after.append(Tile(name, Fate.NEW, percent))

    zones: dict[str, dict[str, Place]] = {}
    for zone, group in sorted(places, key=lambda key: (not key[0], key[0], not key[1], key[1])):
        place = zones.setdefault(zone, {})[group] = places[zone, group]
        for tiles in (place.before, place.after):
            tiles.sort(key=lambda tile: (tile.fate is not Fate.KEPT, -tile.percent, tile.name))
    return zones


def _coming(plan: Plan) -> list[tuple[str, str, str]]:
    """The name, the group and, if the plan chose it, the zone of each node that has yet to register."""
    successors = successors_without_node(plan)
    others = Counter(plan.upcoming) - Counter(each.group for each in successors if each.is_ordered)
    return [
        *((each.name, each.group, each.zone) for each in successors),
        *((f"{up.group} (new node {n + 1})", up.group, "") for up in plan.scale_ups for n in range(up.delta)),
        *((f"{group} (upcoming node {n + 1})", group, "") for group, count in others.items() for n in range(count)),
    ]


def _loads(inputs: Inputs, plan: Plan) -> tuple[dict[str, list[Shape]], dict[str, list[Shape]]]:
    """By node: the pods that are on it, and those that the plan puts there."""
    present, arriving = defaultdict[str, list[Shape]](list), defaultdict[str, list[Shape]](list)
    for pod in inputs.snapshot.pods:
        if pod.finished or is_expendable(pod, inputs.settings):
            continue
        if pod.node_name:
            present[pod.node_name].append(pod.shape)
        elif to := plan.expected.get(pod.key):
            arriving[to].append(pod.shape)
    for pod, to in (move for verdict in plan.verdicts if verdict.unneeded for move in verdict.moves):
        arriving[to].append(pod.shape)
    return present, arriving


def _percent(node: Node, slices: Slices, shapes: Sequence[Shape], snapshot: Snapshot) -> int:
    offered = {name: node.allocatable.get(name, 0) for name in ("cpu", "memory", *accelerators_in(node.allocatable))}
    shares = [sum(shape.requests.get(name, 0) for shape in shapes) / room for name, room in offered.items() if room]
    if cards := published_count(accelerator_slices(slices)):
        firsts = (request[0] for shape in shapes for request in device_requests(shape, snapshot))
        shares.append(sum(each.count or cards for each in firsts if not each.admin_access) / cards)
    return min(round(100 * max(shares, default=0.0)), 100)
