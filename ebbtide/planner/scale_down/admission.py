"""Which of the nodes that are due start now: within the parallelism limits and the PDBs, and stranding no pod.

Nodes with large pods go first, while the nodes that stay still have much room. Small pods fit in what is left,
so among nodes that have no others, the quickest to drain goes first.
"""

from collections import Counter

from ebbtide.cluster.objects import Pdb, Pod
from ebbtide.planner.budgets import DefaultBudget
from ebbtide.planner.context import PlanContext
from ebbtide.planner.disruption import POLICIES
from ebbtide.planner.node_status import NodeStatus, NodeStatuses
from ebbtide.planner.pdb import PdbTracker
from ebbtide.planner.reasons import Code, Reason, about
from ebbtide.planner.reservations import Reservations
from ebbtide.planner.scale_down.candidates import Candidate
from ebbtide.planner.scale_down.eviction_order import choose_deferred, stranded_even_in_rounds
from ebbtide.planner.scale_down.stranding import StrandingCheck
from ebbtide.planner.simulation.buffer_pods import BufferPod
from ebbtide.planner.simulation.nodes import NodeSet

# As a sum of shares of the average node: about 5% of both its CPU and its memory.
SMALL_POD = 0.1
# The most times that the evictions of the drains that start together may have to wait for a PDB to recover.
MOST_RECOVERIES = 2
# What a PDB's recovery takes besides the replacement pod's start: the controllers, the scheduler and our own retry.
RECOVERY_SLACK_SECONDS = 10.0

Candidates = list[Candidate]
_NO_ROOM_YET = Reason(Code.WAITING_FOR_PODS, "it waits until the pods of other drains have landed")


def within_limits(due: Candidates, context: PlanContext, pdbs: PdbTracker) -> tuple[Candidates, Candidates]:
    """The empty nodes, and the drains, that the free slots and the PDBs let start."""
    # An interrupted node with nothing left to evict may wait long for the cloud, and must not hold up the next notice.
    counted = (
        d for d in context.in_flight.deletions if d.stage.holds_drain_slot or not POLICIES[d.reason].is_inevitable
    )
    settings, stages = context.settings, [deletion.stage for deletion in counted]
    slots = max(settings.max_scale_down_parallelism - sum(stage.holds_slot for stage in stages), 0)
    empty = [candidate for candidate in due if not candidate.verdict.needs_drain][:slots]
    slots = min(slots - len(empty), settings.max_drain_parallelism - sum(stage.holds_drain_slot for stage in stages))

    def place_in_line(candidate: Candidate) -> tuple[int, float, int]:
        return candidate.policy.order, -max(candidate.pods.largest, SMALL_POD), len(candidate.reschedulable)

    occupied = sorted((candidate for candidate in due if candidate.verdict.needs_drain), key=place_in_line)
    allowance, chosen = _PdbAllowance(pdbs, settings.max_pod_eviction_time, context.now), set[Candidate]()
    # First the nodes whose evictions are all allowed now, then those that would have to wait only briefly.
    for may_wait in (False, True):
        for candidate in occupied:
            if len(chosen) < slots and candidate not in chosen:
                refusals = allowance.take(candidate.reschedulable, may_wait=may_wait)
                candidate.verdict.reasons = [] if candidate.policy.is_inevitable else refusals
                if not candidate.verdict.reasons:
                    chosen.add(candidate)
    return empty, [candidate for candidate in occupied if candidate in chosen]


class _PdbAllowance:
    """Shares out the disruptions of each PDB among the drains that would start together."""

    def __init__(self, pdbs: PdbTracker, eviction_seconds: float, now: float) -> None:
        self._pdbs, self._eviction_seconds, self._now = pdbs, eviction_seconds, now
        self._taken: Counter[str] = Counter()

    def take(self, pods: list[Pod], *, may_wait: bool) -> list[Reason]:
        """Takes the disruptions for all of one node's pods, or takes none and says why."""
        asked: Counter[str] = Counter()
        for pod in pods:
            if (pdb := self._pdbs.pdb_for(pod)) is None:
                continue
            asked[pdb.key] += 1
            left = self._pdbs.left(pdb) - self._taken[pdb.key]
            # A node with more such pods than the PDB ever allows goes when it has the PDB to itself.
            if may_wait and left == pdb.allowed > 0:
                continue
            if asked[pdb.key] > left + (self._recovered_in_time(pdb, pod) if may_wait else 0):
                if isinstance(pdb, DefaultBudget):
                    return [
                        about(pod, Code.WAITING_FOR_REPLICAS, f"waits until other replicas of {pdb.name} are replaced")
                    ]
                return [Reason(Code.WAITING_FOR_PDB, f"pod {pod.key} waits for {pdb.title} to refill", pdb.title)]
        self._taken += asked
        return []

    def _recovered_in_time(self, pdb: Pdb, pod: Pod) -> int:
        """The disruptions that a PDB regains in half of --max-pod-eviction-time, going by how fast this pod started."""
        owner = pod.shape.owner
        if owner is None or not pod.created or pod.ready_since < pod.created:
            return 0
        stopping = 0 if owner.kind in ("ReplicaSet", "ReplicationController") else pod.shape.grace_seconds
        seconds = stopping + pod.ready_since - pod.created + RECOVERY_SLACK_SECONDS
        recoveries = min(int(self._eviction_seconds / 2 / seconds), MOST_RECOVERIES)
        # A replacement pod that is overdue may never get Ready, so it is not counted on.
        return recoveries * (pdb.allowed + self._pdbs.awaited(pdb, since=self._now - seconds))


def without_stranding(
    drains: Candidates, reserved: Reservations, were_deferred: set[str], check: StrandingCheck
) -> tuple[Candidates, list[Pod]]:
    """The drains that can start, and the pods of these and of earlier drains whose evictions are deferred."""
    simulation = check.simulation
    deferred = [pod for pod in reserved.evicting if pod.uid in were_deferred and pod.deleted is None]
    moving = [pod for pod in reserved.evicting if pod.uid not in were_deferred or pod.deleted is not None]
    moving += reserved.replacement_pods
    # These pods leave their nodes anyway, so the others make way for them.
    forced = [candidate for candidate in drains if candidate.policy.is_inevitable]
    moving += (pod for candidate in forced for pod, _ in candidate.verdict.moves)
    drains = [candidate for candidate in drains if not candidate.policy.is_inevitable]
    checkpoint = simulation.checkpoint()
    for candidate in forced:
        simulation.taint(candidate.name)
    drains = _safe_part(drains, moving, deferred, _destinations([*moving, *deferred], reserved.statuses, check), check)
    for candidate in drains:
        simulation.taint(candidate.name)
    # A deferred pod still runs on its node, so the room that is reserved for it is not taken yet.
    for pod in deferred:
        simulation.place(pod, pod.node_name)
    unsent = [*deferred, *(pod for candidate in drains for pod in candidate.reschedulable)]
    deferred = choose_deferred(moving, unsent, _destinations(moving, reserved.statuses, check), check)
    simulation.rollback(checkpoint)
    return forced + drains, deferred


def keep_if_tight(candidate: Candidate, check: StrandingCheck) -> None:
    """Keeps a node whose drain could strand a pod even if it were the only drain."""
    if stranded := _stranded_by([candidate], [], [], check):
        what = "could be left without room, since the scheduler spreads pods and does not pack them"
        verdict, pod = candidate.verdict, stranded[0]
        reason = about(pod, Code.TIGHT_FIT, what)
        if isinstance(pod, BufferPod):
            subject = f"CapacityBuffer {pod.buffer}"
            reason = Reason(Code.TIGHT_FIT, f"the scheduler would put its pods in the room of {subject}", subject)
        verdict.unneeded, verdict.moves, verdict.reasons = False, [], [reason]


def _destinations(pods: list[Pod], statuses: NodeStatuses, check: StrandingCheck) -> NodeSet:
    """Where these pods may soon be scheduled. One on a node that somebody else has tainted may never move."""
    leaving = [pod for pod in pods if pod.deleted is not None or statuses.get(pod.node_name) is not NodeStatus.DELETING]
    return check.simulation.eligible_for_any(leaving) & check.staying


def _stranded_by(drains: Candidates, moving: list[Pod], deferred: list[Pod], check: StrandingCheck) -> list[Pod]:
    checkpoint = check.simulation.checkpoint()
    for candidate in drains:
        check.simulation.taint(candidate.name)
    unsent = [*deferred, *(pod for candidate in drains for pod in candidate.reschedulable)]
    stranded = stranded_even_in_rounds(moving, unsent, check, largest_alone=any(each.verdict.due for each in drains))
    # A node that is due goes whatever becomes of the headroom.
    if not stranded and (optional := [pod for each in drains if not each.verdict.due for pod in each.reschedulable]):
        stranded = check.crowded_out([*moving, *deferred, *optional])
    check.simulation.rollback(checkpoint)
    return stranded


def _safe_part(
    drains: Candidates, moving: list[Pod], deferred: list[Pod], busy: NodeSet, check: StrandingCheck
) -> Candidates:
    """Postpones the last of the drains that compete for the same room, ever more at once, until no pod is stranded."""
    simulation, most = check.simulation, 1
    eligible = {candidate: simulation.eligible_for_any(candidate.reschedulable) & check.staying for candidate in drains}
    while drains and (stranded := _stranded_by(drains, moving, deferred, check)):
        postponed: set[Candidate] = set()
        for pod in stranded:
            contested = simulation.eligible_nodes(pod) & check.staying
            rivals = [each for each in drains if eligible[each] & contested or each.name == pod.node_name]
            if not postponed.isdisjoint(rivals):
                continue
            for candidate in rivals[max(len(rivals) - most, len(rivals) // 2) :]:
                candidate.verdict.reasons = [_NO_ROOM_YET]
                postponed.add(candidate)
            # With no other drain to compete with, and no pod about to be scheduled there, waiting would not help.
            if len(rivals) == 1 and not busy & contested:
                keep_if_tight(rivals[0], check)
        if not postponed:
            break
        drains, most = [candidate for candidate in drains if candidate not in postponed], 2 * most
    return drains
