"""Which device kinds a dump can be taken to hold. A List does not say which kinds it was asked for."""

from ebbtide.cluster import kinds
from ebbtide.cluster.objects import Pod
from ebbtide.dumps.contents import Found
from ebbtide.name_lists import few

# Apart from the main command, because kubectl lists nothing if the cluster lacks one of the kinds.
DEVICES_COMMAND = "kubectl get deviceclasses,resourceslices,resourceclaims,resourceclaimtemplates -A -o json"


def known_in(found: Found) -> tuple[Found, list[str]]:
    """The kinds to plan with, and warnings. A kind with no object counts as empty unless a pod shows otherwise."""
    pods = [pod for pod in found[kinds.POD].values() if pod.shape.resource_claims and not pod.finished]
    if not pods and not any(found.get(kind) for kind in kinds.DEVICES):
        return {}, []
    objects = {kind: found.get(kind, {}) for kind in kinds.DEVICES}
    lacking = _lacking(objects, pods)
    warnings = []
    if lacking:
        warnings.append(
            f"the dump has pods with resource claims, but lacks {', '.join(lacking.values())}, so the pods that "
            f"need them keep their nodes and get no new ones; if the cluster serves "
            f"{kinds.RESOURCE_SLICE.api_version}, add the output of `{DEVICES_COMMAND}`"
        )
    for kind, items in objects.items():
        if unreadable := [f"{key} ({item.unreadable})" for key, item in items.items() if item.unreadable]:
            warnings.append(f"the dump has a {kind.name} that can't be read: {few(unreadable, 1)}")
    return {kind: items for kind, items in objects.items() if kind not in lacking}, warnings


def _lacking(objects: Found, pods: list[Pod]) -> dict[kinds.Kind, str]:
    """Each kind that was left out, with the words for it."""
    lacking = {}
    if pods and not objects[kinds.DEVICE_CLASS]:
        lacking[kinds.DEVICE_CLASS] = "DeviceClasses"
    if pods and not objects[kinds.RESOURCE_SLICE]:
        lacking[kinds.RESOURCE_SLICE] = "ResourceSlices"
    # Without them, the devices in use would look free. A dump made without -A has those of one namespace.
    claims = objects[kinds.RESOURCE_CLAIM].values()
    holding = {pod.shape.namespace for pod in pods if pod.node_name and pod.deleted is None}
    if unlisted := sorted(holding - {claim.namespace for claim in claims}):
        lacking[kinds.RESOURCE_CLAIM] = f"ResourceClaims (in {few(unlisted)})"
    if not objects[kinds.CLAIM_TEMPLATE] and any(each.template for pod in pods for each in pod.shape.resource_claims):
        lacking[kinds.CLAIM_TEMPLATE] = "ResourceClaimTemplates"
    return lacking
