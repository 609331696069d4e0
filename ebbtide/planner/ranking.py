"""The order in which reasons are given: those that a person can act on come first.

A plan's reasons are ranked once, so that commands, the stored report and Events all show them in the same order.
"""

from collections.abc import Iterable
from enum import IntEnum

from ebbtide.planner.reasons import Code, Reason
from ebbtide.planner.results import Verdict


class Rank(IntEnum):
    # A limit, a flag, an annotation or a fault that somebody can change. Every code that is not listed below.
    ACTIONABLE = 0
    # Somebody can change it, but it is not known whether that would help.
    UNCERTAIN = 1
    # It ends by itself, with time or with the load.
    PASSING = 2
    # It is as it should be: most groups are not meant for a given pod, and some nodes have to stay.
    EXPECTED = 3


_RANKS = {
    Code.NO_TEMPLATE: Rank.UNCERTAIN,
    **dict.fromkeys(
        (
            Code.UTILIZED,
            Code.STARTING,
            Code.BEING_DELETED,
            Code.ROLLING_BACK,
            Code.AWAITS_COMPLETION,
            Code.PENDING_POD,
            Code.NOMINATED,
            Code.VOLUME_PENDING,
            Code.BACKOFF,
            Code.NOT_UNNEEDED_LONG_ENOUGH,
            Code.NOT_UNREADY_LONG_ENOUGH,
            Code.COOLDOWN,
            Code.NO_SLOT,
            Code.NO_REPLACEMENT_SLOT,
            Code.WAITING_FOR_SUCCESSOR,
            Code.WAITING_FOR_PDB,
            Code.WAITING_FOR_PODS,
            Code.WAITING_FOR_REPLICAS,
            Code.WAITING_FOR_JOBS,
            Code.SURGE,
            Code.OUTSIDE_WINDOW,
            Code.RECENTLY_EVICTED,
            Code.GROUP_BACKOFF,
            Code.GROUP_RESIZING,
            Code.POD_TOO_NEW,
            Code.BINPACKING_TIMED_OUT,
        ),
        Rank.PASSING,
    ),
    Code.RECEIVES_PODS: Rank.EXPECTED,
    Code.SUCCESSOR: Rank.EXPECTED,
    Code.HEADROOM: Rank.EXPECTED,
    Code.SAVING_TOO_SMALL: Rank.EXPECTED,
    Code.DOES_NOT_FIT: Rank.EXPECTED,
}
# A person may have to act on these, but a pod's restart or a rollout causes most of them, for a moment.
_OFTEN_PASSING = frozenset(
    {Code.PDB, Code.LAST_READY, Code.PREDECESSOR_NOT_READY, Code.UNREADABLE, Code.CLUSTER_UNHEALTHY}
    | {Code.OUT_OF_TIME, Code.PAUSED, Code.RECEIVES_PODS, Code.GROUP_HELD, Code.PRICE_UNKNOWN}
)


def rank_of(code: Code) -> Rank:
    return _RANKS.get(code, Rank.ACTIONABLE)


def often_passes(code: Code) -> bool:
    """Whether work that has been begun should wait this reason out."""
    return rank_of(code) is Rank.PASSING or code in _OFTEN_PASSING


def rank_verdicts(verdicts: Iterable[Verdict]) -> None:
    """Sorts each one's reasons in place. Those of one rank keep the order in which they were found."""
    for verdict in verdicts:
        verdict.reasons.sort(key=lambda reason: rank_of(reason.code))


def rank_unhelped(unhelped: dict[str, dict[str, Reason]]) -> dict[str, dict[str, Reason]]:
    """`Plan.unhelped` with each pod's groups in order. Pods that shared their reasons still do."""
    distinct = {id(reasons): reasons for reasons in unhelped.values()}
    ranked = {
        key: dict(sorted(reasons.items(), key=lambda entry: rank_of(entry[1].code)))
        for key, reasons in distinct.items()
    }
    return {pod: ranked[id(reasons)] for pod, reasons in unhelped.items()}
