"""The pods that have been evicted, or are about to be, and whose replacement pods do not exist yet."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from ebbtide.cluster.objects import Owner, Pod, Shape, StandIn
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.planner.context import PlanContext
from ebbtide.planner.eviction_rules import is_awaited_job, must_leave, needs_rescheduling
from ebbtide.planner.eviction_times import CLOCK_SLACK_SECONDS
from ebbtide.planner.inputs import EvictedPod
from ebbtide.planner.workloads import controller_of, is_stateful

# How long room is reserved for the replacement pod of one that has gone.
RESERVATION_SECONDS = 60.0


@dataclass
class Unreplaced:
    """The pods that need room reserved because of an eviction."""

    # Each pod, or a stand-in for its replacement pod, with the node that it leaves.
    pods: list[tuple[Pod, str]] = field(default_factory=list)
    # Pods that rebalancing is about to evict. Their PDBs do not show that yet.
    unsent: list[Pod] = field(default_factory=list)
    # When the reservations for pods that have gone run out.
    expire_at: list[float] = field(default_factory=list)


def find_unreplaced(context: PlanContext, tainted: list[str]) -> Unreplaced:
    """`tainted` names the nodes that are being drained or deleted."""
    snapshot, now, found = context.snapshot, context.now, Unreplaced()
    evicted = {entry.uid: entry for entry in context.in_flight.evicted}
    terminating = []
    for name in tainted:
        for pod in context.pods_on[name]:
            if is_awaited_job(pod, context.settings) and not context.is_doomed(name):
                continue
            if must_leave(pod, context.nodes[name], context.settings, now) and needs_rescheduling(pod, snapshot):
                evicted.pop(pod.uid, None)
                if pod.deleted is None:
                    found.pods.append((pod, name))
                else:
                    terminating.append(pod)
                    # Topology spread ignores a terminating pod, but will count its replacement pod.
                    found.pods.append((_stand_in(pod, snapshot), name))
    origins = {entry.node_name for entry in evicted.values()}
    present = {pod.uid: pod for name in origins for pod in context.pods_on.get(name, ())}
    gone = []
    for entry in evicted.values():
        old = present.get(entry.uid)
        is_recent = now < entry.at + RESERVATION_SECONDS
        if old is None or old.deleted is not None:
            if is_recent or (old and needs_rescheduling(old, snapshot)):
                gone.append(entry)
        elif is_recent and entry.by_rebalance:
            found.unsent.append(old)
            found.pods.append((_stand_in(old, snapshot), entry.node_name))
    for entry in _not_replaced(gone, terminating, snapshot):
        found.expire_at.append(entry.at + RESERVATION_SECONDS)
        pvcs = present.get(entry.uid, entry).pvcs
        found.pods.append((_stand_in(Pod(name=entry.name, shape=entry.shape, pvcs=pvcs), snapshot), entry.node_name))
    return found


def _stand_in(pod: Pod, snapshot: Snapshot) -> Pod:
    existing = tuple(pvc for pvc in pod.pvcs if f"{pod.shape.namespace}/{pvc}" in snapshot.pvcs)
    return StandIn(name=pod.name, shape=pod.shape, pvcs=existing, phase="Pending")


def _not_replaced(gone: list[EvictedPod], terminating: list[Pod], snapshot: Snapshot) -> Iterator[EvictedPod]:
    """The `terminating` pods have a stand-in already, so they count as present."""
    by_owner: dict[tuple[str, Owner], list[EvictedPod]] = defaultdict(list)
    for entry in sorted(gone, key=lambda entry: -entry.at):
        if entry.shape.owner:
            by_owner[entry.shape.namespace, entry.shape.owner].append(entry)
    if not by_owner:
        return
    alike: dict[Shape, list[Pod]] = defaultdict(list)
    for pod in snapshot.pods:
        if pod.deleted is None and pod.phase not in ("Succeeded", "Failed"):
            alike[pod.shape].append(pod)
    for pod in terminating:
        alike[pod.shape].append(pod)
    accounted: dict[tuple[str, Owner | None], list[Pod]] = defaultdict(list)
    for shape, pods in alike.items():
        accounted[shape.namespace, shape.owner] += pods
    for (namespace, owner), entries in by_owner.items():
        pods, keeps_names = accounted[namespace, owner], is_stateful(entries[0].shape)
        missing = _without_pod_of_same_name(entries, pods) if keeps_names else entries
        controller = controller_of(entries[0].shape, snapshot)
        if controller and controller.replicas is not None:
            surplus = sum(_is_scaled_away(pod, controller.replicas) for pod in pods) if keeps_names else 0
            yield from missing[: max(controller.replicas - len(pods) + surplus, 0)]
        else:
            yield from missing if keeps_names else _without_newer_pod(missing, pods)


def _is_scaled_away(member: Pod, replicas: int) -> bool:
    """If the StatefulSet's ordinals start above 0, this errs towards reserving more room."""
    ordinal = member.name.rpartition("-")[2]
    return ordinal.isdecimal() and int(ordinal) >= replicas


def _without_pod_of_same_name(entries: list[EvictedPod], pods: list[Pod]) -> list[EvictedPod]:
    latest = {entry.name: entry for entry in reversed(entries)}
    taken = {pod.name for pod in pods}
    return [entry for entry in entries if latest[entry.name] is entry and entry.name not in taken]


def _without_newer_pod(entries: list[EvictedPod], pods: list[Pod]) -> Iterator[EvictedPod]:
    """Each eviction, latest first, is paired with a pod that was created since."""
    times = sorted(pod.created for pod in pods)
    for entry in entries:
        if times and times[-1] >= entry.at - CLOCK_SLACK_SECONDS:
            times.pop()
        else:
            yield entry
