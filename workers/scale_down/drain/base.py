"""What a drain stage is given, and what it answers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from ebbtide.cluster.objects import Pod
from ebbtide.settings import Settings
from models.states import TAKEN_EFFECT, EvictionState, Phase
from models.tables import Deletion, Eviction
from workers.engine.claims import Claim
from workers.scale_down import inevitable
from workers.scale_down.results import Change
from workers.scale_down.validation import LiveNode


@dataclass(frozen=True)
class Drain(LiveNode):
    """One node's drain, as this step finds it."""

    # The pods that must still leave, and that the drain evicts or awaits.
    remaining: list[Pod]
    # The drain's evictions so far, by pod UID. A stage adds those that it sends.
    records: dict[str, Eviction]
    # UIDs of the pods whose evictions the loop has deferred.
    deferred: set[str]
    # The rest is for an interrupted node. These pods must leave too, but are not evicted.
    staying: list[Pod] = field(default_factory=list)
    # UIDs of the pods that a new plan would evict.
    latecomers: set[str] = field(default_factory=set)
    # UIDs of the pods that no longer wait for a surge. The surge stage adds those that it can't detach.
    without_surge: set[str] = field(default_factory=set)

    @property
    def is_inevitable(self) -> bool:
        return inevitable.is_inevitable(self.row)

    @property
    def began_at(self) -> float:
        """When the node was tainted or, if it has waited for its Jobs, when it got its slots."""
        return self.row.resumed_at or self.row.state_since

    @property
    def has_lost_pods(self) -> bool:
        return any(each.state in (EvictionState.REQUESTED, EvictionState.EVICTED) for each in self.records.values())

    def unevicted(self, pods: Iterable[Pod]) -> list[Pod]:
        taken = {uid for uid, record in self.records.items() if record.state in TAKEN_EFFECT}
        return [pod for pod in pods if pod.deleted is None and pod.uid not in taken]


@dataclass(frozen=True)
class Wait:
    """Keeps a node in its stage. At the stage's limit, or at this shorter one, the drain notes that and goes on."""

    what: str
    limit: float | None = None


# A node that gets no answer advances to the next stage. A `Change` ends its step: it aborts, fails, or waits in a way
# of its own.
Answers = Iterable[tuple[Deletion, Wait | Change]]


@dataclass(frozen=True)
class DrainStage:
    """One thing that a drain does or waits for. It gets a chunk's nodes together, so that they share their reads."""

    phase: Phase
    # Its share of the drain's deadline.
    limit: Callable[[Settings], float]
    run: Callable[[Claim[Deletion], list[Drain]], Answers] = lambda *_: ()
    # It runs again, however far the drain had come, for as long as the node has a pod that must leave.
    repeats: bool = False
    # For what the database alone can answer. It is asked before any node is read, which spares the API server.
    run_before_reads: Callable[[Claim[Deletion], list[Deletion]], Answers] = lambda *_: ()
