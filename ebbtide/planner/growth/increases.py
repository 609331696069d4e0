"""Decides the increases. The expanders pick a group again and again, until no group can help a pod that is left."""

from collections import defaultdict
from contextlib import suppress

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Pod
from ebbtide.documents import Malformed
from ebbtide.planner.draft import Draft
from ebbtide.planner.drainability import about, workload
from ebbtide.planner.growth import expanders
from ebbtide.planner.growth.limits import Limits, about_group
from ebbtide.planner.growth.packing import Packer, Run, runs_of
from ebbtide.planner.growth.served import review_served
from ebbtide.planner.growth.similar import are_similar
from ebbtide.planner.growth.upcoming import Supply
from ebbtide.planner.model import Increase, Seat
from ebbtide.planner.reasons import Code, Reason
from ebbtide.settings.expanders import Expander, parse_chain
from ebbtide.settings.spellings import format_duration, go_duration

_NAMED_WORKLOADS = 3


def plan_growth(draft: Draft, supply: Supply) -> None:
    """Fills the plan's `increases` and `unhelped`, and leaves the simulation as it was."""
    chain = parse_chain(draft.settings.expander)
    priorities = _priorities(draft) if Expander.PRIORITY in chain else []
    barred = review_served(draft)
    buyers = [pod for pod in draft.pending if pod.key not in draft.plan.unhelped and _is_old_enough(pod, draft)]
    # In the order in which they were placed, which the next plan repeats.
    waiting = {pod.key: pod for pod in draft.unbound}
    seats = [(waiting[key], name) for key, name in draft.plan.expected.items()]
    homes = dict(supply.arrivals)
    if buyers or draft.settings.enforce_node_group_min_size:
        checkpoint = draft.simulation.checkpoint()
        purchase = _Purchase(runs_of(buyers, barred, draft), draft, supply)
        if draft.settings.enforce_node_group_min_size:
            purchase.reach_minimums()
        purchase.serve_pods(chain, priorities)
        purchase.explain_the_rest()
        purchase.record()
        draft.simulation.rollback(checkpoint)
        seats += purchase.seats
        homes |= {name: group for name, group in purchase.nodes.items() if group not in draft.flight.resizing}
    numbers = {name: number for number, name in enumerate(homes)}
    draft.memory.seats = [Seat(pod.uid, homes[name], numbers[name]) for pod, name in seats if name in homes]


def _priorities(draft: Draft) -> expanders.Priorities:
    key = f"{draft.settings.namespace}/{keys.PRIORITY_CONFIG_MAP}"
    try:
        return expanders.parse_priorities(draft.snapshot.config_maps.get(key))
    except Malformed as error:
        draft.plan.warnings.append(f"the priority expander prefers no group, because of ConfigMap {key}: {error}")
        return []


def _is_old_enough(pod: Pod, draft: Draft) -> bool:
    delay = draft.settings.new_pod_scale_up_delay
    if keys.POD_SCALE_UP_DELAY in pod.annotations:
        # A mistyped delay must not keep the pod pending.
        with suppress(ValueError):
            delay = max(delay, go_duration(pod.annotations[keys.POD_SCALE_UP_DELAY]))
    # The API server's clock may be ahead of ours, so no delay means no comparison.
    if delay <= 0 or draft.now >= pod.created + delay:
        return True
    draft.wake_at(pod.created + delay)
    what = f"buys no node until it is {format_duration(delay)} old"
    draft.plan.unhelped[pod.key] = {"": about(pod, Code.POD_TOO_NEW, what)}
    return False


class _Purchase:
    """A group that is still resizing takes part like any other. What it wins is not asked for, and those pods wait."""

    def __init__(self, runs: list[Run], draft: Draft, supply: Supply) -> None:
        self._runs, self._draft, self._supply = runs, draft, supply
        self._limits = Limits(draft, supply)
        self._packer = Packer(runs, draft, supply, self._limits)
        self._below_minimum: set[str] = set()
        # The group of each new node.
        self.nodes: dict[str, str] = {}
        self.seats: list[tuple[Pod, str]] = []

    def reach_minimums(self) -> None:
        limits = self._limits
        for group, size in self._supply.sizes.items():
            if (short := self._draft.fleet.groups[group].min_size - size) > 0:
                self._below_minimum.add(group)
                self._add_empty(
                    group, limits.room(group) if limits.is_atomic(group) else min(short, limits.room(group))
                )

    def serve_pods(self, chain: tuple[Expander, ...], priorities: expanders.Priorities) -> None:
        groups = list(self._supply.templates)
        turns: list[tuple[list[Run], list[str]]] = []
        while True:
            self._runs = [run for run in self._runs if run.pods]
            self._fill_gaps(self._runs)
            options = [option for group in groups if (option := self._packer.option(group))]
            if not options:
                return
            best = expanders.finalists(options, chain, priorities)
            # Its increase may be for these very pods, and a new draw would then buy for them again elsewhere.
            resizing = [option for option in best if option.group in self._draft.flight.resizing]
            group = expanders.draw(resizing or best).group
            together = [group, *self._similar_to(group)]
            taken = self._grow(self._packer.runs_for(group), together)
            if not taken:
                groups.remove(group)
            # Pods spread over zones need the groups by turns, a node at a time. Asking anew for each would be slow.
            turns.append(([run for run in taken if run.is_relative], together))
            while turns := [(runs, each) for runs, each in turns if any(run.pods for run in runs)]:
                if not [each for runs, each in turns if self._take_turn(runs, each)]:
                    break

    def explain_the_rest(self) -> None:
        draft, left = self._draft, [run for run in self._runs if run.pods]
        if not left:
            return
        reasons: dict[Run, dict[str, Reason]] = {run: {} for run in left}
        for group in draft.fleet.groups:
            objection = self._limits.objection(group)
            if group not in self._supply.templates:
                what = "has never had a node to copy, and the cloud gives no template for it"
                for run in left:
                    reasons[run][group] = objection or about_group(group, Code.NO_TEMPLATE, what)
                continue
            with self._packer.empty_node(group) as name:
                for run in left:
                    is_known_to_fit = group in run.groups and not run.is_relative and objection
                    why = "" if is_known_to_fit else draft.simulation.why_not(run.pods[0], name)
                    unfit = about_group(group, Code.DOES_NOT_FIT, f"makes nodes that the pod does not fit on: {why}")
                    reasons[run][group] = run.barred.get(group) or (unfit if why else objection or unfit)
        for run in left:
            told = reasons[run] or {"": Reason(Code.NO_GROUP, "there is no node group")}
            draft.plan.unhelped.update({pod.key: told for pod in run.pods})

    def record(self) -> None:
        draft = self._draft
        pods: dict[str, list[Pod]] = defaultdict(list)
        for pod, name in self.seats:
            group = self.nodes.get(name, "")
            if group in draft.flight.resizing:
                what = "grows for the pod as soon as the cloud has answered its last increase"
                draft.plan.unhelped[pod.key] = {group: about_group(group, Code.GROUP_RESIZING, what)}
                continue
            pods[group].append(pod)
            draft.plan.expected[pod.key] = name
            if name in draft.verdicts:
                draft.verdicts[name].reasons.append(about(pod, Code.PENDING_POD, "is pending, and fits on this node"))
        for group, delta in sorted(self._limits.added.items()):
            if delta and group not in draft.flight.resizing:
                size, why = self._supply.sizes[group], self._why(group, pods[group])
                draft.plan.increases.append(Increase(group, delta, size, pods[group], why))

    def _take_turn(self, runs: list[Run], groups: list[str]) -> bool:
        self._fill_gaps(runs)
        return bool(self._grow(runs, groups))

    def _grow(self, runs: list[Run], groups: list[str]) -> list[Run]:
        """Returns the runs that got a place for any pod."""
        group, whole = groups[0], self._limits.room(groups[0])
        packing = self._packer.pack(runs, groups)
        self.nodes |= packing.nodes
        self.seats += packing.seats
        for run, count in packing.taken.items():
            del run.pods[:count]
        if packing.nodes and self._limits.is_atomic(group):
            self._add_empty(group, whole - len(packing.nodes))
        return list(packing.taken)

    def _similar_to(self, group: str) -> list[str]:
        settings, templates, free = self._draft.settings, self._supply.templates, self._packer.free
        if not settings.balance_similar_node_groups or self._limits.is_atomic(group):
            return []
        return [
            other
            for other, template in templates.items()
            if other != group
            and self._limits.room(other)
            and not self._limits.is_atomic(other)
            and are_similar(templates[group].node, template.node, (free[group], free[other]), settings)
        ]

    def _add_empty(self, group: str, count: int) -> None:
        if group in self._supply.templates:
            self.nodes |= {self._packer.add(group): group for _ in range(count)}
        else:
            self._limits.spend(group, count)

    def _fill_gaps(self, runs: list[Run]) -> None:
        """A pod in one zone can make room for the next in another, on a node that is there or already chosen."""
        simulation, placed = self._draft.simulation, -1
        while self.nodes and placed < len(self.seats):
            placed = len(self.seats)
            for run in runs:
                taken = 0
                while taken < len(run.pods) and (name := simulation.find(run.pods[taken])):
                    simulation.place(run.pods[taken], name)
                    self.seats.append((run.pods[taken], name))
                    taken += 1
                del run.pods[:taken]

    def _why(self, group: str, pods: list[Pod]) -> str:
        causes = []
        if group in self._below_minimum:
            causes.append(f"it is below its minimum of {self._draft.fleet.groups[group].min_size}")
        if pods:
            named = list(dict.fromkeys(map(workload, pods)))
            more = f" and {len(named) - _NAMED_WORKLOADS} more" if len(named) > _NAMED_WORKLOADS else ""
            count = "1 pending pod fits" if len(pods) == 1 else f"{len(pods)} pending pods fit"
            causes.append(f"{count} on no node ({', '.join(named[:_NAMED_WORKLOADS])}{more})")
        return "; ".join(causes)
