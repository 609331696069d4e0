"""Label selectors and node selector terms."""

import re
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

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
