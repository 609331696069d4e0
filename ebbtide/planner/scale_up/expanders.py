"""Choosing between groups that could each take some pending pods. Each expander keeps those that it likes best."""

import random
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from ebbtide.cluster.objects import Pod, Resources
from ebbtide.documents import Malformed, parse_document
from ebbtide.settings.expanders import Expander

Priorities = list[tuple[int, re.Pattern[str]]]


@dataclass(frozen=True)
class Option:
    """What scaling up one group would do."""

    group: str
    nodes: int
    pods: list[Pod]
    # Of one node.
    capacity: Resources

    def waste(self) -> float:
        """The idle share of the new CPU plus that of the new memory."""
        idle = 0.0
        for name in ("cpu", "memory"):
            if offered := self.capacity.get(name, 0) * self.nodes:
                idle += 1 - sum(pod.shape.requests.get(name, 0) for pod in self.pods) / offered
        # Rounded, so that the next expander of the chain gets to break what is a tie on paper.
        return round(idle, 9)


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


def finalists(options: Sequence[Option], chain: Sequence[Expander], priorities: Priorities) -> list[Option]:
    """The options that the chain can't tell apart."""

    def rank(option: Option) -> float:
        return -max((rank for rank, pattern in priorities if pattern.search(option.group)), default=float("-inf"))

    scores: dict[Expander, Callable[[Option], float]] = {
        Expander.LEAST_WASTE: Option.waste,
        Expander.MOST_PODS: lambda option: -len(option.pods),
        Expander.LEAST_NODES: lambda option: option.nodes,
        Expander.PRIORITY: rank,
        Expander.RANDOM: lambda option: 0,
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
