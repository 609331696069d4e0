"""Every form in which kubectl writes objects, as plain objects that each carry their kind."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ebbtide.cluster import kinds
from ebbtide.documents import Malformed, bad_json, text_of, yaml_documents

Object = dict[str, Any]

_AS_OBJECTS = "dump with `kubectl get ... -o json` or `-o yaml`"
_LOG_START = re.compile(rb"^==== START (logs for container \S+ of pod \S+) ====\r?$", re.MULTILINE)
_SIGN_OFF = re.compile(rb"^Cluster info dumped to .*\s*\Z", re.MULTILINE)
# What kubectl writes to standard error, in its own words or klog's, and `2>&1` mixes in.
_WARNING = re.compile(r"^(Warning: |[IW]\d{4} \d\d:).*", re.MULTILINE)
_ERROR = re.compile(r"^(Error from server|error: |Unable to connect to the server|E\d{4} \d\d:).*", re.MULTILINE)
_TABLE = re.compile(r"\s*(NAMESPACE|NAME)([ \t]+[A-Z]|\s*$)", re.MULTILINE)
_DESCRIPTION = re.compile(r"\s*Name: {2,}")
# `kubectl get -o yaml >> FILE` writes no `---`. One replaces this line of each list, so line numbers stay right.
_APPENDED_LIST = re.compile(r"^apiVersion: v1\r?\n(?=items:)", re.MULTILINE)
_NOT_SPACE = re.compile(r"\S")
_JSON_SEPARATOR = re.compile(r"\s*(---\s*)?")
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
    if not (first := _NOT_SPACE.search(text)):
        raise Malformed("empty; did the kubectl command fail?")
    if _TABLE.match(text):
        raise Malformed(f"a plain-text table, not objects; {_AS_OBJECTS}")
    if _DESCRIPTION.match(text):
        raise Malformed(f"the plain text of `kubectl describe`, not objects; {_AS_OBJECTS}")
    return _json_documents(text, first.start()) if first[0] in "{[" else _yaml_documents(text)


def objects_in(document: Any, kind: str = "") -> Iterator[Object]:
    """The objects of a list, or the object itself. `kind` is for one that states none, as in a typed list."""
    if isinstance(document, list):
        for item in document:
            yield from objects_in(item, kind)
        return
    if not isinstance(document, dict):
        raise Malformed(f"truncated, or plain text such as a table or a message, not objects; {_AS_OBJECTS}")
    name = _member(document, "metadata", "name")
    if kind and not document.get("kind"):
        kind = kind if name else f"{kind}List" if "items" in document else ""
    else:
        kind = document.get("kind", "")
    if not kind or not isinstance(kind, str):
        raise Malformed("holds an object with no kind or no name: it is truncated, or not from kubectl")
    # A custom resource may be of these kinds too, but has a name.
    if kind == "Table" and not name:
        raise Malformed(f"a table, not objects; {_AS_OBJECTS}")
    if kind == "Status" and not name:
        raise Malformed(f"an error from the API server, not objects: {document.get('message', '')}")
    if kind.endswith("List") and not name:
        if _member(document, "metadata", "continue"):
            raise Malformed("truncated: only one page of a longer list")
        if _is_of_another_device_api(document):
            return
        if kind != "List":
            # Even an empty one shows that its kind was asked for.
            yield {"kind": kind}
        yield from objects_in(document.get("items") or [], kind.removesuffix("List"))
    else:
        yield document | {"kind": kind}


def _is_of_another_device_api(typed_list: Object) -> bool:
    """Its items state no version of their own, and would be taken for the one that a plan reads."""
    version, read = str(typed_list.get("apiVersion")), kinds.RESOURCE_SLICE
    return version.startswith(f"{read.group}/") and version != read.api_version


def may_describe_cluster(document: Any) -> bool:
    """Whether it holds an object that a plan reads, one that has lost its kind, or a reply in the place of one."""
    if isinstance(document, list):
        return any(map(may_describe_cluster, document))
    if not isinstance(document, dict):
        return False
    if isinstance(kind := document.get("kind"), str) and kind:
        return kind.removesuffix("List") in ("", "Status", "Table", *kinds.BY_NAME)
    is_object = _member(document, "metadata", "name") or not {"apiVersion", "spec"}.isdisjoint(document)
    return bool(is_object) or may_describe_cluster(document.get("items"))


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


def _json_documents(text: str, position: int) -> Iterator[Any]:
    # Only quantities have fractions, and as text they stay exact.
    decoder = json.JSONDecoder(parse_float=str, parse_constant=str)
    while position < len(text):
        try:
            document, position = decoder.raw_decode(text, position)
        except ValueError as error:
            raise bad_json(error) from None
        yield document
        if separator := _JSON_SEPARATOR.match(text, position):
            position = separator.end()


def _yaml_documents(text: str) -> Iterator[Any]:
    """YAML has no closing bracket, so a truncated file may parse. Only what its last object lacks gives it away."""
    # By kind: which of the parts that kubectl writes last every object has had so far.
    usual: dict[str, set[str]] = {}
    last = None
    for document in yaml_documents(_APPENDED_LIST.sub("---\n", text), text_maps=_TEXT_MAPS):
        # One document behind, so that a syntax error is named before the stray words that it leaves.
        if last is not None:
            yield last
        last = document
        kind = str(_member(last, "kind"))
        parts = {part for part in ("spec", "status") if _member(last, part)}
        # A resource claim that is not allocated ends in `status: {}`, which no cut leaves behind.
        missing = {part for part in usual.setdefault(kind, parts) - parts if _member(last, part) != {}}
        usual[kind] &= parts
    if last is None:
        raise Malformed("empty but for comments")
    if isinstance(last, dict) and not kind.endswith("List"):
        _check_whole(last, missing)
    yield last


def _check_whole(last: Object, missing: set[str]) -> None:
    # kubectl sorts keys, so a list's kind follows its items.
    if "items" in last:
        raise Malformed("truncated: the YAML list stops before its `kind: List`")
    # A key that sorts after the metadata shows a file that never had a name, such as a descheduler policy.
    if not _member(last, "metadata", "name") and max(last) <= "metadata":
        missing = {"name"}
    if missing and "apiVersion" in last:
        raise Malformed(f"truncated: the last YAML document has no {min(missing)}")
