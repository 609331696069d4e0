"""The loop's reading, planning and storing on a real database, with a scene for the cluster, cloud and workers."""

import dataclasses

from sqlalchemy import select

from ebbtide.planner.inputs import NodeGroups
from ebbtide.settings import Settings
from models import deletions, node_requests, replacements, scale_ups
from models.states import ScaleUpState, State
from models.tables import NodeGroup, OperatorAction
from scheduler.reconcile import store_plan, store_replacements
from scheduler.reconcile.read_in_flight import read_in_flight
from tests.planner.manifests import pod
from tests.planner.scene import Scene
from tests.support import rows


class RequestsLoop(Scene):
    def __init__(self, database, **settings):
        super().__init__(**{"default_max_unavailable": "100%", "scale_down_unneeded_time": 1e9} | settings)
        self.database, self.ahead, self.launched = database, 0.0, 0

    def busy(self, group, size, cpu="3", **options):
        """A group of old nodes that each run one pod."""
        self.group(group, size, full=False, **options)
        for number in range(size):
            self.item(f"{group}-{number}")["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z"
            self.items.append(pod(f"{group}{number}-0", f"{group}-{number}", cpu))
        return self

    def item(self, name):
        return next(item for item in self.items if item["metadata"]["name"] == name)

    def write(self):
        return rows.ago(self.database, -self.ahead)

    def run(self, times=1, *, after=0.0, meanwhile=lambda: None):
        """Each run comes `after` the last. `meanwhile` is called between a plan and its storing."""
        for _ in range(times):
            self.ahead += after
            with self.write() as tx:
                in_flight, self.now = read_in_flight(tx, tx.session.scalars(select(NodeGroup)).all(), 0), tx.now
            plan = self.plan(0, **{each.name: getattr(in_flight, each.name) for each in dataclasses.fields(in_flight)})
            meanwhile()
            groups = NodeGroups(self.groups, {each.node.name: each.group for each in plan.verdicts if each.group})
            with self.write() as tx:
                store_replacements.store(tx, plan, Settings(**self.settings))
                store_plan.store_actions(tx, plan, groups, in_flight, Settings(**self.settings))

    def launch(self):
        """Fulfils the open scale-ups."""
        with self.write() as tx:
            for row in scale_ups.open_rows(tx):
                names = [f"{row.node_group}-{100 + self.launched + number}" for number in range(row.delta)]
                self.launched += row.delta
                row.instances = row.registered = [f"test://{name}" for name in names]
                for name in names:
                    self.deliver(name)
                for state in (ScaleUpState.CALLING, ScaleUpState.PROVISIONING, ScaleUpState.FULFILLED):
                    scale_ups.move(tx, row, state, "")

    def fail_to_launch(self):
        with self.write() as tx:
            for row in scale_ups.open_rows(tx):
                scale_ups.move(tx, row, ScaleUpState.FAILED, "out of stock")
                scale_ups.back_off(tx, row.node_group, Settings())

    def move_deletions(self, *states):
        with self.write() as tx:
            for row in deletions.open_rows(tx):
                for state in states:
                    deletions.move(tx, row, State(state), f"it is {state}")
                if row.state is State.DELETED:
                    for move in row.moves.values():
                        key, to = move.split(" -> ")
                        self.item(key.partition("/")[2])["spec"]["nodeName"] = to
                    self.scale_down(row.node_name)

    def roll(self, times=1, *, after=0.0):
        """Runs the loop, and has the cloud and the workers do all that it asks."""
        for _ in range(times):
            self.run(after=after)
            self.launch()
            self.move_deletions("drained", "deleting", "deleted")

    def results(self):
        """Of the latest request for each target."""
        with self.write() as tx:
            query = select(OperatorAction).where(OperatorAction.action.in_(node_requests.Action))
            found = tx.session.scalars(query.order_by(OperatorAction.id)).all()
            return {row.target: node_requests.result_of(tx, row) for row in found}

    def stages(self):
        return {name: node_requests.stage_of(result) for name, result in self.results().items() if " " not in name}

    def under_replacement(self):
        with self.write() as tx:
            return sorted(old.node_name for old in replacements.open_old_nodes(tx).values())

    def all_of(self, table):
        with self.database.read() as tx:
            return tx.session.scalars(select(table)).all()
