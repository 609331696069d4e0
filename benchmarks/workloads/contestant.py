"""An autoscaler under measurement: its process, and the CPU time and memory of all that it starts."""

import contextlib
import time
from collections.abc import Mapping, Sequence

import psutil

from sandbox.child import Child, free_port
from sandbox.guardian import scratch_folder
from sandbox.installation import clean_environment, connection_flags, spell_flags
from sandbox.world import World

# Cluster Autoscaler's waits shortened and its limits raised, so that it is measured at its best. All get the same.
FLAGS = {
    "leader_elect": False,
    "scan_interval": "2s",
    "frequent_loops_enabled": True,
    "scale_down_unneeded_time": "2s",
    "scale_down_delay_after_add": "0s",
    "scale_down_delay_after_failure": "2s",
    "unremovable_node_recheck_timeout": "2s",
    "node_delete_delay_after_taint": "1s",
    "node_deletion_batcher_interval": "2s",
    "max_scale_down_parallelism": 1000,
    "max_empty_bulk_delete": 1000,
    "max_drain_parallelism": 100,
    "scale_down_non_empty_candidates_count": 0,
    "scale_down_candidates_pool_ratio": 1,
    "kube_client_qps": 1000,
    "kube_client_burst": 2000,
}
_SAMPLE_SECONDS = 1.0


class Contestant:
    def __init__(self, world: World, command: Sequence[str], flags: Mapping[str, object]) -> None:
        folder = scratch_folder("benchmark")
        own = {"address": f"127.0.0.1:{free_port()}"}
        arguments = spell_flags({**FLAGS, **connection_flags(world), **own, **flags})
        # Cluster Autoscaler has no default budget, and would refuse the flag. A flag overrides the variable.
        ours = {"EBBTIDE_STATE_DIR": str(folder / "state"), "EBBTIDE_DEFAULT_MAX_UNAVAILABLE": "100%"}
        environment = clean_environment() | ours
        self.launched_at = time.monotonic()
        self.child = Child([*command, *arguments], folder / "autoscaler.log", env=environment, cwd=folder)
        self.peak_bytes = 0
        # The CPU time used so far, at each of these moments.
        self._cpu_history = [(self.launched_at, 0.0)]
        world.checks += [self.child.check, self._sample]

    def close(self) -> None:
        self.child.kill()

    def cpu_seconds(self) -> float:
        total = 0.0
        for process in self.child.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                # A process that has ended is counted among its parent's children.
                times = process.cpu_times()
                total += times.user + times.system + times.children_user + times.children_system
        return total

    def cpu_seconds_at(self, moment: float) -> float:
        """By the first sample from then on."""
        return next((used for at, used in self._cpu_history if at >= moment), self.cpu_seconds())

    def _sample(self) -> None:
        if time.monotonic() < self._cpu_history[-1][0] + _SAMPLE_SECONDS:
            return
        self._cpu_history.append((time.monotonic(), self.cpu_seconds()))
        memory = 0
        for process in self.child.family():
            # PSS counts a page that several processes share once in all.
            with contextlib.suppress(psutil.NoSuchProcess):
                memory += process.memory_full_info().pss
        self.peak_bytes = max(self.peak_bytes, memory)
