"""From YAML or JSON text to values, without any I/O. Either gives JSON's values: keys and timestamps are text."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ebbtide.errors import EbbtideError

MAX_DEPTH = 100
# Values, and characters of text, that a file's aliases may stand for in all.
MAX_ALIASED = 10_000_000

TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
_TAG = "tag:yaml.org,2002:"
_TYPED_TAGS = frozenset(_TAG + name for name in ("bool", "float", "int", "null"))
_UNTYPED_TAGS = frozenset([None, "!", *(_TAG + name for name in ("map", "seq", "str", "timestamp"))])


class Malformed(EbbtideError):
    """What is wrong with a file, and where in it. `files.naming` adds which file."""


def parse_document(text: str) -> object:
    """The one document of a text, or None if it holds only comments."""
    if text.lstrip().startswith(("{", "[")):
        return _bracketed_document(text)
    return _only(yaml_documents(text))


def text_of(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        if error.reason.startswith(("truncated", "unexpected end")):
            raise Malformed("truncated in the middle of a character") from None
        raise Malformed(
            f"compressed, or not UTF-8 or UTF-16 text (byte {error.start}); unpack it, or save it as UTF-8"
        ) from None


def yaml_documents(text: str, *, text_maps: frozenset[str] = frozenset()) -> Iterator[object]:
    """Each document that is not empty. Plain values directly under a key in `text_maps` keep their spelling."""
    import yaml

    loader = yaml.CSafeLoader(text)
    try:
        yield from _Builder(loader, text_maps).documents()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        cut = mark is not None and mark.index >= len(text.rstrip())
        raise Malformed(f"{_place(mark)}: {'truncated' if cut else 'invalid'} YAML: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        raise Malformed(f"not YAML or JSON: {error.reason} (position {error.position})") from None
    finally:
        loader.dispose()


def _only(documents: Iterator[object]) -> object:
    first = next(documents, None)
    if next(documents, None) is not None:
        raise Malformed("holds several YAML documents; one is expected")
    return first


def _bracketed_document(text: str) -> object:
    try:
        document = json.loads(text, object_pairs_hook=_unique)
    except json.JSONDecodeError as error:
        # YAML's flow style starts the same way.
        try:
            return _only(yaml_documents(text))
        except Malformed:
            raise Malformed(f"line {error.lineno}, column {error.colno}: invalid JSON: {error.msg}") from None
    except RecursionError:
        raise Malformed(TOO_DEEP) from None
    except ValueError:
        raise Malformed("holds a number with too many digits") from None
    level = [document]
    for _ in range(MAX_DEPTH + 1):
        level = [value for value in level if isinstance(value, dict | list)]
        if not level:
            return document
        level = [inner for value in level for inner in (value.values() if isinstance(value, dict) else value)]
    raise Malformed(TOO_DEEP)


def _unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    mapping: dict[str, object] = {}
    for key, value in pairs:
        if key in mapping:
            raise Malformed(f"the key {key!r} appears twice in one object")
        mapping[key] = value
    return mapping


def _place(mark: Any) -> str:
    return f"line {mark.line + 1}, column {mark.column + 1}"


@dataclass
class _Builder:
    """Values from libyaml's events.

    PyYAML's own loader overflows the C stack on deep nesting, lets a repeated key win in silence, and holds a tree of
    nodes many times the size of the result.
    """

    loader: Any
    text_maps: frozenset[str]

    def __post_init__(self) -> None:
        self.anchors: dict[str, tuple[object, int, int]] = {}
        self.plain: dict[str, object] = {}
        self.size = self.aliased = self.deepest = 0

    def documents(self) -> Iterator[object]:
        while (event := self.loader.get_event()) is not None:
            if type(event).__name__ == "DocumentStartEvent":
                document = self.value(self.loader.get_event(), 1)
                if document is not None:
                    yield document

    def value(self, event: Any, depth: int, *, as_text: bool = False, of_text: bool = False) -> object:
        kind = type(event).__name__
        if kind == "AliasEvent":
            return self.alias(event, depth)
        size_before = self.size
        self.size += 1
        if event.tag not in _UNTYPED_TAGS and not (kind == "ScalarEvent" and event.tag in _TYPED_TAGS):
            raise Malformed(f"{_place(event.start_mark)}: the YAML tag {event.tag} is not supported")
        result: object
        if kind == "ScalarEvent":
            self.size += len(event.value)
            result, height = event.value if as_text else self.scalar(event), 0
        else:
            if depth > MAX_DEPTH:
                raise Malformed(f"{_place(event.start_mark)}: {TOO_DEEP}")
            outer, self.deepest = self.deepest, depth
            result = self.mapping(depth, of_text) if kind == "MappingStartEvent" else self.sequence(depth, of_text)
            height, self.deepest = self.deepest - depth + 1, max(outer, self.deepest)
        if event.anchor:
            self.anchors[event.anchor] = result, self.size - size_before, height
        return result

    def alias(self, event: Any, depth: int) -> object:
        if event.anchor not in self.anchors:
            raise Malformed(f"{_place(event.start_mark)}: the alias *{event.anchor} follows no complete anchor")
        result, size, height = self.anchors[event.anchor]
        self.size += size
        self.aliased += size
        self.deepest = max(self.deepest, depth + height - 1)
        if self.aliased > MAX_ALIASED:
            raise Malformed(f"{_place(event.start_mark)}: aliases expand to more than {MAX_ALIASED:,} characters")
        if self.deepest > MAX_DEPTH:
            raise Malformed(f"{_place(event.start_mark)}: {TOO_DEEP}")
        return result

    def scalar(self, event: Any) -> object:
        if event.tag in _TYPED_TAGS:
            return self.typed(event, event.tag)
        if event.tag or not event.implicit[0]:
            return event.value
        if event.value not in self.plain:
            import yaml

            tag = self.loader.resolve(yaml.ScalarNode, event.value, event.implicit)
            # Kubernetes reads 1:10 as text, where YAML 1.1 sees a number in base 60.
            typed = tag in _TYPED_TAGS and ":" not in event.value
            self.plain[event.value] = self.typed(event, tag) if typed else event.value
        return self.plain[event.value]

    def typed(self, event: Any, tag: str) -> object:
        import yaml

        try:
            return self.loader.yaml_constructors[tag](self.loader, yaml.ScalarNode(tag, event.value))
        except (ValueError, LookupError):
            raise Malformed(f"{_place(event.start_mark)}: not a valid {tag.removeprefix(_TAG)}") from None

    def sequence(self, depth: int, of_text: bool) -> list[object]:
        items = []
        while type(event := self.loader.get_event()).__name__ != "SequenceEndEvent":
            items.append(self.value(event, depth + 1, as_text=of_text))
        return items

    def mapping(self, depth: int, of_text: bool) -> dict[str, object]:
        own: dict[str, object] = {}
        merged: dict[str, object] = {}
        while type(event := self.loader.get_event()).__name__ != "MappingEndEvent":
            key = self.value(event, depth + 1, as_text=True)
            if not isinstance(key, str):
                raise Malformed(f"{_place(event.start_mark)}: a key must be text")
            if key in own:
                raise Malformed(f"{_place(event.start_mark)}: the key {key!r} appears twice")
            if key == "<<":
                merged |= self.merge(event, self.value(self.loader.get_event(), depth + 1))
            else:
                own[key] = self.value(
                    self.loader.get_event(), depth + 1, as_text=of_text, of_text=key in self.text_maps
                )
        return merged | own if merged else own

    def merge(self, event: Any, sources: object) -> dict[str, object]:
        merged: dict[str, object] = {}
        for source in reversed(sources) if isinstance(sources, list) else [sources]:
            if not isinstance(source, dict):
                raise Malformed(f"{_place(event.start_mark)}: only mappings can be merged with <<")
            merged |= source
        return merged
