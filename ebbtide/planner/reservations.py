"""Room and budget for the pods that are already on their way somewhere, before anything else is planned.

Where those pods fit nowhere but on a node that is being drained, that node is given back.
"""

import math

from msgspec.structs import replace

from ebbtide.cluster.objects import Owner, Pod, StandIn
from ebbtide.planner.candidates import rest_seconds
from ebbtide.planner.displaced import CLOCK_SLACK_SECONDS, RESERVATION_SECONDS, being_evicted
from ebbtide.planner.draft import Draft
from ebbtide.planner.drainability import about
from ebbtide.planner.reasons import Code, Reason
from ebbtide.planner.standing import Standing


def reserve(draft: Draft) -> None:
    """Fills `draft.pending`, `draft.in_flight`, `draft.replacements`, and the plan's `expected` and `recalls`."""
    draft.memory.recalled_until = {uid: t for uid, t in draft.previous.recalled_until.items() if t > draft.now}
    # Until it has gone, an evicted pod can keep its own replacement out of a zone. That is no cause to act.
    for name in draft.named(Standing.DEPARTING, Standing.LEAVING):
        _clear_terminating(name, draft)
    waiting = sorted(draft.unbound, key=lambda pod: (-(pod.shape.priority or 0), -draft.sizes.of(pod), pod.key))
    for pod in waiting:
        _hold_for_volumes(pod, draft)
        if pod.nominated_node in draft.verdicts:
            _seat_nominee(pod, draft)
    homeless = _seat_pending([pod for pod in waiting if pod.key not in draft.plan.expected], draft)
    draft.pending = _recall_for([pod for pod in homeless if pod.unschedulable], draft)
    _seat_evicted(draft)
    draft.replacements = _unbound_replacements(draft)


def _hold(name: str, reason: Reason, draft: Draft) -> None:
    if name in draft.verdicts and reason not in draft.verdicts[name].reasons:
        draft.verdicts[name].reasons.append(reason)


def _hold_for_volumes(pod: Pod, draft: Draft) -> None:
    for name in pod.claims:
        claim = draft.snapshot.claims.get(f"{pod.shape.namespace}/{name}")
        # The annotation stays on a claim for good, but says nothing once the volume exists.
        if claim and claim.selected_node and not claim.bound:
            what = f"waits for the volume of claim {claim.key}, which is being made for this node"
            reason = about(pod, Code.VOLUME_PENDING, what)
            _recall(claim.selected_node, reason.message, draft)
            _hold(claim.selected_node, reason, draft)


def _seat_nominee(pod: Pod, draft: Draft) -> None:
    simulation, name = draft.simulation, pod.nominated_node
    reason = about(pod, Code.NOMINATED, "is nominated to this node")
    _recall(name, reason.message, draft)
    checkpoint = simulation.checkpoint()
    # The pods that it preempted are still stopping.
    _clear_terminating(name, draft)
    seated = pod.key not in draft.plan.expected and simulation.fits(pod, name)
    if seated:
        simulation.place(pod, name)
        draft.plan.expected[pod.key] = name
    else:
        simulation.rollback(checkpoint)
    # A worker refuses to delete a node that any pod is nominated to, so even a stale nomination holds it.
    if seated or not draft.preview:
        _hold(name, reason, draft)


def _clear_terminating(name: str, draft: Draft) -> None:
    for pod in draft.pods_on[name]:
        if pod.deleted is not None:
            draft.simulation.unplace(pod)


def _seat_pending(pods: list[Pod], draft: Draft) -> list[Pod]:
    seated, homeless = draft.simulation.move(pods)
    for pod, name in seated:
        draft.plan.expected[pod.key] = name
        if not pod.shape.is_daemon:
            _hold(name, about(pod, Code.PENDING_POD, "is pending, and fits on this node"), draft)
    return homeless


def _recall_for(pods: list[Pod], draft: Draft) -> list[Pod]:
    """Give back departing nodes for pods that would otherwise buy one. Returns the pods that none would help."""
    simulation = draft.simulation
    for name in draft.named(Standing.DEPARTING):
        if not pods or draft.departures[name].requested:
            continue
        checkpoint = simulation.checkpoint()
        simulation.reopen(name)
        # Pods alike have the same answer, and there may be thousands.
        kinds = {(pod.shape, pod.claims): pod for pod in pods if not pod.shape.is_daemon}.values()
        pod = next((pod for pod in kinds if not simulation.unmodelled(pod) and simulation.fits(pod, name)), None)
        if pod:
            _recall(name, f"pending pod {pod.key} fits nowhere else", draft)
            pods = _seat_pending(pods, draft)
        else:
            simulation.rollback(checkpoint)
    return pods


def _recall(name: str, why: str, draft: Draft) -> None:
    if draft.standing.get(name) is not Standing.DEPARTING:
        return
    draft.simulation.reopen(name)
    uid = draft.departures[name].node_uid
    draft.plan.recalls[uid] = why
    draft.memory.recalled_until[uid] = draft.now + rest_seconds(draft)
    draft.standing[name] = Standing.RETURNING


def _seat_evicted(draft: Draft) -> None:
    simulation = draft.simulation
    evicted = sorted(being_evicted(draft), key=lambda entry: -draft.sizes.of(entry[0]))
    origin = {id(pod): name for pod, name in evicted}
    pods = [pod for pod, _ in evicted]
    while True:
        checkpoint = simulation.checkpoint()
        among = simulation.node_set(draft.named(Standing.SERVING, Standing.RETURNING))
        seated, homeless = simulation.move(pods, among)
        if needy := [pod for pod in homeless if isinstance(pod, StandIn) and pod.claims != pod.lasting_claims]:
            # The storage for a new ephemeral volume may be free only once the old one has gone.
            simulation.rollback(checkpoint)
            lighter = {id(pod): replace(pod, claims=pod.lasting_claims) for pod in needy}
            origin |= {id(pod): origin[key] for key, pod in lighter.items()}
            pods = [lighter.get(id(pod), pod) for pod in pods]
            continue
        stranded = next((pod for pod in homeless if _could_stay(pod, origin[id(pod)], draft)), None)
        if stranded is None:
            break
        simulation.rollback(checkpoint)
        name = origin[id(stranded)]
        _recall(name, f"pod {stranded.key} no longer fits on any other node", draft)
        pods = [pod for pod in pods if simulation.where(pod) != name]
    for pod, name in seated:
        _hold(name, Reason(Code.RECEIVES_PODS, f"it holds room for pods that are leaving {origin[id(pod)]}"), draft)
        draft.in_flight.append(pod)
    for pod in pods:
        draft.budgets.claim(pod)


def _unbound_replacements(draft: Draft) -> list[Pod]:
    """They have room as pending pods, but the scheduler has yet to say where."""
    evicted_since: dict[tuple[str, Owner | None], float] = {}
    for entry in draft.flight.displaced:
        if entry.shape.owner and draft.now < entry.at + RESERVATION_SECONDS:
            owner = entry.shape.namespace, entry.shape.owner
            evicted_since[owner] = min(entry.at, evicted_since.get(owner, entry.at))
    return [
        pod
        for pod in draft.unbound
        if draft.plan.expected.get(pod.key) in draft.verdicts
        and not pod.nominated_node
        and pod.created >= evicted_since.get((pod.shape.namespace, pod.shape.owner), math.inf) - CLOCK_SLACK_SECONDS
    ]


def _could_stay(pod: Pod, name: str, draft: Draft) -> bool:
    """Whether giving its node back would help a pod that has no other place."""
    if draft.standing.get(name) is not Standing.DEPARTING:
        return False
    if pod.node_name and pod.deleted is None:
        return True
    node = draft.simulation.node(name)
    return node.ready and not node.unschedulable
