"""Kubernetes quantities such as ``250m``, ``1.5Gi`` and ``129e6``, read exactly."""

import functools
import math
import re
from collections.abc import Mapping
from fractions import Fraction

from ebbtide.cluster.objects import Resources

LARGEST = 2**63 - 1
GIB = 1 << 30
_SYNTAX = re.compile(
    r"([+-]?(?:\d{1,100}(?:\.\d{0,100})?|\.\d{1,100}))(?:[eE]([+-]?\d{1,3})|([KMGTPE]i|[numkMGTPE]|))", re.ASCII
)
_MULTIPLIERS = {
    suffix: Fraction(1000) ** power for power, suffix in enumerate(("n", "u", "m", "", *"kMGTPE"), start=-3)
} | {f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", start=1)}


def parse_quantity(value: object) -> Fraction:
    """The exact value of a quantity, given as text or as a number. Raises ValueError if it is none."""
    parts = _SYNTAX.fullmatch(str(value).strip())
    if not parts:
        raise ValueError(f"{value!r:.60} is not a quantity")
    number, exponent, suffix = parts.groups()
    return Fraction(number) * (Fraction(10) ** int(exponent) if exponent else _MULTIPLIERS[suffix])


@functools.lru_cache(maxsize=4096)
def _thousandths(text: str) -> int:
    exact = parse_quantity(text)
    if exact < 0:
        raise ValueError(f"{text!r:.60} is negative")
    return math.ceil(exact * 1000)


def to_thousandths(quantities: Mapping[str, object] | None, field: str) -> dict[str, int]:
    """A resource list at the precision that the API server stores. A ValueError names the field and the value."""
    amounts = {}
    for name, value in (quantities or {}).items():
        try:
            if value is not None:
                amounts[name] = _thousandths(str(value))
        except ValueError as error:
            raise ValueError(f"{field}.{name}: {error}") from None
    return amounts


def rounded_up(thousandths: Mapping[str, int]) -> Resources:
    """The scheduler adds up first and rounds last: CPU to millicores, all else to whole units."""
    return {name: min(n if name == "cpu" else -(-n // 1000), LARGEST) for name, n in thousandths.items()}


def parse_resources(quantities: Mapping[str, object] | None, field: str = "resources") -> Resources:
    """A resource list, such as a node's capacity, in the scheduler's units. Raises ValueError."""
    return rounded_up(to_thousandths(quantities, field))
