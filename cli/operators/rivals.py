"""Signs of another autoscaler in the cluster: its Lease, its pods and its taints."""

import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import msgspec

from cli.operators.findings import Finding, Status
from cli.output import counted
from ebbtide.cluster import kinds
from ebbtide.cluster.client import ApiError, Client
from ebbtide.cluster.objects import Node
from ebbtide.settings import Settings
from scheduler.reconcile.sync_taints import has_foreign_taint

_KARPENTER_TAINT = "karpenter.sh/disrupted"
_KEEP_APART = "keep the two on separate workloads, or both may buy a node for one pod"
_PAGE_SIZE = 250
_LIST_SECONDS = 60.0


def lease(client: Client, settings: Settings, own_holder: str) -> Iterator[Finding]:
    """`own_holder` is the loop that last held the lease in this installation's database."""
    namespace = settings.leader_elect_resource_namespace or settings.namespace
    name = settings.leader_elect_resource_name
    try:
        body = client.request("GET", f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/{name}")
    except ApiError as error:
        if error.status == 403:
            yield Finding(Status.SKIPPED, f"may not read the Lease {namespace}/{name}")
        elif error.status != 404:
            raise
        return
    spec = msgspec.json.decode(body).get("spec", {})
    holder, renewed = spec.get("holderIdentity"), spec.get("renewTime")
    if not holder or not renewed or holder == own_holder:
        return
    if time.time() < datetime.fromisoformat(renewed).timestamp() + spec.get("leaseDurationSeconds", 0):
        effect = "ebbtide only stands by" if settings.leader_elect else "both would act, as --leader-elect is off"
        fix = "stop that autoscaler; if it is this ebbtide, give doctor its --database-url or --state-dir"
        # A dry run neither waits for the Lease nor acts.
        detail = f"{holder} holds the Lease {namespace}/{name}" + ("" if settings.dry_run else f", so {effect}")
        yield Finding(Status.PROBLEM, detail, fix)


def deployments(client: Client, settings: Settings) -> Iterator[Finding]:
    """Other autoscalers' Deployments, found through their ReplicaSets, which ebbtide may list anyway."""
    found = {}
    for replica_set in _running_replica_sets(client):
        metadata = replica_set["metadata"]
        images = [container.get("image", "") for container in replica_set["spec"]["template"]["spec"]["containers"]]
        if rival := next(filter(None, (_rival_in(image, settings) for image in images)), ""):
            owner = next(iter(metadata.get("ownerReferences", [])), {"kind": "ReplicaSet", "name": metadata["name"]})
            found[metadata["namespace"], owner["kind"], owner["name"]] = rival
    for (namespace, kind, name), rival in found.items():
        detail = f"{rival} runs as {kind} {namespace}/{name}"
        if rival == "Karpenter":
            # It owns nodes of its own, which nobody would scale without it, and leaves those of node groups alone.
            yield Finding(Status.NOTE, detail, _KEEP_APART)
        else:
            yield Finding(Status.PROBLEM, detail, f"kubectl -n {namespace} scale {kind.lower()} {name} --replicas=0")


def _rival_in(image: str, settings: Settings) -> str:
    *folders, name = image.partition("@")[0].split("/")
    name = name.partition(":")[0]
    # The server behind externalgrpc is often named after the project that it comes from.
    if name.startswith("cluster-autoscaler") and "grpc" not in name and "provider" not in name:
        return "Cluster Autoscaler"
    if name == "karpenter" or (name == "controller" and "karpenter" in folders):
        return "Karpenter"
    return "descheduler" if name == "descheduler" and settings.policy_config_file else ""


def _running_replica_sets(client: Client) -> Iterator[dict[str, Any]]:
    query: dict[str, str | int] = {"limit": _PAGE_SIZE}
    while True:
        page = msgspec.json.decode(client.request("GET", kinds.REPLICA_SET.path, query=query, timeout=_LIST_SECONDS))
        yield from (each for each in page["items"] if each["spec"].get("replicas"))
        if not (token := page["metadata"].get("continue")):
            return
        query["continue"] = token


def taints(nodes: Sequence[Node], settings: Settings) -> Iterator[Finding]:
    if names := sorted(node.name for node in nodes if has_foreign_taint(node)):
        fix = "stop that autoscaler; " + (
            "ebbtide then clears its taints when it takes the Lease"
            if settings.leader_elect
            else "then lift its taints with `kubectl taint`, or turn on --leader-elect, with which ebbtide does"
        )
        detail = f"Cluster Autoscaler's taints are on {counted(len(names), 'node')}, such as {names[0]}"
        yield Finding(Status.PROBLEM, f"{detail}, and ebbtide did not set them", fix)
    if names := sorted(node.name for node in nodes if any(taint.key == _KARPENTER_TAINT for taint in node.taints)):
        detail = f"Karpenter is draining {counted(len(names), 'node')}, such as {names[0]}"
        yield Finding(Status.NOTE, detail, _KEEP_APART)
