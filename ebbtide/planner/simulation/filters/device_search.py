"""Chooses devices on one node for all the unallocated resource claims of a pod, as the scheduler's allocator would."""

from collections.abc import Container, Hashable, Iterator, Mapping, Sequence
from functools import cached_property

from ebbtide.cluster.devices import Allocation, Alternative, Attribute, ClaimSpec, Constraint, DeviceId
from ebbtide.cluster.selectors import NodeTerm, Requirement
from ebbtide.planner.simulation.filters.device_pools import PooledDevice

MOST_DEVICES_A_CLAIM = 32
# The search is exponential at worst. Real claims take a few dozen steps.
MOST_STEPS = 10_000

# A device, and the alternative that it was chosen for.
Choice = tuple[Alternative, PooledDevice]


class SearchTooLong(Exception):
    pass


def constraints_on(alternative: Alternative, spec: ClaimSpec) -> Iterator[Constraint]:
    names = {alternative.name, alternative.name.partition("/")[0]}
    return (each for each in spec.constraints if not each.requests or not names.isdisjoint(each.requests))


def attribute_of(each: PooledDevice, name: str) -> Attribute | None:
    return next((attribute for attribute in each.device.traits.attributes if attribute.name == name), None)


def allocation_of(chosen: list[Choice], node: str) -> Allocation:
    taken = tuple(each.id for alternative, each in chosen if not alternative.admin_access)
    if any(each.slice.node_name for _, each in chosen):
        return Allocation(taken, (NodeTerm((), (Requirement("metadata.name", "In", (node,)),)),))
    # The API server allows a slice one term only.
    terms = [term for _, each in chosen for term in each.slice.node_selector or ()]
    labels, fields = (rule for term in terms for rule in term.labels), (rule for term in terms for rule in term.fields)
    return Allocation(taken, (NodeTerm(tuple(labels), tuple(fields)),) if terms else None)


class DeviceSearch:
    """A depth-first search over claims, requests, alternatives and devices. The first answer is the scheduler's."""

    def __init__(
        self,
        specs: Sequence[ClaimSpec],
        selected: Mapping[Alternative, Sequence[PooledDevice]],
        taken: Container[DeviceId],
    ) -> None:
        self._specs, self._selected, self._taken = specs, selected, taken
        self._requests = [(claim, request) for claim, spec in enumerate(specs) for request in spec.requests]
        self._chosen: list[list[Choice]] = [[] for _ in specs]
        self._steps = 0

    def run(self) -> list[list[Choice]] | None:
        """The devices of each claim, or None if there are not enough. Raises SearchTooLong."""
        if not all(any(map(self.could_serve, request)) for _, request in self._requests):
            return None
        try:
            return self._chosen if self._serve(0) else None
        except RecursionError:
            raise SearchTooLong from None

    def could_serve(self, alternative: Alternative) -> bool:
        """Whether there are enough devices for it, leaving constraints and the other requests aside."""
        selected = self._selected[alternative]
        usable = sum(self._is_usable(each, alternative) for each in selected)
        return usable >= (alternative.count or max(len(selected), 1))

    def _is_usable(self, each: PooledDevice, alternative: Alternative) -> bool:
        return not each.device.unmodelled and (alternative.admin_access or each.id not in self._taken)

    def _serve(self, at: int) -> bool:
        """Serves the requests from this one on."""
        if at == len(self._requests):
            return True
        claim, request = self._requests[at]
        for alternative in filter(self.could_serve, request):
            wanted = alternative.count or len(self._selected[alternative])
            if len(self._chosen[claim]) + wanted <= MOST_DEVICES_A_CLAIM and self._pick(at, alternative, 0, wanted):
                return True
        return False

    def _pick(self, at: int, alternative: Alternative, start: int, wanted: int) -> bool:
        """Picks so many more of the alternative's devices, from `start` on, and serves the requests after it."""
        if not wanted:
            return self._serve(at + 1)
        claim, selected = self._requests[at][0], self._selected[alternative]
        failed: set[Hashable] = set()
        for position in range(start, len(selected) - wanted + 1):
            each = selected[position]
            if (failed and self._roles[each.id] in failed) or not self._may_pick(each, alternative, claim):
                continue
            self._steps += 1
            if self._steps > MOST_STEPS:
                raise SearchTooLong
            self._chosen[claim].append((alternative, each))
            if self._pick(at, alternative, position + 1, wanted - 1):
                return True
            self._chosen[claim].pop()
            # What a request with admin access has picked is not in a role, so such a device stands for no other.
            if not alternative.admin_access:
                failed.add(self._roles[each.id])
        return False

    def _may_pick(self, each: PooledDevice, alternative: Alternative, claim: int) -> bool:
        rivals = self._chosen[claim : claim + 1] if alternative.admin_access else self._chosen
        if not self._is_usable(each, alternative) or any(o.id == each.id for chosen in rivals for _, o in chosen):
            return False
        spec = self._specs[claim]
        for constraint in constraints_on(alternative, spec):
            value = attribute_of(each, constraint.attribute)
            peer = next((o for by, o in self._chosen[claim] if constraint in constraints_on(by, spec)), each)
            if value is None or value != attribute_of(peer, constraint.attribute):
                return False
        return True

    @cached_property
    def _roles(self) -> dict[DeviceId, Hashable]:
        """Equal for free devices that no request or constraint tells apart. Where one has failed, all would."""
        names = [constraint.attribute for spec in self._specs for constraint in spec.constraints]
        roles: dict[DeviceId, list[Hashable]] = {}
        for alternative, selected in self._selected.items():
            for each in selected:
                if each.id not in roles:
                    roles[each.id] = [attribute_of(each, name) for name in names]
                roles[each.id].append(alternative)
        return {id_: tuple(role) for id_, role in roles.items()}
