"""What an installation's database adds to a plan of its cluster: the loop's flags, groups, memory and open work."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from sqlalchemy import select

from cli import output
from cli.basis import Basis, Source
from cli.operators import node_record, stored_loop
from cli.operators.node_record import NodeRecord
from cli.operators.stored_loop import StoredLoop
from cli.plan_inputs import Inputs, by_flags, labelled_groups, policy_in, with_price_file, without_drift
from cli.plan_stored_groups import StoredGroups
from ebbtide.cluster.objects import Node
from ebbtide.cluster.snapshot import Snapshot
from ebbtide.planner.inputs import NodeGroups
from ebbtide.planner.memory import Memory
from ebbtide.planner.node_status import is_ready
from ebbtide.providers.base import instance_key
from ebbtide.settings import Settings, stored
from models import actions, loops, timeline
from models.database import Database
from models.loop_setup import LoopSetup
from models.states import State
from models.tables import NodeGroup
from scheduler.reconcile.read_in_flight import read_bought, read_in_flight, read_scaled_up_for


class Installation:
    """Read before the cluster is, as in the loop, so that the snapshot shows the effect of any row that has ended."""

    def __init__(self, database: Database, cluster_uid: str, own: Settings, given: Collection[str]) -> None:
        self._database, self._given = database, given
        self._memory, self._setup, age = Memory(), LoopSetup(), 0.0
        with database.read() as tx:
            loops.require_cluster(tx, cluster_uid)
            self._loop = loop = stored_loop.read(tx, own, given)
            self.settings = loop.settings if loop else own
            if loop:
                self._memory = loops.load(tx, loop.row.mode, loops.MEMORY, Memory) or self._memory
                self._setup = loops.load(tx, loop.row.mode, loops.SETUP, LoopSetup) or self._setup
                age = tx.now - (loop.row.planned_at or tx.now)
            groups = tx.session.scalars(select(NodeGroup)).all()
            # The stored sizes lack every scale-up that had not settled when they were read.
            unsettled = self._setup.settle_seconds + age
            self._in_flight = read_in_flight(tx, groups, unsettled, self.settings.repeat_eviction_delay)
            self._paused = actions.what_is_paused(tx) if tx.installation.paused else ""

    @property
    def unread_device_kinds(self) -> tuple[str, ...]:
        return self._setup.unread_device_kinds

    def inputs(self, snapshot: Snapshot, labels: Sequence[str]) -> Inputs:
        loop, settings = self._loop, self.settings
        if loop is None:
            basis = Basis(Source.FLAGS, notes=("no loop has used the database yet",))
            return replace(by_flags(basis, snapshot, settings, labels), in_flight=self._in_flight)
        if (state := loop.basis.loop) and state.stale:
            output.warn(f"the basis is {state.title}, and may be out of date: {state.last_plan}")
        node_groups, notes = self._node_groups(loop, snapshot, labels)
        if "price_file" in self._given:
            node_groups = with_price_file(node_groups, settings.price_file)
        has_loops_groups = loop.report is not None and not labels
        basis = replace(loop.basis, has_loops_groups=has_loops_groups, notes=(*notes, *self._notes(loop)))
        if loop.report is None or not Settings().with_policy(loop.row.policy).replace_drifted_nodes:
            basis = without_drift(basis, settings)
        # The loop's file may exist only where it runs, and may have changed since it read it.
        is_own_policy = "policy_config_file" in self._given or not settings.policy_config_file
        rebalancing = policy_in(settings.policy_config_file) if is_own_policy else self._setup.rebalancing
        pending = [pod for pod in snapshot.pods if pod.unschedulable and not pod.node_name]
        working = {instance_key(node.provider_id) for node in snapshot.nodes if is_ready(node, settings)}
        with self._database.read() as tx:
            bought = read_bought(tx, list(node_groups.by_id.values()), working)
            in_flight = replace(self._in_flight, scaled_up_for=read_scaled_up_for(tx, pending), bought=bought)
        return Inputs(basis, settings, snapshot, node_groups, rebalancing, tx.now, in_flight, self._memory)

    def record_of(self, node: Node) -> NodeRecord | None:
        with self._database.read() as tx:
            return node_record.read(tx, self._loop, node)

    def saw_go(self, node_name: str) -> bool:
        with self._database.read() as tx:
            return any(row.state in (State.DELETED, State.VANISHED) for row in timeline.attempts(tx, node_name))

    def _node_groups(self, loop: StoredLoop, snapshot: Snapshot, labels: Sequence[str]) -> tuple[NodeGroups, list[str]]:
        if loop.report is None:
            return labelled_groups(snapshot, labels, self.settings.nodes), ["the nodes are grouped by their labels"]
        groups = StoredGroups(loop.report, self._setup, self._memory, snapshot.nodes)
        node_groups = groups.node_groups(labels, self.settings.nodes if "nodes" in self._given else ())
        for warning in groups.warnings:
            output.warn(warning)
        return node_groups, groups.notes

    def _notes(self, loop: StoredLoop) -> Iterator[str]:
        if loop.row.error:
            yield f"the loop's last pass failed: {loop.row.error}"
        for group in loop.report.groups if loop.report else ():
            if group.unreadable:
                yield f"the loop could not read group {group.id}, and leaves its nodes alone: {group.unreadable}"
            if group.drift_error:
                yield f"drift is unknown in group {group.id}: {group.drift_error}"
        if self._setup.price_trouble and "price_file" not in self._given:
            yield f"the loop {self._setup.price_trouble}"
        if not stored.has_paths(loop.row.policy):
            yield "an earlier release stored this, with no group options, provider's templates or rebalancing policy"
        if self._paused:
            yield f"{self._paused} are paused"
