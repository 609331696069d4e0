"""The resource claims that make the scheduler give up on a pod altogether, and not only on one node."""

from itertools import takewhile

from ebbtide.cluster.devices import Alternative, Attribute, ClaimSpec, Constraint
from ebbtide.planner.simulation.filters.device_pools import DevicePools
from ebbtide.planner.simulation.filters.device_search import MOST_DEVICES_A_CLAIM, attribute_of, constraints_on
from ebbtide.planner.simulation.nodes import members


class SchedulerErrors:
    """None of them depends on which devices are taken."""

    def __init__(self, pools: DevicePools) -> None:
        self._pools = pools
        self._by_spec: dict[ClaimSpec, dict[int, str]] = {}

    def on(self, spec: ClaimSpec, number: int) -> str:
        """What the claim would use on a node that the scheduler fails on, or ""."""
        for alternative in (each for request in spec.requests for each in request):
            devices, error = self._pools.select(self._pools.selectors(alternative), number)
            if error:
                return error
            if alternative.count is not None:
                continue
            if unsettled := self._pools.unsettled(number):
                return f"all devices of {unsettled}"
            if len(devices) > MOST_DEVICES_A_CLAIM and "/" not in alternative.name:
                return f"more than {MOST_DEVICES_A_CLAIM} devices in one claim"
            for constraint in constraints_on(alternative, spec):
                values = {attribute_of(each, constraint.attribute) for each in devices}
                earlier = self._values_before(alternative, constraint, spec, number) if devices else set()
                if len(values | earlier) > 1 or None in values:
                    return f"all devices of a class, although the claim's devices differ in {constraint.attribute}"
        return ""

    def _values_before(self, last: Alternative, rule: Constraint, spec: ClaimSpec, number: int) -> set[Attribute]:
        """Those that an earlier request may have settled on. The scheduler does not go back for another."""
        earlier = (
            each for request in takewhile(lambda request: last not in request, spec.requests) for each in request
        )
        bound = (each for each in earlier if rule in constraints_on(each, spec))
        devices = (
            device for each in bound for device in self._pools.select(self._pools.selectors(each), number).devices
        )
        return {value for each in devices if (value := attribute_of(each, rule.attribute))}

    def by_node(self, spec: ClaimSpec) -> dict[int, str]:
        """By the number of each real node on which the claim would make the scheduler fail."""
        if spec not in self._by_spec:
            alternatives = [each for request in spec.requests for each in request]
            if any(each.count is None for each in alternatives):
                found = {number: self.on(spec, number) for number in members(self._pools.real())}
            else:
                found = {
                    n: e for each in alternatives for n, e in self._pools.errors(self._pools.selectors(each)).items()
                }
            self._by_spec[spec] = {number: error for number, error in found.items() if error}
        return self._by_spec[spec]
