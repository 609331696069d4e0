"""What a value's spelling cannot show: choices, bounds, and settings that exclude each other."""

import difflib
import re
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from ebbtide.cluster import keys
from ebbtide.errors import EbbtideError
from ebbtide.settings.declared import Settings
from ebbtide.settings.expanders import parse_chain
from ebbtide.settings.spellings import count_or_percentage, gpu_bounds, group_bounds, taint_pattern
from ebbtide.windows import parse_windows

PROVIDERS = ("aws", "azure", "clusterapi", "externalgrpc", "gce")
# In klog's order: it takes a severity by name or by number.
SEVERITIES = ("info", "warning", "error", "fatal")
EXCLUSIVE = (("drain-priority-config", "max-graceful-termination-sec"), ("balancing-label", "balancing-ignore-label"))
_DEFAULTS = Settings()


def host_and_port(address: str) -> tuple[str, int]:
    """The parts of ``HOST:PORT``, ``[::1]:PORT`` or ``:PORT``. The empty host means every interface."""
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]*)):([0-9]{1,5})", address)
    if not match or int(match[3]) > 65535:
        raise ValueError("expected HOST:PORT or :PORT, such as 127.0.0.1:8085")
    return match[1] or match[2], int(match[3])


def severity_of(threshold: str) -> str:
    return SEVERITIES[int(threshold)] if threshold in ("0", "1", "2", "3") else threshold.lower()


def _choose(value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        close = difflib.get_close_matches(value.lower()[:100], choices, n=1, cutoff=0.7)
        hint = f"did you mean {close[0]}?" if close else f"choose from {', '.join(choices)}"
        raise ValueError(f"{value[:80]!r} is not supported; {hint}")


def _require(holds: object, expected: str) -> None:
    if not holds:
        raise ValueError(f"expected {expected}")


def _positive(value: float) -> None:
    _require(value > 0, "more than 0")


def _groups(specs: Sequence[str]) -> None:
    bounds: dict[str, tuple[int, int]] = {}
    for spec in specs:
        try:
            low, high, group = group_bounds(spec)
        except ValueError as error:
            raise ValueError(f"{spec[:200]!r}: {error}") from None
        _require(bounds.setdefault(group, (low, high)) == (low, high), f"one pair of bounds for {group!r}")


def _gpu_totals(specs: Sequence[str]) -> None:
    bounds: dict[str, tuple[int, int]] = {}
    for spec in specs:
        try:
            kind, low, high = gpu_bounds(spec)
        except ValueError as error:
            raise ValueError(f"{spec[:200]!r}: {error}") from None
        _require(bounds.setdefault(kind, (low, high)) == (low, high), f"one pair of bounds for {kind!r}")


def _interruption_taints(specs: Sequence[str]) -> None:
    for spec in specs:
        try:
            key = taint_pattern(spec)[0]
            # Every drain would become an interruption, or every successor be replaced in its turn.
            _require(
                key not in (keys.HARD_TAINT, keys.SOFT_TAINT, keys.CORDON_TAINT),
                "a taint that ebbtide does not set itself",
            )
            _require(key not in keys.NEW_NODE_TAINTS, "a taint that new nodes do not start with")
        except ValueError as error:
            raise ValueError(f"{spec[:200]!r}: {error}") from None


def _controller_kinds(names: Sequence[str]) -> None:
    for name in names:
        is_kind = re.fullmatch(r"[A-Z][A-Za-z0-9-]*((\.[a-z0-9][a-z0-9-]*){2,})?", name)
        _require(is_kind, f"one kind and perhaps its API group, such as CloneSet.apps.kruise.io, not {name[:80]!r}")


def _url(*schemes: str) -> Callable[[str], None]:
    def check(url: str) -> None:
        _require(not url or url.startswith(tuple(f"{s}://" for s in schemes)), f"a {schemes[0]}:// URL")
        try:
            parts = urlsplit(url)
            _ = parts.port, (parts.hostname or "").encode("idna"), url.encode()
        except ValueError:
            # The library's own message quotes the text, which may be part of a password.
            raise ValueError(
                "expected a URL with a valid host and port, and a password that is percent-encoded"
            ) from None
        _require(_has_plain_login(parts), "a user and password that are percent-encoded: %40 for @, %20 for a space")
        # libpq would drop the rest of its settings, the port and sslmode among them.
        _require("%00" not in url, "a URL without %00")

    return check


def _has_plain_login(parts: SplitResult) -> bool:
    """Whether the drivers and `redacted` all agree on where a password ends. If not, its tail would be shown."""
    after_host = parts.path + parts.query + parts.fragment if parts.netloc else ""
    return not (
        "@" in (parts.password or "") + after_host
        or re.search(r"\s", parts.netloc)
        or re.search(r"password=[^&]*(\s|&[^&=]+(&|$))", parts.query, re.IGNORECASE)
    )


def _redis_url(url: str) -> None:
    is_sentinel = "sentinel" in url.partition("://")[0].lower()
    _require(not is_sentinel, "an address that follows the primary, since Redis Sentinel is not supported")
    _url("redis", "rediss", "unix")(url)


def _database_url(url: str) -> None:
    _url("postgresql", "postgres", "postgresql+psycopg", "sqlite")(url)
    if url.startswith("sqlite"):
        path = unquote(url.removeprefix("sqlite://"))
        _require(path not in ("", "/", "/:memory:"), "a file, since several processes share the database")
        _require(
            url.startswith("sqlite:///") and "?" not in url,
            "sqlite:///RELATIVE/PATH or sqlite:////ABSOLUTE/PATH, with no ?options",
        )


def _object_name(value: str) -> None:
    _require(re.fullmatch(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?", value), "a Kubernetes name, such as kube-system")


_CHECKS: dict[str, Callable[[Any], object]] = {
    "address": lambda value: value and host_and_port(value),
    "cloud-provider": lambda value: _choose(value, PROVIDERS),
    "database-url": _database_url,
    "default-max-unavailable": count_or_percentage,
    "descheduling-interval": _positive,
    "disruption-window": lambda values: list(map(parse_windows, values)),
    "evictable-controller": _controller_kinds,
    "expander": parse_chain,
    "gpu-total": _gpu_totals,
    "interruption-taint": _interruption_taints,
    "leader-elect-resource-name": _object_name,
    "leader-elect-resource-namespace": lambda value: _object_name(value) if value else None,
    "leader-elect-retry-period": _positive,
    "logging-format": lambda value: _choose(value, ("text", "json")),
    "max-pod-startup-time": _positive,
    "max-surge-time": _positive,
    "max-total-unready-percentage": lambda value: _require(0 <= value <= 100, "a percentage from 0 to 100"),
    "min-replacement-saving": lambda value: _require(0 <= value < 1, "a ratio from 0 to below 1, such as 0.1"),
    "namespace": _object_name,
    "nodes": _groups,
    "redis-url": _redis_url,
    "scan-interval": _positive,
    "status-config-map-name": _object_name,
    "stderrthreshold": lambda value: _choose(severity_of(value), SEVERITIES),
}


def validate(settings: Settings, source: Callable[[str], str]) -> None:
    """Raise EbbtideError for the first fault. `source` gives a flag's name as the user spelled it."""

    def value(name: str, of: Settings = settings) -> Any:
        return getattr(of, name.replace("-", "_"))

    for name, check in _CHECKS.items():
        try:
            check(value(name))
        except ValueError as error:
            raise EbbtideError(f"bad value for {source(name)}: {error}") from None
    for pair in EXCLUSIVE:
        if all(value(name) != value(name, _DEFAULTS) for name in pair):
            raise EbbtideError(f"{source(pair[0])} and {source(pair[1])} exclude each other; give only one")
    startup_prefixes = (*keys.STARTUP_TAINT_PREFIXES, *settings.startup_taint_prefix)
    for key, _, _ in map(taint_pattern, settings.interruption_taint):
        if key in settings.startup_taint or key.startswith(startup_prefixes):
            raise EbbtideError(f"{source('interruption-taint')} names {key}, a start-up taint of every new node")
    for shorter, longer in (
        ("leader-elect-retry-period", "leader-elect-renew-deadline"),
        ("leader-elect-renew-deadline", "leader-elect-lease-duration"),
    ):
        if value(shorter) >= value(longer):
            raise EbbtideError(f"{source(shorter)} must be shorter than {source(longer)}")
