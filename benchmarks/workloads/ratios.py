"""Medians of the runs, and how ebbtide's compare with the peer's."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from benchmarks.workloads.trials import Figures

OURS, PEER = "ebbtide", "peer"
TITLES = {
    "shrink_s": "seconds to shrink",
    "first_taint_s": "seconds to the first taint",
    "nodes_after": "nodes left",
    "nodes_added": "nodes bought back",
    "evictions": "evictions",
    "repeat_evictions": "repeat evictions",
    "cloud_calls": "cloud calls",
    "api_requests": "API requests",
    "cpu_s": "CPU seconds",
    "cpu_s_per_removal": "CPU seconds a node removed",
    "peak_mb": "peak memory, MiB",
}
_DRAINING = ("shrink_s", "nodes_after", "evictions", "repeat_evictions", "cpu_s", "peak_mb")
# What each workload is there to show. Less is better in all.
HEADLINES = {
    "empty": ("shrink_s", "cloud_calls", "api_requests", "peak_mb"),
    "drain": (*_DRAINING, "nodes_added"),
    "pack": (*_DRAINING, "nodes_added"),
    "large": ("first_taint_s", "nodes_after", "cpu_s_per_removal", "peak_mb"),
    "mixed": (*_DRAINING, "nodes_added"),
}


@dataclass(frozen=True)
class Comparison:
    workload: str
    figure: str
    ours: float
    peer: float

    @property
    def ratio(self) -> float | None:
        return round(self.ours / self.peer, 2) if self.peer else None


def median(runs: Iterable[Figures], figure: str) -> float:
    return float(statistics.median(run[figure] for run in runs))


def compare(runs: Sequence[Figures]) -> list[Comparison]:
    """For each workload that both have run."""
    comparisons = []
    for workload, figures in HEADLINES.items():
        ours, peers = ([r for r in runs if (r["workload"], r["autoscaler"]) == (workload, who)] for who in (OURS, PEER))
        if ours and peers:
            comparisons += [Comparison(workload, name, median(ours, name), median(peers, name)) for name in figures]
    return comparisons
