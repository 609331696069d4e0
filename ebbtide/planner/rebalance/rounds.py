"""A round of LowNodeUtilization. A pod is evicted only if that relieves its node and it has a better one to go to."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property, partial

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Pod
from ebbtide.cluster.selectors import matches
from ebbtide.planner.budgets import Budgets
from ebbtide.planner.context import PlanContext
from ebbtide.planner.evicted_pods import RESERVATION_SECONDS
from ebbtide.planner.eviction_rules import blockers, eviction_rank
from ebbtide.planner.memory import RebalanceWatch
from ebbtide.planner.node_status import Health, NodeStatus
from ebbtide.planner.reasons import Code
from ebbtide.planner.rebalance.evictor import PREFER_NO_EVICTION, EvictionFilter
from ebbtide.planner.rebalance.loads import Band, Destinations, Load, asked
from ebbtide.planner.rebalance.policy import Policy, Profile
from ebbtide.planner.reservations import Reservations
from ebbtide.planner.results import PhaseResult, RebalanceEviction
from ebbtide.planner.scale_down.minimums import Minimums
from ebbtide.planner.scale_down.orchestrator import ScaleDown
from ebbtide.planner.scale_down.utilization import sort_pods, utilization
from ebbtide.planner.scale_up.templates import comes_with_node
from ebbtide.planner.simulation.cluster import Simulation

# A node that stays for no other reason than these is one that scale-down will come back for.
_POSTPONED = frozenset({Code.BACKOFF, Code.OUT_OF_TIME, Code.RECENTLY_EVICTED})
_TEMPORARY = _POSTPONED | {Code.UTILIZED, Code.RECEIVES_PODS, Code.PENDING_POD}


@dataclass
class Rebalancing(PhaseResult):
    """The evictions of this plan's round, if it has one, and what `Memory` keeps of the rounds so far."""

    last_round_at: float = 0.0
    watches: dict[str, RebalanceWatch] = field(default_factory=dict)
    evictions: list[RebalanceEviction] = field(default_factory=list)


def plan_rebalancing(
    context: PlanContext,
    policy: Policy,
    health: Health,
    reserved: Reservations,
    expected: dict[str, str],
    scale_down: ScaleDown,
    simulation: Simulation,
    pdbs: Budgets,
) -> Rebalancing:
    """It runs after scale-down, whose nodes, room and disruptions come first."""
    previous, now, interval = context.previous, context.now, context.settings.descheduling_interval
    result = Rebalancing(min(previous.rebalanced_at, now), previous.rebalance_watches)
    filters = [EvictionFilter(profile, context, pdbs) for profile in policy.profiles]
    for profile in (each.profile for each in filters if each.threshold is None):
        name = profile.evictor.priority_threshold
        result.warnings.append(f"profile {profile.name} evicts nothing: PriorityClass {name} does not exist")
    if context.in_flight.paused or not health.cluster.healthy:
        return result
    if context.preview or not previous.rebalanced_at or now >= result.last_round_at + interval:
        scale_down.redo_moves(simulation)
        balancer = _Round(context, policy, reserved, expected, scale_down, simulation, pdbs)
        result.last_round_at, result.watches, result.evictions = now, balancer.play(filters), balancer.evictions
    result.recheck_at.append(result.last_round_at + interval)
    return result


class _Round:
    def __init__(
        self,
        context: PlanContext,
        policy: Policy,
        reserved: Reservations,
        expected: dict[str, str],
        scale_down: ScaleDown,
        simulation: Simulation,
        pdbs: Budgets,
    ) -> None:
        self._context, self._policy, self._simulation, self._pdbs = context, policy, simulation, pdbs
        self._statuses, self._verdicts = reserved.statuses, scale_down.verdicts
        self._staying = [name for name in self._statuses.named(NodeStatus.READY) if not self._verdicts[name].unneeded]
        # The snapshot may not show these evictions yet.
        evicted = {entry.uid for entry in context.in_flight.evicted if context.now < entry.at + RESERVATION_SECONDS}
        self._loads = [
            Load(node, [pod for pod in context.pods_on[node.name] if pod.deleted is None and pod.uid not in evicted])
            for node in (context.nodes[name] for name in self._staying)
            if matches(policy.nodes, node.labels) and not node.unreadable
        ]
        going = [pod for verdict in self._verdicts.values() if verdict.unneeded for pod, _ in verdict.moves]
        pending = [pod for pod in context.unbound if expected.get(pod.key) in context.nodes]
        self._arriving = [*reserved.evicting, *pending, *going]
        self._with_headroom = {simulation.where(pod) for pod in simulation.buffer_pods}
        self.evictions: list[RebalanceEviction] = []
        self._counts: Counter[Hashable] = Counter()
        for entry in context.in_flight.evicted:
            for pod in context.pods_on.get(entry.node_name, ()) if entry.by_rebalance else ():
                if pod.uid == entry.uid and (pod.deleted is not None or pod.uid in evicted):
                    self._counts.update(_tallies(pod))
        for verdict in scale_down.waiting:
            for pod, _ in verdict.moves:
                pdbs.charge(pod)
        self._left_alone = {_controller_key(pod) for pod in (*reserved.evicting, *context.unbound)}

    def play(self, filters: list[EvictionFilter]) -> dict[str, RebalanceWatch]:
        """Fills `evictions`, and returns the workloads to watch from now on."""
        watches = self._context.previous.rebalance_watches
        if not self._loads:
            return watches
        bands = [Band(each.profile, self._loads) for each in filters]
        over_used = {load.node.name for load in self._loads if any(band.over(load) for band in bands)}
        # A workload is left alone while a replacement pod sits on the node that it was to relieve, or on one as bad.
        for name in over_used.union(*(watch.nodes for watch in watches.values())) if watches else ():
            for pod in self._context.pods_on.get(name, ()):
                watch = watches.get(_controller_key(pod))
                if watch and pod.created > watch.newest and (name in over_used or name in watch.nodes):
                    self._left_alone.add(_controller_key(pod))
        for each, band in zip(filters, bands, strict=True):
            if each.threshold is not None:
                self._balance(each.profile, each, band)
        return {key: watch for key, watch in watches.items() if key in self._left_alone} | self._new_watches()

    def _new_watches(self) -> dict[str, RebalanceWatch]:
        origins: dict[str, set[str]] = {}
        for eviction in self.evictions:
            origins.setdefault(_controller_key(eviction.pod), set()).add(eviction.pod.node_name)
        newest = dict.fromkeys(origins, 0.0)
        for pod in self._context.snapshot.pods if origins else ():
            if (key := _controller_key(pod)) in newest:
                newest[key] = max(newest[key], pod.created)
        return {key: RebalanceWatch(newest[key], sorted(nodes)) for key, nodes in origins.items()}

    def _balance(self, profile: Profile, evictable: EvictionFilter, band: Band) -> None:
        under = [load for load in self._loads if band.is_under(load) and self._welcomes_pods(load)]
        sources = sorted(filter(band.over, self._loads), key=band.weight, reverse=True)
        if not sources or len(under) <= max(profile.number_of_nodes, 0):
            return
        destinations = Destinations(under, band)
        self._expect_arrivals(destinations, band)
        unplaced: set[Hashable] = set()
        for source in sources:
            evicted = 0
            order = sorted(source.pods, key=lambda p: (eviction_rank(p), PREFER_NO_EVICTION in p.annotations, p.name))
            for pod in order:
                over = band.over(source)
                if not over or evicted == profile.per_node:
                    break
                relieved = next((resource for resource in over if asked(pod, resource)), None)
                # Whether a pod with rules about its neighbours fits elsewhere depends on where it leaves from.
                is_relative = pod.shape.spread or pod.shape.affinity or pod.shape.anti_affinity
                kind = pod.shape, pod.pvcs, source.node.name if is_relative else ""
                if relieved is None or kind in unplaced or not self._may_evict(pod) or not evictable.allows(pod):
                    continue
                checkpoint = self._simulation.checkpoint()
                self._simulation.unplace(pod)
                destination = destinations.first(partial(self._suits, pod, profile, band))
                if destination is None:
                    unplaced.add(kind)
                else:
                    self._simulation.place(pod, destination.node.name)
                if destination is None or self._would_invite_scale_down(source, pod):
                    self._simulation.rollback(checkpoint)
                    continue
                usage = f"{source.percent(relieved):.4g}% of its {relieved} requested"
                why = f"{source.node.name} had {usage}, above the target of {band.high[relieved]:.4g}% ({profile.name})"
                self._evict(pod, source, destination.node.name, why)
                destinations.add(destination, pod)
                evicted += 1

    def _welcomes_pods(self, load: Load) -> bool:
        node, verdict = load.node, self._verdicts[load.node.name]
        codes = {reason.code for reason in verdict.reasons}
        if verdict.next_in_line or Code.SUCCESSOR in codes or Code.HEADROOM in codes:
            return False
        # A buffer may have bought it, whatever else keeps it now.
        if node.name in self._with_headroom and all(comes_with_node(pod.shape) for pod in load.pods):
            return False
        is_wanted_gone = (codes and codes <= _POSTPONED) or any(taint.key == keys.SOFT_TAINT for taint in node.taints)
        return not node.unschedulable and not is_wanted_gone

    def _expect_arrivals(self, destinations: Destinations, band: Band) -> None:
        """The simulation packs the pods that are on their way. The scheduler spreads them over the under-used nodes."""
        elsewhere, full = [], set()

        def suits(pod: Pod, load: Load) -> bool:
            return band.has_room(load, pod) and self._simulation.is_eligible(pod, load.node.name)

        for pod in self._arriving:
            if pod.shape not in full and (load := destinations.first(partial(suits, pod))):
                destinations.add(load, pod)
            else:
                full.add(pod.shape)
                elsewhere.append(pod)
        self._arriving = elsewhere

    def _may_evict(self, pod: Pod) -> bool:
        policy, done = self._policy, self._counts
        limits = zip(_tallies(pod), (policy.total, policy.per_node, policy.per_namespace), strict=True)
        if any(limit is not None and done[tally] >= limit for tally, limit in limits):
            return False
        is_off_limits = _controller_key(pod) in self._left_alone or self._simulation.unmodelled(pod)
        # A named claim keeps its devices while the pod terminates, so the replacement pod would come straight back.
        return not (is_off_limits or pod.shape.has_named_claim) and self._pdbs.can_evict_now(pod)

    def _suits(self, pod: Pod, profile: Profile, band: Band, load: Load) -> bool:
        is_allowed = band.has_room(load, pod) and matches(profile.evictor.destinations, load.node.labels)
        return is_allowed and self._simulation.fits(pod, load.node.name)

    def _would_invite_scale_down(self, source: Load, pod: Pod) -> bool:
        """Whether losing the pod would get the node drained, which evicts all its other pods as well."""
        context, node = self._context, source.node
        reasons = self._verdicts[node.name].reasons
        if any(reason.code not in _TEMPORARY for reason in reasons) or any(self._minimums.objections(node)):
            return False
        rest = [other for other in source.pods if other is not pod]
        own = sort_pods([node], rest, context, self._pdbs)[node.name]
        share, _, threshold = utilization(own, rest, context)
        if share > threshold or any(
            blockers(other, context.snapshot, self._pdbs, context.settings, context.now) for other in own.maybe_blocking
        ):
            return False
        checkpoint = self._simulation.checkpoint()
        self._simulation.taint(node.name)
        _, stranded = self._simulation.move(own.reschedulable, self._staying_set, give_up=True)
        self._simulation.rollback(checkpoint)
        return not stranded

    @cached_property
    def _staying_set(self) -> int:
        return self._simulation.node_set(self._staying)

    @cached_property
    def _minimums(self) -> Minimums:
        minimums = Minimums(self._context, self._statuses)
        for verdict in self._verdicts.values():
            if verdict.unneeded:
                minimums.remove(verdict.node)
        return minimums

    def _evict(self, pod: Pod, source: Load, to: str, why: str) -> None:
        self.evictions.append(RebalanceEviction(pod, to, why, self._policy.grace_seconds))
        self._pdbs.charge(pod)
        self._counts.update(_tallies(pod))
        source.pods = [other for other in source.pods if other is not pod]
        source.add(pod.shape, -1)


def _controller_key(pod: Pod) -> str:
    """The key of a stored watch. Each ReplicaSet of a Deployment has its own, since a rollout places pods afresh."""
    owner = pod.shape.owner
    return f"{owner.kind} {pod.shape.namespace}/{owner.name}" if owner else f"Pod {pod.key}"


def _tallies(pod: Pod) -> tuple[Hashable, Hashable, Hashable]:
    return "total", ("node", pod.node_name), ("namespace", pod.shape.namespace)
