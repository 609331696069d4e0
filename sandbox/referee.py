"""Watches an autoscaler from outside, and notes what it does and what it must never do."""

import time
from collections import Counter
from dataclasses import dataclass

from ebbtide.settings.declared import Settings
from sandbox import manifests
from sandbox.api import ALL_PODS, Api, Object
from sandbox.kubelets import Kubelets
from sandbox.mirror import Mirror, key_of


@dataclass(frozen=True)
class Eviction:
    at: float
    name: str
    node: str
    pod: Object
    # How many pods with its app label were still Ready.
    ready_left: int


class Referee:
    """Times are those of `time.monotonic`."""

    def __init__(self, api: Api, nodes: Mirror, pods: Mirror, kubelets: Kubelets) -> None:
        self.violations: list[str] = []
        # In order, DaemonSet pods included.
        self.evictions: list[Eviction] = []
        # When each node first had the hard taint, and when each was powered off.
        self.tainted_at: dict[str, float] = {}
        self.removed_at: dict[str, float] = {}
        self.unschedulable_at: dict[str, float] = {}
        self.most_drains_at_once = 0
        # When, of which app and on which node a Ready pod was lost to anything but an eviction.
        self.losses: list[tuple[float, str, str]] = []
        self.last_activity = time.monotonic()
        self.expendable_below = Settings().expendable_pods_priority_cutoff
        # For further judges to listen to.
        self.nodes, self.pods = nodes, pods
        self._api, self._kubelets = api, kubelets
        self._running: set[str] = set()
        self._dying: set[str] = set()
        self._stopping: dict[str, str] = {}
        self._ready: Counter[str] = Counter()
        nodes.listeners.append(self._on_node)
        pods.listeners.append(self._on_pod)

    def violation(self, what: str) -> None:
        self.violations.append(what)

    def fewest_ready(self, app: str) -> int:
        """After any of the app's evictions."""
        return min(each.ready_left for each in self.evictions if manifests.app_of(each.pod) == app)

    def note_activity(self) -> None:
        self.last_activity = time.monotonic()

    def instance_runs(self, node: str) -> None:
        self._running.add(node)

    def instance_ends(self, node: str, *, by_autoscaler: bool) -> None:
        self._running.discard(node)
        if by_autoscaler:
            self._dying.add(node)

    def instance_powers_off(self, node: str) -> None:
        if node in self._dying and any(map(self._needs_its_node, self._kubelets.pods_on(node))):
            # The watch may be behind, so only a fresh list convicts.
            for pod in filter(self._needs_its_node, self._api.items(f"{ALL_PODS}?fieldSelector=spec.nodeName={node}")):
                self.violation(f"{node} was powered off under the pod {key_of(pod)}")
        self._dying.discard(node)
        self.removed_at.setdefault(node, time.monotonic())
        self.note_activity()

    def _needs_its_node(self, pod: Object) -> bool:
        return manifests.is_workload(pod) and pod["spec"].get("priority", 0) >= self.expendable_below

    def _on_node(self, before: Object | None, after: Object | None) -> None:
        if before and not after:
            if key_of(before) in self._running:
                self.violation(f"the Node {key_of(before)} was deleted while its instance was running")
        elif after and manifests.has_taint(before) != manifests.has_taint(after):
            self.note_activity()
            if manifests.has_taint(after):
                self.tainted_at.setdefault(key_of(after), time.monotonic())
            elif key_of(after) in self._dying:
                self.violation(f"{key_of(after)} was reopened while its instance was shutting down")

    def _on_pod(self, before: Object | None, after: Object | None) -> None:
        if before and (not after or manifests.is_finished(after)):
            self._stopping.pop(key_of(before), None)
        app = manifests.app_of(after or before or {})
        change = manifests.is_serving(after) - manifests.is_serving(before)
        self._ready[app] += change
        if change < 0 and not (after and manifests.has_condition(after, "EvictionByEvictionAPI")):
            self.losses.append((time.monotonic(), app, manifests.node_of(before)))
        if not after:
            return
        name, node = key_of(after), manifests.node_of(after)
        if not node and manifests.has_condition(after, "Unschedulable"):
            self.unschedulable_at.setdefault(name, time.monotonic())
        began_to_stop = manifests.is_stopping(after) and not manifests.is_stopping(before)
        if began_to_stop and manifests.has_condition(after, "EvictionByEvictionAPI"):
            self.evictions.append(Eviction(time.monotonic(), name, node, after, self._ready[app]))
            self.note_activity()
            if manifests.is_workload(after):
                self._stopping[name] = node
                self.most_drains_at_once = max(self.most_drains_at_once, len(set(self._stopping.values())))
