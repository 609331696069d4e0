"""The promises of node replacement, checked once the faults have stopped."""

import json
import math
from collections import defaultdict
from datetime import UTC, datetime
from itertools import pairwise

# Only their own apps run in these groups, and those never change their size. So little can excuse a lack of room there.
STEADY_GROUPS = ("r", "s", "t")
# How old the cache behind a stored plan can be, if the loop froze for nearly its whole lease.
_PLAN_SECONDS = 8
# How long after its plan a node may be tainted.
_STALE_SECONDS = 60


def violations(installation, room):
    deletions = installation.deletions()
    replacements = {row["id"]: row for row in installation.query("SELECT * FROM node_replacements")}
    orders = installation.query("SELECT * FROM scale_ups ORDER BY id")
    old_nodes = installation.query("SELECT * FROM replaced_nodes")
    troubled = {row["scale_up_id"] for row in installation.query("SELECT scale_up_id FROM failures")}
    return [
        *evictions_ahead_of_room(room.shortages, deletions),
        *needless_orders(orders, troubled, old_nodes, room.changes),
        *lost_successors(replacements, orders, deletions),
    ]


def seconds(value):
    """SQLite gives a time as text."""
    at = datetime.fromisoformat(value) if isinstance(value, str) else value
    return at.replace(tzinfo=at.tzinfo or UTC).timestamp()


def evictions_ahead_of_room(shortages, deletions):
    """The tables excuse nothing here. They only show that the room was checked later than it might have been."""
    for each in (each for each in shortages if not each.is_out_of_time):
        planned = (seconds(row["created_at"]) for row in deletions if row["node_name"] == each.node)
        checked_at = max([each.tainted_at - _STALE_SECONDS, *(at for at in planned if at <= each.tainted_at)])
        if each.taken_at < checked_at - _PLAN_SECONDS:
            yield f"{each.pod} was evicted from {each.node} ahead of its room"


def needless_orders(orders, troubled, old_nodes, changes):
    """A further order needs a cause: the last did not bring its nodes, or the room in its groups changed since."""
    rounds = defaultdict(lambda: defaultdict(list))
    for row in (row for row in orders if row["replacement_id"]):
        rounds[row["replacement_id"]][seconds(row["created_at"])].append(row)
    for number, by_time in rounds.items():
        own = {row["node_name"]: row["node_group"] for row in old_nodes if row["replacement_id"] == number}
        pools = {group in STEADY_GROUPS for group in own.values()}
        # A group takes one increase at a time, so another's can put off a part of the order.
        others = [(seconds(r["created_at"]), r["node_group"], "") for r in orders if r["replacement_id"] != number]
        causes = [
            at for at, group, node in (*changes, *others) if (group in STEADY_GROUPS) in pools and node not in own
        ]
        for (first, earlier), (second, _) in pairwise(by_time.items()):
            # The cloud may have applied only a part of an increase.
            came_whole = all(row["state"] == "fulfilled" and row["id"] not in troubled for row in earlier)
            if any(not row["finished_at"] or seconds(row["finished_at"]) > second for row in earlier):
                yield f"replacement {number} ordered again while its last order was open"
            elif came_whole and not any(first - _PLAN_SECONDS <= at <= second for at in causes):
                yield f"replacement {number} ordered again without cause"


def lost_successors(replacements, orders, deletions):
    for order in (row for row in orders if row["replacement_id"]):
        replacement = replacements[order["replacement_id"]]
        ended = seconds(replacement["finished_at"]) if replacement["finished_at"] else math.inf
        for row in (row for row in deletions if row["reason"] in ("empty", "underutilized")):
            if row["provider_id"] in _listed(order["instances"]) and seconds(row["created_at"]) < ended:
                yield f"the successor {row['node_name']} was to go as {row['reason']} while its replacement was open"


def _listed(value):
    """SQLite gives JSON as text."""
    return json.loads(value) if isinstance(value, str) else value
