"""When pods may be evicted: inside their disruption windows, and not again too soon. Workers use the windows too."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Namespace, Node, Pod
from ebbtide.planner.inputs import EvictedPod
from ebbtide.planner.reasons import Code, Reason, about, workload_of
from ebbtide.planner.workloads import Workloads
from ebbtide.settings import Settings
from ebbtide.windows import next_opening, parse_windows, stamp

# Creation times are whole seconds, and come from another machine's clock.
CLOCK_SLACK_SECONDS = 5.0
# A pod that was created later than this after an evicted one stopped is not taken for its replacement pod.
LATEST_REPLACEMENT_SECONDS = 600.0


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
    by_workload: dict[str, list[EvictedPod]] = defaultdict(list)
    for entry in past if delay > 0 else ():
        by_workload[workload_of(entry.shape)].append(entry)
    by_workload.pop("", None)
    found = {}
    for name, entries in by_workload.items():
        for entry, pod in _replacement_pods(entries, workloads.pods_of(name)):
            if now < (until := max(entry.at, pod.created) + delay):
                what = f"replaced {entry.name}, which was evicted, and is left alone until {stamp(until)}"
                found[pod.uid] = about(pod, Code.RECENTLY_EVICTED, what, until)
    return found


def _replacement_pods(entries: list[EvictedPod], pods: list[Pod]) -> Iterator[tuple[EvictedPod, Pod]]:
    """Pairs each eviction, latest first, with the pod of the same name or else the first one created since."""
    evicted = {entry.uid for entry in entries}
    left = sorted((pod for pod in pods if pod.uid not in evicted), key=lambda pod: pod.created)
    by_name = {pod.name: pod for pod in left}
    for entry in sorted(entries, key=lambda entry: -entry.at):
        earliest, latest = (
            entry.at - CLOCK_SLACK_SECONDS,
            entry.at + entry.shape.grace_seconds + LATEST_REPLACEMENT_SECONDS,
        )
        if entry.shape.owner and entry.shape.owner.kind == "StatefulSet":
            if (pod := by_name.pop(entry.name, None)) and earliest <= pod.created <= latest:
                yield entry, pod
            continue
        first = bisect_left(left, entry.at - 1, key=lambda pod: pod.created)
        for index in (first, first - 1):
            if 0 <= index < len(left) and earliest <= left[index].created <= latest:
                yield entry, left.pop(index)
                break
