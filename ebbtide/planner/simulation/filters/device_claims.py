"""Which resource claims a pod needs, and what is wrong with them."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from ebbtide.cluster import kinds
from ebbtide.cluster.devices import Alternative, ClaimSpec, ResourceClaim, ResourceClaimTemplate
from ebbtide.cluster.objects import Pod, PodClaim
from ebbtide.cluster.snapshot import Snapshot


class Need(NamedTuple):
    # "namespace/name", or for a claim that is yet to be made from a template, a key of its own.
    key: Hashable
    spec: ClaimSpec
    # As in "ResourceClaim shop/gpu".
    title: str
    # Why it can't be allocated on any node. That is no obstacle for as long as it stays allocated.
    refusal: str = ""


@dataclass
class Needs:
    """What a pod asks of any node but the one that it runs on."""

    claims: list[Need] = field(default_factory=list)
    # Why it can be scheduled nowhere.
    refusals: list[str] = field(default_factory=list)
    # What is missing from the snapshot, unreadable or alpha, so that nothing can be said.
    unknown: list[str] = field(default_factory=list)


def own_claims(pod: Pod) -> list[str]:
    """The keys of the claims that exist for this very pod."""
    generated = dict(pod.generated_claims)
    names = (entry.claim or generated.get(entry.name) for entry in pod.shape.resource_claims)
    return [f"{pod.shape.namespace}/{name}" for name in dict.fromkeys(names) if name]


def needs_of(pod: Pod, snapshot: Snapshot) -> Needs:
    """A bound pod stands for its replacement pod, which gets new claims from the templates."""
    # Cluster Autoscaler's role can't read templates, and a pod that names its claims does not need them.
    entries = pod.shape.resource_claims
    needed = (kind for kind in kinds.DEVICES if kind is not kinds.CLAIM_TEMPLATE or any(e.template for e in entries))
    if unread := [kind.plural for kind in needed if kind not in snapshot.known]:
        return Needs(unknown=[f"resource claims, and no {' or '.join(unread)} were read"])
    needs = Needs()
    for entry in entries:
        _add(needs, entry, pod, snapshot)
    needs.claims = list({need.key: need for need in needs.claims}.values())
    for need in needs.claims:
        needs.unknown += (f"{need.title}, which has {what}" for what in need.spec.unmodelled)
        if any(map(_confuses_the_scheduler, need.spec.requests)):
            needs.unknown.append(f"{need.title}, which has All as a fallback in firstAvailable")
        for name in dict.fromkeys(each.device_class for request in need.spec.requests for each in request):
            if (found := snapshot.device_classes.get(name)) and found.unreadable:
                needs.unknown.append(f"DeviceClass {name}, which can't be read ({found.unreadable})")
    return needs


def _confuses_the_scheduler(request: tuple[Alternative, ...]) -> bool:
    """After one device of a fallback that asks for all, kube-scheduler 1.34 and 1.35 go on with the first alternative.

    If that one asks for a single device, and no alternative is left to skip, they are only content with too few.
    """
    return any(each.count is None and (request[0].count != 1 or each is not request[-1]) for each in request[1:])


def _add(needs: Needs, entry: PodClaim, pod: Pod, snapshot: Snapshot) -> None:
    namespace = pod.shape.namespace
    generated = None if pod.node_name else dict(pod.generated_claims).get(entry.name)
    if generated == "":
        # The control plane has decided that this entry needs no claim.
        return
    # The watches may show a pod's status before the claim that it names.
    name = entry.claim or (generated if f"{namespace}/{generated}" in snapshot.resource_claims else "")
    kind, key = (kinds.RESOURCE_CLAIM, name) if name else (kinds.CLAIM_TEMPLATE, entry.template)
    key = f"{namespace}/{key}"
    source: ResourceClaim | ResourceClaimTemplate | None
    source = snapshot.resource_claims.get(key) if name else snapshot.claim_templates.get(key)
    title = f"{kind.name} {key}"
    if source is None:
        needs.refusals.append(f"{title} does not exist")
    elif source.unreadable:
        needs.unknown.append(f"{title}, which can't be read ({source.unreadable})")
    elif isinstance(source, ResourceClaim) and source.deleting:
        needs.refusals.append(f"{title} is being deleted")
    else:
        classes = (each.device_class for request in source.spec.requests for each in request)
        absent = (f"DeviceClass {each} does not exist" for each in classes if each not in snapshot.device_classes)
        needs.claims.append(Need(key if name else (id(pod), entry.name), source.spec, title, next(absent, "")))
