"""One snapshot from any number of dumps."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ebbtide.cluster import kinds
from ebbtide.cluster.objects import Pod
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.documents import Malformed
from ebbtide.dumps import contents, devices, sources, support_bundle
from ebbtide.dumps.contents import Found
from ebbtide.errors import EbbtideError
from ebbtide.files import naming
from ebbtide.name_lists import few

DUMP_COMMAND = (
    "kubectl get nodes,pods,pdb,ns,pc,deploy,rs,rc,sts,jobs,ds,pvc,pv,sc,"
    "csinodes,csidrivers,csistoragecapacities,volumeattachments -A -o json"
)
_MOST_NAMES = 5


@dataclass(frozen=True)
class Dump:
    snapshot: Snapshot
    warnings: list[str]


def read_dump(paths: Sequence[str]) -> Dump:
    """Files, folders, and "-" for standard input. Of an object that appears twice, the later one counts."""
    files: dict[str, list[str]] = {}
    # Each source once, as a pipe can't be read twice, and in its last place.
    for path in reversed(dict.fromkeys(reversed(paths))):
        with naming(_title(path)):
            files[path] = sources.files_of(path)
    sources.check_sizes(file for listed in files.values() for file in listed)
    found: Found = {}
    warnings = [warning for path, listed in files.items() for warning in _read_source(path, listed, found)]
    for kind in (kinds.POD, kinds.NODE):
        if not found.get(kind):
            where = ", ".join(map(_title, paths))
            raise EbbtideError(f"{where}: no {kind.name} at all, so this is not a whole cluster; use `{DUMP_COMMAND}`")
    known = {kind: items for kind, items in found.items() if items and kind not in kinds.DEVICES}
    of_devices, device_warnings = devices.known_in(found)
    snapshot = Snapshot.of({kind: items.values() for kind, items in (known | of_devices).items()})
    return Dump(snapshot, warnings + _warnings(found) + device_warnings)


def _title(path: str) -> str:
    return "standard input" if path == sources.STANDARD_INPUT else path or "--from"


def _read_source(path: str, files: list[str], found: Found) -> list[str]:
    """Adds its objects to `found`, and returns its warnings."""
    in_bundle = support_bundle.is_bundle(files)
    skipped, incomplete = [], []
    for file in files:
        with naming(_title(file)):
            if kind := _not_listed(file):
                incomplete.append(kind.name)
            if file == path:
                _merge(contents.objects_of(file, sources.contents_of(file)), found)
            elif (objects := contents.objects_if_any(file, sources.contents_of(file), in_bundle=in_bundle)) is None:
                skipped.append(Path(file).relative_to(path))
            else:
                _merge(objects, found)
    warnings = []
    if skipped:
        # The shallowest first, since a bundle has a file of its user's permissions for every namespace.
        names = [str(file) for file in sorted(skipped, key=lambda file: len(file.parts))]
        warnings.append(f"{path}: skipped what is no Kubernetes object: {few(names, _MOST_NAMES)}")
    if incomplete:
        warnings.append(f"{path}: the bundle could not list every {' or '.join(incomplete)}, so the plan may be wrong")
    if files != [path] and (unread := support_bundle.without_pod_list(found.get(kinds.NAMESPACE, ()), files)):
        named = few(unread, _MOST_NAMES)
        warnings.append(f"{path}: the bundle has no pod list for {named}, so nodes may look idler than they are")
    return warnings


def _not_listed(file: str) -> kinds.Kind | None:
    """The kind of which this file of a bundle says that some are missing."""
    kind = support_bundle.failed_kind(file)
    if not kind or sources.contents_of(file).strip() in (b"", b"null", b"[]", b"{}"):
        return None
    if kind in (kinds.POD, kinds.NODE):
        raise Malformed(
            f"the bundle could not list every {kind.name}, so this is not a whole cluster; "
            "collect it again, or delete this file to plan without them"
        )
    return kind


def _merge(new: Found, found: Found) -> None:
    for kind, items in new.items():
        # One of these can hold a field of a later Kubernetes, which must cost only the pods that need it their plan.
        for key, item in () if kind in kinds.DEVICES else items.items():
            if problem := (item.shape if kind is kinds.POD else item).unreadable:
                raise Malformed(f"{kind.name} {key}: {problem}")
        if kind in found:
            found[kind].update(items)
        else:
            found[kind] = items


def _warnings(found: Found) -> list[str]:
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
