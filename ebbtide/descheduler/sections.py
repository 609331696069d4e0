"""Reading a policy's mappings, so that every complaint has its place in the file and no key goes unread."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import msgspec

from ebbtide.cluster.selector_syntax import BadSelector, parse_selector
from ebbtide.cluster.selectors import Requirement, Selector, equal_to
from ebbtide.documents import Malformed

Count = Annotated[int, msgspec.Meta(ge=0)]

_LONGEST_SELECTOR = 10_000


class Section:
    """One mapping. As in Kubernetes, a null is a key that is left out."""

    def __init__(self, value: object, place: str = "") -> None:
        self.place = place
        if not isinstance(value, dict | None):
            raise self.wrong("expected a mapping")
        self.unread: dict[str, object] = {key: item for key, item in (value or {}).items() if item is not None}

    def place_of(self, key: str) -> str:
        return ".".join(filter(None, (self.place, key if key.isprintable() else repr(key))))

    def wrong(self, problem: str, key: str = "") -> Malformed:
        return Malformed(f"{self.place_of(key) or 'the top level'}: {problem}")

    def take(self, key: str, kind: Any, default: Any = None) -> Any:
        if key not in self.unread:
            return default
        value = self.unread.pop(key)
        try:
            return msgspec.convert(value, kind)
        except msgspec.ValidationError as error:
            raise self.wrong(f"{value!r:.80} can't be read ({error})", key) from None

    def section(self, key: str) -> "Section":
        return Section(self.unread.pop(key, None), self.place_of(key))

    def sections(self, key: str) -> Iterator["Section"]:
        for index, item in enumerate(self.take(key, list, [])):
            yield Section(item, f"{self.place_of(key)}[{index}]")

    def finish(self) -> None:
        for key in self.unread:
            raise self.wrong("this option is not supported", key)

    def label_selector(self, key: str) -> Selector:
        """A selector written as ``matchLabels`` and ``matchExpressions``."""
        section = self.section(key)
        rules = list(equal_to(section.take("matchLabels", dict[str, str])))
        for item in section.sections("matchExpressions"):
            label, values = item.take("key", str), item.take("values", tuple[str, ...], ())
            operator = item.take("operator", Literal["In", "NotIn", "Exists", "DoesNotExist"])
            item.finish()
            if not label or not operator:
                raise item.wrong("needs a key and an operator")
            if bool(values) != (operator in ("In", "NotIn")):
                raise item.wrong(f"{operator} {'takes no' if values else 'needs'} values")
            rules.append(Requirement(label, operator, values))
        section.finish()
        return tuple(rules)

    def written_selector(self, key: str) -> Selector:
        """A selector written as for ``kubectl -l``."""
        try:
            return parse_selector(self.take(key, Annotated[str, msgspec.Meta(max_length=_LONGEST_SELECTOR)], ""))
        except BadSelector as error:
            raise self.wrong(str(error), key) from None
