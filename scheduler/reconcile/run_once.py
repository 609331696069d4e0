"""One run of the loop: read, plan, and store the plan under the lease."""

import dataclasses
import time
from collections.abc import Callable
from dataclasses import dataclass

from sqlalchemy import select

from ebbtide.cluster import api, kinds
from ebbtide.cluster.cache import Cache
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.descheduler.policy_file import read_policy
from ebbtide.errors import EbbtideError
from ebbtide.planner.inputs import InFlight, NodeGroups, Purchase
from ebbtide.planner.memory import Memory
from ebbtide.planner.node_status import is_ready
from ebbtide.planner.plan import make_plan
from ebbtide.planner.results import Plan
from ebbtide.providers.base import PricesMachines, instance_key
from models import actions, evictions, loops, scale_ups
from models.database import Transaction
from models.states import Mode, ScaleUpState
from models.tables import NodeGroup
from scheduler.leadership.database_lease import DatabaseLease
from scheduler.reconcile import (
    documents,
    dry_run,
    replacement_pods,
    store_plan,
    store_replacements,
    sync_taints,
    track_scale_ups,
)
from scheduler.reconcile.read_groups import NodeGroupReader
from scheduler.reconcile.read_in_flight import read_bought, read_in_flight, read_scaled_up_for, with_calls_since
from scheduler.reconcile.read_prices import PriceReader
from scheduler.reconcile.refresh_prices import PriceRefresher
from scheduler.reconcile.removed_nodes import RemovedNodes
from scheduler.reconcile.replacement_pods import Matches
from workers.engine.runtime import Runtime

_PROBE_SECONDS = 5.0


@dataclass(frozen=True)
class LoopInputs:
    """What one run of the loop read."""

    # The database's time before the first read and after the last, and the monotonic clock at the latter.
    began_at: float
    at: float
    monotonic: float
    snapshot: Snapshot
    node_groups: NodeGroups
    in_flight: InFlight
    # The IDs of the scale-ups that were waiting for their nodes.
    provisioning: set[int]
    has_open_scale_ups: bool = False
    # By `instance_key`: the ready nodes whose scale-ups don't yet record that they have worked.
    newly_working: dict[str, Purchase] = dataclasses.field(default_factory=dict)
    replacement_pods: Matches = dataclasses.field(default_factory=dict)


@dataclass(frozen=True)
class LoopResult:
    """A plan that has been stored, and what it was made from."""

    inputs: LoopInputs
    plan: Plan
    # Whether it set anything in motion.
    changed: bool


class Reconciler:
    """Runs the planner on live inputs, and carries its memory from each run to the next."""

    def __init__(self, runtime: Runtime, cache: Cache, lease: DatabaseLease) -> None:
        self._runtime, self._cache, self._lease = runtime, cache, lease
        self._settings = settings = runtime.own_settings
        self._mode = loops.mode_of(settings)
        self._provider = runtime.provider(settings)
        self._group_reader = NodeGroupReader(self._provider)
        self._removed_nodes = RemovedNodes(self._mode, lambda: api.list_all(runtime.client, kinds.NODE))
        self._rebalancing = read_policy(settings.policy_config_file) if settings.policy_config_file else None
        self._refresher = PriceRefresher(self._provider) if isinstance(self._provider, PricesMachines) else None
        self._prices = PriceReader(settings.price_file, self._refresher)
        self._memory, self._term = Memory(), 0
        self._stored: dict[str, bytes] = {}
        self._inherited: set[str] = set()
        # The keys of the ready nodes that no scale-up takes for unproven, and so need no query.
        self._proven: set[str] = set()

    def start(self) -> None:
        if self._refresher:
            self._refresher.start()

    def stop(self) -> None:
        if self._refresher:
            self._refresher.stop()

    def run(self, is_hurried: Callable[[], bool] = lambda: False) -> LoopResult:
        term = self._lease.term
        inputs = self._read()
        if term != self._term:
            self._begin_term(inputs.snapshot)
        inputs = self._with_prices(inputs)
        self._removed_nodes.confirm(inputs.snapshot.nodes)
        given = inputs.snapshot, inputs.node_groups, inputs.in_flight, self._memory, self._settings, inputs.at
        plan, memory = make_plan(*given, rebalancing=self._rebalancing, stopwatch=time.monotonic, is_hurried=is_hurried)
        setup = self._rebalancing, self._provider.settle_seconds, self._prices.trouble, inputs.snapshot.known
        encoded = documents.encode(plan, inputs.node_groups, inputs.in_flight, memory, *setup)
        with self._runtime.database.write() as tx:
            loop = loops.leased(tx, self._mode, self._lease.holder)
            if loop is None or term != self._lease.term:
                raise EbbtideError("the lease lapsed while the plan was being made")
            changed = self._store(tx, inputs, plan, memory)
            loops.update_fence(tx, loop)
            loop.planned_at, loop.error = tx.now, ""
            loop.node_count, loop.pod_count = len(inputs.snapshot.nodes), len(inputs.snapshot.pods)
            for name, body in encoded.items():
                if body != self._stored.get(name):
                    loops.store(tx, self._mode, name, body.decode())
        self._memory, self._stored, self._term = memory, encoded, term
        return LoopResult(inputs, plan, changed)

    def _read(self) -> LoopInputs:
        """SQL, then the cloud, then the cluster, so that the later reads show the effect of any finished row."""
        database = self._runtime.database
        # A watch stays silent on a server that hangs, so the server is asked to answer.
        cluster_uid = self._runtime.client.cluster_uid(_PROBE_SECONDS)
        with database.read() as tx:
            loops.require_cluster(tx, cluster_uid)
            stored = tx.session.scalars(select(NodeGroup)).all()
            in_flight = read_in_flight(tx, stored, self._provider.settle_seconds, self._settings.repeat_eviction_delay)
            growing = scale_ups.open_rows(tx)
            provisioning = {row.id for row in growing if row.state is ScaleUpState.PROVISIONING}
        began_at = tx.now
        groups = self._group_reader.groups(stored, began_at, provisioning=bool(provisioning))
        snapshot = self._cache.snapshot()
        with database.read() as tx:
            pending = [pod for pod in snapshot.pods if pod.unschedulable and not pod.node_name]
            deletions, scaled_up_for = with_calls_since(tx, in_flight.deletions), read_scaled_up_for(tx, pending)
            working = {instance_key(node.provider_id) for node in snapshot.nodes if is_ready(node, self._settings)}
            working &= {key for group in groups for key in group.living()}
            bought = read_bought(tx, groups, working & self._proven)
            newly_working = {key: bought.pop(key) for key in working & bought.keys()}
            self._proven = working - newly_working.keys()
            in_flight = dataclasses.replace(in_flight, deletions=deletions, scaled_up_for=scaled_up_for, bought=bought)
            matches = replacement_pods.find(tx, snapshot.pods) if self._mode is Mode.LIVE else {}
        node_groups = self._group_reader.node_groups(groups, snapshot.nodes)
        read = snapshot, node_groups, in_flight, provisioning, bool(growing), newly_working, matches
        return LoopInputs(began_at, tx.now, tx.began, *read)

    def _with_prices(self, inputs: LoopInputs) -> LoopInputs:
        """Only once the term has begun does the memory hold the templates of the groups at zero."""
        prices = self._prices.read(inputs.snapshot.nodes, inputs.node_groups, self._memory)
        return dataclasses.replace(inputs, node_groups=dataclasses.replace(inputs.node_groups, prices=prices))

    def _begin_term(self, snapshot: Snapshot) -> None:
        with self._runtime.database.read() as tx:
            self._memory = loops.load(tx, self._mode, loops.MEMORY, Memory) or Memory()
            self._removed_nodes.begin_term(tx)
        self._stored = {}
        # Only the Lease proves that whoever set those taints has stopped.
        self._inherited = {node.uid for node in snapshot.nodes} if self._settings.leader_elect else set()

    def _store(self, tx: Transaction, inputs: LoopInputs, plan: Plan, memory: Memory) -> bool:
        node_groups, nodes, settings = inputs.node_groups, inputs.snapshot.nodes, self._settings
        resumed = actions.end_timed_pauses(tx)
        # First, so that a node's record comes before any deletion of a new node that has its name.
        self._removed_nodes.record(tx, nodes, node_groups.group_of, {v.node.name: v.price for v in plan.verdicts})
        if self._mode is Mode.DRY_RUN:
            is_between_rounds = self._rebalancing is not None and memory.rebalanced_at != inputs.at
            dry_run.record(tx, plan, inputs.snapshot.pods, node_groups, settings, is_between_rounds=is_between_rounds)
            return resumed
        evictions.end_waiting(tx, plan.replaced)
        replacement_pods.record(tx, inputs.replacement_pods)
        dry_run.end_unless_running(tx)
        store_plan.store_groups(tx, node_groups, nodes)
        settled_before = self._group_reader.fresh_at - self._provider.settle_seconds
        failed = track_scale_ups.follow(tx, inputs.provisioning, node_groups, nodes, settings, settled_before)
        track_scale_ups.record_working(tx, inputs.newly_working)
        # Before the replacements, whose scale-ups are planned on top of these. A group's are sent in the order stored.
        growing = store_plan.store_scale_ups(tx, plan)
        replacing = store_replacements.store(tx, plan, settings)
        started = store_plan.store_actions(tx, plan, node_groups, inputs.in_flight, settings)
        store_plan.forget_backoffs(tx, inputs.in_flight, node_groups, nodes)
        if self._inherited:
            self._inherited &= {node.uid for node in nodes if sync_taints.has_foreign_taint(node)}
        untaint_after = self._provider.call_seconds + self._provider.settle_seconds
        sync_taints.sync(tx, plan, node_groups, settings, self._inherited, untaint_after)
        return failed or growing or replacing or started or resumed
