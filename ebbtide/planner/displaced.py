"""The pods that have been evicted, or are about to be, and whose replacements do not exist yet."""

from collections import defaultdict
from collections.abc import Iterator

from ebbtide.cluster.objects import Owner, Pod, Shape, StandIn
from ebbtide.planner.draft import Draft
from ebbtide.planner.drainability import controller_of, needs_place
from ebbtide.planner.leaving import must_leave
from ebbtide.planner.model import Displaced
from ebbtide.planner.standing import Standing

# How long room is held for the replacement of a pod that has gone.
RESERVATION_SECONDS = 60.0
# Creation times are whole seconds, and come from another machine's clock.
CLOCK_SLACK_SECONDS = 5.0


def being_evicted(draft: Draft) -> Iterator[tuple[Pod, str]]:
    """Each of them, or a stand-in for its replacement, with the node that it leaves."""
    settings, now = draft.settings, draft.now
    displaced = {entry.uid: entry for entry in draft.flight.displaced}
    stopping = []
    for name in draft.named(Standing.DEPARTING, Standing.LEAVING):
        for pod in draft.pods_on[name]:
            if must_leave(pod, draft.verdicts[name].node, settings, now) and needs_place(pod, draft.snapshot):
                displaced.pop(pod.uid, None)
                if pod.deleted is None:
                    yield pod, name
                else:
                    stopping.append(pod)
                    # Topology spread ignores a terminating pod, but will count its replacement.
                    yield _stand_in(pod.name, pod.shape, pod.claims, draft), name
    homes = {entry.node_name for entry in displaced.values()}
    present = {pod.uid: pod for name in homes for pod in draft.pods_on.get(name, ())}
    gone = []
    for entry in displaced.values():
        old = present.get(entry.uid)
        is_recent = now < entry.at + RESERVATION_SECONDS
        if old is None or old.deleted is not None:
            if is_recent or (old and needs_place(old, draft.snapshot)):
                gone.append(entry)
        elif is_recent and entry.by_rebalance:
            draft.budgets.claim(old)
            yield _stand_in(old.name, old.shape, old.claims, draft), entry.node_name
    for entry in _unreplaced(gone, stopping, draft):
        draft.wake_at(entry.at + RESERVATION_SECONDS)
        claims = present[entry.uid].claims if entry.uid in present else entry.claims
        yield _stand_in(entry.name, entry.shape, claims, draft), entry.node_name


def _stand_in(name: str, shape: Shape, claims: tuple[str, ...], draft: Draft) -> Pod:
    existing = tuple(claim for claim in claims if f"{shape.namespace}/{claim}" in draft.snapshot.claims)
    return StandIn(name=name, shape=shape, claims=existing, phase="Pending")


def _unreplaced(gone: list[Displaced], stopping: list[Pod], draft: Draft) -> Iterator[Displaced]:
    """`stopping` are the terminating pods that have a stand-in already."""
    by_owner: dict[tuple[str, Owner], list[Displaced]] = defaultdict(list)
    for entry in sorted(gone, key=lambda entry: -entry.at):
        if entry.shape.owner:
            by_owner[entry.shape.namespace, entry.shape.owner].append(entry)
    if not by_owner:
        return
    alike: dict[Shape, list[Pod]] = defaultdict(list)
    for pod in draft.snapshot.pods:
        if pod.deleted is None and pod.phase not in ("Succeeded", "Failed"):
            alike[pod.shape].append(pod)
    for pod in stopping:
        alike[pod.shape].append(pod)
    accounted: dict[tuple[str, Owner | None], list[Pod]] = defaultdict(list)
    for shape, pods in alike.items():
        accounted[shape.namespace, shape.owner] += pods
    for (namespace, owner), entries in by_owner.items():
        pods, keeps_names = accounted[namespace, owner], owner.kind == "StatefulSet"
        missing = _without_namesake(entries, pods) if keeps_names else entries
        controller = controller_of(entries[0].shape, draft.snapshot)
        if controller and controller.replicas is not None:
            surplus = sum(_is_scaled_away(pod, controller.replicas) for pod in pods) if keeps_names else 0
            yield from missing[: max(controller.replicas - len(pods) + surplus, 0)]
        else:
            yield from missing if keeps_names else _without_successor(missing, pods)


def _is_scaled_away(member: Pod, replicas: int) -> bool:
    """If the set's ordinals start above 0 this errs, towards holding more room."""
    ordinal = member.name.rpartition("-")[2]
    return ordinal.isdecimal() and int(ordinal) >= replicas


def _without_namesake(entries: list[Displaced], pods: list[Pod]) -> list[Displaced]:
    latest = {entry.name: entry for entry in reversed(entries)}
    taken = {pod.name for pod in pods}
    return [entry for entry in entries if latest[entry.name] is entry and entry.name not in taken]


def _without_successor(entries: list[Displaced], pods: list[Pod]) -> Iterator[Displaced]:
    """Each eviction, latest first, is paired with a pod that was made since."""
    times = sorted(pod.created for pod in pods)
    for entry in entries:
        if times and times[-1] >= entry.at - CLOCK_SLACK_SECONDS:
            times.pop()
        else:
            yield entry
