"""Choosing between groups that could each take some pending pods. Each expander keeps those that it likes best."""

import random
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Pod, Resources
from ebbtide.documents import Malformed, parse_document
from ebbtide.name_lists import few
from ebbtide.planner.accelerators import accelerators_in
from ebbtide.planner.context import PlanContext
from ebbtide.planner.cost.fleet import Fleet, Host, PodSize, amounts_asked, amounts_free, resources_of
from ebbtide.planner.cost.values import first_values
from ebbtide.prices.lookup import Price
from ebbtide.settings.expanders import Expander, parse_chain

Priorities = list[tuple[int, re.Pattern[str]]]
_MOST_NAMED = 10


@dataclass(frozen=True)
class Option:
    """What scaling up one group would do."""

    group: str
    nodes: int
    pods: list[Pod]
    # Of one node.
    capacity: Resources
    # The price of the nodes over what the pods are worth. None unless the price expander is used and knows the price.
    markup: float | None = None
    # The accelerators in one node's slices, and how many devices all the pods claim.
    devices: int = 0
    devices_asked: int = 0

    def dearness(self) -> tuple[float, ...]:
        """Groups without a price come last, and the one with the least waste first among them."""
        return (1, *self.waste()) if self.markup is None else (0, round(self.markup, 9))

    def waste(self) -> tuple[float, int, float]:
        """The idle share of the new accelerators, their idle number, and the idle share of CPU plus that of memory.

        Accelerators come first because they cost far more than the rest of a node.
        """
        accelerators = accelerators_in(self.capacity)
        # One device can be offered under several names, as a Neuron chip and its cores are.
        share = min(map(self._idle_share, accelerators), default=0.0)
        number = sum(map(self._idle, accelerators)) if share else 0
        if total := self.devices * self.nodes:
            idle = max(total - self.devices_asked, 0)
            share, number = min((share, number), (idle / total, idle)) if accelerators else (idle / total, idle)
        rest = sum(self._idle_share(name) for name in ("cpu", "memory") if self.capacity.get(name))
        # Rounded, so that the next expander of the chain gets to break what is a tie on paper.
        return round(share, 9), number, round(rest, 9)

    def _idle(self, resource: str) -> int:
        return self.capacity[resource] * self.nodes - sum(pod.shape.requests.get(resource, 0) for pod in self.pods)

    def _idle_share(self, resource: str) -> float:
        return self._idle(resource) / (self.capacity[resource] * self.nodes)


class Appraiser:
    """Values pods by their requests, so that a cheap node that takes little does not win by its low total."""

    def __init__(self, pods: Sequence[Pod], prices: Mapping[str, float], free: Mapping[str, Resources]) -> None:
        self._prices = prices
        shapes = Counter(pod.shape for pod in pods)
        resources = resources_of(shape.requests for shape in shapes)
        sizes = [PodSize(amounts_asked(shape.requests, resources), hosts=1) for shape in shapes]
        offers = {Host(group, price, 0, amounts_free(free[group], resources)): 1 for group, price in prices.items()}
        values = first_values(Fleet(sizes, [], offers, {}), Counter(dict(enumerate(shapes.values()))))
        self._values = dict(zip(shapes, values, strict=True))

    def appraised(self, option: Option) -> Option:
        if option.group not in self._prices:
            return option
        worth = sum(self._values[pod.shape] for pod in option.pods)
        return replace(option, markup=option.nodes * self._prices[option.group] / worth)


def price_warnings(chain: Sequence[Expander], prices: Mapping[str, Price]) -> list[str]:
    unknown = sorted(group for group, price in prices.items() if price.hourly is None)
    if Expander.PRICE not in chain or not unknown:
        return []
    why = f"for {unknown[0]}, {prices[unknown[0]].why_unknown}"
    if len(unknown) == len(prices):
        return [f"the price expander chooses by least waste, because no node group has a price: {why}"]
    return [f"the price expander keeps {few(unknown, _MOST_NAMED)} as a last resort, for lack of a price: {why}"]


def parse_priorities(data: Mapping[str, str] | None) -> Priorities:
    """The rules in the data of the priority expander's ConfigMap. The error says what is wrong with it."""
    if data is None:
        raise Malformed("it does not exist")
    document = parse_document(data.get("priorities", ""))
    if not document:
        raise Malformed("its key 'priorities' is missing or empty")
    try:
        rules = msgspec.convert(document, dict[int, list[str | int] | None], str_keys=True)
        return [(rank, re.compile(str(pattern))) for rank, patterns in rules.items() for pattern in patterns or ()]
    except msgspec.ValidationError:
        raise Malformed("'priorities' must map whole numbers to lists of regular expressions") from None
    except (re.error, OverflowError, RecursionError) as error:
        raise Malformed(f"{getattr(error, 'pattern', 'a rule')!r} is not a regular expression: {error}") from None


def configured(context: PlanContext) -> tuple[tuple[Expander, ...], Priorities, list[str]]:
    """The chain, its priorities, and a warning if those can't be read."""
    chain, key = parse_chain(context.settings.expander), f"{context.settings.namespace}/{keys.PRIORITY_CONFIG_MAP}"
    try:
        return chain, parse_priorities(context.snapshot.config_maps.get(key)) if Expander.PRIORITY in chain else [], []
    except Malformed as error:
        return chain, [], [f"the priority expander prefers no group, because of ConfigMap {key}: {error}"]


def priority_of(group: str, priorities: Priorities) -> float:
    return max((rank for rank, pattern in priorities if pattern.search(group)), default=float("-inf"))


def finalists(options: Sequence[Option], chain: Sequence[Expander], priorities: Priorities) -> list[Option]:
    """The options that the chain can't tell apart."""
    scores: dict[Expander, Callable[[Option], tuple[float, ...]]] = {
        Expander.LEAST_WASTE: Option.waste,
        Expander.MOST_PODS: lambda option: (-len(option.pods),),
        Expander.LEAST_NODES: lambda option: (option.nodes,),
        Expander.PRICE: Option.dearness,
        Expander.PRIORITY: lambda option: (-priority_of(option.group, priorities),),
        Expander.RANDOM: lambda option: (),
    }
    best = list(options)
    for expander in chain:
        scored = [(scores[expander](option), option) for option in best]
        least = min(score for score, _ in scored)
        best = [option for score, option in scored if score == least]
    return best


def draw(options: Sequence[Option]) -> Option:
    """One option at random. The pods are the seed, so the same cluster gives the same plan."""
    ordered = sorted(options, key=lambda option: option.group)
    return random.Random(min(pod.key + pod.uid for pod in ordered[0].pods)).choice(ordered)
