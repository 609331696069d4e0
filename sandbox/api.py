"""A plain JSON client of the Kubernetes API. It shares no code with ebbtide's own, which it is there to judge."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import urllib3

from sandbox.waiting import SandboxError

Object = dict[str, Any]
T = TypeVar("T")
R = TypeVar("R")

NODES = "/api/v1/nodes"
ALL_PODS = "/api/v1/pods"
PARALLEL_REQUESTS = 16

_CLUSTER_KINDS = {
    "CSIDriver",
    "CSINode",
    "ClusterRole",
    "ClusterRoleBinding",
    "CustomResourceDefinition",
    "DeviceClass",
    "Namespace",
    "Node",
    "PersistentVolume",
    "PriorityClass",
    "ResourceSlice",
    "RuntimeClass",
    "StorageClass",
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "VolumeAttachment",
}


class ApiError(SandboxError):
    """`status` is 0 if no answer came."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def collection_path(manifest: Object) -> str:
    version, kind = manifest["apiVersion"], manifest["kind"]
    root = f"/apis/{version}" if "/" in version else f"/api/{version}"
    name = kind.lower()
    plural = f"{name}es" if name.endswith("s") else f"{name[:-1]}ies" if name.endswith("y") else f"{name}s"
    if kind in _CLUSTER_KINDS:
        return f"{root}/{plural}"
    return f"{root}/namespaces/{manifest['metadata'].get('namespace', 'default')}/{plural}"


def pod_path(name: str, namespace: str = "default") -> str:
    return f"/api/v1/namespaces/{namespace}/pods/{name}"


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        return list(pool.map(work, items))


class Api:
    def __init__(self, port: int, token: str, certificate: Path) -> None:
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        self._pool = urllib3.HTTPSConnectionPool(
            "127.0.0.1", port, ca_certs=str(certificate), maxsize=4 * PARALLEL_REQUESTS, retries=False, timeout=120
        )

    def request(self, method: str, path: str, body: object = None, headers: dict[str, str] | None = None) -> Object:
        reply = self._send(method, path, body, headers or {}, preload_content=True)
        return msgspec.json.decode(reply.data, type=Object)

    def get(self, path: str) -> Object:
        return self.request("GET", path)

    def items(self, path: str) -> list[Object]:
        return list(self.get(path)["items"])

    def create(self, manifest: Object) -> Object:
        """Create an object of any kind, in `default` unless it names a namespace."""
        return self.request("POST", collection_path(manifest), manifest)

    def patch(self, path: str, changes: Object) -> Object:
        """A merge patch: None removes a key, and a list replaces the whole list."""
        return self.request("PATCH", path, changes, {"Content-Type": "application/merge-patch+json"})

    def delete(self, path: str, **options: object) -> None:
        """Delete an object if it exists. `options` are the fields of DeleteOptions."""
        try:
            self.request("DELETE", path, options)
        except ApiError as error:
            if error.status != 404:
                raise

    def open_stream(self, path: str) -> urllib3.BaseHTTPResponse:
        return self._send("GET", path, None, {}, preload_content=False, timeout=urllib3.Timeout(connect=30, read=None))

    def answers(self, path: str) -> bool:
        try:
            self._send("GET", path, None, {}, preload_content=True)
        except ApiError:
            return False
        return True

    def accepts(self, manifest: Object) -> bool:
        """Whether the object could be created now."""
        try:
            self.request("POST", f"{collection_path(manifest)}?dryRun=All", manifest)
        except ApiError:
            return False
        return True

    def close(self) -> None:
        self._pool.close()

    def _send(
        self, method: str, path: str, body: object, headers: dict[str, str], **options: Any
    ) -> urllib3.BaseHTTPResponse:
        data = None if body is None else msgspec.json.encode(body)
        try:
            reply = self._pool.urlopen(method, path, data, self._headers | headers, **options)
            if reply.status >= 300:
                raise ApiError(reply.status, f"{method} {path}: {reply.status} {reply.data.decode().strip()}")
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(0, f"{method} {path}: {error}") from error
        return reply
