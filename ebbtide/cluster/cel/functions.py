"""The functions that Kubernetes adds to CEL.

The library has no values of a caller's own types, so a quantity or a version travels as bytes: a letter for its type
and then its text. A ValueError becomes a CEL error.
"""

import functools
import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from ebbtide.cluster.quantity import LARGEST, parse_quantity

LARGEST_PATTERN = 20_000
_NANO = 10**9
_QUANTITY = re.compile(r"[+-]?(?=\.?\d)0*(\d*)(?:\.(\d*))?(?:[eE]([+-]?\d{1,2})|([KMGTPE]i)|([numkMGTPE]?))", re.ASCII)
_NUMBER = "(0|[1-9][0-9]*)"
_PART = "[0-9A-Za-z-]+"
_VERSION = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_PART}(?:\.{_PART})*))?(?:\+{_PART}(?:\.{_PART})*)?")


class _Amount(NamedTuple):
    nanos: int
    # Whether Go holds it as a whole int64, which decides isInteger(): "1000m" is none. None if that is not known.
    whole: bool | None


@functools.lru_cache(maxsize=1024)
def _amount(value: bytes) -> _Amount:
    if value.startswith(b"="):
        # A result of arithmetic.
        number, is_whole = value[1:].split()
        return _Amount(int(number), True if is_whole == b"True" else None)
    if not value.startswith(b"q"):
        raise ValueError("a version is not a quantity")
    text = value[1:].decode()
    parts = _QUANTITY.fullmatch(text)
    if not parts:
        raise ValueError(f"{text!r:.60} is not a quantity")
    exact = parse_quantity(text)
    digits, decimals, exponent, binary, suffix = parts.groups("")
    nanos = math.ceil(abs(exact) * _NANO)
    if binary:
        nanos = min(nanos, LARGEST * _NANO)
        whole = not decimals and len(digits or "0") + 3 * ("KMGTPE".index(binary[0]) + 1) <= 14
    else:
        scale = int(exponent) if exponent else 3 * ("num kMGTPE".index(suffix or " ") - 3)
        whole = len(digits or "0") + len(decimals) <= 18 and scale >= len(decimals) and abs(exact) <= LARGEST
    return _Amount(-nanos if exact < 0 else nanos, whole)


def quantity(text: str) -> bytes:
    _amount(value := b"q" + text.encode())
    return value


def capacity(text: str) -> bytes:
    """A device's quantity, which the scheduler gets in the API server's spelling, whatever a dump has."""
    nanos, whole = _amount(quantity(text.strip()))
    respelled = not whole and not nanos % _NANO
    return f"={nanos} None".encode() if respelled else quantity(text.strip())


def _is_quantity(text: str) -> bool:
    if _QUANTITY.fullmatch(text):
        return True
    if re.fullmatch(r"[+-]?\d*\.?\d*(?:[eE][+-]?\d+|[KMGTPE]i|[numkMGTPE]?)", text, re.ASCII) and text:
        raise ValueError(f"it is not known whether Kubernetes takes {text!r:.60} for a quantity")
    return False


def _is_integer(value: bytes) -> bool:
    nanos, whole = _amount(value)
    if whole is None and not nanos % _NANO:
        raise ValueError("it is not known whether Kubernetes takes this quantity for an integer")
    return bool(whole)


def _as_integer(value: bytes) -> int:
    if not _is_integer(value):
        raise ValueError("the quantity can't be converted to an integer")
    return _amount(value).nanos // _NANO


def _as_float(value: bytes) -> float:
    """Go multiplies the digits by a power of ten, and so rounds twice."""
    nanos, whole = _amount(value)
    if whole and abs(nanos) < 2**53 * _NANO:
        return nanos / _NANO
    possible = {float(nanos // 10**zeros) * 10.0 ** (zeros - 9) for zeros in range(19) if not nanos % 10**zeros}
    if len(possible) > 1:
        raise ValueError("it is not known how Kubernetes rounds this quantity")
    return possible.pop()


def _add(value: bytes, other: bytes | int, sign: int = 1) -> bytes:
    first = _amount(value)
    second = _Amount(other * _NANO, True) if isinstance(other, int) else _amount(other)
    nanos = first.nanos + sign * second.nanos
    small = max(abs(first.nanos), abs(second.nanos), abs(nanos)) <= LARGEST * _NANO
    return f"={nanos} {first.whole and second.whole and small}".encode()


@functools.lru_cache(maxsize=1024)
def _version(value: bytes) -> tuple[Any, ...]:
    """A key that sorts versions by precedence."""
    if not value.startswith(b"v"):
        raise ValueError("a quantity is not a version")
    text = value[1:].decode()
    if parts := _VERSION.fullmatch(text):
        early = parts[4].split(".") if parts[4] else []
        numbers = [part for part in (*parts.groups()[:3], *early) if part.isdigit()]
        if all(re.fullmatch(_NUMBER, number) and len(number) <= 20 and int(number) < 2**64 for number in numbers):
            order = [(0, int(part)) if part.isdigit() else (1, part) for part in early]
            return int(parts[1]), int(parts[2]), int(parts[3]), not early, order
    raise ValueError(f"{text!r:.60} is not a semantic version")


def semver(text: str, normalize: bool = False) -> bytes:
    if normalize:
        parts = [re.sub("^0+(?=[0-9])", "", part) for part in text.removeprefix("v").split(".", 2)]
        parts = [f"0{part}" if len(part) > 1 and part[0] not in "0123456789" else part for part in parts]
        text = ".".join([*parts, "0", "0"][:3])
    _version(value := b"v" + text.encode())
    return value


def _is_semver(text: str, normalize: bool = False) -> bool:
    try:
        semver(text, normalize)
    except ValueError:
        return False
    return True


def _order(first: Any, second: Any) -> int:
    return int(first > second) - int(first < second)


def _compare(first: bytes, second: bytes) -> int:
    if first.startswith(b"v"):
        return _order(_version(first), _version(second))
    return _order(_amount(first).nanos, _amount(second).nanos)


def _int64(number: int) -> int:
    if abs(number) > LARGEST:
        raise ValueError("integer overflow")
    return number


def _alike(values: list[Any], *kinds: type) -> list[Any]:
    if values and {type(value) for value in values} not in [{kind} for kind in kinds]:
        raise ValueError(f"the list must be of {' or of '.join(kind.__name__ for kind in kinds)}")
    return values


def _sum(values: list[Any]) -> int:
    _int64(sum(map(abs, _alike(values, int))))
    return int(sum(values))


def pattern_size(pattern: str) -> int:
    """About the most instructions that RE2 compiles it to. RE2 itself refuses to repeat over 1,000 times."""
    counts = re.findall(r"(\)|\\E)?\{(?:[0-9]{1,4},)?([0-9]{1,4}),?\}", pattern)
    # Only groups nest, and so multiply.
    repeats = math.prod(int(count) + 1 for group, count in counts if group)
    repeats *= max((int(count) + 1 for group, count in counts if not group), default=1)
    return (len(pattern) + 1500 * pattern.lower().count("\\p")) * min(repeats, 1000)


def _pattern(pattern: str) -> str:
    if pattern_size(pattern) > LARGEST_PATTERN:
        raise ValueError("the regular expression is too large")
    if "\\C" in pattern:
        raise ValueError("Go's regular expressions have no \\C")
    return pattern


def _numeral(text: str) -> str:
    # The library also reads spaces and hexadecimal digits.
    if not re.fullmatch(r"[+-]?[0-9]{1,100}(\.[0-9]{1,100})?([eE][+-]?[0-9]{1,2})?", text):
        raise ValueError(f"{text!r:.60} is not a number")
    return text


def _misused() -> bool:
    raise ValueError("a quantity or a version is used as a value of another type")


def _unsupported() -> bool:
    raise ValueError("string() is supported only for a string, an int or a bool")


# A name, after a dot if it is a method; the types of the parameters and of the result; the function.
FUNCTIONS: list[tuple[str, str, Callable[..., Any]]] = [
    ("quantity", "string quantity", quantity),
    ("isQuantity", "string bool", _is_quantity),
    ("sign", "quantity int", lambda value: _order(_amount(value).nanos, 0)),
    (".isInteger", "quantity bool", _is_integer),
    (".asInteger", "quantity int", _as_integer),
    (".asApproximateFloat", "quantity double", _as_float),
    *((".add", f"quantity {other} quantity", _add) for other in ("quantity", "int")),
    *((".sub", f"quantity {other} quantity", lambda a, b: _add(a, b, -1)) for other in ("quantity", "int")),
    *(("semver", f"{given} semver", semver) for given in ("string", "string bool")),
    *(("isSemver", f"{given} bool", _is_semver) for given in ("string", "string bool")),
    (".major", "semver int", lambda value: _int64(_version(value)[0])),
    (".minor", "semver int", lambda value: _int64(_version(value)[1])),
    (".patch", "semver int", lambda value: _int64(_version(value)[2])),
    *((".compareTo", f"{kind} {kind} int", _compare) for kind in ("quantity", "semver")),
    *((".isLessThan", f"{kind} {kind} bool", lambda a, b: _compare(a, b) < 0) for kind in ("quantity", "semver")),
    *((".isGreaterThan", f"{kind} {kind} bool", lambda a, b: _compare(a, b) > 0) for kind in ("quantity", "semver")),
    (".sum", "ints int", _sum),
    *(
        (".isSorted", f"{kind}s bool", lambda each: each == sorted(_alike(each, int, str)))
        for kind in ("int", "string")
    ),
    *((".min", f"{kind}s {kind}", lambda each: min(_alike(each, int, str))) for kind in ("int", "string")),
    *((".max", f"{kind}s {kind}", lambda each: max(_alike(each, int, str))) for kind in ("int", "string")),
]
# For the corrections alone.
GUARDS: list[tuple[str, str, Callable[..., Any]]] = [
    ("pattern", "string string", _pattern),
    ("numeral", "string string", _numeral),
    ("misused", "bool", _misused),
    ("unsupported", "bool", _unsupported),
]
