"""Creates workloads whose pods start out on chosen nodes, and belong to a real controller from then on."""

from collections.abc import Sequence

from sandbox import manifests
from sandbox.api import Api, Object, collection_path, in_parallel
from sandbox.waiting import until


def create_placed(api: Api, owner: Object, nodes: Sequence[str], *, controllers_run: bool) -> None:
    """Create a ReplicaSet, StatefulSet or Job, and one pod of it on each of `nodes`."""
    name, namespace = owner["metadata"]["name"], owner["metadata"]["namespace"]
    template = owner["spec"]["template"]

    def create_pods(**metadata: object) -> None:
        metadata |= template["metadata"] | {"namespace": namespace}
        specs = [template["spec"] | {"nodeName": node} for node in nodes]
        in_parallel(api.create, [manifests.pod(f"{name}-{i}", spec, **metadata) for i, spec in enumerate(specs)])

    if controllers_run:
        create_pods()
        _await_seen_by_controllers(api, name, namespace, len(nodes))
        api.create(owner)
    else:
        reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "controller": True}
        create_pods(ownerReferences=[reference | {"uid": api.create(owner)["metadata"]["uid"]}])


def _await_seen_by_controllers(api: Api, app: str, namespace: str, count: int) -> None:
    # An owner that got ahead of its pods would make others in their place. All controllers share one cache of pods,
    # and a PDB's status shows how many that holds.
    probe = manifests.pdb(f"{app}-probe", namespace, app, {"minAvailable": 0})
    path = f"{collection_path(probe)}/{app}-probe"
    api.create(probe)
    until(lambda: api.get(path)["status"]["expectedPods"] == count, f"the controllers to see the pods of {app}")
    api.delete(path)
