"""Rewrites the operations of a checked expression that the library would evaluate otherwise than Kubernetes."""

import functools

from ebbtide.cluster.cel.analysis import LOOKUPS, Size
from ebbtide.cluster.cel.environments import RUNNER
from ebbtide.cluster.cel.errors import SelectorError
from ebbtide.cluster.cel.syntax import DOUBLE, Node, Type, descendants, operands, read_parsed

# In these, A and B stand for the operands.
_PLAIN = "cel.bind(a, A, type(a) == bytes ? misused() : a)"
_EQUAL = "(type(a) == bytes ? (type(b) == bytes ? a.compareTo(b) == 0 : misused()) : a == b)"
_COMPARISONS = {
    "_==_": f"cel.bind(a, A, cel.bind(b, B, {_EQUAL}))",
    "_!=_": "cel.bind(a, A, cel.bind(b, B, type(a) == bytes && type(b) == bytes ? a.compareTo(b) != 0 : a != b))",
    "@in": f"cel.bind(a, A, cel.bind(all, B, type(a) == bytes ? all.exists(b, {_EQUAL}) : a in all))",
}
_SETS = {
    "sets.contains": "b.all(each, each in a)",
    "sets.equivalent": "b.all(each, each in a) && a.all(each, each in b)",
    "sets.intersects": "a.exists(each, each in b)",
}
_NUMERAL = "cel.bind(a, A, type(a) == string ? numeral(a) : a)"
_PRINTABLE = "cel.bind(a, A, type(a) in [string, int, bool] ? a : unsupported())"
# These would take the bytes of a quantity or a version at face value.
_TAKE_BYTES = {"size", "type", "_+_", "_<_", "_<=_", "_>_", "_>=_"}


@functools.cache
def _template(text: str) -> Node:
    root = read_parsed(RUNNER.compile(text, disable_check=True).serialize())
    # No name that a user can write starts with @, so none is captured.
    for node in descendants(root):
        for holder, field in ((node.ident, "name"), (node.loop, "variable"), (node.loop, "accumulator")):
            if getattr(holder, field) in ("a", "b", "all", "each"):
                setattr(holder, field, f"@{getattr(holder, field)}")
    return root


def _replace(node: Node, template: str, *given: Node) -> None:
    filled = type(node)()
    filled.CopyFrom(_template(template))
    for hole in [each for each in descendants(filled) if each.ident.name in ("A", "B")]:
        hole.CopyFrom(given["AB".index(hole.ident.name)])
    filled.id = node.id
    node.CopyFrom(filled)


def _parts(kind: Type) -> list[Type]:
    if kind.HasField("map"):
        return [kind.map.first, kind.map.second]
    return [kind.list.first] if kind.HasField("list") else list(kind.abstract.parameters)


def _opaque(kind: Type) -> bool:
    """Whether a value of this type may be, or hold, a quantity or a version."""
    return kind.HasField("dyn") or kind.abstract.name in ("Quantity", "Semver") or any(map(_opaque, _parts(kind)))


class Corrections:
    def __init__(self, types: dict[int, Type], sizes: dict[int, Size]) -> None:
        self._types = types
        self._sizes = sizes

    def apply(self, root: Node) -> None:
        for node in list(descendants(root)):
            self._refuse_mixtures(node)
            if node.HasField("select") or node.call.function in LOOKUPS:
                self._lookup(node)
            elif node.call.function in _COMPARISONS:
                self._comparison(node, *node.call.args)
            elif node.HasField("call"):
                self._call(node, node.call.function, operands(node))

    def _refuse_mixtures(self, node: Node) -> None:
        keys, values = [each.key for each in node.map.entries], [each.value for each in node.map.entries]
        for group in (node.list.elements, keys, values):
            kinds = [self._types[each.id] for each in group]
            if any(kind != kinds[0] for kind in kinds):
                raise SelectorError("the elements of a list or a map must be of one type")
        if self._sizes[node.id].element and self._types[node.id].HasField("dyn"):
            raise SelectorError("a list or a map in the place of an attribute is not supported")
        if {"bytes", "string", "int", "bool"} & {node.loop.variable, node.loop.accumulator}:
            raise SelectorError("a variable with the name of a type is not supported")

    def _lookup(self, node: Node) -> None:
        """Every domain is there, if only as an empty map."""
        container, *keys = operands(node)
        kind = self._types[container.id]
        if self._sizes[container.id].shuffled and any(k.HasField("list") for k in (kind, *kind.abstract.parameters)):
            raise SelectorError("it may depend on the order of a map's keys")
        if self._sizes[container.id].role != "domains":
            return
        if not keys:
            keys = [type(node)(constant={"string": node.select.field})]
        found = "cel.bind(b, B, b in A ? A[b] : {})"
        if node.select.test_only:
            found = "true"
        elif node.call.function in ("_[?_]", "_?._"):
            found = f"optional.of({found})"
        if not container.HasField("ident"):
            raise SelectorError("this use of all of a device's domains is not supported")
        _replace(node, found, container, *keys)

    def _comparison(self, node: Node, left: Node, right: Node) -> None:
        name, first, second = node.call.function, self._types[left.id], self._types[right.id]
        if name != "@in" and _parts(first) and (self._sizes[left.id].shuffled or self._sizes[right.id].shuffled):
            raise SelectorError("it may depend on the order of a map's keys")
        for one, other in ((left, second), (right, first)):
            if one.call.function == "asApproximateFloat" and other.primitive not in (0, DOUBLE):
                raise SelectorError("a double can be equal only to a double")
        if not _opaque(first):
            return
        if _parts(first):
            if _opaque(second) and right.call.function != "optional.none":
                raise SelectorError("comparing lists, maps or optionals of attributes is not supported")
        elif _opaque(second) and (name != "@in" or second.HasField("list")):
            _replace(node, _COMPARISONS[name], left, right)
        elif name != "_!=_":
            _replace(left, _PLAIN, left)

    def _call(self, node: Node, name: str, given: list[Node]) -> None:
        if name in _SETS or name in ("sort", "distinct"):
            for each in given:
                if _opaque(self._types[each.id]):
                    _replace(each, "A.map(a, type(a) == bytes ? misused() : a)", each)
        if name in _SETS:
            # The test of sizes keeps an error in one list from being lost when the other is empty.
            body = f"size(a) + size(b) >= 0 ? {_SETS[name]} : false"
            _replace(node, f"cel.bind(a, A, cel.bind(b, B, {body}))", *given)
        elif name == "matches":
            _replace(given[1], "pattern(A)", given[1])
        elif name in ("int", "double", "string"):
            _replace(given[0], _PRINTABLE if name == "string" else _NUMERAL, given[0])
        elif name in _TAKE_BYTES:
            for each in given:
                if _opaque(self._types[each.id]) and not _parts(self._types[each.id]):
                    _replace(each, _PLAIN, each)
