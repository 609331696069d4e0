"""A cluster for an autoscaler to work on: a control plane, with kubelets, a cloud and a referee around it."""

import json
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TypeVar

from ebbtide.cluster import keys
from sandbox import apps, manifests, waiting
from sandbox.api import ALL_PODS, NODES, ApiError, Object, collection_path, pod_path
from sandbox.cloud import Cloud, Group
from sandbox.cloud_server import CloudServer
from sandbox.devices import CLASSES, DEVICE_CLASS, claim_template, device_class
from sandbox.kubelets import Kubelets
from sandbox.mirror import Mirror, key_of
from sandbox.plane import Plane
from sandbox.referee import Referee
from sandbox.timers import Timers

T = TypeVar("T")
# Notices of the AWS node termination handler. The first leaves two minutes, and the second does not say.
SPOT_NOTICE = "aws-node-termination-handler/spot-itn"
MAINTENANCE_NOTICE = "aws-node-termination-handler/scheduled-maintenance"


class World(AbstractContextManager["World"]):
    """A pod is known by its name, or outside `default` as "namespace/name"."""

    def __init__(self, plane: Plane) -> None:
        self.plane, self.api = plane, plane.api
        # Each raises when there is no point in waiting any longer.
        self.checks: list[Callable[[], None]] = []
        self._timers = Timers()
        self._nodes, self._pods = Mirror(self.api, NODES), Mirror(self.api, ALL_PODS)
        self.kubelets = Kubelets(self.api, self._pods, self._timers)
        self.referee = Referee(self.api, self._nodes, self._pods, self.kubelets)
        self.cloud = Cloud(self.kubelets, self.referee, self._timers)
        self._server = CloudServer(self.cloud)
        self.cloud_config = plane.folder / f"cloud-{self._server.address.rpartition(':')[2]}.yaml"
        self.set_cloud_timeout(5)
        self._app_paths: dict[str, str] = {}
        self._nodes.start()
        self._pods.start()

    def __exit__(self, *_: object) -> None:
        self.plane.api_server.thaw()
        self._server.close()
        self._nodes.close()
        self._pods.close()
        self._timers.close()

    def set_cloud_timeout(self, seconds: float) -> None:
        """The deadline that an autoscaler started from now on gives its cloud calls."""
        self.cloud_config.write_text(json.dumps({"address": self._server.address, "grpc_timeout": f"{seconds:g}s"}))

    # Building. Each call returns when what it made is in place.

    def group(
        self,
        name: str,
        size: int,
        *,
        min_size: int = 0,
        max_size: int = 5000,
        cpu: int = 4,
        memory_gib: int = 16,
        gpus: int = 0,
        devices: int = 0,
        labels: dict[str, str] | None = None,
        taints: Sequence[Object] = (),
        template: bool = False,
    ) -> list[str]:
        """The names of a new group's nodes: `name`-0 and so on. With `template`, the cloud can describe a new node."""
        capacity, labels = {"cpu": str(cpu), "memory": f"{memory_gib}Gi", "pods": "110"}, dict(labels or {})
        if gpus:
            capacity[manifests.GPU], labels[manifests.GPU_LABEL] = str(gpus), "simulated"
        group = Group(name, min_size, max_size, capacity, labels, list(taints), template, devices=devices)
        names = self.cloud.add_running(group, size)
        self.until(lambda: all(map(self._nodes.get, names)), f"the nodes of {name}")
        return names

    def app(
        self,
        name: str,
        on: Sequence[str] | int,
        spec: Object | None = None,
        *,
        kind: str = "ReplicaSet",
        namespace: str = "default",
        annotations: dict[str, str] | None = None,
        stop_seconds: float | None = None,
    ) -> None:
        """A ReplicaSet, StatefulSet or Job with the pods `name`-0 and so on running on these nodes, one on each.

        Given a number in place of nodes, it may be a Deployment too, and its pods are left to the scheduler.
        """
        spec = ({"restartPolicy": "Never"} if kind == "Job" else {}) | (spec or manifests.pod_spec())
        if stop_seconds is not None:
            annotations = {**(annotations or {}), manifests.STOP_SECONDS: str(stop_seconds)}
        template = {"metadata": {"labels": {"app": name}, "annotations": annotations or {}}, "spec": spec}
        owner = manifests.controller(kind, name, namespace, on if isinstance(on, int) else len(on), template)
        self._app_paths[name] = f"{collection_path(owner)}/{name}"
        if isinstance(on, int):
            self.api.create(owner)
            return
        apps.create_placed(self.api, owner, on, controllers_run=self._controllers_run)
        if self._controllers_run:
            pods = [key_of(manifests.pod(f"{name}-{i}", spec, namespace=namespace)) for i in range(len(on))]
            self.until(lambda: all(map(self._has_settled_in, pods)), f"the pods of {name} to run")

    def daemonset(self, name: str, spec: Object | None = None, *, annotations: dict[str, str] | None = None) -> None:
        """Unless `spec` is given, its small pods tolerate every taint."""
        spec = spec or manifests.pod_spec(50, 64, tolerations=manifests.TOLERATE_ALL)
        self.app(name, 0, spec, kind="DaemonSet", annotations=annotations)

        def runs_everywhere() -> bool:
            status = self.api.get(self._app_paths[name])["status"]
            return "observedGeneration" in status and status["numberReady"] >= status["desiredNumberScheduled"]

        def covers_every_node() -> bool:
            return len(self.running(name)) >= len(self.nodes)

        if self._controllers_run:
            self.until(runs_everywhere, f"the pods of {name} to run")
            # The controller may not have heard of the newest nodes yet.
            if spec.get("tolerations") == manifests.TOLERATE_ALL and not spec.keys() & {"nodeSelector", "affinity"}:
                self.until(covers_every_node, f"a pod of {name} on every node")

    def pdb(self, app: str, *, name: str = "", namespace: str = "default", **limits: object) -> None:
        """Create or change a PodDisruptionBudget; `limits` are the fields of its spec, such as maxUnavailable=1."""
        pdb = manifests.pdb(name or app, namespace, app, limits)
        path = f"{collection_path(pdb)}/{name or app}"
        apply = {"Content-Type": "application/apply-patch+yaml"}
        generation = self.api.request("PATCH", f"{path}?fieldManager=sandbox", pdb, apply)["metadata"]["generation"]

        def counted() -> bool:
            status = self.api.get(path)["status"]
            healthy = sum(map(manifests.is_ready, self.running(app)))
            return bool(status.get("observedGeneration") == generation and status["currentHealthy"] >= healthy)

        if self._controllers_run:
            self.until(counted, f"the status of the PDB {name or app}")

    def pod(self, name: str, spec: Object | None = None, *, on: str = "", **metadata: object) -> None:
        """A pod with no controller: running on a node, or else left to the scheduler."""
        pod = manifests.pod(name, (spec or manifests.pod_spec()) | ({"nodeName": on} if on else {}), **metadata)
        uid = self.api.create(pod)["metadata"]["uid"]

        def in_place() -> bool:
            seen = self._pods.get(key_of(pod))
            return bool(seen and seen["metadata"]["uid"] == uid and (not on or seen["status"]["phase"] != "Pending"))

        self.until(in_place, f"the pod {name}")

    def claim_template(self, name: str, count: int = 1) -> list[Object]:
        """A template for `count` devices, and their class. Returns the `resourceClaims` of a pod that uses it."""
        if not self.api.answers(f"{CLASSES}/{DEVICE_CLASS}"):
            self.api.create(device_class())
        self.api.create(claim_template(name, count))
        return [{"name": "card", "resourceClaimTemplateName": name}]

    def priority_class(self, name: str, value: int) -> None:
        self.api.create(
            {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value}
        )
        # Admission reads the classes from a cache.
        probe = manifests.pod("probe", manifests.pod_spec(priorityClassName=name))
        self.until(lambda: self.api.accepts(probe), f"the priority class {name}")

    # Changing

    def scale(self, app: str, replicas: int) -> None:
        self.api.patch(f"{self._app_paths[app]}/scale", {"spec": {"replicas": replicas}})

    def patch_node(self, name: str, changes: Object) -> None:
        self.api.patch(f"{NODES}/{name}", changes)

    def set_ready(self, name: str, ready: bool) -> None:
        self.api.patch(f"{NODES}/{name}/status", {"status": {"conditions": [manifests.condition("Ready", ready)]}})

    def give_notice(self, name: str, key: str = SPOT_NOTICE) -> None:
        """Announce an interruption. The node runs on until `cloud.remove_by_someone_else` takes it."""
        self._change_taints(name, lambda taints: [*taints, {"key": key, "effect": "NoSchedule"}])

    def withdraw_notice(self, name: str, key: str = SPOT_NOTICE) -> None:
        self._change_taints(name, lambda taints: [taint for taint in taints if taint["key"] != key])

    def replace_node(self, name: str) -> None:
        """Register the same instance anew: the same name, another UID, and no marks."""
        group = self.cloud.groups[self.nodes[name]["metadata"]["labels"][manifests.GROUP_LABEL]]
        self.referee.instance_ends(name, by_autoscaler=False)
        self.api.delete(f"{NODES}/{name}")
        self.until(lambda: not self._nodes.get(name), f"{name} to go")
        self.kubelets.register(group.node(name))
        self.referee.instance_runs(name)
        self.until(lambda: self._nodes.get(name), f"{name} to come back")

    def nominate(self, pod: str, node: str) -> None:
        """Give a pending pod a nomination. It lasts if the pod's schedulerName is one that nobody answers to."""
        unplaced = manifests.condition("PodScheduled", False) | {"reason": "Unschedulable"}
        self.api.patch(f"{pod_path(pod)}/status", {"status": {"nominatedNodeName": node, "conditions": [unplaced]}})

    # Looking, through watches: a change shows a moment after it is made.

    @property
    def nodes(self) -> dict[str, Object]:
        return self._nodes.copy()

    @property
    def pods(self) -> dict[str, Object]:
        return self._pods.copy()

    def running(self, app: str) -> list[Object]:
        pods = [pod for pod in self.pods.values() if manifests.app_of(pod) == app]
        return [pod for pod in pods if pod["status"]["phase"] == "Running" and not manifests.is_stopping(pod)]

    def pending(self) -> list[str]:
        """The workload pods that have no node."""
        return sorted(
            key for key, pod in self.pods.items() if not manifests.node_of(pod) and manifests.is_workload(pod)
        )

    def tainted(self, key: str = keys.HARD_TAINT) -> list[str]:
        return sorted(name for name, node in self.nodes.items() if manifests.has_taint(node, key))

    def cordoned(self) -> list[str]:
        return sorted(name for name, node in self.nodes.items() if node["spec"].get("unschedulable"))

    # Waiting

    def check(self) -> None:
        for part in (self._timers, self._nodes, self._pods):
            if part.error:
                raise waiting.SandboxError(f"the simulation broke: {part.error!r}") from part.error
        for check in self.checks:
            check()

    def until(self, condition: Callable[[], T | None], what: str, seconds: float = waiting.PATIENCE) -> T:
        """The first true value of `condition`. Gives up at once if a process that should run has ended."""

        def checked() -> T | None:
            self.check()
            return condition()

        return waiting.until(checked, what, seconds)

    def settle(self, quiet_seconds: float, seconds: float = waiting.PATIENCE) -> None:
        """Wait until no hard taint, eviction or cloud change has been seen for a while, counted from now."""
        self.referee.note_activity()
        self.until(lambda: time.monotonic() > self.referee.last_activity + quiet_seconds, "calm", seconds)

    @property
    def _controllers_run(self) -> bool:
        return self.plane.controller_manager is not None

    def _change_taints(self, name: str, change: Callable[[list[Object]], list[Object]]) -> None:
        """A patch replaces the whole list, so it must not overwrite a taint that the autoscaler has just set."""

        def patched() -> bool:
            node = self.api.get(f"{NODES}/{name}")
            version, taints = node["metadata"]["resourceVersion"], change(node["spec"].get("taints", []))
            try:
                self.patch_node(name, {"metadata": {"resourceVersion": version}, "spec": {"taints": taints}})
            except ApiError as error:
                if error.status != 409:
                    raise
                return False
            return True

        self.until(patched, f"the taints of {name} to change")

    def _has_settled_in(self, key: str) -> bool:
        pod = self._pods.get(key)
        return bool(pod and pod["status"]["phase"] != "Pending" and pod["metadata"].get("ownerReferences"))
