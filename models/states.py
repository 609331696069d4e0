"""The states that rows move through. They are stored as these lower-case words."""

from enum import StrEnum


class State(StrEnum):
    """Of a deletion."""

    PLANNED = "planned"
    DRAINING = "draining"
    DRAINED = "drained"
    DELETING = "deleting"
    STUCK = "stuck"
    ROLLING_BACK = "rolling_back"
    DELETED = "deleted"
    ABORTED = "aborted"
    FAILED = "failed"
    VANISHED = "vanished"


SUCCESSORS = {
    # An instance that never registered has nothing to drain, and a dry run has nothing to roll back.
    State.PLANNED: {State.DRAINING, State.DRAINED, State.ROLLING_BACK, State.ABORTED, State.VANISHED},
    State.DRAINING: {State.DRAINED, State.ROLLING_BACK, State.VANISHED},
    State.DRAINED: {State.DELETING, State.ROLLING_BACK, State.VANISHED},
    State.DELETING: {State.DELETED, State.STUCK, State.ROLLING_BACK},
    State.STUCK: {State.DELETED, State.ROLLING_BACK},
    State.ROLLING_BACK: {State.ABORTED, State.FAILED, State.VANISHED, State.DELETING},
}
# The cloud has not been told, so these can be called off at any time.
REVOCABLE = frozenset({State.PLANNED, State.DRAINING, State.DRAINED})


class Phase(StrEnum):
    """What an open deletion is doing within its state."""

    TAINT = "taint"
    DELAY = "delay"
    EVICTIONS = "evictions"
    REPLACEMENTS = "replacements"
    VOLUMES = "volumes"
    DAEMONS = "daemons"
    ANNOTATION = "annotation"
    WINDOW = "window"
    # Next in line for a cloud call: its first, or a retry once the last can no longer land.
    QUEUED = "queued"
    # A cloud call may have been sent, and its outcome is unknown.
    UNSURE = "unsure"
    ACCEPTED = "accepted"
    REOPEN = "reopen"


class CallOutcome(StrEnum):
    """Of a cloud call, for a batch or for one of its nodes."""

    UNKNOWN = "unknown"
    ACCEPTED = "accepted"
    PARTIAL = "partial"
    REFUSED = "refused"
    UNSENT = "unsent"


class EvictionState(StrEnum):
    PLANNED = "planned"
    # About to be sent, or sent and not answered.
    REQUESTED = "requested"
    EVICTED = "evicted"
    REFUSED = "refused"
    # The pod left by other means.
    GONE = "gone"
    # Called off before it took effect.
    DROPPED = "dropped"


class EvictionReason(StrEnum):
    DRAIN = "drain"
    DAEMONSET = "daemonset"
    REBALANCE = "rebalance"


class GrowthState(StrEnum):
    PLANNED = "planned"
    CALLING = "calling"
    PROVISIONING = "provisioning"
    TAKING_BACK = "taking_back"
    FULFILLED = "fulfilled"
    ABORTED = "aborted"
    FAILED = "failed"


GROWTH_SUCCESSORS = {
    GrowthState.PLANNED: {GrowthState.CALLING, GrowthState.ABORTED, GrowthState.FAILED},
    GrowthState.CALLING: {GrowthState.PROVISIONING, GrowthState.ABORTED, GrowthState.FAILED},
    GrowthState.PROVISIONING: {GrowthState.FULFILLED, GrowthState.TAKING_BACK, GrowthState.FAILED},
    GrowthState.TAKING_BACK: {GrowthState.PROVISIONING, GrowthState.FAILED},
}


class MarkAction(StrEnum):
    SOFT_TAINT = "soft_taint"
    LIFT_SOFT_TAINT = "lift_soft_taint"
    # Lift our closing marks, which no open deletion explains.
    REOPEN = "reopen"
    # Lift the taints that Cluster Autoscaler left behind.
    TAKE_OVER = "take_over"


REOPENING = (MarkAction.REOPEN, MarkAction.TAKE_OVER)


class Mode(StrEnum):
    LIVE = "live"
    DRY_RUN = "dry_run"
