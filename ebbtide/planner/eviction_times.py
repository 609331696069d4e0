"""When pods may be evicted: inside their disruption windows, and not again too soon. Workers use the windows too."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Namespace, Node, Pod, Shape
from ebbtide.planner.inputs import EvictedPod
from ebbtide.planner.reasons import Code, Reason, about, workload_of
from ebbtide.planner.workloads import Workloads, is_stateful
from ebbtide.settings import Settings
from ebbtide.windows import next_opening, parse_windows, stamp

# Creation times are whole seconds, and come from another machine's clock.
_ROUNDING_SECONDS, CLOCK_SLACK_SECONDS = 1.0, 5.0
# A pod that was created later than this after an evicted one stopped is not taken for its replacement pod.
LATEST_REPLACEMENT_SECONDS = 600.0
# What a drain takes besides its configured delay and its pods' grace periods.
_DRAIN_SLACK_SECONDS = 10.0
_JOB_INDEX = "batch.kubernetes.io/job-completion-index"


def last_eviction_time(deadline: float, pods: Iterable[Pod], settings: Settings) -> float:
    """When a drain has to begin if these pods are to have stopped before the cloud takes their node."""
    caps = [cap for _, cap in settings.drain_priority_config] or [settings.max_graceful_termination_sec]
    longest = max((pod.shape.grace_seconds for pod in pods), default=0)
    # Tiers stop one after another, and a cap of 0 is none.
    stopping = sum(min(longest, cap or longest) for cap in caps)
    return deadline - stopping - settings.node_delete_delay_after_taint - _DRAIN_SLACK_SECONDS


def window_objection(
    pods: Iterable[Pod], node: Node, namespaces: Mapping[str, Namespace], settings: Settings, now: float
) -> Reason | None:
    """Why these pods of a node may not all be evicted now. It has an end unless a person has to act."""
    inherited = settings.disruption_window, "--disruption-window"
    if (own := node.annotations.get(keys.DISRUPTION_WINDOW)) is not None:
        inherited = (own,), f"Node {node.name}"
    # What sets each list of windows.
    sources: dict[tuple[str, ...], str] = {}
    for pod in pods:
        namespace = namespaces.get(pod.shape.namespace)
        if keys.DISRUPTION_WINDOW in pod.annotations:
            sources.setdefault((pod.annotations[keys.DISRUPTION_WINDOW],), f"pod {pod.key}")
        elif namespace and namespace.unreadable:
            return about(pod, Code.UNREADABLE, f"is in a namespace that can't be read: {namespace.unreadable}")
        elif namespace and namespace.disruption_window is not None:
            sources.setdefault((namespace.disruption_window,), f"Namespace {namespace.name}")
        elif inherited[0]:
            sources.setdefault(*inherited)
    return _judge_windows(sources, now) if sources else None


def _judge_windows(sources: dict[tuple[str, ...], str], now: float) -> Reason | None:
    closed = []
    for texts, source in sources.items():
        try:
            if _next_opening(frozenset({texts}), now) != now:
                closed.append((f"{'; '.join(texts)!r:.200} of {source}", source))
        except ValueError as error:
            return Reason(Code.INVALID_ANNOTATION, f"{source} has a bad {keys.DISRUPTION_WINDOW}: {error}", source)
    if not closed:
        return None
    opens, (window, source) = _next_opening(frozenset(sources), now), closed[0]
    if opens is None:
        why = f"the disruption windows of {' and '.join(sources.values())} are never open together"
        return Reason(Code.OUTSIDE_WINDOW, why, source)
    why = f"the disruption window {window} is closed; the next opening is at {stamp(opens)}"
    return Reason(Code.OUTSIDE_WINDOW, why, source, opens)


@lru_cache(maxsize=1024)
def _next_opening(lists: frozenset[tuple[str, ...]], now: float) -> float | None:
    return next_opening(([window for text in texts for window in parse_windows(text)] for texts in lists), now)


def recently_evicted(past: list[EvictedPod], workloads: Workloads, delay: float, now: float) -> dict[str, Reason]:
    """By UID: the pods that replaced evicted ones less than `delay` ago."""
    if delay <= 0:
        return {}
    evicted, names = {entry.uid for entry in past}, {workload_of(entry.shape) for entry in past} - {""}
    pods = [pod for name in names for pod in workloads.pods_of(name) if pod.uid not in evicted]
    found = {}
    for entry, pod in replacement_pods(past, pods):
        if now < (until := max(entry.at, pod.created) + delay):
            what = f"replaced {entry.name}, which was evicted, and is left alone until {stamp(until)}"
            found[pod.uid] = about(pod, Code.RECENTLY_EVICTED, what, until)
    return found


def latest_replacement(entry: EvictedPod) -> float:
    return entry.at + entry.shape.grace_seconds + LATEST_REPLACEMENT_SECONDS


def replacement_pods(
    entries: Iterable[EvictedPod], pods: Iterable[Pod], clock_slack: float = CLOCK_SLACK_SECONDS
) -> Iterator[tuple[EvictedPod, Pod]]:
    """Infers which pod replaced each evicted one, as no object says so. No pod is given twice."""
    peers: dict[tuple[str, str], tuple[list[EvictedPod], list[Pod]]] = defaultdict(lambda: ([], []))
    for entry in sorted((entry for entry in entries if entry.shape.owner), key=lambda entry: -entry.at):
        peers[_peers_of(entry.shape)][0].append(entry)
    for pod in pods if peers else ():
        if found := peers.get(_peers_of(pod.shape)):
            found[1].append(pod)
    for evicted, present in peers.values():
        yield from _pair(evicted, present, max(clock_slack, _ROUNDING_SECONDS))


def _peers_of(shape: Shape) -> tuple[str, str]:
    """What a pod has in common with every pod that can replace it."""
    return workload_of(shape), shape.labels.get(_JOB_INDEX, "")


def _pair(entries: list[EvictedPod], pods: list[Pod], slack: float) -> Iterator[tuple[EvictedPod, Pod]]:
    """Pairs each eviction, latest first, with the pod of the same name or else the first one created since."""

    def may_replace(pod: Pod, entry: EvictedPod) -> bool:
        return pod.uid != entry.uid and entry.at - slack <= pod.created <= latest_replacement(entry)

    by_name, renamed = {pod.name: pod for pod in pods}, []
    for entry in entries:
        if entry.name in by_name and may_replace(by_name[entry.name], entry):
            yield entry, by_name.pop(entry.name)
        elif not is_stateful(entry.shape):
            renamed.append(entry)
    left = sorted(by_name.values(), key=lambda pod: pod.created)
    for entry in renamed:
        first = bisect_left(left, entry.at - _ROUNDING_SECONDS, key=lambda pod: pod.created)
        # The first may be the evicted pod itself. One from before counts only as the clocks may differ.
        for index in (first, first + 1, first - 1):
            if 0 <= index < len(left) and may_replace(left[index], entry):
                yield entry, left.pop(index)
                break
