"""One pass of the loop: read, plan, and store the plan under the lease."""

import dataclasses
from dataclasses import dataclass

import msgspec
from sqlalchemy import select

from ebbtide.cluster.cache import Cache
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.errors import EbbtideError
from ebbtide.planner.model import Fleet, Flight, Memory, Plan
from ebbtide.planner.planning import make_plan
from ebbtide.planner.rebalance.policy import read_policy
from models import loops, scale_ups
from models.database import Transaction
from models.states import GrowthState, Mode
from models.tables import NodeGroup
from scheduler import dry_run, increases, mark_changes, storing
from scheduler.fleet import FleetReader
from scheduler.flight import read_flight, read_served
from scheduler.lease import Lease
from scheduler.reporting import report_of
from workers.runtime import Runtime

_PROBE_SECONDS = 5.0


@dataclass(frozen=True)
class Reading:
    # The database's time before the first read and after the last, and the monotonic clock at the latter.
    began_at: float
    at: float
    monotonic: float
    snapshot: Snapshot
    fleet: Fleet
    flight: Flight
    provisioning: set[int]


@dataclass(frozen=True)
class Pass:
    reading: Reading
    plan: Plan
    # Whether it set anything in motion.
    changed: bool


class Cycle:
    def __init__(self, runtime: Runtime, cache: Cache, lease: Lease) -> None:
        self._runtime, self._cache, self._lease = runtime, cache, lease
        self._settings = settings = runtime.own_settings
        self._mode = loops.mode_of(settings)
        self._provider = runtime.provider(settings)
        self._fleets = FleetReader(self._provider)
        self._rebalancing = read_policy(settings.policy_config_file) if settings.policy_config_file else None
        self._memory, self._term = Memory(), 0
        self._stored: dict[str, bytes] = {}
        self._inherited: set[str] = set()

    def run(self) -> Pass:
        term = self._lease.term
        reading = self._read()
        if term != self._term:
            self._begin_term(reading.snapshot)
        plan, memory = make_plan(
            reading.snapshot,
            reading.fleet,
            reading.flight,
            self._memory,
            self._settings,
            reading.at,
            rebalancing=self._rebalancing,
        )
        documents = {
            loops.MEMORY: msgspec.json.encode(memory),
            loops.SERVED: msgspec.json.encode(sorted(reading.flight.served)),
            loops.HELD: msgspec.json.encode(memory.held_pods),
            loops.REPORT: msgspec.json.encode(report_of(plan, reading.fleet, memory)),
        }
        with self._runtime.database.write() as tx:
            loop = loops.leased(tx, self._mode, self._lease.holder)
            if loop is None or term != self._lease.term:
                raise EbbtideError("the lease lapsed while the plan was being made")
            changed = self._store(tx, reading, plan)
            loop.planned_at, loop.error = tx.now, ""
            loop.node_count, loop.pod_count = len(reading.snapshot.nodes), len(reading.snapshot.pods)
            for name, body in documents.items():
                if body != self._stored.get(name):
                    loops.store(tx, self._mode, name, body.decode())
        self._memory, self._stored, self._term = memory, documents, term
        return Pass(reading, plan, changed)

    def _read(self) -> Reading:
        """SQL, then the cloud, then the cluster: whatever a row no longer promises, the later reads show."""
        database = self._runtime.database
        # A watch stays silent on a server that hangs, so the server is asked to answer.
        cluster_uid = self._runtime.client.cluster_uid(_PROBE_SECONDS)
        with database.read() as tx:
            loops.require_cluster(tx, cluster_uid)
            stored = tx.session.scalars(select(NodeGroup)).all()
            flight = read_flight(tx, stored, self._provider.settle_seconds)
            provisioning = {row.id for row in scale_ups.open_rows(tx) if row.state is GrowthState.PROVISIONING}
        began_at = tx.now
        groups = self._fleets.groups(stored, began_at, provisioning=bool(provisioning))
        snapshot = self._cache.snapshot()
        with database.read() as tx:
            served = read_served(tx, [pod for pod in snapshot.pods if pod.unschedulable and not pod.node_name])
        fleet = self._fleets.fleet(groups, snapshot.nodes)
        flight = dataclasses.replace(flight, served=served)
        return Reading(began_at, tx.now, tx.began, snapshot, fleet, flight, provisioning)

    def _begin_term(self, snapshot: Snapshot) -> None:
        with self._runtime.database.read() as tx:
            self._memory = loops.load(tx, self._mode, loops.MEMORY, Memory) or Memory()
        self._stored = {}
        # Only the Lease proves that whoever set those taints has stopped.
        self._inherited = {node.uid for node in snapshot.nodes} if self._settings.leader_elect else set()

    def _store(self, tx: Transaction, reading: Reading, plan: Plan) -> bool:
        fleet, nodes, settings = reading.fleet, reading.snapshot.nodes, self._settings
        if self._mode is Mode.DRY_RUN:
            dry_run.record(tx, plan, fleet, settings)
            return False
        if self._term != self._lease.term and not loops.leased(tx, Mode.DRY_RUN):
            dry_run.end(tx)
        storing.store_groups(tx, fleet, nodes)
        settled_before = self._fleets.fresh_at - self._provider.settle_seconds
        failed = increases.follow(tx, reading.provisioning, fleet, nodes, settings, settled_before)
        started = storing.store_actions(tx, plan, fleet, reading.flight, settings)
        storing.forget_setbacks(tx, reading.flight, nodes)
        if self._inherited:
            self._inherited &= {node.uid for node in nodes if mark_changes.has_foreign_taint(node)}
        reopen_after = self._provider.call_seconds + self._provider.settle_seconds
        mark_changes.order(tx, plan, fleet, settings, self._inherited, reopen_after)
        return failed or started
