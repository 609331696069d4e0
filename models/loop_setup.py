"""What a loop plans with that only its own files, role and provider can tell. New fields need defaults.

It is stored apart from the report because it seldom changes, and a document is written only when it has.
"""

from collections.abc import Container

from msgspec import Struct
from msgspec.structs import replace

from ebbtide.cluster import kinds
from ebbtide.cluster.objects import Node
from ebbtide.planner.inputs import NodeGroups
from ebbtide.planner.rebalance.policy import Policy
from ebbtide.prices.lookup import PriceList


class LoopSetup(Struct):
    rebalancing: Policy | None = None
    # The provider's, for the groups that have no node to copy.
    templates: dict[str, Node] = {}
    gpu_label: str = ""
    # By default, the longest of any provider.
    settle_seconds: float = 60.0
    # Of a large price file, only the rows for the instance types and zones that the loop has seen.
    prices: PriceList = PriceList()
    # Why prices are missing, to complete "the loop ...".
    price_trouble: str = ""
    # The device kinds that it is not served or may not read, by name.
    unread_device_kinds: tuple[str, ...] = ()


def setup_of(
    node_groups: NodeGroups,
    rebalancing: Policy | None,
    settle_seconds: float,
    price_trouble: str,
    known: Container[kinds.Kind],
) -> LoopSetup:
    # No plan reads a template's annotations, and a provider may put anything there.
    templates = {group: replace(node, annotations={}) for group, node in node_groups.templates.items()}
    setup = LoopSetup(rebalancing, templates, node_groups.gpu_label, settle_seconds, node_groups.prices, price_trouble)
    return replace(setup, unread_device_kinds=tuple(kind.name for kind in kinds.DEVICES if kind not in known))
