"""How `plan`, `explain` and `status` show the CapacityBuffers."""

from collections.abc import Sequence

from cli import money
from cli.output import Cell, Screen, counted
from ebbtide.name_lists import few
from ebbtide.planner.results import BufferReport


def cost(buffer: BufferReport) -> str:
    if not buffer.held:
        return "nothing"
    if buffer.hourly_cost is None:
        return "unknown"
    rest = f", without {counted(buffer.unpriced_nodes, 'node')} whose price is unknown" * bool(buffer.unpriced_nodes)
    return money.an_hour_and_a_month(buffer.hourly_cost) + rest


def show(screen: Screen, buffers: Sequence[BufferReport], about: str = "") -> None:
    """All of them, or those that have room on the node that this is `about`."""
    buffers = _about(buffers, about)
    rows: list[list[Cell]] = [
        [each.name, each.pods, each.placed, each.upcoming, few(each.held) or "-", cost(each)] for each in buffers
    ]
    screen.short_section("Headroom", ["buffer", "pods", "with room", "upcoming", "holds", "which costs"], rows)
    rows = [[each.name, code, message] for each in buffers for code, message in each.reasons]
    screen.short_section("Why buffers are not filled", ["buffer", "reason", "why"], rows)


def as_json(buffers: Sequence[BufferReport], about: str = "") -> list[dict[str, object]]:
    return [
        {
            "name": each.name,
            "pods": each.pods,
            "nodes": each.nodes,
            "upcoming": each.upcoming,
            "held": each.held,
            "hourly_cost": each.hourly_cost,
            "unpriced_nodes": each.unpriced_nodes,
            "reasons": [{"code": code, "message": message} for code, message in each.reasons],
        }
        for each in _about(buffers, about)
    ]


def _about(buffers: Sequence[BufferReport], name: str) -> list[BufferReport]:
    return [each for each in buffers if name in ("", each.name) or name in each.nodes]
