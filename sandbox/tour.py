"""The demo's cluster, and what happens to it: a quiet night, then a morning rush."""

import random

from ebbtide.cluster import keys
from sandbox.manifests import GROUP_LABEL, pod_spec
from sandbox.world import World

GROUPS = {"east": 12, "west": 12, "north": 12}
RUSH_APP, RUSH_PODS = "checkout", 10
# Slow enough to watch.
FLAGS = {
    "scan_interval": "2s",
    "scale_down_unneeded_time": "4s",
    "scale_down_delay_after_add": "10m",
    "node_delete_delay_after_taint": "1s",
    "node_deletion_batcher_interval": "2s",
    "max_drain_parallelism": 10,
    "max_bulk_soft_taint_count": 100,
    "balance_similar_node_groups": True,
    "balancing_ignore_label": GROUP_LABEL,
}
_MILLICORES = {"api": 500, "search": 700, "web": 300, "mailer": 200}


def build(world: World) -> None:
    """Three dozen nodes that are less than half used. A few are empty, and two are held by their owners."""
    nodes = [node for name, size in GROUPS.items() for node in world.group(name, size, min_size=2, max_size=20)]
    world.daemonset("log-agent")
    dice = random.Random(7)
    busy = dice.sample(nodes, len(nodes) * 5 // 6)
    for app, millicores in _MILLICORES.items():
        world.app(app, dice.sample(busy, len(busy) * 2 // 3), pod_spec(millicores, 2 * millicores))
    world.pdb("api", maxUnavailable="25%")
    world.app("ledger", busy[:1], pod_spec(100), annotations={keys.SAFE_TO_EVICT: "false"})
    world.patch_node(busy[1], {"metadata": {"annotations": {keys.SCALE_DOWN_DISABLED: "true"}}})
    world.app(RUSH_APP, 0, pod_spec(1900, 2048), kind="Deployment")

    world.kubelets.start_seconds, world.kubelets.stop_seconds = 0.5, 1.5
    world.cloud.call_seconds, world.cloud.shutdown_seconds, world.cloud.boot_seconds = 0.3, 1.5, 3.0


def begin_rush(world: World) -> None:
    world.scale(RUSH_APP, RUSH_PODS)


def rush_is_served(world: World) -> bool:
    return len(world.running(RUSH_APP)) == RUSH_PODS and not world.pending()
