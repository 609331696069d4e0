"""The end of a drain, once the workloads have left: replacements, volumes, DaemonSet pods and annotations."""

from collections import defaultdict
from collections.abc import Sequence

from ebbtide.cluster import api, keys, kinds
from ebbtide.cluster.decoding import decode_shape
from ebbtide.cluster.objects import Pod
from ebbtide.planner.displaced import CLOCK_SLACK_SECONDS
from ebbtide.planner.leaving import STOP_SLACK_SECONDS
from ebbtide.settings import Settings
from models.states import EvictionReason, EvictionState, Phase
from models.tables import Deletion, Eviction
from workers import batcher, drain_limits, eviction, outcomes
from workers.claims import Claim
from workers.sight import Sight


def wind_down(claim: Claim[Deletion], sights: Sequence[Sight], records: dict[int, dict[str, Eviction]]) -> None:
    replaced = [seen for seen in sights if not _awaits_replacements(claim, seen, records[seen.row.id])]
    # Volumes come before DaemonSet pods, because it takes a DaemonSet's CSI driver to unmount them.
    detached = _await_volumes(claim, replaced)
    eviction.send_in_order(claim, [_daemon_evictions(claim, seen, records[seen.row.id]) for seen in detached])
    admissions = batcher.Admissions(claim.runtime, claim.settings)
    for seen in detached:
        if not _awaits_daemons(claim, seen, records[seen.row.id]) and not _awaits_annotations(claim, seen):
            claim.then(seen.row, admissions.admit)


def _awaits(claim: Claim[Deletion], row: Deletion, phase: Phase, limit: float, what: str) -> bool:
    """Waits for `what`, or notes that the limit has passed and lets the deletion go on."""
    waited = claim.now() - row.phase_since if row.phase is phase else 0.0
    if waited >= limit:
        claim.then(row, outcomes.note(f"went on after waiting {limit:g} s for {what}"))
        return False
    claim.then(row, outcomes.wait(min(outcomes.poll_seconds(waited, 0.5, 5.0), limit - waited), what, phase))
    return True


def _awaits_replacements(claim: Claim[Deletion], seen: Sight, records: dict[str, Eviction]) -> bool:
    """Keeps the node for long enough that the loop can give it back, which is better than buying another."""
    if not seen.unbound or seen.row.phase not in (Phase.DELAY, Phase.EVICTIONS, Phase.REPLACEMENTS):
        return False
    shapes = [decode_shape(record.shape) for record in records.values() if record.reason is EvictionReason.DRAIN]
    owners = {(shape.namespace, shape.owner) for shape in shapes if shape.owner}
    since = seen.row.created_at - CLOCK_SLACK_SECONDS
    # A namesake is made only once the old pod has gone, so the scheduler may not have judged it yet.
    names = {record.pod_name for record in records.values()}
    for pod in seen.unbound:
        is_replacement = (pod.shape.namespace, pod.shape.owner) in owners and pod.created >= since
        if is_replacement and (pod.unschedulable or pod.name in names):
            limit = drain_limits.replacement_seconds(claim.settings)
            return _awaits(claim, seen.row, Phase.REPLACEMENTS, limit, f"pod {pod.key}, a replacement, to find a node")
    return False


def _await_volumes(claim: Claim[Deletion], sights: Sequence[Sight]) -> list[Sight]:
    client = claim.runtime.client
    past = [seen for seen in sights if seen.row.phase in (Phase.DAEMONS, Phase.ANNOTATION)]
    attached: dict[str, set[str]] = defaultdict(set)
    if len(past) < len(sights):
        for attachment in api.list_all(client, kinds.VOLUME_ATTACHMENT):
            attached[attachment.node_name].add(attachment.volume_name)
    done = []
    for seen in sights:
        with claim.alone(seen.row):
            volumes = set() if seen.row.phase in (Phase.DAEMONS, Phase.ANNOTATION) else attached[seen.node.name] - {""}
            if volumes:
                staying = [pod for pod in seen.pods if not pod.finished and pod.deleted is None]
                volumes -= {api.volume_of(client, pod.shape.namespace, name) for pod in staying for name in pod.claims}
            what = f"volumes to detach: {', '.join(sorted(volumes))}"
            if not volumes or not _awaits(claim, seen.row, Phase.VOLUMES, claim.settings.max_volume_detach_time, what):
                done.append(seen)
    return done


def _is_evictable_daemon(pod: Pod, row: Deletion, settings: Settings) -> bool:
    if not pod.shape.is_daemon or pod.shape.is_mirror or pod.finished or pod.deleted is not None:
        return False
    if (wish := pod.annotations.get(keys.ENABLE_DAEMONSET_EVICTION)) is not None:
        return wish == "true"
    if row.needs_drain:
        return settings.daemonset_eviction_for_occupied_nodes
    return settings.daemonset_eviction_for_empty_nodes


def _daemon_evictions(claim: Claim[Deletion], seen: Sight, records: dict[str, Eviction]) -> eviction.Ranks:
    """One try only: a DaemonSet that tolerates the taint replaces its pod at once."""
    row = seen.row
    if any(record.reason is EvictionReason.DAEMONSET for record in records.values()):
        return []
    pods = [pod for pod in seen.pods if _is_evictable_daemon(pod, row, claim.settings)]
    records |= {pod.uid: eviction.for_drain(claim, row, pod, EvictionReason.DAEMONSET) for pod in pods}
    return eviction.by_rank(row.id, [(pod, records[pod.uid]) for pod in pods])


def _awaits_daemons(claim: Claim[Deletion], seen: Sight, records: dict[str, Eviction]) -> bool:
    if not claim.settings.drain_priority_config or seen.row.phase is Phase.ANNOTATION:
        return False
    evicted = [
        (pod, record)
        for pod in seen.pods
        if not pod.finished and (record := records.get(pod.uid)) and record.state is EvictionState.EVICTED
    ]
    if not evicted:
        return False
    limit = max(record.grace_seconds for _, record in evicted) + STOP_SLACK_SECONDS
    return _awaits(claim, seen.row, Phase.DAEMONS, limit, f"DaemonSet pod {evicted[0][0].key} to stop")


def _awaits_annotations(claim: Claim[Deletion], seen: Sight) -> bool:
    holds = sorted(key for key in seen.node.annotations if key.startswith(keys.DELAY_DELETION_PREFIX))
    limit = claim.settings.node_deletion_delay_timeout
    return bool(holds) and _awaits(claim, seen.row, Phase.ANNOTATION, limit, f"the removal of {', '.join(holds)}")
