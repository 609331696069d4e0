"""Chooses nodes for pods that have none. The expanders pick a group again and again, until none can help a pod."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial

from ebbtide.cluster.objects import Pod
from ebbtide.name_lists import few
from ebbtide.planner.context import PlanContext
from ebbtide.planner.reasons import Code, Reason, about_group, subject_of
from ebbtide.planner.scale_up import expanders
from ebbtide.planner.scale_up.binpacking import Packer, Packing
from ebbtide.planner.scale_up.last_resort import Offers, accelerated_groups
from ebbtide.planner.scale_up.limits import Limits
from ebbtide.planner.scale_up.repacking import Repacker
from ebbtide.planner.scale_up.runs import Run
from ebbtide.planner.scale_up.similar_groups import are_similar, have_similar_devices
from ebbtide.planner.scale_up.upcoming import Upcoming
from ebbtide.planner.simulation.cluster import Simulation
from ebbtide.settings.expanders import Expander

_NAMED_WORKLOADS = 3
# A plan whose time is up before it has added a node goes on with this many runs at a time, until it has.
RUNS_WHEN_LATE = 50

# Runs with rules about other pods, and the groups that were chosen for them.
_Spreading = list[tuple[list[Run], list[str]]]


def _unfit(group: str, why: str) -> Reason:
    return about_group(group, Code.DOES_NOT_FIT, f"makes nodes that the pod does not fit on: {why}")


def _only(spreading: _Spreading, keep: Callable[[Run], bool]) -> _Spreading:
    return [(kept, groups) for runs, groups in spreading if (kept := list(filter(keep, runs)))]


class NewNodes:
    """Chooses the nodes to add. A group that is still resizing takes part, but the pods that it wins have to wait."""

    def __init__(
        self, runs: list[Run], context: PlanContext, limits: Limits, upcoming: Upcoming, simulation: Simulation
    ) -> None:
        self._runs, self._upcoming, self._simulation, self._settings = runs, upcoming, simulation, context.settings
        self._groups, self._resizing = context.node_groups.by_id, context.in_flight.resizing
        self._limits = limits
        self._packer = Packer(runs, upcoming.templates, self._limits, simulation, context.likeness)
        self._accelerated = accelerated_groups(upcoming.templates, context.node_groups)
        # The known ones, once the price expander needs them.
        self._prices: dict[str, float] = {}
        self._below_minimum: set[str] = set()
        # The groups that have been given a node for a pod.
        self._chosen: set[str] = set()
        # The group of each new node.
        self.nodes: dict[str, str] = {}
        self.placements: list[tuple[Pod, str]] = []

    def reach_minimums(self) -> None:
        limits = self._limits
        for group, size in self._upcoming.sizes.items():
            if (short := self._groups[group].min_size - size) > 0:
                self._below_minimum.add(group)
                room = limits.room(group)
                self._add_empty(group, room if limits.is_atomic(group) else min(short, room))

    def add_for_pods(
        self, chain: tuple[Expander, ...], priorities: expanders.Priorities, is_late: Callable[[], bool]
    ) -> bool:
        """Returns whether every pod has had its chance. However late it is, a node is added if one would help."""
        if Expander.PRICE in chain:
            self._prices = {group: p.hourly for group, p in self._upcoming.prices.items() if p.hourly is not None}
        # After any other expander, prices only break ties.
        buys_mix = self._prices and set(chain[: chain.index(Expander.PRICE)]) <= {Expander.PRIORITY}
        if (self._choose_mix if buys_mix else self._choose)(self._runs, chain, priorities, is_late):
            return True
        # Fewer pods and not fewer groups, or a pod could get whichever machine happened to be tried first.
        hopeful = [run for run in self._runs if run.pods and any(map(self._limits.room, run.groups))]
        for start in range(0, len(hopeful), RUNS_WHEN_LATE):
            if any(group not in self._resizing for group in self._chosen):
                return False
            self._packer.consider(runs := hopeful[start : start + RUNS_WHEN_LATE])
            self._choose(runs, chain, priorities, lambda: False)
        return len(hopeful) <= RUNS_WHEN_LATE or not self.placements

    def left(self) -> list[Pod]:
        return [pod for run in self._runs for pod in run.pods]

    def _choose_mix(
        self,
        runs: list[Run],
        chain: tuple[Expander, ...],
        priorities: expanders.Priorities,
        is_late: Callable[[], bool],
    ) -> bool:
        """Like `_choose`, and then swaps the nodes for a cheaper mix if it finds one in time."""
        checkpoint, earlier = self._simulation.checkpoint(), dict(self.nodes)
        run_of = {id(pod): run for run in runs for pod in run.pods}
        if not self._choose(runs, chain, priorities, is_late):
            return False
        ranks = {group: expanders.priority_of(group, priorities) for group in self._upcoming.templates}
        # Of equal groups, one that is resizing comes first for the reason given in `_choose`.
        groups = sorted(self._prices, key=lambda g: (g not in self._resizing, -ranks[g], g not in self._chosen, g))
        repacker = Repacker(
            templates=self._upcoming.templates,
            prices={group: self._prices[group] for group in groups if not self._limits.is_atomic(group)},
            priorities=ranks if chain[0] is Expander.PRIORITY else dict.fromkeys(ranks, 0.0),
            accelerated=self._accelerated,
            similar_to=self._similar_to,
            run_of=run_of,
            packer=self._packer,
            limits=self._limits,
            simulation=self._simulation,
        )
        added = {name: group for name, group in self.nodes.items() if name not in earlier}
        packing = repacker.repack(Packing(added, placements=self.placements), checkpoint, is_late)
        self.nodes, self.placements = earlier | packing.nodes, packing.placements
        self._packer.forget_trials()
        # The mix may leave room under a limit that kept pods out.
        return not self.left() or self._choose(runs, chain, priorities, is_late)

    def _choose(
        self,
        runs: list[Run],
        chain: tuple[Expander, ...],
        priorities: expanders.Priorities,
        is_late: Callable[[], bool],
    ) -> bool:
        """Returns False if it stopped because it was late. A comparison of groups that is cut short is dropped."""
        groups = list(self._upcoming.templates)
        offers = Offers(self._accelerated, self._packer, self._limits, chain, priorities)
        appraiser = expanders.Appraiser(self.left(), self._prices, self._packer.free) if self._prices else None
        spreading: _Spreading = []
        while True:
            runs = [run for run in runs if run.pods]
            self._fill_gaps(runs)
            options = offers.options(groups, is_late)
            if is_late():
                return False
            if not options:
                return True
            best = expanders.finalists(
                list(map(appraiser.appraised, options)) if appraiser else options, chain, priorities
            )
            # Its scale-up may be for these very pods, and a new draw would then add nodes for them elsewhere too.
            resizing = [option for option in best if option.group in self._resizing]
            group = expanders.draw(resizing or best).group
            together = [group, *self._similar_to(group)]
            taken = self._pack(offers.runs_for(group), together)
            if not taken:
                groups.remove(group)
            # Pods spread over zones alternate between groups, a node at a time. A new draw for each would be slow.
            spreading.append(([run for run in taken if run.is_relative], together))
            spreading = self._alternate(spreading, is_late)

    def _alternate(self, spreading: _Spreading, is_late: Callable[[], bool]) -> _Spreading:
        """Goes round the groups until none takes another pod. Returns the runs that still have pods."""
        while True:
            turn = spreading = _only(spreading, lambda run: bool(run.pods))
            placed = len(self.placements)
            # Runs that are stuck wait for the others to finish, or each would be tried once for every pod of those.
            while turn and not is_late():
                turn = self._go_round(turn)
            if placed == len(self.placements):
                return spreading

    def _go_round(self, turn: _Spreading) -> _Spreading:
        """Gives each group one turn. Returns the runs that got a place and need another."""
        before = {run: len(run.pods) for runs, _ in turn for run in runs}
        for runs, groups in turn:
            self._fill_gaps(runs)
            self._pack(runs, groups)
        return _only(turn, lambda run: 0 < len(run.pods) < before[run])

    def explain_the_rest(self) -> dict[str, dict[str, Reason]]:
        left = [run for run in self._runs if run.pods]
        reasons: dict[Run, dict[str, Reason]] = {run: {} for run in left}
        # By pod key: the reasons that name the pod's own claim.
        own: dict[str, dict[str, Reason]] = defaultdict(dict)
        # Those without a template come last: lifting a limit of theirs may not help, as the pod may not fit.
        for group in sorted(self._groups, key=lambda group: group not in self._upcoming.templates) if left else ():
            objection = self._limits.objection(group)
            if group not in self._upcoming.templates:
                what = "has never had a node to copy, and the cloud gives no template for it"
                for run in left:
                    reasons[run][group] = objection or about_group(group, Code.NO_TEMPLATE, what)
                continue
            with self._packer.empty_node(group) as name:
                why_not, unfit = partial(self._simulation.why_not, name=name), cache(partial(_unfit, group))
                for run in left:
                    first, last = run.pods[0], run.pods[-1]
                    is_known_to_fit = group in run.groups and not run.is_relative and objection
                    why = "" if is_known_to_fit or group in run.barred else why_not(first)
                    reasons[run][group] = run.barred.get(group) or (unfit(why) if why else objection or unfit(why))
                    if why and (first.pvcs or first.generated_claims) and first is not last and why != why_not(last):
                        for pod in run.pods:
                            own[pod.key][group] = unfit(why_not(pod))
        no_group = {"": Reason(Code.NO_GROUP, "there is no node group")}
        found = {pod.key: reasons[run] or no_group for run in left for pod in run.pods}
        return found | {key: found[key] | each for key, each in own.items()}

    def _pack(self, runs: list[Run], groups: list[str]) -> list[Run]:
        """Returns the runs that got a place for any pod."""
        group, whole = groups[0], self._limits.room(groups[0])
        packing = self._packer.pack(runs, groups)
        self.nodes |= packing.nodes
        self._chosen.update(packing.newest)
        self.placements += packing.placements
        for run, count in packing.taken.items():
            del run.pods[:count]
        if packing.nodes and self._limits.is_atomic(group):
            self._add_empty(group, whole - len(packing.nodes))
        return list(packing.taken)

    def _similar_to(self, group: str) -> list[str]:
        settings, templates, free = self._settings, self._upcoming.templates, self._packer.free
        if not settings.balance_similar_node_groups or self._limits.is_atomic(group):
            return []
        return [
            other
            for other, template in templates.items()
            if other != group
            and self._limits.room(other)
            and (other in self._prices or group not in self._prices)
            and not self._limits.is_atomic(other)
            and are_similar(templates[group].node, template.node, (free[group], free[other]), settings)
            and have_similar_devices(templates[group], template, settings)
        ]

    def _add_empty(self, group: str, count: int) -> None:
        if group in self._upcoming.templates:
            self.nodes |= {self._packer.add(group): group for _ in range(count)}
        else:
            self._limits.add(group, count)

    def _fill_gaps(self, runs: list[Run]) -> None:
        """A pod in one zone can make room for the next in another, on a node that is there or already chosen."""
        simulation, placed = self._simulation, -1
        while self.nodes and placed < len(self.placements):
            placed = len(self.placements)
            for run in runs:
                while run.pods and (name := simulation.find(run.pods[0])):
                    pod = run.taker(name, simulation, {}).pods.pop(0)
                    simulation.place(pod, name)
                    self.placements.append((pod, name))

    def why(self, group: str, pods: list[Pod]) -> str:
        causes = []
        if group in self._below_minimum:
            causes.append(f"it is below its minimum of {self._groups[group].min_size}")
        if pods:
            named = list(dict.fromkeys(map(subject_of, pods)))
            count = "1 pending pod fits" if len(pods) == 1 else f"{len(pods)} pending pods fit"
            causes.append(f"{count} on no node ({few(named, _NAMED_WORKLOADS)})")
        return "; ".join(causes)
