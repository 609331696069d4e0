"""Chooses the whole set of unneeded nodes, before anything is moved.

Nodes are tried cheapest first, and their pods go to the first node with room in the opposite order. So pods gather on
the nodes that stay anyway, and then on those least likely to go. Should a node that has been given pods go after all,
those pods get another place with its own: in the finished plan each pod moves once, to a node that stays.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterator

from ebbtide.cluster.objects import Node, Pod
from ebbtide.planner.candidates import Candidate, cause_of
from ebbtide.planner.draft import Draft
from ebbtide.planner.drainability import about
from ebbtide.planner.filters.nodes import NodeSet
from ebbtide.planner.model import Stage
from ebbtide.planner.reasons import Code, Reason
from ebbtide.planner.spending import Spending, deadlocks
from ebbtide.planner.standing import Standing

# Saying which resource each node lacks takes a pass over the nodes, so a plan does it only this much.
MOST_NODES_ITEMIZED = 50_000
# With more pods to move than this, a plan trades a little tightness for speed, and a preview no longer looks for
# further reasons on every node that stays anyway.
MANY_PODS = 5_000
# In such a plan, once this many nodes in a row could not pass on the pods that they were given, the cluster is full.
MOST_HOSTS_TRIED_IN_VAIN = 20
GIB = 1 << 30


class Minimums:
    """How much may still go. Nodes that are on their way out count as gone."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        staying = [
            draft.verdicts[name] for name in draft.named(*set(Standing) - {Standing.DEPARTING, Standing.LEAVING})
        ]
        nodes = Counter(verdict.group for verdict in staying)
        # Once the cloud has been called, its target size may or may not show it. The count of nodes always does.
        uncalled = Counter(d.group for d in draft.flight.departures if d.stage in (Stage.DRAINING, Stage.DRAINED))
        self._spare_nodes = {
            group.id: min(nodes[group.id], group.target_size - uncalled[group.id]) - group.min_size
            for group in draft.fleet.groups.values()
            if not group.unreadable
        }
        least = {"cpu": draft.settings.cores_total[0] * 1000, "memory": draft.settings.memory_total[0] * GIB}
        self._spare = {
            name: sum(verdict.node.capacity.get(name, 0) for verdict in staying) - amount
            for name, amount in least.items()
        }

    def objections(self, node: Node) -> Iterator[Reason]:
        group, settings = self._draft.group(node.name), self._draft.settings
        if group and group.hold:
            yield Reason(Code.GROUP_HELD, f"its group can't shrink for now: {group.hold}", f"node group {group.id}")
        elif group and self._spare_nodes.get(group.id, 1) <= 0:
            subject = f"node group {group.id}"
            yield Reason(Code.GROUP_MINIMUM, f"{subject} would fall below its minimum of {group.min_size}", subject)
        for name, least in (("cpu", f"{settings.cores_total[0]} cores"), ("memory", f"{settings.memory_total[0]} GiB")):
            if node.capacity.get(name, 0) > self._spare[name]:
                yield Reason(Code.CLUSTER_MINIMUM, f"the cluster would fall below its minimum of {least}")

    def spend(self, node: Node) -> None:
        self._spare_nodes[self._draft.fleet.group_of[node.name]] -= 1
        for name in self._spare:
            self._spare[name] -= node.capacity.get(name, 0)


class _Chooser:
    def __init__(self, draft: Draft, spending: Spending, explain: str, *, is_large: bool) -> None:
        self._draft, self._simulation, self._explain = draft, draft.simulation, explain
        self._is_large = is_large
        self._hosts_tried_in_vain = 0
        self.minimums = Minimums(draft)
        self._destinations: NodeSet = draft.simulation.node_set(draft.named(Standing.SERVING))
        self._guests: dict[str, list[Pod]] = defaultdict(list)
        self._itemized = 0
        self._spending = spending

    def try_in_vain(self, candidate: Candidate) -> None:
        """Add what else would keep a node that stays anyway, and where its pods would go."""
        checkpoint = self._simulation.checkpoint()
        self._simulation.close(candidate.name)
        candidate.verdict.moves, homeless = self._simulation.move(candidate.movers, self._destinations)
        candidate.verdict.reasons += [self._no_place(pod, candidate.name) for pod in homeless]
        self._simulation.rollback(checkpoint)

    def try_removing(self, candidate: Candidate, *, thorough: bool) -> None:
        verdict, guests = candidate.verdict, self._guests[candidate.name]
        verdict.reasons += self._spending.objections(candidate.movers)
        is_hopeless = guests and self._is_large and self._hosts_tried_in_vain >= MOST_HOSTS_TRIED_IN_VAIN
        if not verdict.reasons and not is_hopeless and self._empty(candidate, guests, thorough=thorough):
            self.minimums.spend(verdict.node)
            self._spending.spend(candidate.movers)
            verdict.unneeded, verdict.cause = True, cause_of(verdict, self._draft)
        elif guests:
            origins = sorted({pod.node_name for pod in guests})
            others = f" and {len(origins) - 3} more" if len(origins) > 3 else ""
            verdict.reasons.append(Reason(Code.RECEIVES_PODS, f"it takes pods from {', '.join(origins[:3])}{others}"))
        if guests:
            self._hosts_tried_in_vain = 0 if verdict.unneeded else self._hosts_tried_in_vain + 1

    def _empty(self, candidate: Candidate, guests: list[Pod], *, thorough: bool) -> bool:
        simulation, verdict, name = self._simulation, candidate.verdict, candidate.name
        checkpoint = simulation.checkpoint()
        simulation.close(name)
        pods = sorted(candidate.movers + guests, key=self._draft.sizes.of, reverse=True) if guests else candidate.movers
        seated, homeless = simulation.move(pods, self._destinations, give_up=not thorough, together=self._is_large)
        stuck = [] if homeless else deadlocks(pods, self._destinations, self._draft)
        if homeless or stuck:
            verdict.reasons += [reason for pod, reason in stuck if pod.node_name == name]
            verdict.reasons += [self._no_place(pod, name) for pod in homeless if pod.node_name == name]
            verdict.moves = [move for move in seated if thorough and move[0].node_name == name]
            simulation.rollback(checkpoint)
            return False
        for pod, destination in seated:
            self._guests[destination].append(pod)
        verdict.moves = seated
        if guests:
            verdict.moves = [move for move in seated if move[0].node_name == name]
            for origin in (self._draft.verdicts[other] for other in {pod.node_name for pod in guests}):
                origin.moves = [(pod, simulation.where(pod) or "") for pod, _ in origin.moves]
        return True

    def _no_place(self, pod: Pod, name: str) -> Reason:
        self._itemized += len(self._draft.verdicts)
        others = self._destinations & ~self._simulation.node_set((name,))
        itemize = self._itemized <= MOST_NODES_ITEMIZED or name == self._explain
        refusals = self._simulation.refusals(pod, others, itemize=itemize)
        details = "; ".join(f"{complaint} ({count} node{'s' * (count > 1)})" for complaint, count in refusals.items())
        return about(pod, Code.NO_PLACE, f"fits on no other node: {details or 'there is none in service'}")


def choose_unneeded(candidates: list[Candidate], draft: Draft, explain: str = "") -> list[Candidate]:
    """The candidates that can all go together. They are left closed in the simulation, with their pods moved."""
    is_large = sum(len(candidate.movers) for candidate in candidates) > MANY_PODS
    spending = Spending((pod for c in candidates if c.tenants.budgets for pod in c.movers), draft)
    chooser = _Chooser(draft, spending, explain, is_large=is_large)
    _hold_unmodelled(candidates, draft)
    thorough = {c for c in candidates if draft.preview and (not is_large or c.name == explain) and c.verdict.group}
    kept = [candidate for candidate in candidates if candidate.verdict.reasons]
    for candidate in kept:
        if candidate in thorough:
            chooser.try_in_vain(candidate)
    deadline = math.inf if draft.preview else time.monotonic() + draft.settings.scale_down_simulation_timeout
    for candidate in [candidate for candidate in candidates if not candidate.verdict.reasons]:
        verdict = candidate.verdict
        verdict.reasons += chooser.minimums.objections(verdict.node)
        if verdict.reasons:
            if candidate in thorough:
                chooser.try_in_vain(candidate)
        elif candidate.movers and time.monotonic() > deadline:
            verdict.reasons.append(Reason(Code.OUT_OF_TIME, "the simulation ran out of time before it got here"))
        else:
            chooser.try_removing(candidate, thorough=candidate in thorough)
    if draft.preview:
        for candidate in kept:
            candidate.verdict.reasons += chooser.minimums.objections(candidate.verdict.node)
    return [candidate for candidate in candidates if candidate.verdict.unneeded]


def _hold_unmodelled(candidates: list[Candidate], draft: Draft) -> None:
    suspects = {pod.node_name for pod in draft.snapshot.pods if pod.claims or pod.shape.unmodelled}
    for candidate in candidates:
        for pod in candidate.movers if candidate.name in suspects else ():
            candidate.verdict.reasons += [
                about(pod, Code.UNMODELLED, f"can't be simulated, because it uses {what}")
                for what in draft.simulation.unmodelled(pod)
            ]
