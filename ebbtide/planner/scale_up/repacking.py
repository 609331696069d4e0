"""The price expander's second half: puts the pods that got new nodes on the cheapest mix of nodes instead.

The expanders' choice has settled which pods get a node, at which priority, and in which zone if that matters to them.
The mix keeps all that, and is dropped unless the simulation places every pod and it costs less.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Pod
from ebbtide.planner.accelerators import accelerators_in
from ebbtide.planner.cost.fleet import Fleet, Host, PodSize, amounts_asked, amounts_free, resources_of
from ebbtide.planner.cost.mix import cheapest_mix
from ebbtide.planner.memory import Template
from ebbtide.planner.scale_up.binpacking import Packer, Packing
from ebbtide.planner.scale_up.limits import Limits
from ebbtide.planner.scale_up.runs import Run
from ebbtide.planner.simulation.cluster import Simulation


@dataclass(eq=False)
class _Slot:
    """A node of the mix. It is added when its first pod comes, as the nodes that it stands in for were."""

    # Those that could supply it.
    groups: list[str]
    name: str = ""


@dataclass
class Repacker:
    templates: dict[str, Template]
    # Of the groups that may be in the mix, in the order in which to take equal ones.
    prices: dict[str, float]
    priorities: dict[str, float]
    accelerated: set[str]
    similar_to: Callable[[str], list[str]]
    # By the identity of each pod.
    run_of: dict[int, Run]
    packer: Packer
    limits: Limits
    simulation: Simulation
    _topologies: dict[Run, list[str]] = field(default_factory=dict)

    def repack(self, chosen: Packing, checkpoint: int, is_late: Callable[[], bool]) -> Packing:
        """`chosen` is all that the simulation has gained since the checkpoint. The result takes its place there."""
        runs = {self.run_of[id(pod)]: pod for pod, _ in chosen.placements}
        self._topologies = {run: sorted(self.simulation.topology_keys(pod)) for run, pod in runs.items()}
        fixed = {name for name, group in chosen.nodes.items() if group not in self.prices}
        fixed |= {name for pod, name in chosen.placements if _needs_neighbours(pod)}
        loose = {name: group for name, group in chosen.nodes.items() if name not in fixed}
        if not loose:
            return chosen
        self._undo(chosen, checkpoint)
        if slots := self._slots(chosen, loose, is_late):
            mixed = self._place(chosen, slots)
            if len(mixed.placements) == len(chosen.placements) and self._price(mixed) < self._price(chosen):
                return mixed
            self._undo(mixed, checkpoint)
        return self._place(chosen, {})

    def _price(self, packing: Packing) -> float:
        return round(sum(self.prices.get(group, 0.0) for group in packing.nodes.values()), 9)

    def _undo(self, packing: Packing, checkpoint: int) -> None:
        self.simulation.rollback(checkpoint)
        for group in packing.nodes.values():
            self.limits.add(group, -1)

    def _slots(self, chosen: Packing, loose: dict[str, str], is_late: Callable[[], bool]) -> dict[int, _Slot]:
        """By the identity of each pod on a loose node."""
        resources = resources_of(self.simulation.device_counts.requests(pod.shape) for pod, _ in chosen.placements)
        taken = Counter(group for name, group in chosen.nodes.items() if name not in loose)
        offers = {
            Host(group, price, number, amounts_free(self.packer.free[group], resources)): room
            for number, (group, price) in enumerate(self.prices.items())
            if (room := self.limits.room(group) - taken[group]) > 0
        }
        bits = {offer.group: 1 << offer.number for offer in offers}
        alike: dict[PodSize, list[Pod]] = defaultdict(list)
        for size, pods in self._sizes(chosen, loose, resources, bits):
            alike[size] += pods
        if not all(size.hosts for size in alike):
            return {}
        sizes, queues = list(alike), [iter(pods) for pods in alike.values()]
        counts = Counter(dict(enumerate(map(len, alike.values()))))
        slots, similar = dict[int, _Slot](), dict[str, list[str]]()
        for offer, load in cheapest_mix(Fleet(sizes, [], offers, {}), counts, is_late):
            if offer.group not in similar:
                similar[offer.group] = self.similar_to(offer.group)
            others = (g for g in similar[offer.group] if all(sizes[index].hosts & bits.get(g, 0) for index in load))
            slot = _Slot([offer.group, *others])
            slots |= {id(next(queues[index])): slot for index, count in load.items() for _ in range(count)}
        return slots

    def _sizes(
        self, chosen: Packing, loose: dict[str, str], resources: Sequence[str], bits: dict[str, int]
    ) -> Iterator[tuple[PodSize, list[Pod]]]:
        """`bits` has each offered group's bit in `PodSize.hosts`."""
        alike: dict[tuple[Run, Hashable], list[tuple[Pod, str]]] = defaultdict(list)
        for pod, name in chosen.placements:
            if name in loose:
                run = self.run_of[id(pod)]
                alike[run, self._standing(run, loose[name])].append((pod, name))
        accelerated = sum(bits.get(group, 0) for group in self.accelerated)
        for number, ((run, standing), placed) in enumerate(alike.items(), 1):
            shape = placed[0][0].shape
            hosts = sum(bits[group] for group in run.groups & bits.keys() if self._standing(run, group) == standing)
            needs_them = accelerators_in(shape.requests) or not hosts & ~accelerated
            asked = amounts_asked(self.simulation.device_counts.requests(shape), resources)
            size = PodSize(asked, hosts, gaps_only=0 if needs_them else hosts & accelerated)
            if shape.host_ports or keys.HOSTNAME in self._topologies[run]:
                size = replace(size, workload=number, most_per_node=max(Counter(name for _, name in placed).values()))
            yield size, [pod for pod, _ in placed]

    def _standing(self, run: Run, group: str) -> Hashable:
        """What a pod keeps when it changes its group."""
        labels = self.templates[group].node.labels
        return self.priorities[group], *(labels.get(key) for key in self._topologies[run] if key != keys.HOSTNAME)

    def _place(self, chosen: Packing, slots: dict[int, _Slot]) -> Packing:
        """In the same order, so that each spread is as even at each step. Pods without a slot stay where they were."""
        simulation, packing = self.simulation, Packing()
        replaced = {name for pod, name in chosen.placements if id(pod) in slots}
        renamed = {name: self._add(group, packing) for name, group in chosen.nodes.items() if name not in replaced}
        misfits = []
        for pod, old in chosen.placements:
            name = self._node_of(slots[id(pod)], packing) if id(pod) in slots else renamed.get(old, old)
            if not slots or (name and simulation.fits(pod, name)):
                simulation.place(pod, name)
                packing.placements.append((pod, name))
            else:
                misfits.append((pod, old))
        # The mix knows nothing of rules between different workloads, or of attach limits.
        for pod, old in misfits:
            if not (found := simulation.find(pod)) and old in replaced:
                self._node_of(_Slot([chosen.nodes[old]]), packing)
                found = simulation.find(pod)
            if not found:
                break
            simulation.place(pod, found)
            packing.placements.append((pod, found))
        return packing

    def _node_of(self, slot: _Slot, packing: Packing) -> str:
        """Empty if a limit leaves no room for it."""
        if not slot.name and (groups := list(filter(self.limits.room, slot.groups))):
            slot.name = self._add(min(groups, key=self.limits.size), packing)
        return slot.name

    def _add(self, group: str, packing: Packing) -> str:
        packing.nodes[name := self.packer.add(group)] = group
        return name


def _needs_neighbours(pod: Pod) -> bool:
    return any(term.topology_key == keys.HOSTNAME for term in pod.shape.affinity)
