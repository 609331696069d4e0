"""Finds, without running an expression, the most that it can cost and what it reads of a device.

The library counts no cost and can't be interrupted, so only functions whose cost is known here are let through.
"""

from typing import NamedTuple

from ebbtide.cluster.cel import functions
from ebbtide.cluster.cel.errors import SelectorError
from ebbtide.cluster.cel.syntax import Node, operands, text_of

MOST_COST = 200_000
# The API server allows no more attributes and capacities on a device, and no longer names or values.
MOST_ENTRIES, LONGEST_TEXT = 32, 64
LOOKUPS = ("_[_]", "_[?_]", "_?._")

_OWN = {name.lstrip(".") for name, _, _ in functions.FUNCTIONS}
_LOGIC = {"_&&_", "_||_", "!_", "@not_strictly_false", "hasValue", "optional.none"}
_SCALAR = {"_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_", "_-_", "_*_", "_/_", "_%_", "-_", "@in", "size", "type"}
_SCALAR |= {"int", "double", "bool", "startsWith", "endsWith"}
_SEARCHES = {"contains", "indexOf", "lastIndexOf", "sets.contains", "sets.equivalent", "sets.intersects"}
_CHOICES = {"_?_:_", "or", "orValue", "value", "optional.of"}
_NO_LONGER = {"lowerAscii", "upperAscii", "trim", "substring", "charAt", "slice", "reverse", "sort", "distinct"}


class Size(NamedTuple):
    """The most characters or elements that a value has, and the size of any of its elements, keys and values."""

    length: int = 1
    element: "Size | None" = None
    # "domains" for device.attributes and device.capacity, and "names" for the map of one domain.
    role: str = ""
    # Whether it may be a map, or a list in the order of a map's keys, which in Go is random.
    shuffled: bool = False

    @property
    def weight(self) -> int:
        return 1 + (self.length * self.element.weight if self.element else self.length // 16)


_TEXT = Size(LONGEST_TEXT)
_NAMES = Size(MOST_ENTRIES, _TEXT, "names", shuffled=True)
_DOMAINS = Size(MOST_ENTRIES, _NAMES, "domains", shuffled=True)


def _largest(sizes: list[Size]) -> Size:
    elements = [size.element for size in sizes if size.element]
    length = max((size.length for size in sizes), default=0)
    return Size(length, _largest(elements) if elements else None, shuffled=any(size.shuffled for size in sizes))


class Analysis:
    def __init__(self, root: Node) -> None:
        self.cost = 0
        # The attributes and capacities that it names, without their domains.
        self.names: set[str] = set()
        self.reads_all = False
        self.sizes: dict[int, Size] = {}
        self._visit(root, {"device.driver": _TEXT, "device.attributes": _DOMAINS, "device.capacity": _DOMAINS}, 1)

    def _charge(self, cost: int) -> None:
        self.cost += cost
        if self.cost > MOST_COST:
            raise SelectorError("it could cost too much to evaluate")

    def _visit(self, node: Node, scope: dict[str, Size], times: int) -> Size:
        self._charge(times)
        if node.HasField("loop"):
            size = self._loop(node.loop, scope, times)
        elif node.HasField("ident"):
            size = scope.get(node.ident.name, Size())
        elif node.HasField("constant"):
            if node.constant.HasField("bytes") or node.constant.HasField("uint"):
                raise SelectorError("bytes and unsigned integers are not supported")
            size = Size(len(node.constant.string.encode()))
        else:
            size = self._operation(node, [self._visit(each, scope, times) for each in operands(node)], times)
        self.sizes[node.id] = size
        return size

    def _loop(self, loop: Node, scope: dict[str, Size], times: int) -> Size:
        over, result = self._visit(loop.range, scope, times), self._visit(loop.start, scope, times)
        self.reads_all |= bool(over.role)
        inner = scope | {loop.accumulator: result, loop.variable: _TEXT if over.role else over.element or Size()}
        self._visit(loop.condition, inner, times * over.length)
        step = self._visit(loop.step, inner, times * over.length)
        # cel.bind is a loop over nothing. Of the others, map() and filter() gather a list.
        if loop.variable != "#unused" and step.element:
            result = Size(over.length * step.length, step.element, shuffled=over.shuffled)
            self._charge(times * over.length * result.length // 16)
        return self._visit(loop.result, scope | {loop.accumulator: result}, times)

    def _operation(self, node: Node, given: list[Size], times: int) -> Size:
        name = node.call.function
        if node.HasField("select"):
            return self._lookup(given[0], node.select.field)
        if name in LOOKUPS:
            self._charge(times * given[1].weight)
            return self._lookup(given[0], text_of(node.call.args[1]))
        if name == "@in" and given[1].role:
            self.reads_all |= given[1].role == "domains"
            self._lookup(given[1], text_of(node.call.args[0]))
            return Size()
        if name in _LOGIC:
            return Size()
        if name != "size" and any(size.role == "domains" for size in given):
            raise SelectorError("this use of all of a device's domains is not supported")
        self.reads_all |= any(size.role for size in given)
        if node.map.message:
            raise SelectorError("messages are not supported")
        if not name:
            return Size(len(given), _largest(given), shuffled=node.HasField("map"))
        size = self._call(node, given, times)
        self._charge(times * (size.weight + sum(each.weight for each in given) + (20 if name in _OWN else 0)))
        return size

    def _lookup(self, container: Size, key: str | None) -> Size:
        if container.role == "names":
            self.reads_all |= key is None
            self.names.add(key or "")
        return container.element or Size()

    def _call(self, node: Node, given: list[Size], times: int) -> Size:
        name, first = node.call.function, given[0] if given else Size()
        if first.shuffled and name in ("join", "slice", "first", "last", "indexOf", "lastIndexOf", "isSorted"):
            raise SelectorError("it may depend on the order of a map's keys")
        if name == "matches":
            pattern = text_of(operands(node)[1])
            steps = functions.LARGEST_PATTERN if pattern is None else functions.pattern_size(pattern)
            self._charge(times * (50 + steps * (1 + first.length // 256)))
        elif name in _SEARCHES or name in ("split", "replace"):
            self._charge(times * first.weight * given[1].weight)
        elif name in ("sort", "distinct"):
            self._charge(times * first.weight * first.length)
        return _result(name, given)


def _result(name: str, given: list[Size]) -> Size:
    first = given[0] if given else Size()
    if name in ("min", "max", "first", "last"):
        return first.element or Size()
    if name in _SCALAR or name in _SEARCHES or name == "matches":
        return Size()
    if name in _OWN or name == "string":
        return Size(max(first.length, 20))
    if name in _CHOICES:
        return _largest(given)
    if name in _NO_LONGER:
        return first._replace(shuffled=first.shuffled and name != "sort")
    if name == "_+_":
        return _largest(given)._replace(length=first.length + given[1].length)
    if name == "split":
        return Size(first.length + 1, first)
    if name == "replace":
        return Size(first.length + (first.length + 1) * given[2].length)
    if name == "join":
        return Size(first.length * ((first.element or Size()).length + (given[1].length if given[1:] else 0)))
    raise SelectorError(f"{name}() is not supported")
