"""What a file's place in a troubleshoot.sh support bundle says about it."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from ebbtide.cluster import kinds

_FOLDER = "cluster-resources"
# A kind is in NAME.json, or in NAME/NAMESPACE.json. If listing it failed, NAME-errors.json says why.
_KINDS = {
    "configmaps": kinds.CONFIG_MAP,
    "daemonsets": kinds.DAEMON_SET,
    "deployments": kinds.DEPLOYMENT,
    "jobs": kinds.JOB,
    "namespaces": kinds.NAMESPACE,
    "nodes": kinds.NODE,
    "pod-disruption-budgets": kinds.PDB,
    "pods": kinds.POD,
    "priorityclasses": kinds.PRIORITY_CLASS,
    "pvcs": kinds.PVC,
    "pvs": kinds.VOLUME,
    "replicasets": kinds.REPLICA_SET,
    "statefulsets": kinds.STATEFUL_SET,
    "storage-classes": kinds.STORAGE_CLASS,
    "volumeattachments": kinds.VOLUME_ATTACHMENT,
}
_ERRORS = "-errors"


def is_bundle(files: Sequence[str]) -> bool:
    return any(map(kind_in, files))


def kind_in(file: str) -> kinds.Kind | None:
    """The kind that the file lists, if a plan reads it. Older bundles state it nowhere else."""
    return _KINDS.get(_entry(file))


def failed_kind(file: str) -> kinds.Kind | None:
    """The kind that could not be listed, if the file reports that and a plan reads the kind."""
    entry = _entry(file)
    return _KINDS.get(entry.removesuffix(_ERRORS)) if entry.endswith(_ERRORS) else None


def has_error_report(file: str) -> bool:
    return Path(file).with_name(f"{Path(file).stem}{_ERRORS}.json").exists()


def without_pod_list(namespaces: Iterable[str], files: Sequence[str]) -> list[str]:
    """The collector leaves out, with no error, the namespaces that its user may not read."""
    listed = {Path(file).stem for file in files if kind_in(file) is kinds.POD}
    return sorted(set(namespaces) - listed) if listed - {"pods"} else []


def _entry(file: str) -> str:
    path = Path(file).absolute()
    if path.parent.name == _FOLDER:
        return path.stem
    return path.parent.name if path.parent.parent.name == _FOLDER else ""
