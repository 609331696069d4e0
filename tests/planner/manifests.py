"""Builders for objects as the API server writes them, and the way from those to a plan."""

import json
from datetime import UTC, datetime

from ebbtide.cluster import kinds
from ebbtide.cluster.decoding import decode_items
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.planner.inputs import InFlight, NodeGroups
from ebbtide.planner.memory import Memory
from ebbtide.planner.plan import make_plan
from ebbtide.providers.base import Group, Instance
from ebbtide.settings import Settings

NOW = 1_800_000_000.0
DAY = 86_400
HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
POD_NAME = "statefulset.kubernetes.io/pod-name"
CA = "cluster-autoscaler.kubernetes.io"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
NO_WAITS = {"scale_down_unneeded_time": 0.0, "scale_down_unready_time": 0.0}


def ago(seconds):
    return datetime.fromtimestamp(NOW - seconds, UTC).isoformat()


def manifest(kind, name, meta=None, **fields):
    return {
        "kind": kind,
        "metadata": {"name": name, "uid": name, "creationTimestamp": ago(DAY), **(meta or {})},
        **fields,
    }


def node(name, cpu="4", *, group="pool", ready=True, labels=None, offers=None, meta=None, **spec):
    labels = {HOSTNAME: name, **({"group": group} if group else {}), **(labels or {})}
    offers = {"cpu": cpu, "memory": "16Gi", "pods": "110", **(offers or {})}
    status = {"capacity": offers, "allocatable": offers, "conditions": [{"type": "Ready", "status": str(ready)}]}
    spec = {"providerID": f"test://{name}", **spec}
    return manifest("Node", name, {"labels": labels, **(meta or {})}, spec=spec, status=status)


def haven(name="haven", cpu="4", **options):
    """A node that takes pods and, being in no group, never goes."""
    return node(name, cpu, group="", **options)


def asking(name="app", **requests):
    return {"name": name, "resources": {"requests": requests}}


def pod(name, on="", cpu="500m", *, owner="ReplicaSet", ready=True, meta=None, status=None, **spec):
    """Pods called web-1 and web-2 have the label app=web and one controller. One with no node is unschedulable."""
    app = name.rsplit("-", 1)[0]
    owners = [{"kind": owner, "name": app, "uid": app, "controller": True}] if owner else []
    meta = {"namespace": "shop", "labels": {"app": app}, "ownerReferences": owners, **(meta or {})}
    if on:
        usual = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}
    else:
        usual = {
            "phase": "Pending",
            "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}],
        }
    spec = {"nodeName": on, "containers": [asking(cpu=cpu)], **spec}
    return manifest("Pod", name, meta, spec=spec, status=usual | (status or {}))


def replica(app, index, on="", *, namespace="shop", owner="StatefulSet", **spec):
    """A pod of a StatefulSet or an indexed Job, with the labels and the hostname that its controller gives it."""
    name = f"{app}-{index}"
    if owner == "Job":
        own = {"batch.kubernetes.io/job-completion-index": str(index)}
    else:
        own = {POD_NAME: name, "apps.kubernetes.io/pod-index": str(index)}
    meta = {"namespace": namespace, "uid": f"{namespace}/{name}", "labels": {"app": app} | own}
    return pod(name, on, owner=owner, meta=meta, hostname=name, **spec)


def annotated(key, value):
    return {"annotations": {f"{CA}/{key}": value}}


TERMINATING = {"deletionTimestamp": ago(-20)}


def of_app(app):
    return {"matchLabels": {"app": app}}


def pdb(name, app, allowed, *, healthy=4, expected=4, desired=None, meta=None, **spec):
    status = {
        "disruptionsAllowed": allowed,
        "currentHealthy": healthy,
        "desiredHealthy": healthy - allowed if desired is None else desired,
        "expectedPods": expected,
    }
    meta = {"namespace": "shop", **(meta or {})}
    return manifest("PodDisruptionBudget", name, meta, spec={"selector": of_app(app), **spec}, status=status)


def replica_set(name, replicas):
    return manifest("ReplicaSet", name, {"namespace": "shop"}, spec={"replicas": replicas})


def deployment(name, *nodes, annotations=None, spec=None, status=None, digest="v1", **options):
    """A Deployment, its ReplicaSet, and the pods `name`-0 and so on, one on each node. `options` go to `pod`."""
    owners = [{"kind": "ReplicaSet", "name": f"{name}-{digest}", "uid": digest, "controller": True}]
    labels = {"app": name, "pod-template-hash": digest}
    meta = {"labels": labels, "ownerReferences": owners, "annotations": annotations or {}}
    spec = {"replicas": len(nodes), **(spec or {})}
    return [
        manifest("Deployment", name, {"namespace": "shop"}, spec=spec, status=status or {}),
        replica_set(f"{name}-{digest}", len(nodes)),
        *(pod(f"{name}-{number}", on, meta=meta, **options) for number, on in enumerate(nodes)),
    ]


def term(app, key=HOSTNAME, **extra):
    return {"labelSelector": of_app(app), "topologyKey": key, **extra}


def near(*terms):
    return {"podAffinity": {REQUIRED: terms}}


def apart(*terms):
    return {"podAntiAffinity": {REQUIRED: terms}}


def spread(app, key=HOSTNAME, **extra):
    return {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", **term(app, key), **extra}


def mounting(*pvcs):
    return [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in pvcs]


def pvc(name, volume="", meta=None, **spec):
    spec = {
        "volumeName": volume,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "5Gi"}},
        **spec,
    }
    status = {"phase": "Bound" if volume else "Pending"}
    return manifest("PersistentVolumeClaim", name, {"namespace": "shop", **(meta or {})}, spec=spec, status=status)


def volume(name, zone="", meta=None, phase="Bound", **spec):
    terms = [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}]
    spec = {
        "csi": {"driver": "disks", "volumeHandle": name},
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "10Gi"},
        **({"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}} if zone else {}),
        **spec,
    }
    return manifest("PersistentVolume", name, meta, spec=spec, status={"phase": phase})


def storage_class(name, provisioner="disks", **fields):
    return manifest(
        "StorageClass", name, provisioner=provisioner, **{"volumeBindingMode": "WaitForFirstConsumer"} | fields
    )


def snapshot_of(items):
    found = decode_items(json.dumps({"kind": "List", "items": items}).encode())
    if kinds.DEVICE_CLASS in found:
        found.setdefault(kinds.RESOURCE_CLAIM, {})
    return Snapshot.of({kind: objects.values() for kind, objects in found.items()})


def groups_for(snapshot, **group_fields):
    group_of = {n.name: n.labels["group"] for n in snapshot.nodes if "group" in n.labels}
    groups = {}
    for group in set(group_of.values()):
        ids = [n.provider_id for n in snapshot.nodes if group_of.get(n.name) == group]
        usual = {
            "min_size": 0,
            "max_size": len(ids),
            "target_size": len(ids),
            "instances": {i: Instance(i) for i in ids},
        }
        groups[group] = Group(group, **usual | group_fields)
    return NodeGroups(groups, group_of)


class Outcome:
    """One call of the planner."""

    def __init__(self, items, *, in_flight=None, memory=None, now=NOW, preview=False, group=None, **settings):
        snapshot = items if isinstance(items, Snapshot) else snapshot_of(items)
        node_groups = groups_for(snapshot, **(group or {}))
        self.plan, self.memory = make_plan(
            snapshot,
            node_groups,
            in_flight or InFlight(),
            memory or Memory(),
            Settings(**settings),
            now,
            preview=preview,
        )
        self.verdicts = {verdict.node.name: verdict for verdict in self.plan.verdicts}
        self.unneeded = {name for name, verdict in self.verdicts.items() if verdict.unneeded}
        self.started = {verdict.node.name for verdict in self.plan.start}
        self.waiting = {verdict.node.name for verdict in self.plan.waiting}

    def codes(self, name):
        return [reason.code for reason in self.verdicts[name].reasons]

    def said(self, name):
        return "; ".join(reason.message for reason in self.verdicts[name].reasons)

    def moves(self, name):
        return {pod.name: to for pod, to in self.verdicts[name].moves}


def preview(items, **options):
    return Outcome(items, preview=True, **options)


def live(items, **options):
    """A plan of the loop, with no unneeded time unless one is given."""
    return Outcome(items, **NO_WAITS | options)
