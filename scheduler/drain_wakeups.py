"""Brings a drain's next step forward when the watch shows what it waits for, so that drains need not poll fast."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterable

from sqlalchemy import bindparam, select

from ebbtide.cluster.objects import Pod
from ebbtide.errors import EbbtideError
from ebbtide.planner.reasons import workload_of
from models.database import Database, Transaction
from models.states import TAKEN_EFFECT, EvictionState, Phase, State
from models.tables import Deletion, Eviction
from workers.engine import dispatch

log = logging.getLogger(__name__)

# Wake-ups gather for a moment, longer when there are many drains, so that nodes share their steps.
_GATHER_SECONDS, _GATHER_SECONDS_A_DRAIN, _MOST_GATHER_SECONDS = 0.1, 0.004, 0.5
# A namespace and a name.
PdbKey = tuple[str, str]

_WAITING_FOR_PODS = (Phase.SURGE, Phase.EVICTIONS, Phase.STAYING)
_IS_DRAINING = (Deletion.finished_at.is_(None), Deletion.state == State.DRAINING)
_HELD = (
    select(Eviction.node_name)
    .join(Deletion, Deletion.id == Eviction.deletion_id)
    .where(*_IS_DRAINING, Eviction.state.not_in(TAKEN_EFFECT), Eviction.workload.in_(bindparam("workloads")))
    .where((Eviction.held_by != "") | Eviction.surged_at.is_not(None))
)
_UNSETTLED = (
    select(Eviction.id, Eviction.state, Eviction.node_name, Eviction.namespace, Eviction.pdb, Deletion.claimed)
    .join(Deletion, Deletion.id == Eviction.deletion_id)
    .where(*_IS_DRAINING, Eviction.state.in_([EvictionState.REFUSED, EvictionState.REQUESTED]))
)


class PdbWakeups:
    """Finds the drains that can go on because a PDB allows more disruptions."""

    def __init__(self) -> None:
        # A step records its answers together, so a refusal may be stored only after its PDB has recovered.
        # By the ID of each eviction that is being sent: the PDBs that have recovered meanwhile.
        self.unanswered: dict[int, set[PdbKey]] = {}

    def take(self, tx: Transaction, recovered: set[PdbKey]) -> set[str]:
        """The nodes to try again. Call it again for as long as any eviction is `unanswered`."""
        if not recovered and not self.unanswered:
            return set()
        nodes, unanswered = set(), {}
        for row in tx.session.execute(_UNSETTLED):
            pdbs = {pdb for pdb in recovered if pdb[0] == row.namespace} | self.unanswered.get(row.id, set())
            if row.state is EvictionState.REFUSED:
                if (row.namespace, row.pdb) in pdbs:
                    nodes.add(row.node_name)
            elif pdbs and row.claimed:
                unanswered[row.id] = pdbs
        self.unanswered = unanswered
        return nodes


class DrainWakeups:
    """Wakes a drain when its last pod has terminated, or when an eviction that had to wait can be sent."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._changed = threading.Condition()
        self._stopping: dict[str, set[str]] = defaultdict(set)
        self._nodes: set[str] = set()
        self._pdbs: set[PdbKey] = set()
        # Those that have had a pod turn Ready.
        self._workloads: set[str] = set()
        self._pdb_wakeups = PdbWakeups()
        # While this is empty, events cost no query.
        self._draining: frozenset[str] = frozenset()
        # The node of each pod whose eviction is deferred, by the pod's UID.
        self._deferred: dict[str, str] = {}
        self._deferring: set[str] = set()

    def start(self) -> None:
        threading.Thread(target=self._run, name="wake-ups", daemon=True).start()

    def follow(self, draining: Iterable[str], deferred: Iterable[Pod]) -> None:
        """Takes in a plan that has been stored, and wakes the drains whose evictions it no longer defers."""
        with self._changed:
            before, self._deferred = self._deferred, {pod.uid: pod.node_name for pod in deferred}
            self._draining, self._deferring = frozenset(draining), set(self._deferred.values())
            self._nodes.update(name for uid, name in before.items() if uid not in self._deferred)
            self._changed.notify()

    def saw_pod(self, before: Pod | None, after: Pod | None) -> None:
        pod = after or before
        if pod is None or pod.deleted is None:
            return
        with self._changed:
            if after is not None and not after.finished:
                if pod.node_name in self._draining:
                    self._stopping[pod.node_name].add(pod.uid)
                return
            stopping = self._stopping.get(pod.node_name, set())
            stopping.discard(pod.uid)
            if not stopping:
                self._stopping.pop(pod.node_name, None)
                if pod.node_name in self._draining and pod.node_name not in self._deferring:
                    self._nodes.add(pod.node_name)
                    self._changed.notify()

    def saw_pod_turn_ready(self, pod: Pod) -> None:
        if self._draining:
            with self._changed:
                self._workloads.add(workload_of(pod.shape))
                self._changed.notify()

    def saw_pdb_allow_more(self, namespace: str, name: str) -> None:
        if self._draining:
            with self._changed:
                self._pdbs.add((namespace, name))
                self._changed.notify()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._nodes or self._pdbs or self._workloads or self._pdb_wakeups.unanswered
                )
            time.sleep(min(_GATHER_SECONDS + _GATHER_SECONDS_A_DRAIN * len(self._draining), _MOST_GATHER_SECONDS))
            with self._changed:
                nodes, pdbs, self._nodes, self._pdbs = self._nodes, self._pdbs, set(), set()
                workloads, self._workloads = self._workloads, set()
                for name in self._stopping.keys() - self._draining:
                    del self._stopping[name]
            try:
                busy = self._send(nodes, pdbs, workloads)
            except Exception as error:
                log.warning("cannot nudge drains: %s", error, exc_info=not isinstance(error, EbbtideError))
                # Drains also look again by themselves, and an outage must not make this loop spin.
                self._pdb_wakeups.unanswered.clear()
                continue
            with self._changed:
                self._nodes |= busy

    def _send(self, nodes: set[str], pdbs: set[PdbKey], workloads: set[str]) -> set[str]:
        """Returns the nodes whose step is running, and may have read too early."""
        with self._database.read() as tx:
            nodes |= self._pdb_wakeups.take(tx, pdbs)
            nodes.update(tx.session.scalars(_HELD, {"workloads": list(workloads)}) if workloads else ())
            rows = tx.session.scalars(select(Deletion).where(*_IS_DRAINING, Deletion.node_name.in_(nodes))).all()
            idle = [row for row in rows if not row.claimed and row.phase in _WAITING_FOR_PODS]
            dispatch.enqueue(tx, idle, at_once=True)
        return {row.node_name for row in rows if row.claimed}
