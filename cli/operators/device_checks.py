"""`doctor`'s check of whether devices are simulated."""

from collections.abc import Iterator, Sequence

from cli.operators.findings import Finding, Status
from cli.plan_devices import consequence, pod_that_needs
from ebbtide.cluster import api, kinds
from ebbtide.cluster.client import ApiError, Client
from ebbtide.cluster.objects import Pod
from ebbtide.cluster.permissions import Permission

_API, _TEMPLATES = kinds.RESOURCE_SLICE.api_version, kinds.CLAIM_TEMPLATE.plural


def check_devices(client: Client, denied: Sequence[Permission], unread_by_loop: Sequence[str]) -> Finding:
    """`denied` is what doctor's own user lacks, who may be another than the loop's."""
    if not _is_served(client):
        detail = f"not simulated, because the cluster does not serve {_API}"
        if pod := pod_that_needs(kinds.DEVICES, _pods(client)):
            return Finding(Status.NOTE, f"{detail}; {consequence(pod)}", "upgrade to Kubernetes 1.34 or later")
        return Finding(Status.OK, f"{detail}; no pod has resource claims")
    unread = [kind.plural for kind in kinds.DEVICES if kind.name in unread_by_loop]
    if not (denied or unread):
        return Finding(Status.OK, f"simulated: {_API} is served, and may be read")
    resources = list(dict.fromkeys(each.resource for each in denied)) or unread
    verbs = list(dict.fromkeys(each.verb for each in denied)) or ["list", "watch"]
    who = f"ebbtide may not {' or '.join(verbs)}" if denied else "at its last plan the loop could not read"
    extent = "simulated only for pods that name no template" if resources == [_TEMPLATES] else "not simulated"
    detail = f"{extent}, because {who} {', '.join(resources)}"
    quoted = ", ".join(f'"{each}"' for each in resources)
    rule = f'apiGroups: ["{kinds.RESOURCE_SLICE.group}"], resources: [{quoted}], verbs: [{", ".join(verbs)}]'
    fix = f"add to ebbtide's ClusterRole: {{{rule}}}; the loop notices within five minutes"
    if pod := pod_that_needs([kind for kind in kinds.DEVICES if kind.plural in resources], _pods(client)):
        return Finding(Status.PROBLEM, f"{detail}; {consequence(pod)}", fix)
    return Finding(Status.NOTE, f"{detail}; no pod needs that now", fix)


def _is_served(client: Client) -> bool:
    # Every user may ask this, whereas a list is forbidden before it is found not to exist.
    try:
        client.request("GET", f"/apis/{_API}")
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return error.status != 404
    return True


def _pods(client: Client) -> Iterator[Pod]:
    return (pod for page in api.pages(client, kinds.POD) for pod in page.items.values())
