"""Brings a drain's next step forward when the watch shows what it waits for, so that drains need not poll fast."""

import logging
import threading
import time
from collections import defaultdict

from sqlalchemy import select

from ebbtide.cluster.objects import Pod
from ebbtide.errors import EbbtideError
from models.database import Database
from models.states import EvictionState, Phase, State
from models.tables import Deletion, Eviction
from workers import messages

log = logging.getLogger(__name__)

# Nudges gather this long, so that the nodes of one wave share their steps.
_GATHER_SECONDS = 0.15

Budget = tuple[str, str]


class Nudges:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._changed = threading.Condition()
        self._stopping: dict[str, set[str]] = defaultdict(set)
        self._nodes: set[str] = set()
        self._budgets: set[Budget] = set()
        # The loop keeps this current. While it is empty, events cost no query.
        self.draining: frozenset[str] = frozenset()

    def start(self) -> None:
        threading.Thread(target=self._run, name="nudges", daemon=True).start()

    def saw_pod(self, before: Pod | None, after: Pod | None) -> None:
        pod = after or before
        if pod is None or pod.deleted is None:
            return
        with self._changed:
            if after is not None and not after.finished:
                if pod.node_name in self.draining:
                    self._stopping[pod.node_name].add(pod.uid)
                return
            stopping = self._stopping.get(pod.node_name, set())
            stopping.discard(pod.uid)
            if not stopping:
                self._stopping.pop(pod.node_name, None)
                if pod.node_name in self.draining:
                    self._nodes.add(pod.node_name)
                    self._changed.notify()

    def saw_budget_refill(self, namespace: str, name: str) -> None:
        if self.draining:
            with self._changed:
                self._budgets.add((namespace, name))
                self._changed.notify()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._nodes or self._budgets)
            time.sleep(_GATHER_SECONDS)
            with self._changed:
                nodes, budgets, self._nodes, self._budgets = self._nodes, self._budgets, set(), set()
                for name in self._stopping.keys() - self.draining:
                    del self._stopping[name]
            try:
                busy = self._send(nodes, budgets)
            except Exception as error:
                log.warning("cannot nudge drains: %s", error, exc_info=not isinstance(error, EbbtideError))
                continue
            with self._changed:
                self._nodes |= busy

    def _send(self, nodes: set[str], budgets: set[Budget]) -> set[str]:
        """Returns the nodes whose step is running, and may have read too early."""
        with self._database.read() as tx:
            is_draining = (Deletion.finished_at.is_(None), Deletion.state == State.DRAINING)
            if budgets:
                refused = select(Eviction.node_name, Eviction.namespace, Eviction.budget).where(
                    Eviction.deletion_id.in_(select(Deletion.id).where(*is_draining)),
                    Eviction.state == EvictionState.REFUSED,
                )
                nodes |= {node for node, *budget in tx.session.execute(refused) if tuple(budget) in budgets}
            rows = tx.session.scalars(select(Deletion).where(*is_draining, Deletion.node_name.in_(nodes))).all()
            idle = [row for row in rows if not row.claimed and row.phase is Phase.EVICTIONS]
            messages.enqueue(tx, idle, at_once=True)
        return {row.node_name for row in rows if row.claimed}
