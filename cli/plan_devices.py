"""Devices in `plan` and `explain`: whether they are simulated, and who has those of a node."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

from cli import output
from cli.output import Cell, Screen
from cli.plan_inputs import Inputs
from ebbtide.cluster import kinds
from ebbtide.cluster.devices import ResourceClaim
from ebbtide.cluster.objects import Pod
from ebbtide.cluster.pools import pools_of
from ebbtide.cluster.snapshot import Snapshot


class _PoolUse(NamedTuple):
    driver: str
    pool: str
    complete: bool
    total: int
    # None if resource claims were not read.
    taken: int | None
    pods: list[str]


def with_devices_as_read(inputs: Inputs, unread_by_loop: Collection[str]) -> Inputs:
    """For a live cluster. What the loop can't read is left out too, so that the plan is the one that it would make."""
    snapshot = inputs.snapshot
    unread = [kind for kind in kinds.DEVICES if kind not in snapshot.known]
    withheld = [kind for kind in kinds.DEVICES if kind.name in unread_by_loop and kind not in unread]
    if withheld:
        snapshot = _without(snapshot, withheld)
    if not (unread or withheld) or not (pod := pod_that_needs([*unread, *withheld], snapshot.pods)):
        return replace(inputs, snapshot=snapshot)
    whys = [f"{', '.join(kind.plural for kind in unread)} can't be read"] if unread else []
    whys += [f"the loop can't read {', '.join(kind.plural for kind in withheld)}"] if withheld else []
    note = f"{' and '.join(whys)}, so {consequence(pod)}; `ebbtide doctor` says why"
    output.warn(note)
    return replace(inputs, snapshot=snapshot, basis=replace(inputs.basis, notes=(*inputs.basis.notes, note)))


def pod_that_needs(missing: Collection[kinds.Kind], pods: Iterable[Pod]) -> Pod | None:
    """One that can't be simulated without these device kinds."""
    only_templates = set(missing) == {kinds.CLAIM_TEMPLATE}
    claiming = (pod for pod in pods if pod.shape.resource_claims and not pod.finished)
    return next((p for p in claiming if not only_templates or any(c.template for c in p.shape.resource_claims)), None)


def consequence(pod: Pod) -> str:
    return f"pods with resource claims like {pod.key} keep their nodes and get no new ones"


def _without(snapshot: Snapshot, withheld: list[kinds.Kind]) -> Snapshot:
    return replace(
        snapshot,
        device_classes={} if kinds.DEVICE_CLASS in withheld else snapshot.device_classes,
        slices=[] if kinds.RESOURCE_SLICE in withheld else snapshot.slices,
        resource_claims={} if kinds.RESOURCE_CLAIM in withheld else snapshot.resource_claims,
        claim_templates={} if kinds.CLAIM_TEMPLATE in withheld else snapshot.claim_templates,
        known=snapshot.known.difference(withheld),
    )


def as_json(snapshot: Snapshot, node_name: str) -> dict[str, object]:
    uses = _uses(snapshot, node_name)
    return {"devices": [each._asdict() for each in uses]} if uses else {}


def show(screen: Screen, snapshot: Snapshot, node_name: str) -> None:
    rows: list[list[Cell]] = [
        [
            each.driver,
            each.pool if each.complete else f"{each.pool} (incomplete)",
            each.total,
            "unknown" if each.taken is None else each.taken,
            ", ".join(each.pods) or "-",
        ]
        for each in _uses(snapshot, node_name)
    ]
    screen.section("Its devices", ["driver", "pool", "devices", "taken", "by"], rows)


def _uses(snapshot: Snapshot, node_name: str) -> list[_PoolUse]:
    """Of each pool that has slices of this node's own."""
    uses = []
    for pool in pools_of(snapshot.slices):
        own = [each for each in pool.slices if each.node_name == node_name]
        if ids := {(pool.driver, pool.name, device.name) for each in own for device in each.devices}:
            holders: list[ResourceClaim] = []
            taken = set()
            for claim in snapshot.resource_claims.values():
                if held := ids.intersection(claim.allocation.devices if claim.allocation else ()):
                    holders.append(claim)
                    taken |= held
            uids = {uid for claim in holders for uid in claim.reserved_for}
            pods = sorted(pod.key for pod in snapshot.pods if pod.uid in uids)
            count = len(taken) if kinds.RESOURCE_CLAIM in snapshot.known else None
            uses.append(_PoolUse(pool.driver, pool.name, pool.is_complete, len(ids), count, pods))
    return uses
