"""What `ebbtide doctor` makes of a provider's node groups and their instances."""

from collections.abc import Iterator, Sequence

from cli.operators.findings import Finding, Status
from cli.output import counted
from ebbtide.cluster.objects import Node
from ebbtide.providers.base import Group, Instance, InstanceState, instance_key
from models.report import GroupReport


def check_listing(provider: str, groups: Sequence[Group | GroupReport], when: str = "") -> Iterator[Finding]:
    if not groups:
        fix = "check --nodes or --node-group-auto-discovery, the groups' tags, and the region"
        yield Finding(Status.PROBLEM, f"{provider} has no group for ebbtide{when}", fix)
        return
    yield Finding(Status.OK, f"{provider} lists {counted(len(groups), 'group')}{when}")
    for group in groups:
        if group.unreadable:
            fix = "check that the group exists, and the permissions in docs/providers.md"
            yield Finding(Status.PROBLEM, f"group {group.id} cannot be read{when}: {group.unreadable}", fix)
        elif isinstance(group, Group) and group.drift_error:
            fix = "check the permissions under Drift in docs/providers.md; until then no node of it counts as drifted"
            yield Finding(Status.PROBLEM, f"the drift of group {group.id} is unknown: {group.drift_error}", fix)


def _is_running(instance: Instance) -> bool:
    return instance.state is InstanceState.RUNNING and not instance.stopped


def match_instances(groups: list[Group], nodes: list[Node]) -> Iterator[Finding]:
    registered = {instance_key(node.provider_id) for node in nodes}
    for group in groups:
        unmatched = [instance for key, instance in group.living().items() if key not in registered]
        running = [each for each in group.living().values() if _is_running(each)]
        if strays := [each.id for each in unmatched if _is_running(each)]:
            detail = f"{len(strays)} of group {group.id}'s {len(running)} running instances match no node"
            fix = "unless they are just starting, check that this is their cluster, and the nodes' spec.providerID"
            status = Status.PROBLEM if 2 * len(strays) > len(running) else Status.NOTE
            yield Finding(status, f"{detail}, such as {strays[0]}", fix)
        if others := [each for each in unmatched if not _is_running(each)]:
            what = "is stopped" if others[0].stopped else others[0].error or "is being created"
            detail = f"group {group.id} has {counted(len(others), 'instance')} neither running nor with a node"
            fix = "each takes a place under the maximum; `ebbtide status` says why one stays past the provision time"
            yield Finding(Status.NOTE, f"{detail}, such as {others[0].id}: {what}", fix)
    listed = {key for group in groups for key in group.instances}
    if outside := sorted(node.name for node in nodes if instance_key(node.provider_id) not in listed):
        yield Finding(Status.NOTE, f"no group has {counted(len(outside), 'node')}, such as {outside[0]}: those stay")
