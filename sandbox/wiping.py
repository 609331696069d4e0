"""Emptying a cluster, which takes a small fraction of the time that starting another does."""

from sandbox.api import Api, ApiError, Object, in_parallel
from sandbox.waiting import until

_DISCOVERY = {"Accept": "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"}
_METADATA_ONLY = {"Accept": "application/json;g=meta.k8s.io;v=v1;as=PartialObjectMetadataList"}
# The API server fills these by itself, or serves them under another name too.
_LEFT_ALONE = ("/apis/apiregistration.k8s.io/", "/apis/flowcontrol.apiserver.k8s.io/", "/apis/events.k8s.io/")
_SERVER_MADE = ("/servicecidrs", "/ipaddresses", "/services/kubernetes", "/kube-system/leases/apiserver-")
_SERVER_MADE_IN_KUBE_SYSTEM = ("/extension-apiserver-authentication", "/kube-apiserver-legacy-service-account-token")
_NAMESPACES = "/api/v1/namespaces"
# Owners go before what they would replace, and definitions and namespaces after what they hold.
_FIRST = ("/apis/apps/", "/apis/batch/", "/api/v1/replicationcontrollers")
_LAST = ("/apis/apiextensions.k8s.io/", _NAMESPACES)


class Wiper:
    """Remembers what a cluster holds now, and later deletes all else."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._kept: set[str] = set()
        self._kept = set(self._strays(self._collections()))

    def wipe(self) -> None:
        # A controller may still create something for an owner that has just gone, so only a clean pass ends it.
        until(self._is_clean_or_sweep, "the cluster to be emptied")

    def _is_clean_or_sweep(self) -> bool:
        strays = self._strays(self._collections())
        for turn in sorted({turn for turn, _ in strays.values()}):
            in_parallel(self._delete, [(path, meta) for path, (its, meta) in strays.items() if its == turn])
        return not strays

    def _collections(self) -> list[str]:
        collections = []
        for root in ("/api", "/apis"):
            for group in self._api.request("GET", root, headers=_DISCOVERY)["items"]:
                version = group["versions"][0]
                prefix = "/".join(filter(None, (root, group["metadata"].get("name"), version["version"])))
                collections += [
                    f"{prefix}/{resource['resource']}"
                    for resource in version.get("resources", ())
                    if {"list", "delete"} <= set(resource["verbs"])
                ]
        return [collection for collection in collections if not collection.startswith(_LEFT_ALONE)]

    def _strays(self, collections: list[str]) -> dict[str, tuple[int, Object]]:
        """The turn and the metadata of each object to delete, by path."""
        strays = {}
        for collection, items in zip(collections, in_parallel(self._list, collections), strict=True):
            prefix, _, plural = collection.rpartition("/")
            turn = 0 if collection.startswith(_FIRST) else 2 if collection.startswith(_LAST) else 1
            for item in items:
                meta = item["metadata"]
                scope = f"{prefix}/namespaces/{meta['namespace']}" if "namespace" in meta else prefix
                path = f"{scope}/{plural}/{meta['name']}"
                if path not in self._kept and not any(p in path for p in _SERVER_MADE + _SERVER_MADE_IN_KUBE_SYSTEM):
                    strays[path] = turn, meta
        return strays

    def _list(self, collection: str) -> list[Object]:
        try:
            return self._api.request("GET", collection, headers=_METADATA_ONLY)["items"] or []
        except ApiError as error:
            # Discovery goes on listing a custom kind for a moment after its definition has gone.
            if error.status != 404:
                raise
            return []

    def _delete(self, stray: tuple[str, Object]) -> None:
        path, meta = stray
        try:
            if meta.get("finalizers"):
                self._api.patch(path, {"metadata": {"finalizers": None}})
            self._api.delete(path, gracePeriodSeconds=0, propagationPolicy="Background")
            if path == f"{_NAMESPACES}/{meta['name']}":
                self._api.request("PUT", f"{path}/finalize", self._api.get(path) | {"spec": {"finalizers": []}})
        except ApiError as error:
            if error.status not in (404, 409):
                raise
