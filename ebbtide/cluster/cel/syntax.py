"""CEL's syntax trees, which the library hands out only as serialized messages of the package cel.expr."""

from collections.abc import Iterator
from typing import Any

from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, message_factory

Node = Any
Type = Any
# Values of Type.primitive.
BOOL, DOUBLE = 1, 4

# Each field's name, number and type, with * if it is repeated. Fields that are not listed pass through unread.
_MESSAGES = {
    "Checked": "types 3 *Typed, root 4 Node",
    "Parsed": "root 2 Node",
    "Typed": "id 1 int64, type 2 Type",
    "Type": "dyn 1 bytes, primitive 3 int64, list 6 Parts, map 7 Parts, abstract 14 Abstract",
    "Parts": "first 1 Type, second 2 Type",
    "Abstract": "name 1 string, parameters 2 *Type",
    "Node": "id 2 int64, constant 3 Constant, ident 4 Ident, select 5 Select, call 6 Call, list 7 List, map 8 Map, "
    "loop 9 Loop",
    "Constant": "uint 4 uint64, string 6 string, bytes 7 bytes",
    "Ident": "name 1 string",
    "Select": "operand 1 Node, field 2 string, test_only 3 bool",
    "Call": "target 1 Node, function 2 string, args 3 *Node",
    "List": "elements 1 *Node",
    "Map": "message 1 string, entries 2 *Entry",
    "Entry": "key 3 Node, value 4 Node",
    "Loop": "variable 1 string, range 2 Node, accumulator 3 string, start 4 Node, condition 5 Node, step 6 Node, "
    "result 7 Node",
}


def _declare() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="syntax.proto")
    for message, fields in _MESSAGES.items():
        declared = file.message_type.add(name=message)
        for name, number, kind in map(str.split, fields.split(",")):
            field = declared.field.add(name=name, number=int(number))
            field.label = field.LABEL_REPEATED if kind.startswith("*") else field.LABEL_OPTIONAL
            if kind.islower():
                field.type = getattr(field, f"TYPE_{kind.upper()}")
            else:
                field.type_name = kind.lstrip("*")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _declare()
_Checked: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Checked"))
_Parsed: Any = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Parsed"))


def read_checked(serialized: bytes) -> tuple[Node, dict[int, Type]]:
    """The tree, and the type of each node by its id."""
    checked = _Checked.FromString(any_pb2.Any.FromString(serialized).value)
    return checked.root, {entry.id: entry.type for entry in checked.types}


def read_parsed(serialized: bytes) -> Node:
    return _Parsed.FromString(any_pb2.Any.FromString(serialized).value).root


def write_parsed(root: Node) -> bytes:
    for number, node in enumerate(descendants(root), start=1):
        node.id = number
    value = _Parsed(root=root).SerializeToString()
    return any_pb2.Any(type_url="type.googleapis.com/cel.expr.ParsedExpr", value=value).SerializeToString()


def operands(node: Node) -> list[Node]:
    """What stands directly under a node. A method's receiver comes first."""
    if node.HasField("call"):
        return [node.call.target, *node.call.args] if node.call.HasField("target") else list(node.call.args)
    if node.HasField("select"):
        return [node.select.operand]
    if node.HasField("loop"):
        return [node.loop.range, node.loop.start, node.loop.condition, node.loop.step, node.loop.result]
    return [*node.list.elements, *(part for entry in node.map.entries for part in (entry.key, entry.value))]


def descendants(node: Node) -> Iterator[Node]:
    """The node and all under it, the innermost first."""
    for operand in operands(node):
        yield from descendants(operand)
    yield node


def text_of(node: Node) -> str | None:
    """The value of a string literal."""
    return node.constant.string if node.constant.HasField("string") else None
