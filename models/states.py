"""The states that rows move through. The values are stored and public, so they stay when a name changes."""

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
# The cloud has not been told, so these can be cancelled at any time.
CANCELLABLE = frozenset({State.PLANNED, State.DRAINING, State.DRAINED})


class Phase(StrEnum):
    """What an open deletion is doing within its state."""

    TAINT = "taint"
    DELAY = "delay"
    JOBS = "jobs"
    SURGE = "surge"
    EVICTIONS = "evictions"
    # An interrupted node has only pods left that may not be evicted.
    STAYING = "staying"
    REPLACEMENT_PODS = "replacements"
    VOLUMES = "volumes"
    DAEMONSET_PODS = "daemons"
    ANNOTATION = "annotation"
    BATCH_WINDOW = "window"
    # Next in line for a cloud call: its first, or a retry once the last can no longer take effect.
    QUEUED = "queued"
    # A cloud call may have been sent, and its outcome is unknown.
    UNSURE = "unsure"
    ACCEPTED = "accepted"
    UNTAINT = "reopen"


class CallOutcome(StrEnum):
    """Of a cloud call, for a batch or for one of its nodes."""

    UNKNOWN = "unknown"
    ACCEPTED = "accepted"
    PARTIAL = "partial"
    REFUSED = "refused"
    UNSENT = "unsent"


class EvictionState(StrEnum):
    # Not sent yet. It may wait for other replicas, or for its surge.
    PLANNED = "planned"
    # About to be sent, or sent and not answered.
    REQUESTED = "requested"
    EVICTED = "evicted"
    REFUSED = "refused"
    # The pod left by other means.
    GONE = "gone"
    # Cancelled before it took effect.
    DROPPED = "dropped"


TAKEN_EFFECT = (EvictionState.EVICTED, EvictionState.GONE)


class EvictionReason(StrEnum):
    DRAIN = "drain"
    DAEMONSET = "daemonset"
    REBALANCE = "rebalance"


class ScaleUpState(StrEnum):
    PLANNED = "planned"
    CALLING = "calling"
    PROVISIONING = "provisioning"
    CLEANING_UP = "taking_back"
    FULFILLED = "fulfilled"
    ABORTED = "aborted"
    FAILED = "failed"


SCALE_UP_SUCCESSORS = {
    ScaleUpState.PLANNED: {ScaleUpState.CALLING, ScaleUpState.ABORTED, ScaleUpState.FAILED},
    ScaleUpState.CALLING: {ScaleUpState.PROVISIONING, ScaleUpState.ABORTED, ScaleUpState.FAILED},
    ScaleUpState.PROVISIONING: {ScaleUpState.FULFILLED, ScaleUpState.CLEANING_UP, ScaleUpState.FAILED},
    ScaleUpState.CLEANING_UP: {ScaleUpState.PROVISIONING, ScaleUpState.FAILED},
}


class ReplacementState(StrEnum):
    # No old node has started to drain. Its successors, if it needs any, are on their way or Ready.
    PROVISIONING = "provisioning"
    DRAINING = "draining"
    # These three are also how each old node's part in it ends.
    REPLACED = "replaced"
    ABORTED = "aborted"
    FAILED = "failed"


UNDER_WAY = (ReplacementState.PROVISIONING, ReplacementState.DRAINING)


class MarkAction(StrEnum):
    SOFT_TAINT = "soft_taint"
    LIFT_SOFT_TAINT = "lift_soft_taint"
    # Lift our marks for deletion, which no open deletion explains.
    UNTAINT = "reopen"
    # Lift the taints that Cluster Autoscaler left behind.
    TAKE_OVER = "take_over"


UNTAINTING = (MarkAction.UNTAINT, MarkAction.TAKE_OVER)


class Mode(StrEnum):
    LIVE = "live"
    DRY_RUN = "dry_run"
