"""The faults that the soak draws from. Each returns False if there is nothing to apply it to just now."""

import contextlib
import sqlite3
import time

import psutil
import sqlalchemy

from benchmarks.soak.audit import PROTECTED
from benchmarks.soak.cluster import GROUPS, OWN_GROUPS
from benchmarks.soak.room import SPOT_TAINT
from ebbtide.cluster import keys
from sandbox.api import NODES, ApiError, pod_path
from sandbox.cloud import Launch
from sandbox.faults import DELETE, INCREASE, Fault
from sandbox.manifests import TOLERATE_ALL, has_taint, pod_spec
from sandbox.waiting import SandboxError

FLAGS = {
    "workers": 2,
    "node_deletion_batcher_interval": "2s",
    "node_delete_delay_after_taint": "1s",
    "max_pod_eviction_time": "8s",
    "max_pod_startup_time": "20s",
    "max_surge_time": "10s",
    "wait_for_jobs": "20s",
    "max_node_deletion_time": "30s",
    "max_node_provision_time": "30s",
    "max_node_startup_time": "15s",
    "initial_node_group_backoff_duration": "2s",
    "max_node_group_backoff_duration": "5s",
    "scale_down_delay_after_failure": "0s",
    "max_node_age": "60s",
    "max_replacement_parallelism": 6,
    "replace_interrupted_nodes": True,
}
# In these phases a node's validation is still to come.
BEFORE_VALIDATION = ("taint", "delay", "jobs", "surge", "evictions", "window")
WEIGHTS = {}


def fault(weight):
    def register(method):
        WEIGHTS[method.__name__] = weight
        return method

    return register


class Faults:
    def __init__(self, dice, world, installation, proxy, redis, postgres, apps):
        self.dice, self.world, self.installation = dice, world, installation
        self.proxy, self.redis, self.postgres, self.apps = proxy, redis, postgres, apps
        self.main = installation.run(**FLAGS)
        self.cordoned_by_operator = set()
        self.removed_by_others = set()
        # In these groups the size may not have shown what a call without an answer did, so its instances have no owner.
        self.resized_during_a_call = set()
        # Changes that may have come after a node's last look, which nothing can defend against.
        self.too_late = set()
        self._cures = {}
        self._numbers = iter(range(10**9))

    def cure(self, *, everything=False):
        for name, (at, undo) in list(self._cures.items()):
            if everything or time.monotonic() >= at:
                with contextlib.suppress(ApiError, psutil.NoSuchProcess, SandboxError, KeyError):
                    undo()
                del self._cures[name]
        if everything and self._cures:
            # A cure may leave another to come, once what is under way has landed.
            time.sleep(2)
            self.cure(everything=True)

    def _later(self, name, seconds, do):
        self._cures[name] = (time.monotonic() + seconds, do)

    def _for_a_while(self, name, least, most, do, undo):
        if name in self._cures:
            return False
        do()
        self._later(name, self.dice.uniform(least, most), undo)
        return True

    def _open_rows(self):
        try:
            return self.installation.query("SELECT * FROM node_deletions WHERE finished_at IS NULL ORDER BY id")
        except sqlalchemy.exc.DBAPIError:
            return None

    def _node_being_deleted(self, phases=None):
        rows = [row for row in self._open_rows() or [] if phases is None or row["phase"] in phases]
        names = [row["node_name"] for row in rows if row["node_name"] in self.world.nodes]
        return self.dice.choice(names) if names else None

    def _is_before_its_look(self, node):
        return any(row["node_name"] == node and row["phase"] in BEFORE_VALIDATION for row in self._open_rows() or [])

    def _a_process(self):
        children = [each for each in self.installation.processes("ebbtide ") if each.ppid() == self.main.pid]
        return self.dice.choice(children) if children else None

    # Processes

    @fault(4)
    def kill_a_process(self):
        process = self._a_process()
        return process and (process.kill() or True)

    @fault(1)
    def kill_everything(self):
        if self._cures.keys() & {"database", "redis"}:
            return False
        self.restart()
        return True

    def restart(self, **flags):
        self.proxy.clear()
        self.installation.kill()
        self.installation.children.clear()
        self._cures.pop("second loop", None)
        self.main = self.installation.run(**FLAGS | flags)
        # A start against a server that is down ends in an error, by design, so the start is left in peace.
        self.main.await_ready(lambda: "Running, with" in self.main.output())

    @fault(3)
    def freeze_a_process(self):
        process = self._a_process()
        return process and self._for_a_while("frozen", 1, 14, process.suspend, process.resume)

    @fault(1)
    def run_a_second_beat_and_loop(self):
        started = []

        def start():
            flags = {name: value for name, value in FLAGS.items() if name != "workers"}
            started.extend([self.installation.beat(**flags), self.installation.worker("loop", **flags)])
            for child in started:
                # They may refuse to start during another fault.
                child.allow_exit()

        return self._for_a_while("second loop", 15, 30, start, lambda: [child.kill() for child in started])

    # Redis and messages

    @fault(6)
    def empty_redis(self):
        return "redis" not in self._cures and (self.redis.empty() or True)

    @fault(1.5)
    def kill_redis(self):
        return self._for_a_while("redis", 0.2, 3, self.redis.kill, self.redis.start)

    @fault(1.5)
    def freeze_redis(self):
        return self._for_a_while("redis", 1, 7, self.redis.freeze, self.redis.thaw)

    @fault(0.4)
    def lose_redis_for_long(self):
        return self._for_a_while("redis", 15, 30, self.redis.kill, self.redis.start)

    @fault(8)
    def double_messages(self):
        """Sends again, early or late, the messages that workers hold for their countdowns."""
        if "redis" in self._cures:
            return False
        held = [entry[1 : entry.rindex(b"}") + 1] for entry in self.redis.client.hvals("unacked")]
        held = [message for message in held if b'"routing_key": "actions"' in message]
        if not held:
            return False
        self._later(
            f"late {next(self._numbers)}",
            self.dice.uniform(0, 10),
            lambda: "redis" in self._cures or self.redis.client.lpush("actions", *held),
        )
        return self.redis.client.lpush("actions", *held)

    # The database

    @fault(1.5)
    def take_the_database_away(self):
        if self.postgres:
            return self._for_a_while("database", 1, 8, self.postgres.kill, self.postgres.start)
        connection = sqlite3.connect(self.installation.state_dir / "ebbtide.db", isolation_level=None, timeout=1)
        with contextlib.suppress(sqlite3.OperationalError):
            return self._for_a_while("database", 1, 8, lambda: connection.execute("BEGIN EXCLUSIVE"), connection.close)
        return False

    # The API server

    @fault(4)
    def slow_the_api(self):
        def delay(seconds):
            return lambda: setattr(self.proxy, "delay_seconds", seconds)

        return self._for_a_while("slow", 1, 4, delay(self.dice.uniform(0.1, 1.5)), delay(0))

    @fault(10)
    def refuse_api_requests(self):
        pattern = self.dice.choice(["POST .*/eviction", "PATCH /api/v1/(nodes|.*/pods)", "GET /api/v1/(pods|nodes)"])
        self.proxy.refuse(pattern, status=self.dice.choice([429, 500, 503]), times=self.dice.randint(1, 3))
        return True

    @fault(4)
    def expire_watches(self):
        self.proxy.expire_watches()
        return True

    @fault(0.2)
    def restart_the_api_server(self):
        self.world.plane.api_server.restart()
        return True

    # The cloud

    @fault(10)
    def spoil_a_cloud_call(self):
        method = self.dice.choice([DELETE, DELETE, DELETE, INCREASE])
        if self.world.cloud.faults.pending(method):
            return False
        self.world.cloud.faults.spoil(method, self.dice.choice(list(Fault)))
        return True

    @fault(5)
    def make_a_group_unreadable(self):
        group, unreadable = self.dice.choice(sorted(self.world.cloud.groups)), self.world.cloud.faults.unreadable
        return self._for_a_while("unreadable", 0.5, 4, lambda: unreadable.add(group), unreadable.clear)

    @fault(3)
    def remove_an_instance_by_hand(self):
        if node := self._node_being_deleted():
            self._remove(node)
        return node

    def _remove(self, node):
        self.removed_by_others.add(node)
        self.world.cloud.remove_by_someone_else(node)
        with contextlib.suppress(sqlalchemy.exc.DBAPIError):
            calling = self.installation.query("SELECT node_group FROM scale_ups WHERE state = 'calling'")
            self.resized_during_a_call |= {row["node_group"] for row in calling} & {node.rpartition("-")[0]}

    @fault(3)
    def keep_an_instance_from_going(self):
        node = self._node_being_deleted()
        if not node or not self.world.cloud.group_of(node):
            return False
        instance = self.world.cloud.instance(node)

        def lingers(value):
            return lambda: setattr(instance, "lingers", value)

        return self._for_a_while(f"lingers {node}", 5, 60, lingers(True), lingers(False))

    @fault(3)
    def spoil_launches(self):
        return self._spoil_launches(self.dice.choice(OWN_GROUPS))

    def _spoil_launches(self, name):
        group = self.world.cloud.groups[name]
        failure = self.dice.choice([each for each in Launch if each is not Launch.NORMAL])

        def launch(how):
            return lambda: setattr(group, "launch", how)

        return self._for_a_while(f"launch {group.name}", 10, 25, launch(failure), launch(Launch.NORMAL))

    # The cluster

    @fault(2)
    def close_new_nodes(self):
        """A cordon or a spot notice that reaches a new node before its pods do, and is then withdrawn."""
        group = self.world.cloud.groups[self.dice.choice(OWN_GROUPS)]
        key = self.dice.choice(["node.kubernetes.io/unschedulable", SPOT_TAINT])

        def close():
            group.taints = [{"key": key, "effect": "NoSchedule"}]

        def reopen():
            group.taints = []
            self._later(f"reopen {next(self._numbers)}", 2, lambda: self._lift_taint(group, key))

        return self._for_a_while(f"closed {group.name}", 8, 15, close, reopen)

    def _lift_taint(self, group, key):
        def is_lifted(name):
            try:
                node = self.world.api.get(f"{NODES}/{name}")
                if has_taint(node, key):
                    taints = [taint for taint in node["spec"]["taints"] if taint["key"] != key]
                    version = {"resourceVersion": node["metadata"]["resourceVersion"]}
                    self.world.patch_node(name, {"metadata": version, "spec": {"taints": taints}})
            except ApiError as error:
                return error.status == 404
            return True

        self.world.until(lambda: all(map(is_lifted, list(group.instances))), "the taint to be lifted")

    @fault(0.4)
    def pause_the_scheduler(self):
        scheduler = self.world.plane.scheduler
        return self._for_a_while("scheduler", 22, 30, scheduler.freeze, scheduler.thaw)

    @fault(5)
    def land_a_late_pod(self):
        if not (node := self._node_being_deleted(BEFORE_VALIDATION)):
            return False
        name = f"late-{next(self._numbers)}"
        spec = pod_spec(10, tolerations=TOLERATE_ALL, nodeName=node)
        self._create_pod(name, spec)
        if not self._is_before_its_look(node):
            self.too_late.add(f"the pod {name}")
        return True

    @fault(4)
    def nominate_a_pod(self):
        if node := self._node_being_deleted(BEFORE_VALIDATION):
            name = f"nominee-{next(self._numbers)}"
            self._create_pod(name, pod_spec(10, schedulerName="slow"))
            self.world.nominate(name, node)
        return node

    def _create_pod(self, name, spec):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
        self._for_a_while(
            name, 8, 15, lambda: self.world.api.create(pod), lambda: self.world.api.delete(pod_path(name))
        )

    @fault(4)
    def opt_a_node_out(self):
        node = self._node_being_deleted()

        def annotate(value):
            return lambda: self.world.patch_node(node, {"metadata": {"annotations": {keys.SCALE_DOWN_DISABLED: value}}})

        return node and self._for_a_while(f"opt-out {node}", 3, 12, annotate("true"), annotate(None))

    @fault(2)
    def raise_a_minimum(self):
        group = self.world.cloud.groups[self.dice.choice(GROUPS)]

        def has_a_call_under_way():
            rows = self._open_rows()
            return rows is None or any(
                r["node_group"] == group.name and r["phase"] not in BEFORE_VALIDATION for r in rows
            )

        def lower():
            group.min_size = 1

        def lift():
            group.min_size = group.target_size
            if has_a_call_under_way():
                lower()

        return not has_a_call_under_way() and self._for_a_while(f"minimum {group.name}", 3, 8, lift, lower)

    @fault(2)
    def replace_a_node(self):
        node = self._node_being_deleted(("delay",))
        if node and node not in self.removed_by_others:
            self.world.replace_node(node)
            # The new Node is Ready, even if the last one never was.
            self.world.cloud.instance(node).launch = Launch.NORMAL
            self.cordoned_by_operator.discard(node)
            return True
        return False

    @fault(4)
    def exhaust_a_pdb(self):
        app = self.dice.choice(self.apps)

        def allow(count):
            path = f"/apis/policy/v1/namespaces/default/poddisruptionbudgets/{app}"
            return lambda: self.world.api.patch(path, {"spec": {"maxUnavailable": count}})

        return self._for_a_while(f"budget {app}", 2, 14, allow(0), allow(3))

    @fault(3)
    def keep_new_pods_from_starting(self):
        app, broken = self.dice.choice(sorted(PROTECTED)), self.world.kubelets.broken
        return self._for_a_while(f"image {app}", 5, 30, lambda: broken.add(app), lambda: broken.discard(app))

    @fault(2)
    def hold_a_pod_with_a_finalizer(self):
        node = self._node_being_deleted(BEFORE_VALIDATION)
        pods = self.world.kubelets.pods_on(node) if node else []
        if not pods:
            return False
        name = self.dice.choice(pods)["metadata"]["name"]

        def finalizers(names):
            return lambda: self.world.api.patch(pod_path(name), {"metadata": {"finalizers": names}})

        return self._for_a_while(f"finalizer {name}", 5, 20, finalizers(["example.com/hold"]), finalizers(None))
