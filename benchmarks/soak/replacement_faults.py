"""The faults that start replacements or get in their way, on top of all the others."""

from benchmarks.soak.audit_replacements import STEADY_GROUPS
from benchmarks.soak.faults import Faults, fault
from benchmarks.soak.room import MAINTENANCE_TAINT, SPOT_SECONDS, SPOT_TAINT
from ebbtide.providers.base import InstanceState
from sandbox.api import NODES
from sandbox.manifests import has_taint


class AllFaults(Faults):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.reclaimed = set()

    @fault(3)
    def give_a_spot_notice(self):
        if node := self._give_notice(SPOT_TAINT):
            self._later(f"reclaim {node}", SPOT_SECONDS, lambda: self._reclaim(node))
            if node.rpartition("-")[0] in STEADY_GROUPS and self.dice.random() < 0.5:
                # A cloud that takes spot instances back often has no others to give.
                for name in STEADY_GROUPS:
                    self._spoil_launches(name)
        return node

    @fault(1)
    def announce_maintenance(self):
        """It names no deadline, so nothing excuses an early eviction. The cloud takes the node in the end."""
        if node := self._give_notice(MAINTENANCE_TAINT):
            self._later(f"reclaim {node}", self.dice.uniform(30, 150), lambda: self._reclaim(node))
        return node

    @fault(2)
    def spoil_successors(self):
        groups = self.dice.sample(STEADY_GROUPS, self.dice.randint(1, len(STEADY_GROUPS)))
        return sum(map(self._spoil_launches, groups))

    def _give_notice(self, key):
        """Half go to the steady groups. Any node may get one: a successor, or one that is being drained."""
        is_steady = self.dice.random() < 0.5
        names = [name for name in sorted(self.world.nodes) if (name.rpartition("-")[0] in STEADY_GROUPS) == is_steady]
        if not names:
            return None
        node = self.world.api.get(f"{NODES}/{(name := self.dice.choice(names))}")
        if f"reclaim {name}" in self._cures or has_taint(node, key):
            return None
        taints = [*node["spec"].get("taints", ()), {"key": key, "effect": "NoSchedule"}]
        version = {"resourceVersion": node["metadata"]["resourceVersion"]}
        self.world.patch_node(name, {"metadata": version, "spec": {"taints": taints}})
        return name

    def _reclaim(self, node):
        if self.world.cloud.group_of(node) and self.world.cloud.instance(node).state is not InstanceState.DELETING:
            self.reclaimed.add(node)
            self._remove(node)
