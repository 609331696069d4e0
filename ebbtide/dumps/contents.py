"""The objects in one file of a dump, and which files of a folder may be skipped."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec

from ebbtide.cluster import kinds
from ebbtide.cluster.decoding import decode_items
from ebbtide.documents import TOO_DEEP, Malformed
from ebbtide.dumps import formats, support_bundle

Found = dict[kinds.Kind, dict[str, Any]]

# A list's own metadata, where one page of a longer list has `continue`, lies within this many bytes of an end.
_EDGE_BYTES = 4096
_UNREAD_KIND = "Other"


def objects_of(file: str, data: bytes, *, in_bundle: bool = False) -> Found:
    try:
        if b'"continue"' not in data[:_EDGE_BYTES] + data[-_EDGE_BYTES:]:
            # One JSON list needs no other pass. For anything else, the slower path below reads it or names the fault.
            with suppress(ValueError):
                if found := decode_items(data):
                    return found
        listed = support_bundle.kind_in(file)
        # A bundle has Services, Events and others that state no kind. Those that a plan reads have their places.
        kind = listed.name if listed else _UNREAD_KIND if in_bundle else ""
        objects = (item for document in formats.documents_of(data) for item in formats.objects_in(document, kind))
        return decode_items(_as_list(objects))
    except RecursionError:
        raise Malformed(TOO_DEEP) from None
    except UnicodeEncodeError:
        raise Malformed("holds an escape that is half a character") from None


def objects_if_any(file: str, data: bytes, *, in_bundle: bool) -> Found | None:
    """For a file that was found in a folder, and so may be about something else."""
    try:
        return objects_of(file, data, in_bundle=in_bundle)
    except Malformed:
        if _is_skippable(file, data, in_bundle=in_bundle):
            return None
        raise


def _as_list(objects: Iterable[formats.Object]) -> bytes:
    # Into one buffer, because msgspec's `encode` crashes the process if it cannot allocate a new one.
    encoder, text = msgspec.json.Encoder(), bytearray(b'{"kind": "List", "items": [')
    for index, item in enumerate(objects):
        text += b"," if index else b""
        encoder.encode_into(item, text, -1)
    text += b"]}"
    return bytes(text)


def _is_skippable(file: str, data: bytes, *, in_bundle: bool) -> bool:
    """Whether a file that `objects_of` refused is anything but a damaged part of the cluster."""
    if support_bundle.kind_in(file):
        # A list that could not be collected is written as an empty file, or as Go's nil.
        return data.strip() == b"null" or (not data and support_bundle.has_error_report(file))
    # A bundle's other collectors save whatever a command printed, even nothing.
    if in_bundle and not _starts_as_json(data) and b"apiVersion" not in data:
        return True
    with suppress(ValueError, RecursionError):
        return not formats.may_describe_cluster(json.loads(data))
    with suppress(Malformed, RecursionError):
        documents = list(formats.documents_of(data))
        # Any message or table is a YAML string, and `Error: forbidden` in a .json file would be a mapping.
        is_structured = _starts_as_json(data) or not file.lower().endswith(".json")
        if is_structured and not any(isinstance(document, str) for document in documents):
            return not formats.may_describe_cluster(documents)
    return False


def _starts_as_json(data: bytes) -> bool:
    return data.lstrip().startswith((b"{", b"["))
