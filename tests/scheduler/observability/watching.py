"""Reading the signals as an operator's tools do."""

import urllib3
import yaml
from prometheus_client.parser import text_string_to_metric_families

from sandbox.api import ApiError
from sandbox.manifests import now

LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cluster-autoscaler"
STATUS_MAP = "/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status"


def get(address, path):
    """The status and the text; 0 if nothing listens yet."""
    try:
        reply = urllib3.request("GET", f"http://{address}{path}", timeout=20, retries=False)
    except urllib3.exceptions.NewConnectionError:
        return 0, ""
    return reply.status, reply.data.decode()


class Scrape:
    def __init__(self, address):
        families = text_string_to_metric_families(get(address, "/metrics")[1])
        self.samples = [sample for family in families for sample in family.samples]
        self.names = {sample.name for sample in self.samples}

    def sum(self, name, **labels):
        """None if there is no such series. Cluster Autoscaler's prefix may be left out."""
        names = (name, f"cluster_autoscaler_{name}")
        values = [each.value for each in self.samples if each.name in names and labels.items() <= each.labels.items()]
        return sum(values) if values else None


def await_metric(world, address, name, value, **labels):
    def showing():
        scrape = Scrape(address)
        return scrape.sum(name, **labels) == value and scrape

    return world.until(showing, f"{name}{labels} to be {value}")


def events(world, reason=None):
    found = world.api.items("/api/v1/events?fieldSelector=source=cluster-autoscaler")
    return [event for event in found if reason in (None, event["reason"])]


def subjects(world, reason):
    return sorted(
        f"{each['involvedObject']['kind']} {each['involvedObject']['name']}" for each in events(world, reason)
    )


def find(world, path):
    try:
        return world.api.get(path)
    except ApiError as error:
        if error.status != 404:
            raise
        return None


def status(world):
    found = find(world, STATUS_MAP)
    return yaml.safe_load(found["data"]["status"]) if found else {}


def group_status(world, name):
    return next((group for group in status(world).get("nodeGroups", []) if group["name"] == name), None)


def lease_holder(world):
    return (find(world, LEASE) or {}).get("spec", {}).get("holderIdentity")


def rival_renews(world, seconds, at=None):
    """Writes the Lease as another autoscaler does, whoever holds it."""
    spec = {
        "holderIdentity": "rival",
        "leaseDurationSeconds": seconds,
        "renewTime": at or now().replace("Z", ".000000Z"),
    }
    if find(world, LEASE):
        world.api.patch(LEASE, {"spec": spec})
    else:
        metadata = {"name": "cluster-autoscaler", "namespace": "kube-system"}
        world.api.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})
