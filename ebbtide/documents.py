"""From YAML or JSON text to values, without any I/O. Either gives JSON's values: keys and timestamps are text."""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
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


def text_of(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise Malformed(
            f"compressed, truncated, or not UTF-8 or UTF-16 text (byte {error.start}); unpack it, or save it as UTF-8"
        ) from None


def parse_document(text: str) -> object:
    """The one document of a text, or None if it holds only comments."""
    if not text.lstrip().startswith(("{", "[")):
        return _only(yaml_documents(text))
    try:
        document = json.loads(text, object_pairs_hook=_unique)
    except (ValueError, RecursionError) as error:
        # YAML's flow style starts the same way.
        with suppress(Malformed):
            return _only(yaml_documents(text))
        raise bad_json(error) from None
    if _nests_deeper(document, MAX_DEPTH):
        raise Malformed(TOO_DEEP)
    return document


def bad_json(error: ValueError | RecursionError) -> Malformed:
    if isinstance(error, json.JSONDecodeError):
        return Malformed(f"line {error.lineno}, column {error.colno}: invalid or truncated JSON: {error.msg}")
    return Malformed(TOO_DEEP if isinstance(error, RecursionError) else "holds a number with too many digits")


def yaml_documents(text: str, *, text_maps: frozenset[str] = frozenset()) -> Iterator[object]:
    """Each document that is not empty. Plain values directly under a key in `text_maps` keep their spelling."""
    import yaml

    loader: Any = yaml.CSafeLoader(text)
    builder = _Builder(loader, text_maps)
    try:
        for event in iter(loader.get_event, None):
            if isinstance(event, yaml.NodeEvent) and (document := builder.value(event, 1)) is not None:
                yield document
    except yaml.MarkedYAMLError as error:
        raise _fault(error.problem_mark, f"invalid or truncated YAML: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        raise Malformed(f"not YAML or JSON: {error.reason} (position {error.position})") from None


def _only(documents: Iterator[object]) -> object:
    first = next(documents, None)
    if next(documents, None) is not None:
        raise Malformed("holds several YAML documents; one is expected")
    return first


def _unique(pairs: list[tuple[str, object]]) -> dict[str, object]:
    mapping: dict[str, object] = {}
    for key, value in pairs:
        if key in mapping:
            raise Malformed(f"the key {key!r} appears twice in one object")
        mapping[key] = value
    return mapping


def _nests_deeper(value: object, levels: int) -> bool:
    level = [value]
    for _ in range(levels + 1):
        # By identity, so that a value with many aliases is visited once a level.
        nested = {id(each): each for each in level if isinstance(each, dict | list)}
        if not nested:
            return False
        level = [inner for each in nested.values() for inner in (each.values() if isinstance(each, dict) else each)]
    return True


def _fault(mark: Any, problem: str) -> Malformed:
    return Malformed(f"line {mark.line + 1}, column {mark.column + 1}: {problem}")


class _Builder:
    """Builds values from the events of PyYAML's C parser, within the limits on nesting and aliases.

    `yaml.load` can't take its place: it overflows the C stack on deep nesting, lets a repeated key win in silence, and
    first builds a tree of nodes many times the size of the result.
    """

    def __init__(self, loader: Any, text_maps: frozenset[str]) -> None:
        self.loader, self.text_maps = loader, text_maps
        # Each anchor's value, and its size as MAX_ALIASED counts it.
        self.anchors: dict[str, tuple[object, int]] = {}
        self.size = self.aliased = 0
        # A dump repeats a few scalars very often, and PyYAML is slow to tell their types.
        self.scalars: dict[str, object] = {}

    def value(self, event: Any, depth: int, *, as_text: bool = False, of_text: bool = False) -> Any:
        """The value that `event` starts. `as_text` keeps a scalar's spelling, and `of_text` that of its members."""
        kind = type(event).__name__
        if kind == "AliasEvent":
            return self.alias(event, depth)
        if event.tag not in _UNTYPED_TAGS and not (kind == "ScalarEvent" and event.tag in _TYPED_TAGS):
            raise _fault(event.start_mark, f"the YAML tag {event.tag} is not supported")
        size_before = self.size
        self.size += 1
        if kind == "ScalarEvent":
            self.size += len(event.value)
            # Interned, because every object of a dump has the same keys.
            result: Any = sys.intern(event.value) if as_text else self.scalar(event)
        elif depth > MAX_DEPTH:
            raise _fault(event.start_mark, TOO_DEEP)
        elif kind == "MappingStartEvent":
            result = self.mapping(depth + 1, of_text)
        else:
            result = []
            while type(item := self.loader.get_event()).__name__ != "SequenceEndEvent":
                result.append(self.value(item, depth + 1, as_text=of_text))
        if event.anchor:
            self.anchors[event.anchor] = result, self.size - size_before
        return result

    def alias(self, event: Any, depth: int) -> object:
        if event.anchor not in self.anchors:
            raise _fault(event.start_mark, f"the alias *{event.anchor} follows no complete anchor")
        result, size = self.anchors[event.anchor]
        self.size += size
        self.aliased += size
        if self.aliased > MAX_ALIASED:
            raise _fault(event.start_mark, f"aliases expand to more than {MAX_ALIASED:,} characters")
        if _nests_deeper(result, MAX_DEPTH - depth + 1):
            raise _fault(event.start_mark, TOO_DEEP)
        return result

    def scalar(self, event: Any) -> object:
        if event.tag or not event.implicit[0]:
            return self.typed(event) if event.tag else event.value
        if event.value not in self.scalars:
            # Kubernetes reads 1:10 as text, where YAML 1.1 sees a number in base 60.
            self.scalars[event.value] = event.value if ":" in event.value else self.typed(event)
        return self.scalars[event.value]

    def typed(self, event: Any) -> object:
        from yaml import ScalarNode

        tag = event.tag or self.loader.resolve(ScalarNode, event.value, event.implicit)
        if tag not in _TYPED_TAGS:
            return event.value
        try:
            return self.loader.yaml_constructors[tag](self.loader, ScalarNode(tag, event.value))
        except (ValueError, LookupError):
            raise _fault(event.start_mark, f"not a valid {tag.removeprefix(_TAG)}") from None

    def mapping(self, depth: int, of_text: bool) -> dict[str, object]:
        own: dict[str, object] = {}
        merged: dict[str, object] = {}
        while type(event := self.loader.get_event()).__name__ != "MappingEndEvent":
            key = self.value(event, depth, as_text=True)
            if not isinstance(key, str):
                raise _fault(event.start_mark, "a key must be text")
            if key in own:
                raise _fault(event.start_mark, f"the key {key!r} appears twice")
            if key != "<<":
                own[key] = self.value(self.loader.get_event(), depth, as_text=of_text, of_text=key in self.text_maps)
                continue
            value = self.value(self.loader.get_event(), depth)
            for source in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise _fault(event.start_mark, "only mappings can be merged with <<")
                merged |= source
        return merged | own if merged else own
