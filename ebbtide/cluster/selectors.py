"""Label selectors and node selector terms."""

import re
from collections.abc import Mapping
from typing import Generic, Literal, TypeVar

from msgspec import Struct

T = TypeVar("T")
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Requirement(Struct, frozen=True, gc=False):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Whether a label's value, None if it is missing, meets the requirement."""
        if self.operator == "In":
            return value in self.values
        if self.operator == "NotIn":
            return value not in self.values
        if self.operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (self.operator == "Exists")
        if value is None or len(self.values) != 1 or not all(map(_INTEGER.fullmatch, (value, *self.values))):
            return False
        return int(value) > int(self.values[0]) if self.operator == "Gt" else int(value) < int(self.values[0])


# All requirements must hold, so the empty selector matches everything. Where None is allowed, it matches nothing.
Selector = tuple[Requirement, ...]


class NodeTerm(Struct, frozen=True, gc=False):
    """One alternative of a node affinity. An empty one matches no node."""

    labels: Selector = ()
    # On metadata.name, the only field that may be selected.
    fields: Selector = ()


def matches(selector: Selector | None, labels: Mapping[str, str]) -> bool:
    return selector is not None and all(rule.accepts(labels.get(rule.key)) for rule in selector)


def equal_to(labels: Mapping[str, str] | None) -> Selector:
    """The selector that ``matchLabels`` or a ``nodeSelector`` stands for."""
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted((labels or {}).items()))


class SelectorIndex(Generic[T]):
    """Finds the selectors that match some labels, without trying them all."""

    def __init__(self) -> None:
        self._by_label: dict[tuple[str, str], list[tuple[Selector, T]]] = {}
        self._others: list[tuple[Selector, T]] = []

    def add(self, selector: Selector | None, item: T) -> None:
        if selector is None:
            return
        choices = [[(rule.key, value) for value in set(rule.values)] for rule in selector if rule.operator == "In"]
        if not choices:
            self._others.append((selector, item))
        # Filed under its rarest label, so that one which all selectors share does not put them all in one list.
        for label in min(choices, key=lambda labels: sum(len(self._by_label.get(x, ())) for x in labels), default=()):
            self._by_label.setdefault(label, []).append((selector, item))

    def matching(self, labels: Mapping[str, str]) -> list[T]:
        filed = [entry for label in labels.items() for entry in self._by_label.get(label, ())]
        return [item for selector, item in filed + self._others if matches(selector, labels)]
