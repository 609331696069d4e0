"""Which pods a drain may not evict. One of them aborts it, unless its node goes anyway: there the pod stays."""

from ebbtide.cluster import keys
from ebbtide.cluster.objects import Pod
from ebbtide.planner.eviction_rules import awaits_completion, blockers, is_awaited_job, pod_opt_out
from ebbtide.planner.eviction_times import CLOCK_SLACK_SECONDS
from ebbtide.planner.pdb import PdbTracker
from ebbtide.settings import Settings
from models.tables import Deletion, Eviction
from workers.engine.claims import Claim
from workers.workload_reads import read_workloads


def pod_objection(row: Deletion, pod: Pod, records: dict[str, Eviction], settings: Settings, now: float) -> str:
    """It ignores PDBs, which other drains use up for a while; the Eviction API enforces those."""
    if pod.shape.unreadable:
        return f"pod {pod.key} cannot be read: {pod.shape.unreadable}"
    if pod.deleted is not None:
        return ""
    if is_awaited_job(pod, settings):
        return f"pod {pod.key} is to be left to finish, but the drain has begun" if records else ""
    if pod.uid not in row.moves:
        return f"pod {pod.key} arrived after the plan was made"
    if awaits_completion(pod):
        return f"pod {pod.key} is now annotated safe-to-evict=on-completion"
    if opt_out := pod_opt_out(pod, now):
        return opt_out.with_code
    if pod.shape.detached_from and not (pod.uid in records and records[pod.uid].surged_at):
        return f"pod {pod.key} is still detached for an earlier surge"
    if pod.shape.owner is None and pod.annotations.get(keys.SAFE_TO_EVICT) != "true":
        return f"pod {pod.key} no longer has a controller"
    return ""


def evictable_latecomers(claim: Claim[Deletion], row: Deletion, pods: list[Pod]) -> set[str]:
    """The UIDs of the pods that the plan missed, and that its rules would have let go. They have no room."""
    late = [pod for pod in pods if is_latecomer(row, pod, claim.settings)]
    if not late:
        return set()
    snapshot = read_workloads(claim, late)
    pdbs = PdbTracker(snapshot.pdbs)
    found = {pod.uid: set(blockers(pod, snapshot, pdbs, claim.settings, claim.now())) for pod in late}
    return {pod.uid for pod in late if found[pod.uid] <= {pdbs.blocker(pod)}}


def is_latecomer(row: Deletion, pod: Pod, settings: Settings) -> bool:
    """Whether it landed between the plan and the taint.

    An earlier pod was left out on purpose. A later one ignores the taint, so its replacement pod could come back too.
    """
    planned_at = row.resumed_at or row.created_at
    closed_at = max(planned_at, row.tainted_at or 0.0) + settings.node_delete_delay_after_taint
    is_between = planned_at - CLOCK_SLACK_SECONDS <= max(pod.created, pod.started) <= closed_at + CLOCK_SLACK_SECONDS
    return is_between and pod.uid not in row.moves and pod.deleted is None
