"""The nodes that a plan makes up: successors, and those of its other scale-ups."""

from collections import Counter, defaultdict
from itertools import count, islice
from typing import NamedTuple

from ebbtide.cluster.objects import Shape
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.planner.memory import Template
from ebbtide.planner.results import Plan, Successor
from ebbtide.planner.scale_up.templates import add_copy
from ebbtide.planner.simulation.cluster import Simulation


class NewNode(NamedTuple):
    """An entry of `new_nodes` in the JSON, with the same names."""

    name: str
    group: str
    successor: bool
    # The loop has asked for it already, so the plan does not add it.
    ordered: bool
    # The old nodes whose pods move to it.
    takes_pods_from: list[str]


def _successors(plan: Plan) -> list[Successor]:
    return [each for replacement in plan.replacements for each in replacement.successors]


def added_by_group(plan: Plan) -> Counter[str]:
    """How many nodes the plan would ask for, whatever for."""
    others = Counter({each.group: each.delta for each in plan.scale_ups})
    return others + Counter(each.group for each in _successors(plan) if not each.is_ordered)


def daemons_of(template: Template) -> list[Shape]:
    """A template lists the pods of every DaemonSet, and only the simulation knows which its node would get."""
    simulation = Simulation(Snapshot())
    add_copy(template, "new", simulation)
    return [pod.shape for pod in simulation.pods_on("new")]


def successors_without_node(plan: Plan) -> list[Successor]:
    """Leaves out those that are starting, which have a verdict and are counted with the present nodes."""
    found, upcoming = [], Counter(plan.upcoming)
    for each in _successors(plan):
        upcoming[each.group] -= each.is_ordered
        if not each.is_ordered or upcoming[each.group] >= 0:
            found.append(each)
    return found


def new_nodes(plan: Plan) -> list[NewNode]:
    origins: dict[str, dict[str, None]] = defaultdict(dict)
    for verdict in (verdict for replacement in plan.replacements for verdict in replacement.old_nodes):
        for _, to in verdict.moves:
            origins[to][verdict.node.name] = None
    # The planner numbers a group's new nodes for pending pods first, then successors, then those for buffers.
    taken, others = {each.name for each in _successors(plan)}, []
    for scale_up in plan.scale_ups:
        names = (f"{scale_up.group} (new node {number})" for number in count(1))
        others += [(name, scale_up.group) for name in islice((n for n in names if n not in taken), scale_up.delta)]
    return [
        *(NewNode(name, group, False, False, []) for name, group in others),
        *(
            NewNode(each.name, each.group, True, each.is_ordered, list(origins[each.name]))
            for each in _successors(plan)
        ),
    ]
