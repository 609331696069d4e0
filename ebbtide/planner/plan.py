"""The planner: one pure function from the state of the cluster and of the work in flight to what should happen next."""

from collections.abc import Callable

from msgspec.structs import replace

from ebbtide.cluster import keys, marks
from ebbtide.cluster.objects import Node
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.planner.budgets import Budgets
from ebbtide.planner.context import PlanContext
from ebbtide.planner.due_nodes import find_due_nodes
from ebbtide.planner.eviction_rules import is_expendable
from ebbtide.planner.expensive.orchestrator import plan_expensive
from ebbtide.planner.headroom.orchestrator import Buffers
from ebbtide.planner.inputs import InFlight, NodeGroups
from ebbtide.planner.memory import Memory
from ebbtide.planner.node_status import CANCELLABLE, NodeStatus, NodeStatuses, assess_health, classify_nodes, is_ready
from ebbtide.planner.ranking import rank_unhelped, rank_verdicts
from ebbtide.planner.rebalance.policy import Policy
from ebbtide.planner.rebalance.rounds import Rebalancing, plan_rebalancing
from ebbtide.planner.replacement.orchestrator import plan_replacements
from ebbtide.planner.replacement.state import PlanState
from ebbtide.planner.replacement.supply import Supply
from ebbtide.planner.reservations import reserve
from ebbtide.planner.results import Plan
from ebbtide.planner.scale_down.candidates import find_candidates
from ebbtide.planner.scale_down.impacts import find_impacts
from ebbtide.planner.scale_down.minimums import Minimums
from ebbtide.planner.scale_down.orchestrator import plan_scale_down
from ebbtide.planner.scale_down.unneeded import destination_order
from ebbtide.planner.scale_up.orchestrator import plan_scale_up
from ebbtide.planner.scale_up.upcoming import add_upcoming, postpone_upcoming
from ebbtide.planner.simulation.cluster import Simulation
from ebbtide.planner.simulation.nodes import CORDON
from ebbtide.planner.unregistered import plan_unregistered
from ebbtide.settings import Settings


def make_plan(
    snapshot: Snapshot,
    node_groups: NodeGroups,
    in_flight: InFlight,
    memory: Memory,
    settings: Settings,
    now: float,
    *,
    rebalancing: Policy | None = None,
    preview: bool = False,
    explain: str = "",
    stopwatch: Callable[[], float] = lambda: 0.0,
    is_hurried: Callable[[], bool] = lambda: False,
) -> tuple[Plan, Memory]:
    """The plan, and the memory to give to the next call. No input is changed.

    A preview shows all that could go. It ignores unneeded time, cooldowns, parallelism and time-outs, starts nothing,
    and lists every reason that a node stays. In a large cluster, the pods of a node that stays anyway are tried
    elsewhere only for the node named by `explain`. `stopwatch` measures --scale-down-simulation-timeout and
    --max-binpacking-time. Given a loop's memory, a preview also keeps to that loop's backoffs. `is_hurried` says
    that more urgent work waits for the next plan, and ends the search for a cheaper fleet.
    """
    in_flight = in_flight.about(snapshot.nodes)
    context = PlanContext(
        snapshot, node_groups, in_flight, memory, settings, now, preview, explain, stopwatch, is_hurried
    )
    statuses = classify_nodes(context)
    health = assess_health(context, statuses)
    # The phases compete for room and for disruptions, so each takes its share out of `simulation` and `pdbs`.
    pdbs = Budgets(snapshot, in_flight.evicted, context.workloads, settings, now)
    due = find_due_nodes(context, statuses)
    eligibility = find_candidates(context, statuses, due, health.cluster, pdbs)
    simulation = _simulate(context, statuses, destination_order(context, statuses, due, eligibility.candidates))
    upcoming = add_upcoming(context, statuses, health.unregistered_since, simulation)
    reserved = reserve(context, upcoming.statuses, upcoming.expected, simulation, pdbs)
    up = plan_scale_up(context, health, upcoming, reserved, simulation)
    postpone_upcoming(upcoming, simulation)
    eligibility.keep([*upcoming.kept, *reserved.kept, *up.kept])
    minimums = Minimums(context, reserved.statuses, due.successors)
    supply = Supply(context, health, upcoming, up.scale_ups, simulation)
    state = PlanState(context, due, reserved, minimums, supply, simulation, pdbs)
    buffers = Buffers(state, eligibility, upcoming, up)
    buffers.occupy()
    replacing = plan_replacements(state, eligibility)
    eligibility.keep(replacing.kept)
    buffers.fill(replacing)
    headroom, scale_ups = buffers.result, buffers.result.scale_ups
    with buffers.as_pods_to_move():
        expensive = plan_expensive(state, eligibility, scale_ups, replacing)
    buffers.hold()
    eligibility.keep(expensive.kept)
    down = plan_scale_down(context, eligibility, reserved, scale_ups, replacing.ready, minimums, simulation, pdbs)
    eligibility.keep([(name, why) for name, why in due.stopped.items() if not down.verdicts[name].unneeded])
    expensive.explain(down.verdicts)
    rebalanced = Rebalancing()
    if rebalancing:
        rebalanced = plan_rebalancing(context, rebalancing, health, reserved, up.expected, down, simulation, pdbs)

    unregistered = plan_unregistered(context, health)

    rank_verdicts(down.verdicts.values())
    phases = (due, eligibility, upcoming, reserved, up, replacing, headroom, expensive, down, rebalanced, unregistered)
    plan = Plan(
        verdicts=list(down.verdicts.values()),
        start=down.start,
        waiting=down.waiting,
        deferred=down.deferred,
        cancellations=reserved.cancellations,
        replaced=context.workloads.replaced(),
        surging_on={pod.node_name for pod in context.workloads.detached_pods()},
        impacts=find_impacts(context, down.verdicts.values(), pdbs) if preview else [],
        unregistered=unregistered.instances,
        upcoming=upcoming.unregistered,
        templates=upcoming.templates,
        new_node_prices=upcoming.prices,
        scale_ups=scale_ups,
        replacements=replacing.replacements + expensive.replacements,
        unhelped=rank_unhelped(up.unhelped),
        expected=up.expected,
        buffers=headroom.buffers,
        rebalance_evictions=rebalanced.evictions,
        cluster_health=health.cluster,
        group_health=health.groups,
        cooldowns=down.cooldowns,
        warnings=[warning for phase in phases for warning in phase.warnings],
        due=min((at for phase in phases for at in phase.recheck_at if at > now and not preview), default=None),
    )
    return plan, Memory(
        planned_at=now,
        unneeded_since=down.unneeded_since,
        cancelled_until=reserved.cancelled_until,
        held_by={each.node.uid: list(each.held_by) for each in down.verdicts.values() if each.held_by},
        tight_fits=down.tight_fits,
        deferred_pods=sorted(pod.uid for pod in down.deferred),
        unregistered_since=health.unregistered_since,
        templates=upcoming.remembered_templates,
        unlisted_since=upcoming.unlisted_since,
        placements=up.placements,
        fitting_since=up.fitting_since,
        passed_over=up.passed_over,
        mismatches=up.mismatches,
        noticed_at=due.noticed_at,
        next_in_line=sorted(each.node.uid for each in down.verdicts.values() if each.next_in_line),
        born_drifted=due.born_drifted,
        born_with_notice=due.born_with_notice,
        had_prices=any(price.hourly for price in context.node_prices.values()),
        expensive=expensive.memory,
        buffers=headroom.memory,
        rebalanced_at=rebalanced.last_round_at,
        rebalance_watches=rebalanced.watches,
    )


def _simulate(context: PlanContext, statuses: NodeStatuses, order: list[str]) -> Simulation:
    nodes = [_as_simulated(context.nodes[name], statuses[name], context.settings) for name in order]
    simulation = Simulation(context.snapshot, nodes, lambda pod: is_expendable(pod, context.settings))
    for name in statuses.named(*CANCELLABLE, NodeStatus.DELETING):
        simulation.taint(name)
    return simulation


def _as_simulated(node: Node, status: NodeStatus, settings: Settings) -> Node:
    if status in (NodeStatus.STARTING, NodeStatus.UNREADY):
        return replace(node, ready=False)
    if status not in (*CANCELLABLE, NodeStatus.ROLLING_BACK):
        return node
    # The node as it would be after a rollback, so that `Simulation.untaint` can play one.
    cordoned = node.unschedulable and marks.Mark.CORDON not in marks.owned(node)
    taints = tuple(taint for taint in node.taints if taint.key not in (keys.HARD_TAINT, CORDON.key))
    return replace(node, taints=taints, unschedulable=cordoned, ready=is_ready(node, settings))
