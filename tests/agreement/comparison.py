"""Asks the planner what the scheduler was asked, and tallies the answers."""

import dataclasses
import json
from collections import Counter
from dataclasses import dataclass, field

from msgspec.structs import replace

from ebbtide.cluster import kinds
from ebbtide.cluster.decoding import decode_items
from ebbtide.cluster.keys import HARD_TAINT, HOSTNAME
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.planner.inputs import InFlight, NodeGroups
from ebbtide.planner.memory import Memory
from ebbtide.planner.plan import make_plan
from ebbtide.planner.simulation.cluster import Simulation
from ebbtide.providers.base import Group
from ebbtide.settings import Settings
from tests.agreement.case import CORDON

SETTINGS = Settings(scale_down_utilization_threshold=1.0, ok_total_unready_count=10)
UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}


@dataclass
class Tally:
    counts: Counter = field(default_factory=Counter)
    # For each theme, the scheduler's answers node by node.
    themes: Counter = field(default_factory=Counter)
    disagreements: list[str] = field(default_factory=list)

    def add(self, answer):
        self.counts["cases"] += 1
        nodes = {o["metadata"]["name"]: o for o in answer.objects if o["kind"] == "Node"}
        # On purpose, the planner sends no pod to an unready node or back to its own, whatever the pod tolerates.
        usable = {name for name, node in nodes.items() if node["status"]["conditions"][0]["status"] == "True"}
        expected = answer.fits_on & usable - {answer.drained}
        destinations = sorted(nodes.keys() - {answer.drained})
        snapshot = snapshot_before(answer)
        accepted = {name for name in destinations if planner_accepts(snapshot, answer.drained, name)}
        if Simulation(snapshot).unmodelled(snapshot.pods[-1]):
            self.counts["not modelled"] += 1
            # All that is promised then is that the pod's node stays.
            expected = set() if answer.drained else accepted
        else:
            self.counts["fit" if expected else "did not fit"] += 1
            self.counts["nodes compared"] += len(destinations)
            self.counts["tolerated an unready or drained node"] += expected != answer.fits_on
            self.themes.update((theme, name in expected) for theme in answer.themes for name in destinations)
        if accepted != expected:
            sides = f"scheduler {sorted(expected)}, ebbtide {sorted(accepted)}"
            self.disagreements.append(f"seed {answer.seed} ({', '.join(answer.themes)}): {sides}")


def planner_accepts(snapshot, drained, destination):
    """Whether a whole plan puts the probe on a node, when no other has room for one more pod."""
    probe = snapshot.pods[-1]
    nodes = [
        node if node.name in (destination, drained) else replace(node, allocatable=node.allocatable | {"pods": 0})
        for node in snapshot.nodes
    ]
    node_groups = NodeGroups({"g": Group("g", 0, 1, 1)}, {drained: "g"}) if drained else NodeGroups({}, {})
    snapshot = dataclasses.replace(snapshot, nodes=nodes)
    plan, _ = make_plan(snapshot, node_groups, InFlight(), Memory(), SETTINGS, probe.created + 60, preview=True)
    moves = [move for verdict in plan.verdicts if verdict.unneeded for move in verdict.moves]
    return moves == [(probe, destination)] if drained else plan.expected.get(probe.key) == destination


def snapshot_before(answer):
    """The cluster as the planner meets it, the probe last. A drained one still runs on its node, as yet unmarked."""
    items = [_in_service(item) if item["metadata"]["name"] == answer.drained else item for item in answer.objects]
    if answer.drained:
        probe = {"spec": answer.probe["spec"] | {"nodeName": answer.drained}, "status": {"phase": "Running"}}
    else:
        probe = {"status": {"phase": "Pending", "conditions": [UNSCHEDULABLE]}}
    text = json.dumps({"kind": "List", "items": [*items, answer.probe | probe]})
    found = decode_items(text.replace(f"c{answer.seed}.test/host", HOSTNAME).encode())
    return Snapshot.of({kind: found.get(kind, {}).values() for kind in kinds.WATCHED if kind not in kinds.CONTROLLERS})


def _in_service(node):
    taints = [taint for taint in node["spec"]["taints"] if taint["key"] not in (HARD_TAINT, CORDON["key"])]
    return node | {"spec": {"taints": taints}}
