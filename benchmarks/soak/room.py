"""Judges from the watches of nodes and pods alone whether each evicted pod had room on a Ready node.

It shares no code with the planner. It knows what the soak's pods ask for: CPU, a choice of groups, and tolerations.
"""

import math
import threading
import time
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import NamedTuple

from ebbtide.cluster import keys
from sandbox import manifests
from sandbox.manifests import app_of, has_taint, is_stopping, millicores, node_of

SPOT_TAINT, SPOT_SECONDS = "aws-node-termination-handler/spot-itn", 120
MAINTENANCE_TAINT = "aws-node-termination-handler/scheduled-maintenance"
# Besides its pods' grace period, a drain may take this long before a deadline: the taint delay, 10 s, and some lag.
_DRAIN_SECONDS = 14
# A pod that is created within this time of an eviction from its app is taken for the replacement pod.
_FOLLOWS_SECONDS = 5


@dataclass(frozen=True)
class Shortage:
    """An eviction for whose pod there was no room."""

    at: float
    pod: str
    node: str
    # The hard taint that began this drain.
    tainted_at: float
    # There would have been room, but for what others did from this time on. Minus infinity if not even then.
    taken_at: float
    # The cloud was about to take the node.
    is_out_of_time: bool


class _Load(NamedTuple):
    cpu: int
    # When it was bound, unless it replaces a pod that ebbtide moved: that is ebbtide's own doing.
    foreign_since: float


class _Place(NamedTuple):
    node: dict
    loads: list[_Load]
    # When somebody else closed or removed it.
    lost_at: float = math.inf


class RoomWatch:
    """Times are those of `clock`, which by default compare with those in ebbtide's tables."""

    def __init__(self, clock=time.time):
        self.judged, self.shortages = 0, []
        # By node: when it was first seen with each kind of notice.
        self.spot_notices, self.maintenance_notices = {}, {}
        # When, and in which group, a pod was bound, or a node was closed or began to repel pods; and that node.
        self.changes = []
        self._clock, self._lock = clock, threading.Lock()
        self._nodes, self._pods, self._lost, self._tainted_at = {}, {}, {}, {}
        # By pod UID.
        self._bound_at, self._replacement_pods = {}, set()
        # By app: when each pod was moved whose replacement pod has not been created yet.
        self._owed = defaultdict(deque)
        self._longest_grace = defaultdict(int)

    def has_notice(self, node, at):
        return min(self.spot_notices.get(node, math.inf), self.maintenance_notices.get(node, math.inf)) <= at

    def on_node(self, before, after):
        with self._lock:
            name, now = (after or before)["metadata"]["name"], self._clock()
            for key, notices in ((SPOT_TAINT, self.spot_notices), (MAINTENANCE_TAINT, self.maintenance_notices)):
                if has_taint(after, key):
                    notices.setdefault(name, now)
            if has_taint(after) and not has_taint(before):
                self._tainted_at[name] = now
            if before and (not after or _repellents(after) - _repellents(before)):
                self.changes.append((now, _group(before), name))
            if after and _is_in_service(after):
                self._lost.pop(name, None)
            elif before and _is_in_service(before) and not has_taint(after):
                self._lost[name] = _Place(before, self._loads()[name], now)
            _keep(self._nodes, name, after)

    def on_pod(self, before, after):
        with self._lock:
            uid, now = (after or before)["metadata"]["uid"], self._clock()
            _keep(self._pods, uid, after)
            if not after:
                return
            owed, node = self._owed[app_of(after)], node_of(after)
            while owed and owed[0] < now - _FOLLOWS_SECONDS:
                owed.popleft()
            if not before and owed:
                owed.popleft()
                self._replacement_pods.add(uid)
            if node and not node_of(before):
                self._bound_at[uid] = now
                if manifests.is_workload(after):
                    grace = after["spec"]["terminationGracePeriodSeconds"]
                    self._longest_grace[node] = max(self._longest_grace[node], grace)
                    self.changes.append((now, node.rpartition("-")[0], ""))
            if before and manifests.is_workload(before) and _is_moved(after) and not _is_moved(before):
                self._judge(after, now)

    def _judge(self, pod, now):
        app, node, loads = app_of(pod), node_of(pod), self._loads()
        waiting = [each for uid, each in self._pods.items() if uid in self._replacement_pods and not node_of(each)]
        # The pods of its app that were moved before it come first.
        wanted = 1 + len(self._owed[app]) + sum(app_of(each) == app for each in waiting)
        places = [_Place(each, loads[name]) for name, each in self._nodes.items() if _is_in_service(each)]
        places = [each for each in (*places, *self._lost.values()) if _admits(each.node, pod)]
        self.judged += 1
        if _slots(pod, places, math.inf) >= wanted:
            self._owed[app].append(now)
            return
        times = {each.lost_at for each in places} | {load.foreign_since for each in places for load in each.loads}
        enough = (since for since in sorted(times - {-math.inf}, reverse=True) if _slots(pod, places, since) >= wanted)
        last_moment = self.spot_notices.get(node, math.inf) + SPOT_SECONDS - self._longest_grace[node] - _DRAIN_SECONDS
        name, tainted_at = pod["metadata"]["name"], self._tainted_at.get(node, now)
        self.shortages.append(Shortage(now, name, node, tainted_at, next(enough, -math.inf), now >= last_moment))

    def _loads(self):
        loads = defaultdict(list)
        for uid, pod in self._pods.items():
            if node_of(pod) and not is_stopping(pod) and not manifests.is_finished(pod):
                is_foreign = manifests.is_workload(pod) and uid not in self._replacement_pods
                loads[node_of(pod)].append(_Load(millicores(pod), self._bound_at[uid] if is_foreign else -math.inf))
        return loads


def _keep(objects, key, value):
    if value:
        objects[key] = value
    else:
        objects.pop(key, None)


def _slots(pod, places, since):
    """How many such pods would fit, had others done nothing from `since` on."""
    slots = 0
    for place in (each for each in places if each.lost_at >= since):
        used = sum(load.cpu for load in place.loads if load.foreign_since < since)
        slots += max(1000 * int(place.node["status"]["allocatable"]["cpu"]) - used, 0) // millicores(pod)
    return slots


def _is_moved(pod):
    """A pod that surges needs its room when it is detached, and none when it is evicted."""
    is_evicted = is_stopping(pod) and manifests.has_condition(pod, "EvictionByEvictionAPI")
    return is_evicted or keys.DETACHED in pod["metadata"].get("labels", {})


def _group(node):
    return node["metadata"]["labels"][manifests.GROUP_LABEL]


def _repellents(node):
    return {taint["key"] for taint in node["spec"].get("taints", ())}


def _is_in_service(node):
    closing = {keys.HARD_TAINT, SPOT_TAINT, MAINTENANCE_TAINT, "node.kubernetes.io/unschedulable"}
    return manifests.is_ready(node) and not node["spec"].get("unschedulable") and not _repellents(node) & closing


def _admits(node, pod):
    spec = pod["spec"]
    tolerated = {each.get("key") for each in spec.get("tolerations", ())}
    if any(each["effect"] == "NoSchedule" and each["key"] not in tolerated for each in node["spec"].get("taints", ())):
        return False
    if "affinity" not in spec:
        return True
    (term,) = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    return _group(node) in term["matchExpressions"][0]["values"]
