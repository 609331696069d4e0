"""Headroom's phase of a plan. Buffer pods get what the real pods have left, and exist only in the simulation.

They take the first node with room in the order of `destination_order`: nodes that stay anyway, then those that the last
plan kept. So they hold few nodes, and the same ones from plan to plan.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from ebbtide.cluster import kinds
from ebbtide.cluster.objects import Pod, Shape
from ebbtide.planner.headroom.buying import Purchase, buy
from ebbtide.planner.headroom.demand import MOST_PODS, NOT_LISTED, Demand, find_demands
from ebbtide.planner.memory import BufferMemory
from ebbtide.planner.node_status import NodeStatus
from ebbtide.planner.ranking import rank_of
from ebbtide.planner.reasons import Code, Reason
from ebbtide.planner.replacement.orchestrator import Replacing
from ebbtide.planner.replacement.state import PlanState
from ebbtide.planner.results import BufferReport, PhaseResult, ScaleUpPlan
from ebbtide.planner.scale_down.candidates import Eligibility
from ebbtide.planner.scale_up import templates
from ebbtide.planner.scale_up.orchestrator import ScaleUps
from ebbtide.planner.scale_up.upcoming import Upcoming
from ebbtide.planner.simulation.buffer_pods import BufferPod, room_of
from ebbtide.planner.simulation.nodes import NodeSet

_MOST_REASONS = 10
_FLAGS = "--capacity-buffer-controller-enabled and --capacity-buffer-pod-injection-enabled"
_NOT_INJECTED = Reason(Code.BUFFER_NOT_READY, "--capacity-buffer-pod-injection-enabled is off, so it holds no room")
_AT_THE_LIMIT = Reason(Code.CLUSTER_MAXIMUM, "it holds no room while a limit of the cluster keeps a pod pending")


@dataclass
class Headroom(PhaseResult):
    # This plan's scale-ups for pending pods, and those for buffers.
    scale_ups: list[ScaleUpPlan]
    buffers: list[BufferReport] = field(default_factory=list)
    memory: dict[str, BufferMemory] = field(default_factory=dict)


class Buffers:
    """Its methods are called in their order here, around the phases that compete for room."""

    def __init__(self, state: PlanState, eligibility: Eligibility, upcoming: Upcoming, up: ScaleUps) -> None:
        self._state, self._eligibility, self._upcoming, self._up = state, eligibility, upcoming, up
        self._context = context = state.context
        self._simulation = state.simulation
        self._unmodelled: dict[str, list[Reason]] = defaultdict(list)
        self._purchase, self.result = Purchase(), Headroom(up.scale_ups)
        self._demands = find_demands(context) if context.settings.has_buffers else []
        self._held_back = self._why_no_pods() if self._demands else None
        self._pods = [] if self._held_back else self._make_pods()
        if context.settings.has_buffers and kinds.CAPACITY_BUFFER not in context.snapshot.known:
            why = "their CRD is not installed, RBAC forbids it, or the dump has none"
            self.result.warnings.append(f"{NOT_LISTED}: {why}")
        elif context.snapshot.buffers and not context.settings.has_buffers:
            self.result.warnings.append(f"the CapacityBuffers hold no room without {_FLAGS}")

    def occupy(self) -> None:
        """Takes their present room, so that a replacement buys a successor if it can, and leaves that room alone."""
        if self._pods and (self._eligibility.to_replace or self._context.in_flight.replacements):
            checkpoint = self._simulation.checkpoint()
            successors = self._simulation.node_set(self._state.due.successors.keys() & self._context.nodes.keys())
            homes = self._place(self._in_service() & ~successors)
            self._simulation.rollback(checkpoint)
            self._settle(homes)

    def fill(self, replacing: Replacing) -> None:
        """Places them afresh in what the replacements have left, and buys nodes for the rest."""
        if not self._pods:
            return
        simulation, context = self._simulation, self._context
        simulation.lift_buffer_pods()
        checkpoint = simulation.checkpoint()
        going = (verdict.node.name for each in replacing.replacements for verdict in each.old_nodes)
        arriving = (name for name in self._upcoming.arrivals if name not in context.nodes)
        among = (self._in_service() & ~simulation.node_set(going)) | simulation.node_set(arriving)
        new = self._play_real_pods(replacing)
        among |= simulation.node_set(new)
        homes = self._place(among)
        may_buy = {demand.key for demand in self._demands if not demand.trouble}
        if left := [pod for pod in self._pods if id(pod) not in homes and pod.buffer in may_buy]:
            self._purchase = buy(left, among, self._state, self._upcoming, self._up, replacing)
            self.result.scale_ups = self._purchase.merged_with(self._up.scale_ups, self._upcoming)
            self.result.recheck_at += self._state.supply.limits.recheck_at
        simulation.rollback(checkpoint)
        for pod in (pod for pod in self._pods if homes.get(id(pod)) in new):
            self._purchase.groups[pod.buffer].append(new[homes.pop(id(pod))])
        self._settle(homes)

    @contextmanager
    def as_pods_to_move(self) -> Iterator[None]:
        """Meanwhile they are among their nodes' pods, so that a cheaper fleet has to have room for them too."""
        if not self._pods or not self._context.settings.replace_expensive_nodes:
            yield
            return
        on = self._by_node()
        candidates = [each for each in self._eligibility.candidates if each.name in on]
        own = [each.pods.reschedulable for each in candidates]
        for candidate in candidates:
            pods = on[candidate.name]
            if pinned := [pod for pod in pods if not _only_needs_room(pod.wanted.shape)]:
                candidate.verdict.reasons += _reasons(pinned)
                continue
            for pod in pods:
                pod.node_name = candidate.name
            movable = [*candidate.reschedulable, *pods]
            candidate.pods.reschedulable = sorted(movable, key=self._context.sizes.of, reverse=True)
        yield
        for candidate, real in zip(candidates, own, strict=True):
            candidate.pods.reschedulable, verdict = real, candidate.verdict
            verdict.moves = [move for move in verdict.moves if not isinstance(move[0], BufferPod)]

    def hold(self) -> None:
        """Keeps the nodes that scale-down would otherwise try, and reports on each buffer."""
        if not self._demands:
            return
        on, held = self._by_node(), defaultdict(list)
        for candidate in self._eligibility.candidates:
            verdict, pods = candidate.verdict, on.get(candidate.name, [])
            if all(reason.code is Code.HEADROOM for reason in verdict.reasons) and pods:
                verdict.reasons = _reasons(pods)
                for key in {pod.buffer for pod in pods}:
                    held[key].append(candidate.name)
        places: dict[str, Counter[str]] = defaultdict(Counter)
        for name, pods in on.items():
            for pod in pods:
                places[pod.buffer][name] += 1
        for demand in self._demands:
            self.result.buffers.append(self._report(demand, places[demand.key], sorted(held[demand.key])))
            self.result.memory[demand.key] = self._remember(demand)
            if demand.trouble not in ("", NOT_LISTED):
                self.result.warnings.append(f"CapacityBuffer {demand.key} is not ready: {demand.trouble}")

    def _why_no_pods(self) -> Reason | None:
        if not self._context.settings.capacity_buffer_pod_injection_enabled:
            return _NOT_INJECTED
        reasons = (each for by_group in self._up.unhelped.values() for each in by_group.items())
        is_full = any(why.code is Code.CLUSTER_MAXIMUM and group in self._upcoming.templates for group, why in reasons)
        return _AT_THE_LIMIT if is_full else None

    def _make_pods(self) -> list[BufferPod]:
        """Those with the least choice come first, and then the largest."""
        simulation, runs = self._simulation, []
        for demand in self._demands:
            if not (shape := demand.shape) or not demand.count:
                continue
            # No real pod has a space in its name.
            name, room = demand.key.partition("/")[2], room_of(shape)
            wanted = [Pod(name=f"{name} (buffer pod {n + 1})", shape=shape) for n in range(demand.count)]
            run = [BufferPod(name=pod.name, shape=room, buffer=demand.key, wanted=pod) for pod in wanted]
            if unknown := simulation.unmodelled(wanted[0]):
                what = f"its pod can't be simulated, because it uses {' and '.join(unknown)}"
                self._unmodelled[demand.key].append(Reason(Code.UNMODELLED, what))
                continue
            choice = simulation.eligible_nodes(wanted[0]).bit_count()
            runs.append(((bool(shape.affinity), choice, -self._context.sizes[shape]), run))
        return [pod for _, run in sorted(runs, key=lambda each: each[0]) for pod in run]

    def _in_service(self) -> NodeSet:
        """A node that an operator has asked to remove is not theirs to hold."""
        names = self._state.reserved.statuses.named(NodeStatus.READY, NodeStatus.ROLLING_BACK)
        requested = self._context.in_flight.forced.keys() - self._state.due.by_name.keys()
        return self._simulation.node_set(name for name in names if name not in requested)

    def _play_real_pods(self, replacing: Replacing) -> dict[str, str]:
        """Adds what the earlier phases have planned and taken back. Returns the group of each new node."""
        simulation, up = self._simulation, self._up
        for pod, name in (move for each in replacing.ready for move in each.verdict.moves if move[1]):
            simulation.place(pod, name)
        known = (each for each in up.scale_ups if each.group in self._upcoming.templates)
        new = {f"{each.group} (new node {n + 1})": each.group for each in known for n in range(each.delta)}
        for name, group in new.items():
            templates.add_copy(self._upcoming.templates[group], name, simulation)
        for pod in self._state.reserved.unplaced:
            name = up.expected.get(pod.key, "")
            if name in new or name in self._context.nodes or name in self._upcoming.arrivals:
                simulation.place(pod, name)
        return new

    def _place(self, among: NodeSet) -> dict[int, str]:
        """By the id of each buffer pod that has room: its node."""
        placed, _ = self._simulation.move([pod.wanted for pod in self._pods], among)
        names = {id(wanted): name for wanted, name in placed}
        return {id(pod): names[id(pod.wanted)] for pod in self._pods if id(pod.wanted) in names}

    def _settle(self, homes: dict[int, str]) -> None:
        self._simulation.buffer_pods = [pod for pod in self._pods if id(pod) in homes]
        for pod in self._simulation.buffer_pods:
            self._simulation.place(pod, homes[id(pod)])

    def _by_node(self) -> dict[str, list[BufferPod]]:
        on = defaultdict(list)
        for pod in self._simulation.buffer_pods:
            if name := self._simulation.where(pod):
                on[name].append(pod)
        return on

    def _report(self, demand: Demand, places: Counter[str], held: list[str]) -> BufferReport:
        context, key = self._context, demand.key
        reasons = [self._held_back] if self._held_back else [*self._unmodelled[key], *self._purchase.reasons[key]]
        if demand.trouble:
            keeps = "; it keeps the room that it had, and buys none" * bool(places)
            reasons.insert(0, Reason(Code.BUFFER_NOT_READY, demand.trouble + keeps))
        if demand.quota:
            reasons.append(Reason(Code.BUFFER_OVER_QUOTA, f"ResourceQuota {demand.quota} allows no more of its pods"))
        elif demand.is_capped:
            reasons.append(Reason(Code.BUFFER_TOO_LARGE, f"it asks for more than the {MOST_PODS:,} pods that it gets"))
        nodes = {name: places[name] for name in sorted(places) if name in context.nodes}
        prices = [price for name in held if (price := context.node_prices[name].hourly) is not None]
        ranked = sorted(dict.fromkeys(reasons), key=lambda reason: rank_of(reason.code))
        return BufferReport(
            name=key,
            pods=demand.count,
            nodes=nodes,
            upcoming=places.total() - sum(nodes.values()) + len(self._purchase.groups[key]),
            held=held,
            hourly_cost=round(sum(prices), 6) if prices or not held else None,
            unpriced_nodes=len(held) - len(prices),
            trouble=demand.trouble,
            reasons=[(reason.code.value, reason.message) for reason in ranked[:_MOST_REASONS]],
        )

    def _remember(self, demand: Demand) -> BufferMemory:
        context, key, now = self._context, demand.key, self._context.now
        known = context.previous.buffers.get(key, BufferMemory())
        oldest = now - context.settings.max_node_provision_time - context.settings.max_node_startup_time
        bought_at = {group: at for group, at in known.bought_at.items() if at > oldest}
        unfit = known.unfit_until | self._purchase.unfit_until.get(key, {})
        return BufferMemory(
            shape=demand.shape,
            count=demand.count,
            unresolved_since=(known.unresolved_since or now) if demand.trouble else None,
            bought_at=bought_at | dict.fromkeys(filter(None, self._purchase.groups[key]), now),
            unfit_until={group: until for group, until in unfit.items() if until > now},
        )


def _only_needs_room(shape: Shape) -> bool:
    """Otherwise its `BufferPod` does not say where else it would fit."""
    return not (shape.affinity or shape.anti_affinity or shape.spread or shape.resource_claims)


def _reasons(pods: list[BufferPod]) -> list[Reason]:
    return [
        Reason(
            Code.HEADROOM, f"it holds room for {n} pod{'s' * (n > 1)} of CapacityBuffer {key}", f"CapacityBuffer {key}"
        )
        for key, n in Counter(pod.buffer for pod in pods).items()
    ]
