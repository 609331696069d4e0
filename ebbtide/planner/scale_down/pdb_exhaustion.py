"""The two cases in which a PDB limits which nodes can go at all, because it would never allow another disruption."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from ebbtide.cluster.objects import Pdb, Pod
from ebbtide.planner.pdb import PdbTracker
from ebbtide.planner.reasons import Code, Reason, about_pdb
from ebbtide.planner.simulation.cluster import Simulation
from ebbtide.planner.simulation.nodes import NodeSet


class PermanentDisruptions:
    """A pod without a controller uses up a disruption for good. The PDB's other pods need one to remain."""

    def __init__(self, reschedulable: Iterable[Pod], evicting: Iterable[Pod], pdbs: PdbTracker) -> None:
        self._pdbs = pdbs
        # By PDB: what the drains under way are about to use up. `PdbTracker.left` has it charged already.
        self._under_way = Counter(self._pdbs_of_bare_pods(evicting))
        self._is_needed = bool(self._under_way) or any(self._pdbs_of_bare_pods(reschedulable))
        # For the nodes chosen so far: the disruptions that they use up, and the PDBs of their other pods.
        self._permanent: Counter[str] = Counter()
        self._in_use: set[str] = set()

    def objections(self, pods: list[Pod]) -> Iterator[Reason]:
        permanent: Counter[str] = Counter()
        in_use: set[str] = set()
        for pod, pdb in self._count(pods, permanent, in_use):
            used_up = permanent[pdb.key] + self._permanent[pdb.key]
            needed = used_up + (pdb.key in in_use or pdb.key in self._in_use)
            left = self._pdbs.left(pdb) if used_up else pdb.allowed - self._under_way[pdb.key]
            if (used_up or self._under_way[pdb.key]) and needed > left:
                yield about_pdb(pdb, Code.PDB, f"has no disruption left for pod {pod.key}")

    def add(self, pods: list[Pod]) -> None:
        list(self._count(pods, self._permanent, self._in_use))

    def _count(self, pods: list[Pod], permanent: Counter[str], in_use: set[str]) -> Iterator[tuple[Pod, Pdb]]:
        """Yields each pod that has a PDB, once it has been counted."""
        for pod in pods if self._is_needed else ():
            if pdb := self._pdbs.pdb_for(pod):
                if pod.shape.owner is None:
                    permanent[pdb.key] += 1
                else:
                    in_use.add(pdb.key)
                yield pod, pdb

    def _pdbs_of_bare_pods(self, pods: Iterable[Pod]) -> Iterator[str]:
        for pod in pods:
            if pod.shape.owner is None and (pdb := self._pdbs.pdb_for(pod)) and pod.name not in pdb.disrupted:
                yield pdb.key


def _tie(pod: Pod) -> str:
    if pod.shape.has_named_claim:
        return "shares a resource claim with"
    return "must be near" if pod.shape.affinity else ""


def deadlocks(moved: list[Pod], among: NodeSet, simulation: Simulation, pdbs: PdbTracker) -> list[tuple[Pod, Reason]]:
    """The pods that are tied to others under the same PDB, which would not let those follow until it is Ready."""
    if not any(map(_tie, moved)):
        return []
    found = []
    by_pdb: dict[str, list[tuple[Pod, Pdb]]] = defaultdict(list)
    for pod in moved:
        if pdb := pdbs.pdb_for(pod):
            by_pdb[pdb.key].append((pod, pdb))
    for covered in by_pdb.values():
        checkpoint = simulation.checkpoint()
        # All leave before any returns, so that a shared resource claim gets its old devices back.
        for pod, _ in covered:
            simulation.unplace(pod)
        for pod, _ in covered:
            simulation.place(pod, pod.node_name)
        for pod, pdb in covered:
            if (tie := _tie(pod)) and len(covered) > max(pdb.allowed, 1):
                simulation.unplace(pod)
                if simulation.find(pod, among) is None:
                    what = f"would hold back the pods that pod {pod.key} {tie}"
                    found.append((pod, about_pdb(pdb, Code.PDB, what)))
                simulation.place(pod, pod.node_name)
        simulation.rollback(checkpoint)
    return found
