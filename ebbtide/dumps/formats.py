"""Every form in which kubectl writes objects, as plain objects that each carry their kind."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ebbtide.documents import Malformed, text_of, yaml_documents

Object = dict[str, Any]

_AS_OBJECTS = "dump with `kubectl get ... -o json` or `-o yaml`"
_LOG_START = re.compile(rb"^==== START (logs for container \S+ of pod \S+) ====\r?$", re.MULTILINE)
_SIGN_OFF = re.compile(rb"^Cluster info dumped to .*\s*\Z", re.MULTILINE)
# What kubectl writes to standard error, in its own words or klog's, and `2>&1` mixes in.
_WARNING = re.compile(r"^(Warning: |[IW]\d{4} \d\d:).*", re.MULTILINE)
_ERROR = re.compile(r"^(Error from server|error: |Unable to connect to the server|E\d{4} \d\d:).*", re.MULTILINE)
_TABLE = re.compile(r"\s*(NAMESPACE|NAME)([ \t]+[A-Z]|\s*$)", re.MULTILINE)
_DESCRIPTION = re.compile(r"\s*Name: {2,}")
# `kubectl get -o yaml >> FILE` writes no separator. It takes the place of a line that says nothing more than the kind.
_APPENDED_LIST = re.compile(r"^apiVersion: v1\r?\n(?=items:)", re.MULTILINE)
_SPACE = re.compile(r"\s*")
# All that can follow the place where the parser gave up, if the file just stops.
_UNFINISHED_TOKEN = re.compile(r"[-+.\w\\]{0,20}\s*\Z")
# Kubernetes holds text in these, so `rack: 01`, `gpu: true` and `cpu: 0.10` keep their spelling.
_TEXT_MAPS = frozenset(
    {"annotations", "data", "labels", "limits", "matchLabels", "nodeSelector", "overhead", "requests", "values"}
)


def documents_of(data: bytes) -> Iterator[Any]:
    if json.detect_encoding(data) != "utf-8":
        data = text_of(data).encode()
    # Before decoding, because logs are any bytes at all.
    text = _WARNING.sub("", text_of(_without_logs(data)))
    if error := _ERROR.search(text):
        line = text.count("\n", 0, error.start()) + 1
        raise Malformed(f"line {line} is an error from kubectl, so objects may be missing: {error[0].strip()[:200]}")
    start = _after_space(text, 0)
    if start == len(text):
        raise Malformed("empty; did the kubectl command fail?")
    if _TABLE.match(text):
        raise Malformed(f"a plain-text table, not objects; {_AS_OBJECTS}")
    if _DESCRIPTION.match(text):
        raise Malformed(f"the plain text of `kubectl describe`, not objects; {_AS_OBJECTS}")
    return _json_documents(text, start) if text[start] in "{[" else _yaml_documents(text)


def objects_in(document: Any, kind: str = "") -> Iterator[Object]:
    """The objects of a list, or the object itself. `kind` is that of the typed list around it."""
    if isinstance(document, list):
        for item in document:
            yield from objects_in(item, kind)
        return
    if not isinstance(document, dict):
        raise Malformed(f"plain text, such as a table or a message, not objects; {_AS_OBJECTS}")
    kind = document.get("kind") or kind
    if not kind or not isinstance(kind, str):
        raise Malformed("holds an object with no kind: it is truncated, or not from kubectl")
    if kind == "Table":
        raise Malformed(f"a table, not objects; {_AS_OBJECTS}")
    if kind == "Status":
        raise Malformed(f"an error from the API server, not objects: {document.get('message', '')}")
    if kind.endswith("List") and not _member(document, "metadata", "name"):
        if _member(document, "metadata", "continue"):
            raise Malformed("truncated: only one page of a longer list")
        if kind != "List":
            # Even an empty one shows that its kind was asked for.
            yield {"kind": kind}
        yield from objects_in(document.get("items") or [], kind.removesuffix("List"))
    else:
        yield document | {"kind": kind}


def _member(document: Any, *keys: str) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def _without_logs(data: bytes) -> bytes:
    """What `cluster-info dump` prints, less the containers' logs between its lists."""
    kept, position = [], 0
    while start := _LOG_START.search(data, position):
        # A log may not end its last line, so the closing mark can be anywhere in one.
        closing = b"==== END " + start[1] + b" ===="
        if (end := data.find(closing, start.end())) < 0:
            raise Malformed(f"truncated in the {start[1].decode(errors='replace')}")
        # As many line ends as were there, so that errors name the right line.
        kept += [data[position : start.start()], b"\n" * data.count(b"\n", start.start(), end)]
        position = end + len(closing)
    sign_off = _SIGN_OFF.search(data, max(position, len(data) - 1000))
    return b"".join([*kept, data[position : sign_off.start() if sign_off else None]])


def _after_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _json_documents(text: str, position: int) -> Iterator[Any]:
    # Only quantities have fractions, and as text they stay exact.
    decoder = json.JSONDecoder(parse_float=str, parse_constant=str)
    while position < len(text):
        try:
            document, position = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            place = f"line {error.lineno}, column {error.colno}"
            if error.msg.startswith("Unterminated") or _UNFINISHED_TOKEN.match(text, error.pos):
                raise Malformed(f"truncated: the JSON stops at {place}") from None
            raise Malformed(f"{place}: invalid JSON: {error.msg}") from None
        except ValueError:
            raise Malformed("holds a number with too many digits") from None
        yield document
        position = _after_space(text, position)
        if text.startswith("---", position):
            position = _after_space(text, position + len("---"))


def _yaml_documents(text: str) -> Iterator[Any]:
    """YAML has no closing bracket, so a cut shows only in what the last document lacks."""
    always: dict[str, set[str]] = {}
    last = None
    for document in yaml_documents(_APPENDED_LIST.sub("---\n", text), text_maps=_TEXT_MAPS):
        if last is not None:
            kind = str(_member(last, "kind"))
            always[kind] = always.get(kind, _parts(last)) & _parts(last)
            yield last
        last = document
    if last is None:
        raise Malformed("empty but for comments")
    if isinstance(last, dict):
        _check_whole(last, always.get(str(last.get("kind")), set()))
    elif always and not isinstance(last, list):
        raise Malformed("truncated: the last YAML document is only a few words")
    yield last


def _parts(document: Any) -> set[str]:
    """Which of the parts that kubectl writes last an object has."""
    return {part for part in ("spec", "status") if _member(document, part)}


def _check_whole(document: Object, usual: set[str]) -> None:
    kind = str(document.get("kind") or "")
    # kubectl sorts keys, so a list's kind follows its items.
    if "items" in document and not kind.endswith("List"):
        raise Malformed("truncated: the YAML list stops before its `kind: List`")
    if not kind.endswith("List") and "apiVersion" in document:
        missing = sorted(usual - _parts(document))
        # A key that follows the metadata shows a file that never had a name, such as a descheduler policy.
        if not _member(document, "metadata", "name") and max(document) <= "metadata":
            missing = ["name"]
        if missing:
            raise Malformed(f"truncated: the last YAML document has no {missing[0]}")
