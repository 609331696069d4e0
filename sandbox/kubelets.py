"""Stands in for every node's kubelet: a bound pod starts, and a deleted one stops, each after a delay."""

import math
from collections import defaultdict

from sandbox import devices, manifests
from sandbox.api import NODES, Api, ApiError, Object, pod_path
from sandbox.mirror import Mirror, key_of
from sandbox.timers import Timers


def _annotated(pod: Object, key: str, default: float) -> float:
    return float(pod["metadata"].get("annotations", {}).get(key, default))


class Kubelets:
    def __init__(self, api: Api, pods: Mirror, timers: Timers) -> None:
        self.start_seconds, self.stop_seconds = 0.05, 0.2
        # The apps whose pods don't start, as if their image were bad.
        self.broken: set[str] = set()
        self._api, self._pods, self._timers = api, pods, timers
        self._keys_by_node: defaultdict[str, set[str]] = defaultdict(set)
        self._powered_off: set[str] = set()
        self._publishing: set[str] = set()
        pods.listeners.append(self._on_pod)

    def pods_on(self, node: str) -> list[Object]:
        pods = map(self._pods.get, self._keys_by_node[node].copy())
        return [pod for pod in pods if pod and manifests.node_of(pod) == node]

    def register(self, node: Object) -> None:
        self._powered_off.discard(node["metadata"]["name"])
        self._create(node)

    def publish(self, node: str, cards: int) -> None:
        """Do what a device driver does once it has started on the node."""
        self._publishing.add(node)
        self._create(devices.resource_slice(node, cards))
        if node in self._powered_off:
            self._api.delete(f"{devices.SLICES}/{node}")

    def _create(self, manifest: Object) -> None:
        try:
            self._api.create(manifest)
        except ApiError as error:
            # An earlier try got through, and its reply was lost.
            if error.status != 409:
                raise

    def power_off(self, node: str) -> None:
        """Do what the cloud's node controller and the collectors do for a machine that has gone."""
        self._powered_off.add(node)
        self._api.delete(f"{NODES}/{node}")
        if node in self._publishing:
            self._api.delete(f"{devices.SLICES}/{node}")
        for pod in self.pods_on(node):
            self._timers.after(0, self._remove, pod)

    def _on_pod(self, before: Object | None, after: Object | None) -> None:
        if before and not after:
            self._keys_by_node[manifests.node_of(before)].discard(key_of(before))
        if not after or not (node := manifests.node_of(after)):
            return
        self._keys_by_node[node].add(key_of(after))
        if node in self._powered_off:
            self._timers.after(0, self._remove, after)
        elif manifests.is_stopping(after):
            if not manifests.is_stopping(before):
                self._timers.after(self._time_to_stop(after), self._remove, after)
        elif not manifests.node_of(before):
            seconds = _annotated(after, manifests.START_SECONDS, self.start_seconds)
            self._timers.after(seconds, self._start, key_of(after))

    def finish(self, pod: Object) -> None:
        self._set_status(pod, {"phase": "Succeeded", "conditions": [manifests.condition("Ready", False)]}, "uid")

    def _time_to_stop(self, pod: Object) -> float:
        seconds = _annotated(pod, manifests.STOP_SECONDS, self.stop_seconds)
        return seconds if math.isinf(seconds) else min(seconds, float(pod["metadata"]["deletionGracePeriodSeconds"]))

    def _start(self, key: str) -> None:
        pod = self._pods.get(key)
        if pod and manifests.node_of(pod) and pod["status"]["phase"] == "Pending" and not manifests.is_stopping(pod):
            kinds = ("PodScheduled", "Initialized", "ContainersReady", "Ready")
            conditions = [manifests.condition(kind) for kind in kinds]
            # Under the version that was seen, so that a status which a test has set since is not overwritten.
            status = {"phase": "Running", "startTime": manifests.now(), "conditions": conditions}
            if manifests.app_of(pod) in self.broken or not self._set_status(pod, status, "resourceVersion"):
                self._timers.after(0.05, self._start, key)
            else:
                self._timers.after(_annotated(pod, manifests.RUN_SECONDS, math.inf), self.finish, pod)

    def _remove(self, pod: Object) -> None:
        meta = pod["metadata"]
        # Only a pod that a finalizer holds stays long enough for its last status to be seen.
        if meta.get("finalizers") and not manifests.is_finished(pod):
            self._set_status(pod, {"phase": "Failed"}, "uid")
        try:
            path = pod_path(meta["name"], meta["namespace"])
            self._api.delete(path, gracePeriodSeconds=0, preconditions={"uid": meta["uid"]})
        except ApiError as error:
            # Another pod has its name by now.
            if error.status != 409:
                raise

    def _set_status(self, pod: Object, status: Object, unchanged: str) -> bool:
        """False if the pod has gone, or the field of its metadata named by `unchanged` has changed."""
        meta = pod["metadata"]
        changes = {"metadata": {unchanged: meta[unchanged]}, "status": status}
        try:
            self._api.patch(f"{pod_path(meta['name'], meta['namespace'])}/status", changes)
        except ApiError as error:
            if error.status not in (404, 409, 422):
                raise
            return False
        return True
