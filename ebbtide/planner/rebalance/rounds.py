"""A round of LowNodeUtilization. A pod is evicted only if that relieves its node and it has a better one to go to."""

import copy
import dataclasses
from collections import Counter
from collections.abc import Hashable
from functools import cached_property, partial

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Pod
from ebbtide.cluster.selectors import matches
from ebbtide.planner.draft import Draft
from ebbtide.planner.drainability import blockers, workload
from ebbtide.planner.leaving import eviction_rank
from ebbtide.planner.model import Shed, ShedWatch
from ebbtide.planner.reasons import Code
from ebbtide.planner.rebalance.evictor import PREFER_NO_EVICTION, Screen
from ebbtide.planner.rebalance.loads import Band, Destinations, Load, asked, being_evicted
from ebbtide.planner.rebalance.policy import Policy, Profile
from ebbtide.planner.removal import Minimums
from ebbtide.planner.standing import Standing, option
from ebbtide.planner.tenants import take_stock, utilization

# A node that stays for no other reason than these is one that scale-down will come back for.
_REPRIEVES = frozenset({Code.BACKOFF, Code.OUT_OF_TIME})
_PASSING = _REPRIEVES | {Code.UTILIZED, Code.RECEIVES_PODS, Code.PENDING_POD}


def plan_rebalancing(draft: Draft, policy: Policy) -> None:
    """Fills the plan's `sheds`. It runs after scale-down, whose nodes, room and budgets come first."""
    previous, memory, interval = draft.previous, draft.memory, draft.settings.descheduling_interval
    memory.rebalanced_at, memory.shed_watches = min(previous.rebalanced_at, draft.now), previous.shed_watches
    screens = [Screen(profile, draft) for profile in policy.profiles]
    for profile, screen in zip(policy.profiles, screens, strict=True):
        if screen.threshold is None:
            name = profile.evictor.priority_threshold
            draft.plan.warnings.append(f"profile {profile.name} evicts nothing: PriorityClass {name} does not exist")
    if draft.flight.paused or not draft.plan.cluster_health.healthy:
        return
    if draft.preview or not previous.rebalanced_at or draft.now >= memory.rebalanced_at + interval:
        memory.rebalanced_at = draft.now
        _Round(draft, policy).play(screens)
    draft.wake_at(memory.rebalanced_at + interval)


class _Round:
    def __init__(self, draft: Draft, policy: Policy) -> None:
        self._draft, self._policy, self._simulation = draft, policy, draft.simulation
        self._staying = [name for name in draft.named(Standing.SERVING) if name not in draft.going]
        evicted = being_evicted(draft)
        self._loads = [
            Load(node, [pod for pod in draft.pods_on[node.name] if pod.deleted is None and pod.uid not in evicted])
            for node in (draft.verdicts[name].node for name in self._staying)
            if matches(policy.nodes, node.labels) and not node.unreadable
        ]
        going = [pod for name in sorted(draft.going) for pod, _ in draft.verdicts[name].moves]
        landing = [pod for pod in draft.unbound if draft.plan.expected.get(pod.key) in draft.verdicts]
        self._arriving = [*draft.in_flight, *landing, *going]
        self._evictions: Counter[Hashable] = Counter()
        for entry in draft.flight.displaced:
            pods = draft.pods_on.get(entry.node_name, ()) if entry.by_rebalance else ()
            self._count([p for p in pods if p.uid == entry.uid and (p.deleted is not None or p.uid in evicted)])
        for verdict in draft.plan.waiting:
            for pod, _ in verdict.moves:
                draft.budgets.claim(pod)
        self._left_alone = {workload(pod) for pod in (*draft.in_flight, *draft.unbound)}

    def play(self, screens: list[Screen]) -> None:
        if not self._loads:
            return
        bands = [Band(profile, self._loads) for profile in self._policy.profiles]
        self._review_watches({load.node.name for load in self._loads if any(band.over(load) for band in bands)})
        for profile, screen, band in zip(self._policy.profiles, screens, bands, strict=True):
            if screen.threshold is not None:
                self._balance(profile, screen, band)
        self._watch_sheds()

    def _review_watches(self, over_used: set[str]) -> None:
        """Leave a workload alone while a replacement sits on the node that it was to relieve, or on one as bad."""
        watches = self._draft.previous.shed_watches
        suspects = over_used.union(*(watch.nodes for watch in watches.values())) if watches else ()
        for name in suspects:
            for pod in self._draft.pods_on.get(name, ()):
                watch = watches.get(workload(pod))
                if watch and pod.created > watch.newest and (name in over_used or name in watch.nodes):
                    self._left_alone.add(workload(pod))
        self._draft.memory.shed_watches = {key: watch for key, watch in watches.items() if key in self._left_alone}

    def _watch_sheds(self) -> None:
        origins: dict[str, set[str]] = {}
        for shed in self._draft.plan.sheds:
            origins.setdefault(workload(shed.pod), set()).add(shed.pod.node_name)
        newest = dict.fromkeys(origins, 0.0)
        for pod in self._draft.snapshot.pods if origins else ():
            if (key := workload(pod)) in newest:
                newest[key] = max(newest[key], pod.created)
        for key, nodes in origins.items():
            self._draft.memory.shed_watches[key] = ShedWatch(newest[key], sorted(nodes))

    def _balance(self, profile: Profile, screen: Screen, band: Band) -> None:
        under = [load for load in self._loads if band.is_under(load) and self._welcomes_pods(load)]
        sources = sorted(filter(band.over, self._loads), key=band.weight, reverse=True)
        if not sources or len(under) <= max(profile.number_of_nodes, 0):
            return
        destinations = Destinations(under, band)
        self._expect_arrivals(destinations, band)
        homeless: set[Hashable] = set()
        for source in sources:
            shed = 0
            for pod in sorted(
                source.pods, key=lambda p: (eviction_rank(p), PREFER_NO_EVICTION in p.annotations, p.name)
            ):
                over = band.over(source)
                if not over or shed == profile.per_node:
                    break
                relieved = next((resource for resource in over if asked(pod, resource)), None)
                # Whether a pod with rules about its neighbours fits elsewhere depends on where it leaves from.
                is_relative = pod.shape.spread or pod.shape.affinity or pod.shape.anti_affinity
                kind = pod.shape, pod.claims, source.node.name if is_relative else ""
                if relieved is None or kind in homeless or not self._may_evict(pod) or not screen.allows(pod):
                    continue
                checkpoint = self._simulation.checkpoint()
                self._simulation.unplace(pod)
                destination = destinations.first(partial(self._suits, pod, profile, band))
                if destination is None:
                    homeless.add(kind)
                else:
                    self._simulation.place(pod, destination.node.name)
                if destination is None or self._would_invite_scale_down(source, pod):
                    self._simulation.rollback(checkpoint)
                    continue
                usage = f"{source.percent(relieved):.4g}% of its {relieved} requested"
                why = f"{source.node.name} had {usage}, above the target of {band.high[relieved]:.4g}% ({profile.name})"
                self._shed(pod, source, destination.node.name, why)
                destinations.charge(destination, pod)
                shed += 1

    def _welcomes_pods(self, load: Load) -> bool:
        node = load.node
        codes = {reason.code for reason in self._draft.verdicts[node.name].reasons}
        is_wanted_gone = (codes and codes <= _REPRIEVES) or any(taint.key == keys.SOFT_TAINT for taint in node.taints)
        return not node.unschedulable and not is_wanted_gone

    def _expect_arrivals(self, destinations: Destinations, band: Band) -> None:
        """The simulation packs the pods that are on their way. The scheduler spreads them, into the headroom."""
        elsewhere, full = [], set()

        def suits(pod: Pod, load: Load) -> bool:
            return band.has_headroom(load, pod) and bool(
                self._simulation.reach(pod) & self._simulation.node_set((load.node.name,))
            )

        for pod in self._arriving:
            if pod.shape not in full and (load := destinations.first(partial(suits, pod))):
                destinations.charge(load, pod)
            else:
                full.add(pod.shape)
                elsewhere.append(pod)
        self._arriving = elsewhere

    def _may_evict(self, pod: Pod) -> bool:
        policy, done = self._policy, self._evictions
        limits = zip(_tallies(pod), (policy.total, policy.per_node, policy.per_namespace), strict=True)
        if any(limit is not None and done[tally] >= limit for tally, limit in limits):
            return False
        return workload(pod) not in self._left_alone and self._draft.budgets.can_evict_now(pod)

    def _suits(self, pod: Pod, profile: Profile, band: Band, load: Load) -> bool:
        return (
            band.has_headroom(load, pod)
            and matches(profile.evictor.destinations, load.node.labels)
            and self._simulation.fits(pod, load.node.name)
        )

    def _would_invite_scale_down(self, source: Load, pod: Pod) -> bool:
        """Whether losing the pod would get the node drained, which evicts all its other pods as well."""
        draft, node = self._draft, source.node
        verdict = draft.verdicts[node.name]
        if any(reason.code not in _PASSING for reason in verdict.reasons) or any(self._minimums.objections(node)):
            return False
        after, rest = copy.copy(draft), [other for other in source.pods if other is not pod]
        after.snapshot = dataclasses.replace(draft.snapshot, pods=rest)
        after.verdicts, after.pods_on = {node.name: verdict}, {node.name: rest}
        tenants = take_stock(after)[node.name]
        share, resource = utilization(tenants, after)
        setting = f"scale_down_{'' if resource in ('cpu', 'memory') else 'gpu_'}utilization_threshold"
        if share > option(draft.group(node.name), draft.settings, setting):
            return False
        if any(blockers(other, draft.snapshot, draft.budgets, draft.settings, draft.now) for other in tenants.doubtful):
            return False
        checkpoint = self._simulation.checkpoint()
        self._simulation.close(node.name)
        _, stranded = self._simulation.move(tenants.movers, self._staying_set, give_up=True)
        self._simulation.rollback(checkpoint)
        return not stranded

    @cached_property
    def _staying_set(self) -> int:
        return self._simulation.node_set(self._staying)

    @cached_property
    def _minimums(self) -> Minimums:
        minimums = Minimums(self._draft)
        for name in self._draft.going:
            minimums.spend(self._draft.verdicts[name].node)
        return minimums

    def _shed(self, pod: Pod, source: Load, to: str, why: str) -> None:
        self._draft.plan.sheds.append(Shed(pod, to, why, self._policy.grace_seconds))
        self._draft.budgets.claim(pod)
        self._count([pod])
        source.pods = [other for other in source.pods if other is not pod]
        source.add(pod.shape, -1)

    def _count(self, pods: list[Pod]) -> None:
        for pod in pods:
            self._evictions.update(_tallies(pod))


def _tallies(pod: Pod) -> tuple[Hashable, Hashable, Hashable]:
    return "total", ("node", pod.node_name), ("namespace", pod.shape.namespace)
