"""How much of a target the simulation accepts: all of it for a preview, and the next wave for the loop."""

from itertools import product

from ebbtide.planner.expensive.cheaper_room import MOST_FAILURES, CheaperRoom, Wave
from ebbtide.planner.expensive.target import Market, TargetFleet, ZoneTarget
from ebbtide.planner.scale_down.candidates import Candidate
from ebbtide.planner.simulation.nodes import NodeSet

# Many small nodes may pay for one large one only together, so the loop looks this far beyond the first wave.
_MOST_NODES_AHEAD = 48
# If the first nodes make no wave, so many further sets are tried.
_MOST_LATER_STARTS = 4


def whole_target(market: Market, target: TargetFleet) -> CheaperRoom:
    """It is as tight as the search made it, and is left in the simulation."""
    target = TargetFleet([zone for zone in target.zones if not _needs_no_new_node(zone, target, market)])
    room = CheaperRoom(market, target, buys_extras=True)
    room.buy_all(target)
    for candidate in target.old_nodes:
        room.try_node(candidate)
    return room


def next_wave(
    market: Market, target: TargetFleet, ready: list[Candidate], slots: int, certain: NodeSet, *, may_advance: bool
) -> Wave | None:
    """Up to `slots` of the `ready` nodes, with slack for the scheduler. None unless that saves enough.

    Buying more than the target has comes second, since leaving one more old node in place is often cheaper. Last, and
    only if it `may_advance`, comes a wave that saves enough only together with those after it.
    """
    least, slots = market.state.context.settings.min_replacement_saving, min(slots, len(ready))
    if not slots:
        return None
    sizes = sorted({max(slots * quarters // 4, 1) for quarters in range(5)}, reverse=True)
    choices = [(ready, size) for size in sizes]
    choices += [(ready[start:], slots) for start in range(0, len(ready), slots)[1 : 1 + _MOST_LATER_STARTS]]
    for buys_extras, (nodes, size) in product((False, True), choices):
        wave = _trial(market, target, nodes, size, certain, buys_extras=buys_extras)
        if wave and wave.saves(least):
            return wave
    # Swapping nodes for others of their own group, in the hope of a tighter packing later, could go on for ever.
    bought = {offer.group for offer in target.bought}
    ready, size = [each for each in ready if each.verdict.group not in bought], slots
    while may_advance and bought and size < min(len(ready), _MOST_NODES_AHEAD):
        ahead = _trial(market, target, ready, size := 2 * size, certain, buys_extras=False)
        if ahead and ahead.saves(least):
            return _trial(market, target, list(ahead.moves), slots, certain, buys_extras=False)
    return None


def _trial(
    market: Market, target: TargetFleet, ready: list[Candidate], size: int, certain: NodeSet, *, buys_extras: bool
) -> Wave | None:
    """None if it is late, no node has room, or the scheduler could strand a pod."""
    if market.is_late():
        return None
    room = CheaperRoom(market, target, buys_extras=buys_extras)
    for candidate in ready:
        if len(room.moves) == size or len(room.lacks) == MOST_FAILURES:
            break
        room.try_node(candidate)
    is_safe = bool(room.moves) and room.add_slack([move for each in room.moves.values() for move in each], certain)
    is_safe = is_safe and room.keeps_headroom()
    wave = room.wave(list(room.successors))
    room.abandon()
    return wave if is_safe else None


def _needs_no_new_node(zone: ZoneTarget, target: TargetFleet, market: Market) -> bool:
    """Whether scale-down can do without the nodes that this zone would buy, as it may use other zones."""
    if not zone.bought or any(each.verdict.reasons for each in zone.old_nodes):
        return False
    simulation, checkpoint = market.state.simulation, market.state.simulation.checkpoint()
    planned = simulation.node_set((*(each.name for each in target.old_nodes), *target.receivers))
    for each in zone.old_nodes:
        simulation.taint(each.name)
    untouched = market.hosts & ~planned
    fits = not any(simulation.move(each.reschedulable, untouched, give_up=True)[1] for each in zone.old_nodes)
    simulation.rollback(checkpoint)
    return fits
