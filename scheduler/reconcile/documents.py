"""The documents that each loop stores beside its rows."""

from collections.abc import Container

import msgspec

from ebbtide.cluster import kinds
from ebbtide.planner.inputs import InFlight, NodeGroups
from ebbtide.planner.memory import Memory
from ebbtide.planner.rebalance.policy import Policy
from ebbtide.planner.results import Plan
from models import loops
from models.loop_setup import setup_of
from models.report import report_of


def encode(
    plan: Plan,
    node_groups: NodeGroups,
    in_flight: InFlight,
    memory: Memory,
    rebalancing: Policy | None,
    settle_seconds: float,
    price_trouble: str = "",
    known: Container[kinds.Kind] = kinds.WATCHED,
) -> dict[str, bytes]:
    return {
        loops.MEMORY: msgspec.json.encode(memory),
        loops.SCALED_UP_FOR: msgspec.json.encode(sorted(in_flight.scaled_up_for)),
        loops.DEFERRED: msgspec.json.encode(memory.deferred_pods),
        loops.REPORT: msgspec.json.encode(report_of(plan, node_groups, memory)),
        loops.SETUP: msgspec.json.encode(setup_of(node_groups, rebalancing, settle_seconds, price_trouble, known)),
    }
