"""Instances that have no Node: which of them are removed, and why each of the others stays."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from ebbtide.cluster.objects import Node
from ebbtide.planner.context import PlanContext
from ebbtide.planner.disruption import DisruptionReason
from ebbtide.planner.group_options import option
from ebbtide.planner.inputs import DeletionStage, instance_uid
from ebbtide.planner.memory import Source
from ebbtide.planner.node_status import Health, backoff_seconds
from ebbtide.planner.results import PhaseResult, UnregisteredInstance
from ebbtide.providers.base import Group, Instance, instance_key
from ebbtide.settings.spellings import format_duration

# The API server's clock may be behind the database's.
_CLOCK_SLACK_SECONDS = 60.0


@dataclass
class Unregistered(PhaseResult):
    """The instances that failed, or have had no Node for the provision time."""

    instances: list[UnregisteredInstance] = field(default_factory=list)


def plan_unregistered(context: PlanContext, health: Health) -> Unregistered:
    result, since = Unregistered(), health.unregistered_since
    leaving = {instance_key(each.instance_id): each for each in context.in_flight.deletions}
    # The target size does not show these yet.
    uncalled = Counter(
        each.group for each in leaving.values() if each.stage.is_cancellable or each.stage is DeletionStage.DELETING
    )
    for group in context.node_groups.by_id.values():
        unmatched = sorted(key for key in group.living().keys() & since.keys() if key not in leaving) if since else []
        limit = option(group, context.settings, "max_node_provision_time")
        staying = sum(key not in leaving for key in group.living()) if unmatched else 0
        spare = min(group.target_size - uncalled[group.id], staying) - group.min_size
        for key in unmatched:
            instance, is_ours = group.instances[key], key in context.in_flight.bought
            if context.now <= since[key] + limit and not (is_ours and instance.error):
                result.recheck_at.append(since[key] + limit + 1)
                continue
            objection = _doubt(instance, group, unmatched, context) or _hindrance(instance, group, spare, context)
            reason = DisruptionReason.UNREGISTERED if is_ours else DisruptionReason.STOPPED
            why = objection or _cause(instance, limit, context)
            spare -= not objection
            result.instances.append(UnregisteredInstance(instance.id, group.id, None if objection else reason, why))
    return result


def _cause(instance: Instance, limit: float, context: PlanContext) -> str:
    late = f"it has had no node for {format_duration(limit)}"
    if purchase := context.in_flight.bought.get(instance_key(instance.id)):
        return f"made by scale-up {purchase.scale_up_id}, and never became a node: {instance.error or late}"
    return f"the cloud says that it is stopped, and {late}"


def _doubt(instance: Instance, group: Group, unmatched: list[str], context: PlanContext) -> str:
    """Why the instance may be in use, although it matches no Node."""
    bought = context.in_flight.bought
    purchase = bought.get(instance_key(instance.id))
    if purchase is None and not instance.stopped:
        return "no scale-up of ebbtide's made it, and the cloud does not say that it is stopped"
    if purchase and instance.error:
        return ""
    remembered = context.previous.templates.get(group.id)
    has_had_nodes = remembered is not None and remembered.source != Source.PROVIDER
    is_explained = all(key in bought or group.instances[key].stopped for key in unmatched)
    if not context.members[group.id] and not (has_had_nodes and is_explained):
        return "no instance of its group matches a node: check that this is the right cluster, and its provider IDs"
    return possible_node(instance, context.members[""], purchase.at) if purchase else ""


def possible_node(instance: Instance, nodes: Iterable[Node], since: float) -> str:
    """Names a Node that came after `since` and may be the instance's, if there is one."""
    if instance.stopped or instance.error:
        return ""
    for node in (node for node in nodes if node.created >= since - _CLOCK_SLACK_SECONDS):
        if not node.provider_id:
            return f"node {node.name} has no provider ID, and may be this instance"
        if _own_name(instance.id) in (_own_name(node.provider_id), node.name.partition(".")[0]):
            return f"node {node.name} may be this instance, although its provider ID is {node.provider_id}"
    return ""


def _own_name(provider_id: str) -> str:
    """What stays of an ID if a kubelet is given it in another format."""
    parts = provider_id.lower().split("/")
    # An Azure VM has only a number, within its scale set.
    return "/".join(parts[-3:]) if parts[-1].isdigit() else parts[-1]


def _hindrance(instance: Instance, group: Group, spare: int, context: PlanContext) -> str:
    """Why an instance that is of no use can't be removed just now."""
    in_flight, settings = context.in_flight, context.settings
    if instance_key(instance.id) not in in_flight.bought:
        if not settings.scale_down_enabled:
            return "scale-down is switched off"
        if group.options.zero_or_max:
            return "its group may only be removed as a whole, which ebbtide does not do"
    if in_flight.paused:
        return "scale-down is paused"
    if group.hold:
        return f"its group can't shrink for now: {group.hold}"
    if spare <= 0:
        return f"its group would fall below its minimum of {group.min_size}"
    failed = in_flight.node_backoffs.get(instance_uid(instance.id))
    if failed and context.now < failed.last + backoff_seconds(settings, failed.count):
        return f"it is in backoff after {failed.count} failed or cancelled deletion(s) in a row"
    return ""
