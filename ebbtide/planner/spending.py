"""Where a budget limits which nodes can go at all, and not only how fast: the refill would never come."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from ebbtide.cluster.objects import Budget, Pod
from ebbtide.planner.draft import Draft
from ebbtide.planner.filters.nodes import NodeSet
from ebbtide.planner.reasons import Code, Reason


def _reason(budget: Budget, what: str) -> Reason:
    subject = f"PodDisruptionBudget {budget.key}"
    return Reason(Code.BUDGET, f"{subject} {what}", subject)


def _paying_for_good(pods: Iterable[Pod], draft: Draft) -> Iterator[str]:
    for pod in pods:
        if pod.shape.owner is None and (payer := draft.budgets.payer(pod)) and pod.name not in payer.disrupted:
            yield payer.key


class Spending:
    """A pod that nothing replaces uses up a disruption for good. All other pods of its budget need one to remain."""

    def __init__(self, movers: Iterable[Pod], draft: Draft) -> None:
        self._budgets = draft.budgets
        # What the drains under way are about to take for good. The ledger's `left` has it charged already.
        self._drawn_on = Counter(_paying_for_good(draft.in_flight, draft))
        self._is_needed = bool(self._drawn_on) or any(_paying_for_good(movers, draft))
        self._for_good: Counter[str] = Counter()
        self._in_use: set[str] = set()

    def objections(self, pods: list[Pod]) -> Iterator[Reason]:
        for_good: Counter[str] = Counter()
        in_use: set[str] = set()
        for pod, payer in self._paying(pods):
            self._count(pod, payer, for_good, in_use)
            spent = for_good[payer.key] + self._for_good[payer.key]
            needed = spent + (payer.key in in_use or payer.key in self._in_use)
            left = self._budgets.left(payer) if spent else payer.allowed - self._drawn_on[payer.key]
            if (spent or self._drawn_on[payer.key]) and needed > left:
                yield _reason(payer, f"has no disruption left for pod {pod.key}")

    def spend(self, pods: list[Pod]) -> None:
        for pod, payer in self._paying(pods):
            self._count(pod, payer, self._for_good, self._in_use)

    def _paying(self, pods: list[Pod]) -> list[tuple[Pod, Budget]]:
        return [(pod, payer) for pod in pods if (payer := self._budgets.payer(pod))] if self._is_needed else []

    @staticmethod
    def _count(pod: Pod, payer: Budget, for_good: Counter[str], in_use: set[str]) -> None:
        if pod.shape.owner is None:
            for_good[payer.key] += 1
        else:
            in_use.add(payer.key)


def deadlocks(moved: list[Pod], destinations: NodeSet, draft: Draft) -> list[tuple[Pod, Reason]]:
    """The pods whose replacement must be near others, which the same budget holds until that replacement is ready."""
    if not any(pod.shape.affinity for pod in moved):
        return []
    simulation, found = draft.simulation, []
    by_budget: dict[str, list[tuple[Pod, Budget]]] = defaultdict(list)
    for pod in moved:
        if payer := draft.budgets.payer(pod):
            by_budget[payer.key].append((pod, payer))
    for paying in by_budget.values():
        checkpoint = simulation.checkpoint()
        for pod, _ in paying:
            simulation.place(pod, pod.node_name)
        for pod, payer in paying:
            if pod.shape.affinity and len(paying) > max(payer.allowed, 1):
                simulation.unplace(pod)
                if simulation.find(pod, destinations) is None:
                    found.append((pod, _reason(payer, f"would hold back the pods that pod {pod.key} must be near")))
                simulation.place(pod, pod.node_name)
        simulation.rollback(checkpoint)
    return found
