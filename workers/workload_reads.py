"""Reads the workloads of some pods from the API server: their controllers, their other pods and their PDBs."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from ebbtide.cluster import api, keys, kinds
from ebbtide.cluster.objects import Namespace, Pod
from ebbtide.cluster.selectors import Requirement, Selector
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.planner.reasons import deployment_of, workload_of
from ebbtide.planner.surge import wants_surge
from ebbtide.planner.workloads import controller_of
from models.tables import Deletion, Eviction
from workers.engine.claims import Claim

C = TypeVar("C", Deletion, Eviction)
_Read = tuple[kinds.Kind, Callable[[], list[Any]]]

# Keeps a merged selector well below the length that an API server takes in a URL.
_VALUES_A_REQUEST = 50


def read_namespaces(claim: Claim[C]) -> dict[str, Namespace]:
    return {each.name: each for each in api.cached_list(claim.runtime.client, kinds.NAMESPACE)}


def read_workloads(claim: Claim[C], pods: Sequence[Pod]) -> Snapshot:
    """A snapshot of these pods' workloads alone, by a few requests for each namespace."""
    by_namespace: dict[str, list[Pod]] = defaultdict(list)
    for pod in pods:
        by_namespace[pod.shape.namespace].append(pod)
    found: dict[kinds.Kind, list[Any]] = {}

    def run(reads: list[_Read]) -> None:
        for (kind, _), reply in zip(reads, claim.runtime.each(lambda read: read[1](), reads), strict=True):
            if not api.is_dispensable(kind, reply.exception()):
                found.setdefault(kind, []).extend(reply.result())

    run([read for namespace, own in by_namespace.items() for read in _owner_reads(claim, namespace, own)])
    owners, listing = Snapshot.of(found), partial(api.cached_list, claim.runtime.client, kinds.POD)
    queries = [(name, labels) for name, own in by_namespace.items() for labels in _sibling_queries(own, owners)]
    run([(kinds.POD, partial(listing, namespace, labels=labels)) for namespace, labels in queries])
    # The pods as the step saw them come first, so that what was read later replaces them.
    read = {pod.uid: pod for pod in (*pods, *found.get(kinds.POD, ()))}
    names = {workload_of(pod.shape) for pod in pods}
    found[kinds.POD] = [pod for pod in read.values() if workload_of(pod.shape) in names]
    return Snapshot.of(found)


def _owner_reads(claim: Claim[C], namespace: str, pods: list[Pod]) -> Iterable[_Read]:
    client = claim.runtime.client

    def listing(kind: kinds.Kind, **query: str) -> _Read:
        return kind, partial(api.cached_list, client, kind, namespace, **query)

    def pvc(name: str) -> list[Any]:
        return list(filter(None, [api.get_pvc(client, namespace, name)]))

    yield listing(kinds.PDB)
    labels = [pod.shape.labels for pod in pods if deployment_of(pod.shape)]
    hashes = {each.get(keys.POD_TEMPLATE_HASH) or each[keys.DETACHED] for each in labels}
    for query in _merged([(Requirement(keys.POD_TEMPLATE_HASH, "In", (each,)),) for each in hashes]):
        yield listing(kinds.REPLICA_SET, labels=query)
    for owner in {pod.shape.owner for pod in pods if not deployment_of(pod.shape)}:
        if owner and (kind := kinds.BY_NAME.get(owner.kind)) in kinds.CONTROLLERS and kind:
            yield listing(kind, name=owner.name)
    surging = [p for p in pods if deployment_of(p.shape) and (p.shape.detached_from or wants_surge(p, claim.settings))]
    yield from (listing(kinds.DEPLOYMENT, name=name) for name in {deployment_of(pod.shape) for pod in surging})
    yield from ((kinds.PVC, partial(pvc, name)) for name in {name for pod in surging for name in pod.lasting_pvcs})


def _sibling_queries(pods: list[Pod], owners: Snapshot) -> list[str]:
    """They may select more than the workloads' pods, which are told apart by their owners."""
    selectors = []
    for shape in {pod.shape for pod in pods}:
        controller = controller_of(shape, owners)
        rules = controller.selector if controller else ()
        selectors.append(tuple(rule for rule in rules if rule.operator == "In" and rule.key != keys.POD_TEMPLATE_HASH))
    return _merged(selectors) if all(selectors) else [""]


def _merged(selectors: list[Selector]) -> list[str]:
    """They use only `In`. Those on the same keys become one query, which takes the values of any of them."""
    by_keys: dict[tuple[str, ...], list[Selector]] = defaultdict(list)
    for selector in dict.fromkeys(selectors):
        by_keys[tuple(rule.key for rule in selector)].append(selector)
    queries = []
    for alike in by_keys.values():
        for start in range(0, len(alike), _VALUES_A_REQUEST):
            columns = zip(*alike[start : start + _VALUES_A_REQUEST], strict=True)
            queries.append(",".join(map(_any_of, columns)))
    return queries


def _any_of(rules: Sequence[Requirement]) -> str:
    values = sorted({value for rule in rules for value in rule.values})
    return f"{rules[0].key} in ({','.join(values)})"
