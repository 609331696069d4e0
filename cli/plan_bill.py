"""The bill before and after a plan. It is an estimate if no node has a price, and partial if some lack one."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from cli.plan_inputs import Inputs
from cli.plan_new_nodes import added_by_group
from cli.plan_totals import is_leaving
from ebbtide.cluster.objects import Node
from ebbtide.planner.accelerators import gpu_count, gpu_resource
from ebbtide.planner.inputs import NodeGroups
from ebbtide.planner.node_devices import NodeDevices, Slices
from ebbtide.planner.results import Plan
from ebbtide.prices.lookup import Price

# For an hour. They are OpenCost's defaults, rounded.
CORE_RATE, GIB_RATE, GPU_RATE = 0.032, 0.004, 0.95
# One card may be offered as many slices, or as megabytes.
_MOST_GPUS = 16
_GPU_COUNT_LABEL = "nvidia.com/gpu.count"
_NO_TEMPLATE = Price(why_unknown="the group has no template to say what its new nodes are")


class Unpriced(NamedTuple):
    """An entry of `hourly_cost.unpriced` in the JSON, with the same names."""

    why: str
    nodes: list[str]
    # Those that gain a node which has no price.
    groups: list[str]


class GroupBill(NamedTuple):
    before: float
    after: float
    is_partial: bool


@dataclass(frozen=True)
class Bill:
    """Amounts are for an hour. They cover the nodes that have a price, or all nodes if they are estimates."""

    before: float
    after: float
    is_estimate: bool
    # Faulty prices first, and then by how many nodes lack one. Empty for an estimate where no price was given.
    unpriced: list[Unpriced]
    # The nodes that are in no group are under "".
    by_group: dict[str, GroupBill]
    # What each node counts for, and a new node of each group. Virtual and unpriced ones are left out.
    node_prices: dict[str, float]
    new_node_prices: dict[str, float]

    @property
    def saving(self) -> float:
        return self.before - self.after

    @property
    def is_partial(self) -> bool:
        return bool(self.unpriced) and not self.is_estimate


def bill_of(inputs: Inputs, plan: Plan) -> Bill:
    verdicts = [verdict for verdict in plan.verdicts if not verdict.node.is_virtual]
    templates = {group: each.node for group, each in plan.templates.items() if not each.node.is_virtual}
    virtual_groups = plan.templates.keys() - templates.keys()
    coming = added_by_group(plan)
    coming.update(plan.upcoming)
    given = {verdict.node.name: verdict.price for verdict in verdicts}
    given_new = {group: new_node_price(plan, group) for group in (+coming).keys() - virtual_groups}

    billed = [*given.values(), *given_new.values()]
    is_estimate = bool(billed) and all(price.hourly is None for price in billed)
    if is_estimate:
        groups, devices = inputs.node_groups, NodeDevices(inputs.snapshot)
        prices = {v.node.name: _estimate(v.node, groups, devices.slices(v.node.name)) for v in verdicts}
        new_prices = {group: _estimate(node, groups, plan.templates[group].slices) for group, node in templates.items()}
    else:
        prices = _known(given)
        new_prices = _known({group: plan.new_node_prices[group] for group in templates})

    before, after, partial = defaultdict[str, list[float]](list), defaultdict[str, list[float]](list), set()
    for verdict in verdicts:
        if (price := prices.get(verdict.node.name)) is None:
            partial.add(verdict.group)
            continue
        before[verdict.group].append(price)
        if not verdict.unneeded and not is_leaving(verdict, plan):
            after[verdict.group].append(price)
    for group in given_new:
        if group in new_prices:
            after[group] += [new_prices[group]] * coming[group]
        else:
            partial.add(group)
    by_group = {
        group: GroupBill(math.fsum(before[group]), math.fsum(after[group]), group in partial)
        for group in sorted(before.keys() | after.keys() | partial)
    }
    listed = inputs.node_groups.prices
    were_given = inputs.settings.price_file or listed.file or listed.provider or any(each.source for each in billed)
    return Bill(
        before=math.fsum(each.before for each in by_group.values()),
        after=math.fsum(each.after for each in by_group.values()),
        is_estimate=is_estimate,
        unpriced=_unpriced(given, given_new) if were_given else [],
        by_group=by_group,
        node_prices=prices,
        new_node_prices=new_prices,
    )


def new_node_price(plan: Plan, group: str) -> Price:
    return plan.new_node_prices.get(group, _NO_TEMPLATE)


def _known(prices: dict[str, Price]) -> dict[str, float]:
    return {name: price.hourly for name, price in prices.items() if price.hourly is not None}


def _estimate(node: Node, node_groups: NodeGroups, slices: Slices) -> float:
    size = node.capacity or node.allocatable
    cores, gib = size.get("cpu", 0) / 1000, size.get("memory", 0) / 2**30
    return cores * CORE_RATE + gib * GIB_RATE + _gpus(node, node_groups, slices) * GPU_RATE


def _gpus(node: Node, node_groups: NodeGroups, slices: Slices) -> int:
    if not gpu_resource(node, node_groups, slices):
        return 0
    if (label := node.labels.get(_GPU_COUNT_LABEL, "")).isdecimal() and len(label) < 3:
        return int(label)
    count = gpu_count(node, slices)
    return count if 0 < count <= _MOST_GPUS else 1


def _unpriced(nodes: dict[str, Price], groups: dict[str, Price]) -> list[Unpriced]:
    found: dict[str, Unpriced] = {}
    faulty = set()
    for prices, are_groups in ((nodes, False), (groups, True)):
        for name in sorted(name for name, price in prices.items() if price.hourly is None):
            why = prices[name].why_unknown
            entry = found.setdefault(why, Unpriced(why, [], []))
            (entry.groups if are_groups else entry.nodes).append(name)
            if prices[name].source:
                faulty.add(why)
    return sorted(found.values(), key=lambda each: (each.why not in faulty, -len(each.nodes), each.why))
