"""Events about what plans keep finding. Each is sent when it first occurs, and again before it expires."""

from collections.abc import Hashable, Iterable, Iterator
from itertools import chain, islice

from ebbtide.planner.reasons import Reason
from ebbtide.settings import Settings
from models.report import stopped_by_drift
from scheduler.observability.events import Event, Subject
from scheduler.observability.plan_metrics import NODE_LIMIT, is_blocked, is_refusal, limits_met
from scheduler.reconcile.run_once import LoopResult
from scheduler.reconcile.sync_taints import has_foreign_taint

# Events are kept for an hour by default.
_REPEAT_SECONDS = 1800.0
# The least time between two about one thing, however its reasons change.
_MIN_GAP_SECONDS = 300.0
_PAGE_EVENTS = 100


class PlanEvents:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # For each thing that was announced: when, and the gist.
        self._told: dict[Hashable, tuple[float, Hashable]] = {}
        self._tainted_by_others: set[str] | None = None

    def page(self, done: LoopResult) -> list[Event]:
        now = done.inputs.at
        self._told = {key: told for key, told in self._told.items() if now < told[0] + _REPEAT_SECONDS}
        pages = (islice(events, _PAGE_EVENTS) for events in (self._unhelped(done), self._blocked(done)))
        return [*self._cleanups(done), *self._warnings(done), *chain(*pages)]

    def _is_news(self, key: Hashable, now: float, gist: Hashable = None) -> bool:
        told = self._told.get(key)
        if is_news := told is None or (gist != told[1] and now > told[0] + _MIN_GAP_SECONDS):
            self._told[key] = (now, gist)
        return is_news

    def _warnings(self, done: LoopResult) -> Iterator[Event]:
        now, health = done.inputs.at, done.plan.cluster_health
        if not health.healthy and self._is_news("unhealthy", now):
            why = f"Cluster is unhealthy: {health.unready} nodes are unready, so nothing is scaled"
            yield Event(None, "ClusterUnhealthy", why, now, warning=True)
        is_full = self._settings.max_nodes_total and ("up", NODE_LIMIT) in limits_met(done.plan)
        if is_full and self._is_news("full", now):
            why = f"The cluster has reached --max-nodes-total={self._settings.max_nodes_total}"
            yield Event(None, "MaxNodesTotalReached", why, now, warning=True)
        for group, why in stopped_by_drift(done.plan).items():
            if self._is_news(("drift", group), now):
                yield Event(None, "SuccessorDrifted", why, now, warning=True)

    def _blocked(self, done: LoopResult) -> Iterator[Event]:
        now = done.inputs.at
        for verdict in filter(is_blocked, done.plan.verdicts):
            node, gist = verdict.node, frozenset(reason.code for reason in verdict.reasons)
            if verdict.due and self._is_news(node.uid, now, gist):
                why = f"the node is due for replacement ({verdict.due.reason}), but stays: {_summary(verdict.reasons)}"
                yield Event(Subject("Node", node.name, node.uid), "ReplacementBlocked", why, now)

    def _unhelped(self, done: LoopResult) -> Iterator[Event]:
        now, unhelped = done.inputs.at, done.plan.unhelped
        for pod in done.inputs.snapshot.pods if unhelped else ():
            if pod.node_name or not pod.unschedulable or (reasons := unhelped.get(pod.key)) is None:
                continue
            gist = frozenset(reason.code for reason in reasons.values())
            if is_refusal(reasons) and self._is_news(pod.uid, now, gist):
                subject = Subject("Pod", pod.name, pod.uid, pod.shape.namespace)
                why = f"pod didn't trigger scale-up: {_summary(reasons.values())}"
                yield Event(subject, "NotTriggerScaleUp", why, now)

    def _cleanups(self, done: LoopResult) -> Iterator[Event]:
        """For the taints that were there when this loop began to lead, once they have been cleared."""
        nodes = done.inputs.snapshot.nodes
        if self._tainted_by_others is None:
            self._tainted_by_others = {n.uid for n in nodes if self._settings.leader_elect and has_foreign_taint(n)}
        for node in nodes if self._tainted_by_others else ():
            if node.uid in self._tainted_by_others and not has_foreign_taint(node):
                self._tainted_by_others.remove(node.uid)
                subject, what = Subject("Node", node.name, node.uid), "cleared the previous autoscaler's taints"
                yield Event(subject, "ClusterAutoscalerCleanup", what, done.inputs.at)


def _summary(reasons: Iterable[Reason]) -> str:
    return "; ".join(dict.fromkeys(reason.message for reason in reasons))
