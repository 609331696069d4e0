"""Packing pending pods onto new nodes, first fit and largest first, in the one simulation."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Pod, Resources
from ebbtide.planner.accelerators import accelerator_slices, published_count
from ebbtide.planner.memory import Template
from ebbtide.planner.scale_up import templates
from ebbtide.planner.scale_up.expanders import Option
from ebbtide.planner.scale_up.limits import Limits
from ebbtide.planner.scale_up.runs import Run
from ebbtide.planner.simulation.cluster import Simulation
from ebbtide.planner.simulation.device_counts import DEVICE_CLASS_PREFIX
from ebbtide.planner.simulation.likeness import Likeness


@dataclass
class Packing:
    # The group of each new node.
    nodes: dict[str, str] = field(default_factory=dict)
    # The last node that each group added.
    newest: dict[str, str] = field(default_factory=dict)
    placements: list[tuple[Pod, str]] = field(default_factory=list)
    # How many pods it takes from the front of each run.
    taken: dict[Run, int] = field(default_factory=dict)


@dataclass(eq=False)
class _Queue:
    """The runs that a group might take. Groups that might take the same ones share it."""

    runs: list[Run]
    # The simulation's checkpoint when the rest was worked out.
    as_of: int = -1
    pods: int = 0
    is_relative: bool = False


@dataclass
class _Trial:
    """What packing a queue onto one group's nodes came to."""

    nodes: int
    pods: list[Pod]
    free: Resources
    # Of each resource that the pods request: with this much on a node, no pod would have lacked it.
    plenty: Resources

    def holds_for(self, free: Resources) -> bool:
        """Whether nodes with these free resources would be packed in the same way."""
        pairs = ((self.free.get(name, 0), free.get(name, 0), plenty) for name, plenty in self.plenty.items())
        return all(own == other or min(own, other) >= plenty for own, other, plenty in pairs)


class Packer:
    """Adds copies of the groups' templates to the simulation, as many as the pending pods need."""

    def __init__(
        self,
        runs: Sequence[Run],
        by_group: dict[str, Template],
        limits: Limits,
        simulation: Simulation,
        likeness: Likeness,
    ) -> None:
        self._templates, self._limits, self._simulation = by_group, limits, simulation
        self._trials: dict[Hashable, list[_Trial]] = defaultdict(list)
        # What each group's new node has left beside the pods that come with it.
        self.free: dict[str, Resources] = {}
        daemons: dict[str, Hashable] = {}
        asked = (simulation.device_counts.requests(run.pods[0].shape) for run in runs)
        devices = sorted({name for each in asked for name in each if name.startswith(DEVICE_CLASS_PREFIX)})
        for group, template in by_group.items():
            with self.empty_node(group) as name:
                self.free[group] = {r: simulation.free(name, r) for r in (*template.node.allocatable, *devices)}
                daemons[group] = tuple(likeness.of_shape(pod.shape) for pod in simulation.pods_on(name))
                for run in runs:
                    if group not in run.barred and self._might_take(name, run):
                        run.groups.add(group)
        self._largest: Resources = {"pods": 1}
        for run in runs:
            for resource, amount in run.pods[0].shape.requests.items():
                self._largest[resource] = max(self._largest.get(resource, 0), amount)
        topologies = {run: simulation.topology_keys(run.pods[0]) - {keys.HOSTNAME} for run in runs}
        # Another pod's anti-affinity can make a run depend on the zone too.
        self._relative = {run for run in runs if run.is_relative or topologies[run]}
        labels = sorted(set().union(*topologies.values()))
        has_disks = any(run.pods[0].pvcs or run.pods[0].shape.inline_disks for run in runs)
        has_claims = any(run.pods[0].shape.resource_claims for run in runs)
        # All that the pods can see of a group's nodes, besides whether they may run there and how much is free.
        self._traits: dict[str, Hashable] = {}
        for group, template in by_group.items():
            domains = tuple((template.node.labels.get(key), key in template.own_labels) for key in labels)
            storage = likeness.of_storage(template.node, template.own_labels, template.storage) if has_disks else None
            self._traits[group] = daemons[group], domains, storage, group if has_claims else None
        self._queues: dict[str, _Queue] = {}
        self._queues_by_runs: dict[tuple[Run, ...], _Queue] = {}
        self.consider(runs)

    def consider(self, runs: Sequence[Run]) -> None:
        """Offer the groups these runs from now on, and no others."""
        for group in self._templates:
            self._queues[group] = self._queue_of([run for run in runs if group in run.groups])

    def forget_trials(self) -> None:
        """After a rollback past them, the same checkpoint can stand for other nodes."""
        self._trials.clear()
        for queue in self._queues_by_runs.values():
            queue.as_of = -1

    @contextmanager
    def empty_node(self, group: str) -> Iterator[str]:
        checkpoint, name = self._simulation.checkpoint(), f"{group} (template)"
        templates.add_copy(self._templates[group], name, self._simulation)
        yield name
        self._simulation.rollback(checkpoint)

    def runs_for(self, group: str) -> list[Run]:
        return self._updated(self._queues[group]).runs

    def option(self, group: str, runs: Sequence[Run]) -> Option | None:
        """What scaling up this group alone for these runs would do. It changes nothing."""
        if not (room := self._limits.room(group)):
            return None
        queue = self._updated(self._queues[group])
        if runs is not queue.runs:
            queue = self._updated(self._queue_of(runs))
        if not queue.pods:
            return None
        # A machine that the pods can't tell from another, or the same one in the next round, is packed the same way.
        key = queue, queue.pods, queue.is_relative and queue.as_of, min(room, queue.pods), self._traits[group]
        trial = next((each for each in self._trials[key] if each.holds_for(self.free[group])), None)
        if trial is None:
            self._trials[key].append(trial := self._try(queue.runs, group))
        nodes, pods = trial.nodes, trial.pods
        if self._limits.is_atomic(group):
            nodes = self._limits.room(group)
        option = Option(group, nodes, pods, self._templates[group].node.capacity)
        if cards := published_count(accelerator_slices(self._templates[group].slices)):
            asked = (self._simulation.device_counts.requests(pod.shape) for pod in pods)
            taken = sum(n for each in asked for name, n in each.items() if name.startswith(DEVICE_CLASS_PREFIX))
            option = replace(option, devices=cards, devices_asked=taken)
        return option if pods else None

    def pack(self, runs: Sequence[Run], groups: Sequence[str]) -> Packing:
        """Add nodes as the pods need them, each to the smallest of the groups that can take its first pod."""
        simulation, packing, new = self._simulation, Packing(), 0
        room = {group: self._limits.room(group) for group in groups}
        taken = packing.taken
        for run in runs:
            while (at := taken.get(run, 0)) < len(run.pods):
                pod, taker = run.pods[at], run
                name = simulation.find(pod, new)
                if name is None:
                    name = self._add_for(pod, [g for g in groups if room[g] and g in run.groups], room, packing)
                    if name is None:
                        break
                    new |= simulation.node_set((name,))
                if run.yields_to:
                    taker = run.taker(name, simulation, taken)
                    pod = taker.pods[at := taken.get(taker, 0)]
                simulation.place(pod, name)
                packing.placements.append((pod, name))
                taken[taker] = at + 1
        return packing

    def add(self, group: str) -> str:
        self._limits.add(group, 1)
        name = f"{group} (new node {self._limits.added[group]})"
        templates.add_copy(self._templates[group], name, self._simulation)
        return name

    def _queue_of(self, runs: Sequence[Run]) -> _Queue:
        return self._queues_by_runs.setdefault(tuple(runs), _Queue(list(runs)))

    def _updated(self, queue: _Queue) -> _Queue:
        if queue.as_of != (now := self._simulation.checkpoint()):
            queue.as_of, queue.runs = now, [run for run in queue.runs if run.pods]
            queue.pods = sum(len(run.pods) for run in queue.runs)
            queue.is_relative = not self._relative.isdisjoint(queue.runs)
        return queue

    def _try(self, runs: list[Run], group: str) -> _Trial:
        simulation, free = self._simulation, self.free[group]
        checkpoint = simulation.checkpoint()
        packing = self.pack(runs, [group])
        plenty = {
            resource: largest
            + max((free.get(resource, 0) - simulation.free(name, resource) for name in packing.nodes), default=0)
            for resource, largest in self._largest.items()
        }
        simulation.rollback(checkpoint)
        self._limits.add(group, -len(packing.nodes))
        return _Trial(len(packing.nodes), [pod for pod, _ in packing.placements], free, plenty)

    def _add_for(self, pod: Pod, groups: list[str], room: dict[str, int], packing: Packing) -> str | None:
        for group in sorted(groups, key=self._limits.size):
            # Groups that are packed together draw on the same cluster totals.
            if len(room) > 1 and not self._limits.room(group):
                continue
            newest = packing.newest.get(group)
            if newest and self._simulation.bars_copies(pod, newest, self._templates[group].own_labels):
                continue
            checkpoint = self._simulation.checkpoint()
            name = self.add(group)
            if self._simulation.fits(pod, name):
                room[group] -= 1
                packing.nodes[name], packing.newest[group] = group, name
                return name
            self._simulation.rollback(checkpoint)
            self._limits.add(group, -1)
        return None

    def _might_take(self, name: str, run: Run) -> bool:
        pod, simulation = run.pods[0], self._simulation
        if run.is_relative:
            return simulation.has_room(pod, name) and simulation.is_eligible(pod, name)
        return simulation.fits(pod, name)
