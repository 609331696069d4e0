"""One compiled selector, and its outcomes."""

import functools
import re
from typing import Any

from google.protobuf.message import Error as ProtobufError

from ebbtide.cluster.cel import functions, syntax
from ebbtide.cluster.cel.analysis import LONGEST_TEXT, MOST_ENTRIES, Analysis
from ebbtide.cluster.cel.corrections import Corrections
from ebbtide.cluster.cel.environments import CHECKER, RUNNER
from ebbtide.cluster.cel.errors import SelectorError
from ebbtide.cluster.devices import Attribute, Traits

# A selector that costs more than the first may spend only the second on all devices together.
_CHEAP, _ALLOWANCE = 3_000, 20_000_000
_MOST_OPTIONAL_MAPS = 4


def _plainly(error: object) -> str:
    """The library's message, without its status codes and its drawing of the place."""
    line = str(error).partition("\n")[0]
    if "recursion limit" in line.lower():
        return "it is nested too deeply"
    line = re.sub(r"^([A-Z_]+: )+(<input>:[-0-9:]+ )?| \(in container ''\)| \[[A-Z_]+\]$", "", line)
    line = line.replace("Key not found in map :", "no such key:")
    if line.startswith("No matching overloads"):
        line = line.replace("bytes", "quantity or version")
    return "".join(character if character.isprintable() else "?" for character in line[:160])


@functools.lru_cache(maxsize=1024)
def _is_version(text: str) -> bool:
    try:
        return len(text) <= LONGEST_TEXT and bool(functions.semver(text))
    except ValueError:
        return False


def _refuse_what_swamps_the_compiler(expression: str) -> None:
    # The parser copies the receiver of each, so a chain of them doubles with every link.
    if len(re.findall(r"opt(?:Flat)?Map", expression)) > _MOST_OPTIONAL_MAPS:
        raise SelectorError(f"it uses optMap() and optFlatMap() more than {_MOST_OPTIONAL_MAPS} times")
    if "{" in expression:
        # Each {x: x} doubles the type that the checker works with.
        root = syntax.read_parsed(CHECKER.compile(expression, disable_check=True).serialize())
        if any(not entry.key.HasField("constant") for node in syntax.descendants(root) for entry in node.map.entries):
            raise SelectorError("a map whose keys are not literals is not supported")


class Program:
    """Raises SelectorError for an expression that no device can pass."""

    def __init__(self, expression: str) -> None:
        self.expression = expression
        try:
            # The library takes text only if it can be written as UTF-8.
            expression.encode()
            _refuse_what_swamps_the_compiler(expression)
            root, types = syntax.read_checked(CHECKER.compile(expression).serialize())
            if not (types[root.id].HasField("dyn") or types[root.id].primitive == syntax.BOOL):
                raise SelectorError("its result is not a bool")
            analysis = Analysis(root)
            Corrections(types, analysis.sizes).apply(root)
            self._compiled = RUNNER.deserialize(syntax.write_parsed(root))
        except (RuntimeError, ValueError) as error:
            raise SelectorError(f"it can't be compiled: {_plainly(error)}") from None
        except ProtobufError:
            raise SelectorError("it is nested too deeply") from None
        self._endings = ("",) if analysis.reads_all else tuple(f"/{name}" for name in analysis.names)
        self._cost = analysis.cost
        # By what it reads of a device, so that devices that differ only in a serial number share an evaluation.
        self.outcomes: dict[tuple[Any, ...], bool | str] = {}

    def outcome(self, device: Traits) -> bool | str:
        """Whether the device passes, or why that is not known."""
        endings, attributes = self._endings, []
        for each in device.attributes:
            # Kubernetes fails on such a device whatever the selector reads.
            if each.type == "version" and not _is_version(str(each.value)):
                return f"the attribute {each.name!r:.100} is not a semantic version"
            if each.name.endswith(endings):
                # With its type in the key, True is not taken for 1.
                attributes.append(each)
        view = (device.driver, tuple(attributes), tuple([c for c in device.capacity if c[0].endswith(endings)]))
        outcome = self.outcomes.get(view)
        if outcome is None:
            if self._cost > _CHEAP and self._cost * len(self.outcomes) > _ALLOWANCE:
                return "it costs too much to evaluate for so many different devices"
            outcome = self.outcomes[view] = self._evaluate(*view)
        return outcome

    def _evaluate(
        self, driver: str, attributes: tuple[Attribute, ...], capacity: tuple[tuple[str, str], ...]
    ) -> bool | str:
        if max(len(attributes), len(capacity)) > MOST_ENTRIES:
            return f"the device has more than {MOST_ENTRIES} attributes or capacities"
        try:
            values = [(a.name, functions.semver(str(a.value)) if a.type == "version" else a.value) for a in attributes]
            data = {
                "device.driver": _fitting(driver),
                "device.attributes": _by_domain(values),
                "device.capacity": _by_domain([(name, functions.capacity(text)) for name, text in capacity]),
            }
            result = self._compiled.eval(data=data)
            if result.type().name() == "ERROR":
                return _plainly(result.value())
            return bool(result.value()) if result.type().name() == "BOOL" else "its result is not a bool"
        except (RuntimeError, ValueError) as error:
            return _plainly(error)


def _fitting(value: Any) -> Any:
    """The cost was worked out for what the API server allows, and a dump can hold more."""
    if isinstance(value, str) and len(value.encode()) > LONGEST_TEXT:
        raise ValueError(f"the device has a name or a value of more than {LONGEST_TEXT} characters")
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise ValueError("the device has an attribute that is too large for an int")
    return value


def _by_domain(values: list[tuple[str, Any]]) -> dict[str, dict[str, Any]]:
    domains: dict[str, dict[str, Any]] = {}
    for qualified, value in values:
        domain, _, name = qualified.partition("/")
        domains.setdefault(_fitting(domain), {})[_fitting(name)] = _fitting(value)
    return domains
