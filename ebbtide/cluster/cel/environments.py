"""The library's two environments: one checks an expression with Kubernetes' types, and one runs it once corrected."""

from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_optional, ext_strings

from ebbtide.cluster.cel.functions import FUNCTIONS, GUARDS

_T = cel.Type
_PLAIN = {"bool": _T.BOOL, "int": _T.INT, "string": _T.STRING}
_CHECKED = _PLAIN | {
    "quantity": _T.AbstractType("Quantity"),
    "semver": _T.AbstractType("Semver"),
    # The checker would not let a double be ordered against an int, as Kubernetes does.
    "double": _T.DYN,
    "ints": _T.List(_T.INT),
    "strings": _T.List(_T.STRING),
    "list": _T.LIST,
}
_RUN = _PLAIN | {"double": _T.DOUBLE, "quantity": _T.BYTES, "semver": _T.BYTES, "ints": _T.LIST, "strings": _T.LIST}
# Known to the checker only. The corrections spell them out.
_SETS = [(f"sets.{name}", "list list bool", None) for name in ("contains", "equivalent", "intersects")]


def _with_bytes(function: Any) -> Any:
    """The library passes bytes as a bytearray, which can't be a cache's key."""
    return function and (lambda *given: function(*(bytes(a) if isinstance(a, bytearray) else a for a in given)))


def _environment(rows: list[Any], types: dict[str, cel.Type], variables: dict[str, cel.Type]) -> cel.Env:
    overloads: dict[str, dict[str, cel.Overload]] = {}
    for name, signature, function in rows:
        *parameters, result = (types[word] for word in signature.split())
        key = f"{name}({','.join(each.name() for each in parameters)})"
        overload = cel.Overload(key, result, parameters, name.startswith("."), _with_bytes(function))
        overloads.setdefault(name.lstrip("."), {})[key] = overload
    return cel.NewEnv(
        variables=variables,
        extensions=[
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(2),
        ],
        functions=[cel.FunctionDecl(name, list(each.values())) for name, each in overloads.items()],
    )


_VARIABLES = {
    "device.driver": _T.STRING,
    "device.attributes": _T.Map(_T.STRING, _T.Map(_T.STRING, _T.DYN)),
    "device.capacity": _T.Map(_T.STRING, _T.Map(_T.STRING, _CHECKED["quantity"])),
}
CHECKER = _environment([*FUNCTIONS, *_SETS], _CHECKED, _VARIABLES)
RUNNER = _environment([*FUNCTIONS, *GUARDS], _RUN, dict.fromkeys(_VARIABLES, _T.DYN))
