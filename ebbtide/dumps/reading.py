"""One snapshot from any number of dumps."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from ebbtide.cluster import kinds
from ebbtide.cluster.decoding import decode_items
from ebbtide.cluster.objects import Pod
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.documents import TOO_DEEP, Malformed
from ebbtide.dumps import formats, sources
from ebbtide.errors import EbbtideError
from ebbtide.files import naming

DUMP_COMMAND = (
    "kubectl get nodes,pods,pdb,ns,pc,deploy,rs,rc,sts,jobs,ds,pvc,pv,sc,"
    "csinodes,csidrivers,csistoragecapacities,volumeattachments -A -o json"
)
# A list's own metadata, where one page of a longer list has `continue`, lies within this many bytes of an end.
_EDGE_BYTES = 4096

_Found = dict[kinds.Kind, dict[str, Any]]


@dataclass(frozen=True)
class Dump:
    snapshot: Snapshot
    warnings: list[str]


def read_dump(paths: Sequence[str]) -> Dump:
    """Files, folders, and "-" for standard input. Of an object that appears twice, the later one counts."""
    found: _Found = {}
    # Each source once, as a pipe can't be read twice, and in its last place.
    for path in reversed(dict.fromkeys(reversed(paths))):
        with naming(_title(path)):
            files = sources.files_of(path)
        for file in files:
            with naming(_title(file)):
                _merge(_decoded(sources.contents_of(file)), found)
    for kind in (kinds.POD, kinds.NODE):
        if not found.get(kind):
            where = ", ".join(map(_title, paths))
            raise EbbtideError(f"{where}: no {kind.name} at all, so this is not a whole cluster; use `{DUMP_COMMAND}`")
    return Dump(Snapshot.of({kind: items.values() for kind, items in found.items() if items}), _warnings(found))


def _title(path: str) -> str:
    return "standard input" if path == sources.STANDARD_INPUT else path or "--from"


def _decoded(data: bytes) -> _Found:
    try:
        if b'"continue"' not in data[:_EDGE_BYTES] + data[-_EDGE_BYTES:]:
            # One JSON list needs no other pass. For anything else, the slower path below reads it or names the fault.
            with suppress(ValueError):
                if found := decode_items(data):
                    return found
        objects = (item for document in formats.documents_of(data) for item in formats.objects_in(document))
        items = [msgspec.Raw(msgspec.json.encode(item)) for item in objects]
        return decode_items(msgspec.json.encode({"kind": "List", "items": items}))
    except RecursionError:
        raise Malformed(TOO_DEEP) from None
    except UnicodeEncodeError:
        raise Malformed("holds an escape that is half a character") from None


def _merge(new: _Found, found: _Found) -> None:
    for kind, items in new.items():
        for key, item in items.items():
            if problem := (item.shape if kind is kinds.POD else item).unreadable:
                raise Malformed(f"{kind.name} {key}: {problem}")
        if kind in found:
            found[kind].update(items)
        else:
            found[kind] = items


def _warnings(found: _Found) -> list[str]:
    warnings = []
    if not found.get(kinds.PDB):
        warnings.append(
            "the dump has no PodDisruptionBudgets, so the plan may remove nodes that a budget would keep; "
            f"to include them, use `{DUMP_COMMAND}`"
        )
    if not found.get(kinds.CSI_NODE) and any(volume.disk for volume in found.get(kinds.VOLUME, {}).values()):
        warnings.append(
            "the dump has volumes but no CSINodes, so the plan may move a pod to a node that can't attach its disk; "
            f"to include them, use `{DUMP_COMMAND}`"
        )
    # Hardly anything but `cluster-info dump` writes a list of these even when there are none.
    if found.get(kinds.REPLICATION_CONTROLLER) == {}:
        pods: dict[str, Pod] = found[kinds.POD]
        namespaces = {pod.shape.namespace for pod in pods.values()}
        if len(namespaces - {"kube-system"}) <= 1:
            warnings.append(
                f"the dump has pods only in {' and '.join(sorted(namespaces))}; "
                "if `kubectl cluster-info dump` ran without --all-namespaces, nodes look idler than they are"
            )
    return warnings
