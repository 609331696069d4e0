"""A rollout with prices, whose evicted pods land as kube-scheduler would put them and not as they were planned."""

import random

from ebbtide.cluster import keys
from ebbtide.planner.context import PodSizes
from ebbtide.planner.simulation.cluster import Simulation
from tests.planner.manifests import ZONE, asking, manifest, pod, snapshot_of
from tests.planner.replacement.rollout import Rollout

UNNEEDED_TIME = 600.0
SPOT = {"karpenter.sh/capacity-type": "spot"}


def priorities(**ranks):
    rules = "\n".join(f"{rank}: {[f'^{g}$' for g in ranks if ranks[g] == rank]}" for rank in set(ranks.values()))
    return manifest("ConfigMap", keys.PRIORITY_CONFIG_MAP, {"namespace": "kube-system"}, data={"priorities": rules})


class Market(Rollout):
    def __init__(self, *items, **settings):
        usual = {"max_node_age": 0.0, "replace_expensive_nodes": True, "scale_down_unneeded_time": UNNEEDED_TIME}
        super().__init__(*items, **usual | settings)

    def machine(self, group, price, size=0, *loads, cpu=4, gib=16, gpus=0, zone="", labels=None, **fields):
        """A group whose nodes each run one pod of each of these CPU requests."""
        labels = (labels or {}) | ({ZONE: zone} if zone else {})
        offers = {"memory": f"{gib}Gi"} | ({"nvidia.com/gpu": str(gpus)} if gpus else {})
        return self.busy(
            group, size, *loads, cpu=str(cpu), price=price, looks={"labels": labels, "offers": offers}, **fields
        )

    def scatter(self, seed, sizes, share):
        """Adds pods of these sizes to the emptiest nodes, until that share of the CPU or the memory is requested."""
        dice, nodes = random.Random(seed), snapshot_of(self.items).nodes
        free = {each.name: dict(each.allocatable) for each in nodes}
        for number in range(100 * len(nodes)):
            left = (sum(room[r] for room in free.values()) / sum(n.allocatable[r] for n in nodes) for r in sizes[0])
            if min(left) < 1 - share:
                break
            size = dice.choice(sizes)
            if roomy := [n for n in nodes if all(free[n.name].get(r, 0) >= amount for r, amount in size.items())]:
                home = max(roomy, key=lambda n: sum(free[n.name][r] / n.allocatable[r] for r in ("cpu", "memory")))
                free[home.name] |= {r: free[home.name][r] - amount for r, amount in size.items()}
                requests = {r: f"{amount}m" if r == "cpu" else str(amount) for r, amount in size.items()}
                self.items.append(pod(f"app{sizes.index(size)}-{number}", home.name, containers=[asking(**requests)]))
        return self

    def preview(self):
        """The nodes that would go, and the groups of those that would come."""
        plan = self.plan(preview=True)
        going = sorted(verdict.node.name for verdict in plan.verdicts if verdict.unneeded)
        return going, sorted(each.group for replacement in plan.replacements for each in replacement.successors)

    def wait(self, seconds, **in_flight):
        for _ in range(round(seconds / 60)):
            self.step(60, **in_flight)
        return self.last

    def settle(self):
        """Runs until nothing has happened for two unneeded times."""
        quiet = 0
        for _ in range(1000):
            self.step(150)
            is_busy = self.arrive() or self.last.start or self.open
            self.drain_as_the_scheduler_would()
            if (quiet := 0 if is_busy else quiet + 150) > 2 * UNNEEDED_TIME:
                return self
        raise AssertionError("it never comes to rest")

    def drain_as_the_scheduler_would(self):
        """Largest first, each pod goes to the least allocated node, and to one with a soft taint only if it must."""
        if not (going := self.last.start):
            return
        snapshot = snapshot_of(self.items)
        simulation, names = Simulation(snapshot), {moved.name for each in going for moved, _ in each.moves}
        repelling = {each.node.name for each in self.last.verdicts if each.unneeded or each.next_in_line}
        for verdict in going:
            simulation.taint(verdict.node.name)

        def score(node):
            free = sum(simulation.free(node.name, r) / node.allocatable[r] for r in ("cpu", "memory"))
            return node.name not in repelling, free

        homes = {}
        for moved in sorted((p for p in snapshot.pods if p.name in names), key=PodSizes(snapshot).of, reverse=True):
            simulation.unplace(moved)
            homes[moved.name] = max((n for n in snapshot.nodes if simulation.fits(moved, n.name)), key=score).name
            simulation.place(moved, homes[moved.name])
        for verdict in going:
            verdict.moves = [(moved, homes[moved.name]) for moved, _ in verdict.moves]
        self.drain()

    @property
    def sizes(self):
        return {name: group.target_size for name, group in self.groups.items() if group.target_size}

    @property
    def bill(self):
        return sum(self.prices[name] * size for name, size in self.sizes.items())

    @property
    def expensive(self):
        return sorted(each.node.name for each in self.last.verdicts if each.due and each.due.reason == "expensive")
