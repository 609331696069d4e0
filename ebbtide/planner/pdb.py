"""PodDisruptionBudgets, read as the Eviction API reads them.

A PDB allows another disruption once a replacement pod is Ready. So one that allows any limits only how fast nodes are
drained. One that allows none keeps its nodes, unless it is ebbtide's own evictions that have used it up.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable

from ebbtide.cluster.objects import Pdb, Pod, Shape
from ebbtide.cluster.selectors import SelectorIndex
from ebbtide.planner.inputs import EvictedPod
from ebbtide.planner.reasons import Code, Reason, about_pdb


class PdbTracker:
    """Finds the PDBs of a pod, and counts the disruptions that the phases of one plan have used up."""

    def __init__(self, pdbs: Iterable[Pdb], evicted: Iterable[EvictedPod] = ()) -> None:
        self._indexes: dict[str, SelectorIndex[Pdb]] = defaultdict(SelectorIndex)
        for pdb in sorted(pdbs, key=lambda pdb: pdb.key):
            # One that can't be read might cover any pod in its namespace.
            self._indexes[pdb.namespace].add(() if pdb.unreadable else pdb.selector, pdb)
        self._covering: dict[Shape, list[Pdb]] = {}
        self._evicted_at: dict[str, list[float]] = defaultdict(list)
        for entry in sorted(evicted, key=lambda entry: entry.at):
            for pdb in self.covering(entry.shape) if entry.shape.owner else ():
                self._evicted_at[pdb.key].append(entry.at)
        # Evictions that are decided on and that the PDBs' status does not show yet.
        self._charges: Counter[str] = Counter()
        self._charged: set[int] = set()

    def covering(self, shape: Shape) -> list[Pdb]:
        if shape not in self._covering:
            index = self._indexes.get(shape.namespace)
            self._covering[shape] = index.matching(shape.labels) if index else []
        return self._covering[shape]

    def pdb_for(self, pod: Pod) -> Pdb | None:
        """The PDB of which evicting this pod would use up a disruption."""
        pdbs = self._consulted(pod)
        if not pdbs:
            return None
        pdb = pdbs[0]
        is_free = not pod.ready and (pdb.always_allows_unhealthy or pdb.healthy >= pdb.desired > 0)
        return None if is_free else pdb

    def blocker(self, pod: Pod) -> Reason | None:
        """Why the pod can't be evicted, however long ebbtide waits."""
        pdbs = self._consulted(pod)
        for each in pdbs:
            if each.unreadable:
                return about_pdb(each, Code.UNREADABLE, f"may cover pod {pod.key} and can't be read: {each.unreadable}")
        if len(pdbs) > 1:
            names = "PodDisruptionBudgets " + ", ".join(each.key for each in pdbs)
            return Reason(Code.OVERLAPPING_PDBS, f"pod {pod.key} can't be evicted while it has the {names}", names)
        pdb = self.pdb_for(pod)
        if pdb is None:
            return None
        if pdb.stale:
            why = "its controller has not processed it yet"
        elif pdb.allowed > 0 or self._is_recovering(pdb):
            return None
        else:
            why = f"{pdb.healthy} healthy, {pdb.desired} required"
        return about_pdb(pdb, Code.PDB, f"allows no disruption of pod {pod.key} ({why})")

    def left(self, pdb: Pdb) -> int:
        """The disruptions that it allows now, less those already charged."""
        return pdb.allowed - self._charges[pdb.key]

    def awaited(self, pdb: Pdb, *, since: float) -> int:
        """The disruptions that it will allow again once the pods that ebbtide has evicted since then are replaced."""
        times = self._evicted_at[pdb.key]
        evicted = len(times) - bisect_left(times, since)
        allowed_then = min(pdb.healthy + evicted, pdb.expected) - pdb.desired
        return max(min(allowed_then - pdb.allowed, evicted), 0)

    def can_evict_now(self, pod: Pod) -> bool:
        pdb = self.pdb_for(pod)
        return self.blocker(pod) is None and (pdb is None or self.left(pdb) > 0)

    def charge(self, pod: Pod) -> None:
        """Count a pod's coming eviction against its PDB, once."""
        pdb = self.pdb_for(pod)
        if pdb and pod.name not in pdb.disrupted and id(pod) not in self._charged:
            self._charged.add(id(pod))
            self._charges[pdb.key] += 1

    def _consulted(self, pod: Pod) -> list[Pdb]:
        is_exempt = pod.deleted is not None or pod.phase in ("Pending", "Succeeded", "Failed")
        return [] if is_exempt else self.covering(pod.shape)

    def _is_recovering(self, pdb: Pdb) -> bool:
        evicted = len(self._evicted_at[pdb.key])
        return evicted > 0 and min(pdb.healthy + evicted, pdb.expected) > pdb.desired
