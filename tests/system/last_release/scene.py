"""The cluster on which the first release was killed, and the names that stand for its UIDs in `mid_drain.yaml`."""

import math

from sandbox.api import ALL_PODS, NODES
from sandbox.manifests import only_in
from tests.system.scenes import WHOLE_NODE, spare_room

_OWNERS = "/apis/apps/v1/replicasets"


def build(world):
    """Each group is named for what its node's deletion was doing."""
    spare_room(world)
    for name in ("deleted", "unsure", "stopping", "refused", "cancelled"):
        world.group(name, 1)
    world.group("growing", 0, template=True)
    for app, group in (("slow", "stopping"), ("web", "refused"), ("db", "refused"), ("api", "cancelled")):
        spec = only_in("spare", group, terminationGracePeriodSeconds=600)
        world.app(app, [f"{group}-0"], spec, stop_seconds=math.inf if app == "slow" else None)
    world.cloud.instance("unsure-0").lingers = True


def want_a_node(world):
    world.pod("big", only_in("growing", cpu=WHOLE_NODE))


def uids(world):
    """By a placeholder such as <node:spare-0>."""
    paths = {"node": NODES, "pod": ALL_PODS, "owner": _OWNERS, "namespace": "/api/v1/namespaces"}
    found = ((kind, each["metadata"]) for kind, path in paths.items() for each in world.api.items(path))
    return {f"<{kind}:{meta['name']}>": meta["uid"] for kind, meta in found}
