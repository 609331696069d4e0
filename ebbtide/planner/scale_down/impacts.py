"""What a preview's removals would mean for each workload: an outage, a surge, a wait for Jobs, or a slower drain."""

from collections import defaultdict
from collections.abc import Iterable

from ebbtide.cluster import keys, kinds
from ebbtide.cluster.objects import Pod, Shape
from ebbtide.planner.budgets import Budgets, DefaultBudget
from ebbtide.planner.context import PlanContext
from ebbtide.planner.reasons import Code, about_workload, workload_of
from ebbtide.planner.results import Impact, Verdict
from ebbtide.planner.surge import surge_obstacle, wants_surge
from ebbtide.planner.workloads import has_default_budget
from ebbtide.settings.spellings import format_duration

_ORDER = (Code.NO_READY_POD, Code.SURGE, Code.WAITING_FOR_JOBS, Code.WAITING_FOR_REPLICAS)


def find_impacts(context: PlanContext, verdicts: Iterable[Verdict], budgets: Budgets) -> list[Impact]:
    """Outages first."""
    going = [verdict for verdict in verdicts if verdict.unneeded]
    found = []
    for name, pods in _by_workload(pod for verdict in going for pod in verdict.jobs).items():
        limit = format_duration(context.settings.wait_for_jobs)
        found.append(
            _impact(name, pods, Code.WAITING_FOR_JOBS, f"has {len(pods)} pod(s) left to finish, for up to {limit}")
        )
    surges = _by_workload(pod for verdict in going for pod in verdict.surges)
    for name, pods in _by_workload(pod for verdict in going for pod, _ in verdict.moves).items():
        if name in surges:
            found.append(_impact(name, pods, Code.SURGE, "gets each new pod before the old one is evicted"))
        elif ready := [pod for pod in pods if pod.ready and pod.deleted is None]:
            found += _of_evictions(name, ready, context, budgets)
    return sorted(found, key=lambda impact: (_ORDER.index(impact.reason.code), impact.reason.subject))


def _by_workload(pods: Iterable[Pod]) -> dict[str, list[Pod]]:
    by_shape: dict[Shape, list[Pod]] = defaultdict(list)
    for pod in pods:
        by_shape[pod.shape].append(pod)
    found: dict[str, list[Pod]] = defaultdict(list)
    for shape, alike in by_shape.items():
        if name := workload_of(shape):
            found[name] += alike
        else:
            found |= {f"Pod {pod.key}": [pod] for pod in alike}
    return found


def _impact(name: str, pods: list[Pod], code: Code, what: str, prevention: str = "") -> Impact:
    return Impact(about_workload(name, code, what), sorted({pod.node_name for pod in pods}), prevention)


def _of_evictions(name: str, pods: list[Pod], context: PlanContext, budgets: Budgets) -> list[Impact]:
    pod, budget = pods[0], budgets.pdb_for(pods[0])
    if isinstance(budget, DefaultBudget):
        most = budget.expected - budget.desired
        what = f"has no PodDisruptionBudget, so its {len(pods)} pods are evicted {most} at a time"
        return [_impact(name, pods, Code.WAITING_FOR_REPLICAS, what)] if len(pods) > most else []
    ready = (
        sum(each.ready and each.deleted is None for each in context.workloads.pods_of(name)) if pod.shape.owner else 1
    )
    availability = context.workloads.of(pod.shape)
    keeps_last_ready = has_default_budget(context.settings) or wants_surge(pod, context.settings)
    is_paced = (availability and keeps_last_ready) or (budget and budget.allowed < len(pods))
    if len(pods) < ready or (ready > 1 and is_paced):
        return []
    until = " until a new one starts" if pod.shape.owner else ", and nothing would replace it"
    prevention = _prevention(pod, ready, context, budgets)
    return [_impact(name, pods, Code.NO_READY_POD, f"would have no Ready pod{until}", prevention)]


def _prevention(pod: Pod, ready: int, context: PlanContext, budgets: Budgets) -> str:
    if pod.shape.owner is None:
        return "Remove its safe-to-evict annotation."
    if kinds.is_named_like(pod.shape.owner.kind, kinds.JOB):
        return "Set --wait-for-jobs."
    if ready > 1:
        return "Set --default-max-unavailable below 100%, or give it a PodDisruptionBudget that keeps a pod."
    if obstacle := surge_obstacle(pod, budgets.covering(pod.shape), context.snapshot):
        return f"Add a replica. It can't surge, because {obstacle}."
    would_help = keys.SURGE not in pod.annotations and not context.settings.surge_before_eviction
    flag = ", set --surge-before-eviction" if would_help else ""
    return f"Add a replica{flag}, or annotate its pods {keys.SURGE}=true."
