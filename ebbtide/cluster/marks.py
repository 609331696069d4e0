"""The taints, cordon and label that ebbtide puts on nodes, and its one change to a pod, as patches.

One patch both makes a change and notes it on the object, so that only what ebbtide did is ever undone.
"""

from enum import StrEnum
from typing import Any

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Deployment, Node, Owner, Pod, Taint

Patch = dict[str, Any]


class Mark(StrEnum):
    SOFT_TAINT = "soft-taint"
    HARD_TAINT = "hard-taint"
    CORDON = "cordon"
    LOAD_BALANCER_LABEL = "load-balancer-label"


FOR_DELETION = frozenset({Mark.HARD_TAINT, Mark.CORDON, Mark.LOAD_BALANCER_LABEL})
_TAINTS = {Mark.SOFT_TAINT: (keys.SOFT_TAINT, "PreferNoSchedule"), Mark.HARD_TAINT: (keys.HARD_TAINT, "NoSchedule")}


def owned(node: Node) -> frozenset[Mark]:
    """The marks that the annotation says are ours, whether or not somebody has lifted them since."""
    names = node.annotations.get(keys.OWN_MARKS, "").split(",")
    return frozenset(mark for mark in Mark if mark in names)


def carries(node: Node, mark: Mark) -> bool:
    """Whether the node has this mark, whoever made it."""
    if mark is Mark.CORDON:
        return node.unschedulable
    if mark is Mark.LOAD_BALANCER_LABEL:
        return keys.EXCLUDE_FROM_LOAD_BALANCERS in node.labels
    return any(taint.key == _TAINTS[mark][0] for taint in node.taints)


def is_tainted_by_us(node: Node) -> bool:
    return Mark.HARD_TAINT in owned(node) and carries(node, Mark.HARD_TAINT)


def adding(node: Node, marks: frozenset[Mark], now: float) -> Patch | None:
    """Adds those that the node lacks. One that it already has stays its maker's."""
    new = frozenset(mark for mark in marks if not carries(node, mark))
    taints = [Taint(key, effect, str(int(now))) for mark, (key, effect) in _TAINTS.items() if mark in new]
    return _patch(node, new, [*node.taints, *taints], owned(node) | new, on=True)


def removing(node: Node, marks: frozenset[Mark]) -> Patch | None:
    """Removes these marks. The caller decides which are its to remove, usually by `owned`."""
    present = frozenset(mark for mark in marks if carries(node, mark) or mark in owned(node))
    gone = {key for mark, (key, _) in _TAINTS.items() if mark in present}
    taints = [taint for taint in node.taints if taint.key not in gone]
    return _patch(node, present, taints, owned(node) - present, on=False)


def detaching(pod: Pod, deployment: Deployment) -> Patch:
    """Without its hash the pod no longer matches its ReplicaSet, which releases it and creates another."""
    # With an owner, the pod is not pruned by Argo CD, and is deleted along with its Deployment.
    owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": deployment.name, "uid": deployment.uid}
    labels = {keys.POD_TEMPLATE_HASH: None, keys.DETACHED: pod.shape.labels[keys.POD_TEMPLATE_HASH]}
    return {"labels": labels, "ownerReferences": [owner]}


def reattaching(pod: Pod, deployment: Owner) -> Patch:
    """The ReplicaSet adopts the pod again, and deletes the one that it then has too many: an unready one first."""
    labels = {keys.POD_TEMPLATE_HASH: pod.shape.labels[keys.DETACHED], keys.DETACHED: None}
    return {"labels": labels, "ownerReferences": [{"$patch": "delete", "uid": deployment.uid}]}


def _patch(
    node: Node, changed: frozenset[Mark], taints: list[Taint], ours: frozenset[Mark], *, on: bool
) -> Patch | None:
    if not changed:
        return None
    # A patch replaces the whole list of taints; the version makes it fail if anybody changed the node meanwhile.
    metadata: Patch = {
        "resourceVersion": node.resource_version,
        "annotations": {keys.OWN_MARKS: ",".join(sorted(ours)) or None},
    }
    spec: Patch = {}
    if changed & _TAINTS.keys():
        spec["taints"] = [_wire(taint) for taint in taints]
    if Mark.CORDON in changed:
        spec["unschedulable"] = on or None
    if Mark.LOAD_BALANCER_LABEL in changed:
        metadata["labels"] = {keys.EXCLUDE_FROM_LOAD_BALANCERS: "true" if on else None}
    return {"metadata": metadata, "spec": spec}


def _wire(taint: Taint) -> dict[str, str]:
    fields = {"key": taint.key, "effect": taint.effect, "value": taint.value, "timeAdded": taint.time_added}
    return {name: value for name, value in fields.items() if value}
