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
from tests.agreement.case import CORDON, name_of
from tests.agreement.oracle import ask_scheduler, with_uids

SETTINGS = Settings(
    scale_down_utilization_threshold=1.0, scale_down_gpu_utilization_threshold=1.0, ok_total_unready_count=10
)
# A new node whose devices are not all published counts as starting, which has nothing to do with the scheduler.
LONG_AGO = {"metadata": {"creationTimestamp": "2020-01-01T00:00:00Z"}}
UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}


@dataclass
class Prediction:
    """What the planner says. The route is as in `Answer`."""

    route: list[tuple[str, str]]
    # By the name of a probe: the nodes that it fits on when its turn comes.
    accepted: dict[str, set[str]]
    is_modelled: bool


@dataclass
class Tally:
    counts: Counter = field(default_factory=Counter)
    # For each theme, the scheduler's answers node by node.
    themes: Counter = field(default_factory=Counter)
    disagreements: list[str] = field(default_factory=list)

    def merge(self, other):
        self.counts.update(other.counts)
        self.themes.update(other.themes)
        self.disagreements += other.disagreements

    def add(self, answer, prediction):
        case = answer.case
        if not prediction.is_modelled:
            self.counts["not modelled"] += 1
            self.counts["not modelled, of which the scheduler fails on"] += bool(answer.errors)
            # All that is promised then is that the pod's node stays.
            if case.drained and any(prediction.accepted.values()):
                self._disagree(case, "a pod that is not modelled is moved")
            return
        # On purpose, the planner sends no pod to an unready node or back to its own, whatever the pod tolerates.
        usable = {name_of(node) for node in case.destinations if node["status"]["conditions"][0]["status"] == "True"}
        turns = [(name, answer.fits_on[name] & usable, prediction.accepted[name]) for name, _ in answer.route]
        if case.overlooked and any(a < e for _, e, a in turns) and all(a <= e for _, e, a in turns):
            self.counts[f"stricter about {case.overlooked}"] += 1
            return
        self.counts["compared"] += 1
        self.counts["fit" if all(expected for _, expected, _ in turns) else "did not fit"] += 1
        self.counts["an error in the scheduler"] += bool(answer.errors)
        self.counts["tolerated an unready or drained node"] += any(nodes - usable for nodes in answer.fits_on.values())
        for name, expected, accepted in turns:
            self.counts["nodes compared"] += len(case.destinations)
            self.themes.update((theme, name_of(n) in expected) for theme in case.themes for n in case.destinations)
            if accepted != expected:
                theirs = answer.errors.get(name) or sorted(expected)
                self._disagree(case, f"{name}: scheduler {theirs}, ebbtide {sorted(accepted)}")
                break

    def _disagree(self, case, what):
        self.disagreements.append(f"seed {case.seed} ({', '.join(case.themes)}): {what}")


def compare(cases):
    predictions, tally = {}, Tally()

    def route_of(answer):
        predictions[answer.case.seed] = predict(answer)
        return predictions[answer.case.seed].route

    for answer in ask_scheduler(cases, route_of):
        tally.add(answer, predictions[answer.case.seed])
    return tally


def predict(answer):
    case, snapshot = answer.case, snapshot_before(answer)
    probes, drained = snapshot.pods[-len(answer.probes) :], name_of(case.drained) if case.drained else ""
    destinations = [name_of(node) for node in case.destinations]
    is_modelled = not any(map(Simulation(snapshot).unmodelled, probes))
    if is_modelled and case.companions:
        return predict_drain(snapshot, probes, drained, destinations, together=case.seed % 2 == 0)
    accepted = {name for name in destinations if planner_accepts(snapshot, probes[0], drained, name)}
    return Prediction([(probes[0].name, "")], {probes[0].name: accepted}, is_modelled)


def predict_drain(snapshot, probes, drained, destinations, *, together):
    """The pods that `move` places go first, in its order. The rest must then fit nowhere."""
    simulation = Simulation(snapshot)
    simulation.taint(drained)
    checkpoint = simulation.checkpoint()
    placed, unplaced = simulation.move(probes, together=together)
    simulation.rollback(checkpoint)
    for pod in probes:
        simulation.unplace(pod)
    accepted = {pod.name: set() for pod in unplaced}
    for pod, chosen in placed:
        accepted[pod.name] = {chosen} | {name for name in destinations if simulation.fits(pod, name)}
        simulation.place(pod, chosen)
    route = [(pod.name, chosen) for pod, chosen in placed] + [(pod.name, "") for pod in unplaced]
    return Prediction(route, accepted, is_modelled=True)


def planner_accepts(snapshot, probe, drained, destination):
    """Whether a whole plan puts the probe on a node, when no other has room for one more pod."""
    nodes = [
        node if node.name in (destination, drained) else replace(node, allocatable=node.allocatable | {"pods": 0})
        for node in snapshot.nodes
    ]
    node_groups = NodeGroups({"g": Group("g", 0, 1, 1)}, {drained: "g"}) if drained else NodeGroups({}, {})
    snapshot = dataclasses.replace(snapshot, nodes=nodes)
    plan, _ = make_plan(snapshot, node_groups, InFlight(), Memory(), SETTINGS, probe.created + 60, preview=True)
    moves = [move for verdict in plan.verdicts if verdict.unneeded for move in verdict.moves]
    return (probe, destination) in moves if drained else plan.expected.get(probe.key) == destination


def snapshot_before(answer):
    """The cluster as the planner meets it, the probes last. Drained ones still run on their node, as yet unmarked."""
    case = answer.case
    if case.drained:
        drained = name_of(case.drained)
        state = {"spec": {"nodeName": drained}, "status": {"phase": "Running", "conditions": None}}
    else:
        drained, state = "", {"status": {"phase": "Pending", "conditions": [UNSCHEDULABLE]}}
    items = []
    for item in (*answer.objects, *(_patched(probe, state) for probe in answer.probes)):
        if item["kind"] == "Node":
            items.append(_patched(_in_service(item) if name_of(item) == drained else item, LONG_AGO))
        elif (changes := case.earlier.get((item["kind"], name_of(item)), {})) is not None:
            items.append(_patched(item, changes and with_uids(answer, changes)))
    text = json.dumps({"kind": "List", "items": items})
    found = decode_items(text.replace(case.host_key, HOSTNAME).encode())
    known = dict.fromkeys((*kinds.WATCHED, *kinds.DEVICES))
    return Snapshot.of({kind: found.get(kind, {}).values() for kind in known if kind not in kinds.CONTROLLERS})


def _patched(value, changes):
    """As by a merge patch."""
    if not isinstance(changes, dict) or not isinstance(value, dict):
        return changes
    merged = value | {key: _patched(value.get(key), change) for key, change in changes.items()}
    return {key: each for key, each in merged.items() if each is not None}


def _in_service(node):
    taints = [taint for taint in node["spec"]["taints"] if taint["key"] not in (HARD_TAINT, CORDON["key"])]
    return node | {"spec": {"taints": taints}}
