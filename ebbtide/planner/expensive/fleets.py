"""Describes each zone of the cluster as a `Fleet` for the search.

The search sees requests, counts of devices, the nodes that a pod is eligible for, and how many of a workload's pods may
share a node. Any other constraint is left to the simulation, which then has to accept every move.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from ebbtide.cluster.objects import Pod, Shape
from ebbtide.planner.cost.fleet import Amounts, Fleet, Host, PodSize, amounts_free
from ebbtide.planner.expensive.offers import Offer
from ebbtide.planner.expensive.pod_sizes import SearchSizes
from ebbtide.planner.replacement.like_for_like import LikeForLike, Standing
from ebbtide.planner.replacement.state import PlanState
from ebbtide.planner.scale_down.candidates import Candidate
from ebbtide.planner.scale_up import templates
from ebbtide.planner.simulation.nodes import NodeSet


@dataclass
class Zone:
    """A fleet, and what its parts stand for."""

    fleet: Fleet
    sizes: SearchSizes
    names: dict[Host, str] = field(default_factory=dict)
    offers: dict[Host, Offer] = field(default_factory=dict)
    # For each node that may go: the size of each of its reschedulable pods.
    sizes_on: dict[str, list[int]] = field(default_factory=dict)


def describe_zones(
    state: PlanState, movable: list[Candidate], hosts: NodeSet, offers: list[Offer], like_for_like: LikeForLike
) -> list[Zone]:
    """Those that have a `movable` node. `hosts` are the nodes that may get pods. The simulation is left as it was."""
    simulation, checkpoint = state.simulation, state.simulation.checkpoint()
    stand_ins = {offer: f"{offer.group} (offer in {offer.zone})" for offer in offers}
    for offer, name in stand_ins.items():
        templates.add_copy(offer.template, name, simulation)
    describer = _Describer(state, movable, hosts, stand_ins, like_for_like)
    members = defaultdict(list)
    for name in simulation.names(hosts | simulation.node_set(each.name for each in movable)):
        members[state.context.nodes[name].zone].append(name)
    zones = [describer.zone(zone, members[zone]) for zone in sorted({each.verdict.node.zone for each in movable})]
    simulation.rollback(checkpoint)
    return zones


class _Describer:
    def __init__(
        self, state: PlanState, movable: list[Candidate], hosts: NodeSet, offers: dict[Offer, str], like: LikeForLike
    ) -> None:
        self._state, self._simulation, self._hosts, self._offers, self._like = (
            state,
            state.simulation,
            hosts,
            offers,
            like,
        )
        self._movable = {each.name: each for each in movable}
        pods = Counter(pod.shape for each in movable for pod in each.reschedulable)
        self._sizes = SearchSizes(pods, state.context.sizes, state.simulation.device_counts, len(state.context.nodes))

    def zone(self, zone: str, names: list[str]) -> Zone:
        context, simulation = self._state.context, self._simulation
        result = Zone(Fleet([], [], {}, {}), self._sizes)
        indexes: dict[PodSize, int] = {}
        known: dict[Standing, tuple[NodeSet, dict[Shape, int]]] = {}
        for name in names:
            sizes = None
            if candidate := self._movable.get(name):
                if (standing := self._like.of_node(name)) not in known:
                    known[standing] = self._allowed(name, standing), {}
                sizes = self._sizes_of(candidate, *known[standing], indexes)
            if sizes is not None:
                result.sizes_on[name] = sizes
            host = Host(
                group=context.group_id(name),
                price=context.node_prices[name].hourly or 0.0,
                number=simulation.number(name),
                free=self._free(name),
                load=Counter(sizes or ()),
                workloads=self._workloads(context.pods_on[name]),
                may_go=sizes is not None,
                was_chosen=context.nodes[name].uid in context.previous.expensive.since,
            )
            result.names[host] = name
        for offer, name in self._offers.items():
            if offer.zone == zone:
                result.offers[Host(offer.group, offer.price, simulation.number(name), self._free(name))] = offer
        result.fleet = Fleet(list(indexes), list(result.names), {}, {})
        return result

    def _sizes_of(
        self, candidate: Candidate, allowed: NodeSet, by_shape: dict[Shape, int], indexes: dict[PodSize, int]
    ) -> list[int] | None:
        """None if a volume, an affinity or a named resource claim ties one of its pods to it."""
        sizes = []
        for pod in candidate.reschedulable:
            shape = pod.shape
            if (pod.pvcs or shape.affinity or shape.has_named_claim) and self._is_tied(pod, allowed):
                return None
            if (index := by_shape.get(shape)) is None:
                hosts = self._simulation.eligible_nodes(pod) & allowed
                hosts &= self._simulation.device_counts.suitable_nodes(shape)
                size = PodSize(self._sizes.requests[shape], hosts, *self._sizes.searched_limits.get(shape, (0, 1)))
                index = by_shape[shape] = indexes.setdefault(size, len(indexes))
            sizes.append(index)
        return sizes

    def _allowed(self, name: str, standing: Standing) -> NodeSet:
        new = (each for offer, each in self._offers.items() if self._like.allows(standing, offer.standing))
        return (self._hosts & ~self._like.unlike(name).nodes) | self._simulation.node_set(new)

    def _is_tied(self, pod: Pod, allowed: NodeSet) -> bool:
        """Pods with an affinity or a shared claim may be able to leave together, so all are taken off first."""
        simulation, checkpoint = self._simulation, self._simulation.checkpoint()
        simulation.taint(pod.node_name)
        is_in_company = pod.shape.affinity or pod.shape.has_named_claim
        pods = self._movable[pod.node_name].reschedulable if is_in_company else [pod]
        _, unplaced = simulation.move(pods, allowed)
        simulation.rollback(checkpoint)
        return any(each is pod for each in unplaced)

    def _free(self, name: str) -> Amounts:
        resources = self._sizes.resources
        return amounts_free({each: self._simulation.free(name, each) for each in resources}, resources)

    def _workloads(self, pods: Iterable[Pod]) -> dict[int, int]:
        limits = self._sizes.searched_limits
        return Counter(limits[pod.shape][0] for pod in pods if pod.shape in limits) if limits else {}
