"""How a node is drained: `DRAIN_STAGES`, at the end of this file, and the stages that only wait."""

import math
from collections import defaultdict
from functools import partial

from sqlalchemy import func, select

from ebbtide.cluster import api, keys, kinds, marks
from ebbtide.cluster.marks import Mark
from ebbtide.cluster.objects import Node
from ebbtide.cluster.wire.shapes import decode_shape
from ebbtide.name_lists import few
from ebbtide.planner.eviction_rules import is_awaited_job
from ebbtide.planner.eviction_times import CLOCK_SLACK_SECONDS
from ebbtide.planner.reasons import Code
from ebbtide.settings import Settings
from ebbtide.settings.spellings import format_duration
from models.database import Transaction
from models.states import EvictionReason, Phase, State
from models.tables import Deletion, MarkChange
from workers.engine.claims import Claim
from workers.scale_down import inevitable, results
from workers.scale_down.drain import evictions, surge, timeouts
from workers.scale_down.drain.base import Answers, Drain, DrainStage, Wait

_SLOW_LOOP_SECONDS = 10.0


def await_taints(claim: Claim[Deletion], rows: list[Deletion]) -> Answers:
    """Gives the scheduler time to see every taint of the plan, or evicted pods would go to nodes that are next."""
    delay, unseen_since = claim.settings.node_delete_delay_after_taint, None
    patient = {row.id for row in rows if row.needs_drain and not inevitable.is_inevitable(row)}
    if patient:
        with claim.runtime.database.read() as tx:
            unseen_since = oldest_plan_with_unseen_taints(tx, delay)
    for row in rows:
        if (left := (row.resumed_at or row.state_since) + delay - claim.at) > 0:
            yield row, results.wait(left, "the delay after the taint")
        elif row.id in patient and unseen_since is not None and unseen_since <= (row.resumed_at or row.created_at):
            pause = results.poll_seconds(-left, 0.2, 2.0)
            yield row, results.wait(pause, "the taints on the other nodes of its plan")


def oldest_plan_with_unseen_taints(tx: Transaction, delay: float) -> float | None:
    """When it was made. A taint is unseen until `delay` after it is set; an urgent soft taint's row lasts that long."""
    is_unseen = (Deletion.state == State.PLANNED) | (Deletion.tainted_at > tx.now - delay)
    hard = select(func.min(Deletion.created_at).filter(is_unseen, ~Deletion.dry_run))
    soft = select(func.min(MarkChange.created_at)).where(MarkChange.urgent)
    times = [tx.session.scalar(hard.where(Deletion.finished_at.is_(None))), tx.session.scalar(soft)]
    return min((time for time in times if time is not None), default=None)


def await_jobs(claim: Claim[Deletion], drains: list[Drain]) -> Answers:
    """It is the loop that ends this wait, since the node then needs slots and a fresh plan for its other pods."""
    limit = claim.settings.wait_for_jobs
    for drain in drains:
        row, waited = drain.row, claim.now() - drain.row.state_since
        settings = inevitable.settings_for(row, claim.settings)
        jobs = [pod for pod in drain.remaining if is_awaited_job(pod, settings)]
        if not row.awaits_jobs and (not jobs or drain.records):
            continue
        what = f"{len(jobs)} pod(s) to finish, such as {jobs[0].key}" if jobs else "the loop to let its drain start"
        # The loop is finding room for the pods of a node that has a notice, and a backoff would stop that.
        left = math.inf if inevitable.has_notice(drain.node, settings) else limit - waited
        if left <= 0:
            why = f"{Code.WAITING_FOR_JOBS}: gave up after waiting {format_duration(limit)} for {what}"
            yield row, results.abort_with_backoff(why)
        else:
            claim.also(row, _give_up_slots)
            pause = min(results.poll_seconds(waited, 2.0, 15.0), left)
            yield row, results.wait(pause, f"{Code.WAITING_FOR_JOBS}: {what}", Phase.JOBS)


def _give_up_slots(_: Transaction, row: Deletion) -> None:
    """A Job's pod may have landed between the plan and the taint."""
    row.awaits_jobs = True


def leave_load_balancers(claim: Claim[Deletion], drains: list[Drain]) -> Answers:
    """For the nodes that have waited for Jobs or a surge. The others got the label with their taint."""

    def patch(node: Node) -> marks.Patch | None:
        is_due = marks.is_tainted_by_us(node) and Mark.LOAD_BALANCER_LABEL not in marks.owned(node)
        return marks.adding(node, frozenset({Mark.LOAD_BALANCER_LABEL}), claim.now()) if is_due else None

    for drain in (drain for drain in drains if patch(drain.node)):
        with claim.alone(drain.row):
            api.change_node(claim.runtime.client, drain.node, patch, partial(claim.check, drain.row.id))
    return ()


def await_staying_pods(claim: Claim[Deletion], drains: list[Drain]) -> Answers:
    """Keeps the instance, and its DaemonSet pods, for the pods that the drain of an interrupted node may not evict."""
    for drain in (drain for drain in drains if drain.staying):
        row = drain.row
        late = [pod for pod in drain.staying if pod.uid in drain.latecomers]
        if late and row.notice_deadline_at is None:
            yield row, results.abort(f"pod {late[0].key} arrived after the plan was made, and needs room")
            continue
        waited = claim.now() - row.phase_since if row.phase is Phase.STAYING else 0.0
        names = few([pod.key for pod in drain.staying], 1)
        what = f"the cloud to take the node, or for pod {names} to leave, which may not be evicted"
        if late:
            what = f"the last moment to evict pod {late[0].key}, which arrived after the plan and has no room"
        yield row, results.wait(results.poll_seconds(waited, 1.0, 2.0 if late else 10.0), what, Phase.STAYING)


def await_replacement_pods(_: Claim[Deletion], drains: list[Drain]) -> Answers:
    """Keeps the node while a replacement pod is unschedulable, so that the loop can cancel and need not scale up."""
    for drain in (drain for drain in drains if drain.unbound and not drain.is_inevitable):
        records = drain.records.values()
        shapes = [decode_shape(record.shape) for record in records if record.reason is EvictionReason.DRAIN]
        owners = {(shape.namespace, shape.owner) for shape in shapes if shape.owner}
        since = drain.row.created_at - CLOCK_SLACK_SECONDS
        # A pod of the same name is created only once the old one has gone, so the scheduler may not have tried it yet.
        names = {record.pod_name for record in records}
        for pod in drain.unbound:
            is_replacement_pod = (pod.shape.namespace, pod.shape.owner) in owners and pod.created >= since
            if is_replacement_pod and (pod.unschedulable or pod.name in names):
                yield drain.row, Wait(f"pod {pod.key}, a replacement, to find a node")
                break


def await_volume_detach(claim: Claim[Deletion], drains: list[Drain]) -> Answers:
    client = claim.runtime.client
    attached: dict[str, set[str]] = defaultdict(set)
    for attachment in api.list_all(client, kinds.VOLUME_ATTACHMENT):
        attached[attachment.node_name].add(attachment.volume_name)
    for drain in drains:
        if volumes := attached[drain.node.name] - {""}:
            with claim.alone(drain.row):
                staying = [pod for pod in drain.pods if not pod.finished and pod.deleted is None]
                volumes -= {api.volume_of(client, pod.shape.namespace, name) for pod in staying for name in pod.pvcs}
                if volumes:
                    yield drain.row, Wait(f"volumes to detach: {', '.join(sorted(volumes))}")


def await_delay_annotations(_: Claim[Deletion], drains: list[Drain]) -> Answers:
    for drain in drains:
        if found := sorted(key for key in drain.node.annotations if key.startswith(keys.DELAY_DELETION_PREFIX)):
            yield drain.row, Wait(f"the removal of {', '.join(found)}")


DRAIN_STAGES = (
    DrainStage(Phase.DELAY, lambda s: s.node_delete_delay_after_taint, run_before_reads=await_taints),
    DrainStage(Phase.JOBS, lambda s: s.wait_for_jobs, await_jobs, repeats=True),
    DrainStage(Phase.SURGE, lambda s: s.max_surge_time, surge.surge, repeats=True),
    DrainStage(Phase.EVICTIONS, lambda _: 0, leave_load_balancers),
    DrainStage(Phase.EVICTIONS, timeouts.eviction_seconds, evictions.evict_workloads, repeats=True),
    DrainStage(Phase.STAYING, lambda _: 0, await_staying_pods, repeats=True),
    # Time for a whole loop to run, even if only beat starts it and the last one has just begun.
    DrainStage(Phase.REPLACEMENT_PODS, lambda s: 2 * s.scan_interval + _SLOW_LOOP_SECONDS, await_replacement_pods),
    # Before the DaemonSet pods, because it takes a DaemonSet's CSI driver to unmount a volume.
    DrainStage(Phase.VOLUMES, lambda s: s.max_volume_detach_time, await_volume_detach),
    DrainStage(Phase.DAEMONSET_PODS, timeouts.termination_seconds, evictions.evict_daemonset_pods),
    DrainStage(Phase.ANNOTATION, lambda s: s.node_deletion_delay_timeout, await_delay_annotations),
)


def longest_drain(settings: Settings) -> float:
    """A drain that takes longer is rolled back. The time starts over at each eviction that had to wait its turn."""
    return sum(stage.limit(settings) for stage in DRAIN_STAGES)
