"""PodDisruptionBudgets, read as the Eviction API reads them.

A budget refills when a replacement gets ready. So one that allows anything limits only how fast nodes are drained,
and one that allows nothing keeps its nodes, unless it is ebbtide's own evictions that have used it up.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable

from ebbtide.cluster.objects import Budget, Pod, Shape
from ebbtide.cluster.selectors import SelectorIndex
from ebbtide.planner.model import Displaced
from ebbtide.planner.reasons import Code, Reason


class Ledger:
    def __init__(self, budgets: Iterable[Budget], displaced: Iterable[Displaced] = ()) -> None:
        self._indexes: dict[str, SelectorIndex[Budget]] = defaultdict(SelectorIndex)
        for budget in sorted(budgets, key=lambda budget: budget.key):
            # One that can't be read might cover any pod in its namespace.
            self._indexes[budget.namespace].add(() if budget.unreadable else budget.selector, budget)
        self._covering: dict[Shape, list[Budget]] = {}
        self._evicted_at: dict[str, list[float]] = defaultdict(list)
        for entry in sorted(displaced, key=lambda entry: entry.at):
            for budget in self.covering(entry.shape) if entry.shape.owner else ():
                self._evicted_at[budget.key].append(entry.at)
        # Evictions that are decided on and that the budgets' status does not show yet.
        self._claimed: Counter[str] = Counter()
        self._charged: set[int] = set()

    def covering(self, shape: Shape) -> list[Budget]:
        if shape not in self._covering:
            index = self._indexes.get(shape.namespace)
            self._covering[shape] = index.matching(shape.labels) if index else []
        return self._covering[shape]

    def payer(self, pod: Pod) -> Budget | None:
        """The budget that evicting this pod would draw on."""
        budgets = self._consulted(pod)
        if not budgets:
            return None
        budget = budgets[0]
        is_free = not pod.ready and (budget.always_allows_unhealthy or budget.healthy >= budget.desired > 0)
        return None if is_free else budget

    def refusal(self, pod: Pod) -> Reason | None:
        """Why the pod can't be evicted, however long ebbtide waits."""
        budgets = self._consulted(pod)
        for budget in budgets:
            if budget.unreadable:
                message = f"{_named(budget)} may cover pod {pod.key} and can't be read: {budget.unreadable}"
                return Reason(Code.UNREADABLE, message, _named(budget))
        if len(budgets) > 1:
            names = "PodDisruptionBudgets " + ", ".join(budget.key for budget in budgets)
            return Reason(Code.SEVERAL_BUDGETS, f"pod {pod.key} can't be evicted while it has the {names}", names)
        payer = self.payer(pod)
        if payer is None:
            return None
        if payer.stale:
            why = "its controller has not processed it yet"
        elif payer.allowed > 0 or self._is_refilling(payer):
            return None
        else:
            why = f"{payer.healthy} healthy, {payer.desired} required"
        return Reason(Code.BUDGET, f"{_named(payer)} allows no disruption of pod {pod.key} ({why})", _named(payer))

    def left(self, budget: Budget) -> int:
        """The evictions that it allows now, less those already claimed."""
        return budget.allowed - self._claimed[budget.key]

    def awaited(self, budget: Budget, *, since: float) -> int:
        """The evictions that it will allow again once the pods that ebbtide has evicted since then are replaced."""
        times = self._evicted_at[budget.key]
        evicted = len(times) - bisect_left(times, since)
        refilled = min(budget.healthy + evicted, budget.expected) - budget.desired
        return max(min(refilled - budget.allowed, evicted), 0)

    def can_evict_now(self, pod: Pod) -> bool:
        payer = self.payer(pod)
        return self.refusal(pod) is None and (payer is None or self.left(payer) > 0)

    def claim(self, pod: Pod) -> None:
        """Count a pod's coming eviction against its budget, once."""
        payer = self.payer(pod)
        if payer and pod.name not in payer.disrupted and id(pod) not in self._charged:
            self._charged.add(id(pod))
            self._claimed[payer.key] += 1

    def _consulted(self, pod: Pod) -> list[Budget]:
        is_exempt = pod.deleted is not None or pod.phase in ("Pending", "Succeeded", "Failed")
        return [] if is_exempt else self.covering(pod.shape)

    def _is_refilling(self, budget: Budget) -> bool:
        evicted = len(self._evicted_at[budget.key])
        return evicted > 0 and budget.healthy + evicted > budget.desired


def _named(budget: Budget) -> str:
    return f"PodDisruptionBudget {budget.key}"
