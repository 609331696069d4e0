"""The soak's cluster, and the demand that comes and goes on it."""

from benchmarks.soak import audit
from benchmarks.soak.audit_replacements import STEADY_GROUPS
from ebbtide.cluster import keys
from sandbox.manifests import RUN_SECONDS, START_SECONDS, controller, only_in, pod_spec

# Somebody else adds nodes to these too.
GROUPS = ("a", "b", "c", "d")
# Only ebbtide grows these, so every instance that fails to launch in them is its own to remove.
OWN_GROUPS = ("e", "f", "g", "h", "i", "j", "k")
APPS = {"web": ("Deployment", 500), "api": ("Deployment", 900), "db": ("StatefulSet", 700), "jobs": ("Deployment", 300)}
# By app: its kind, and the groups in which each of its pods needs a node of its own.
WAVES = {f"wave-{name}": ("Deployment", name) for name in "efghij"} | {"wave-set": ("StatefulSet", "aek")}
# The replicas that each goes through. It stays at zero long enough for its nodes to go.
WAVE = (0, 0, 0, 0, 0, 1, 2, 3, 4, 5)
MOST_NODES = 20
_STEADY_TAINT = {"key": "steady", "effect": "NoSchedule"}


def build(world):
    for name in GROUPS:
        world.group(name, 4, min_size=1)
    for name in OWN_GROUPS:
        world.group(name, 1)
    _build_steady(world)
    world.daemonset("agent")
    for name, (kind, groups) in WAVES.items():
        world.app(name, 0, only_in(*groups, cpu=3000), kind=kind)
    for name, (kind, cpu) in APPS.items():
        world.app(name, 6, pod_spec(cpu), kind=kind, stop_seconds=1.5)
        world.pdb(name, maxUnavailable=3)
    for name, each in audit.PROTECTED.items():
        annotations = {START_SECONDS: "1", keys.SURGE: "true"}
        world.app(name, each.replicas, pod_spec(200), kind=each.kind, annotations=annotations, stop_seconds=1.5)
    world.pdb("pinned", minAvailable=1)
    template = {"metadata": {"labels": {"app": audit.JOB}, "annotations": {RUN_SECONDS: "8"}}}
    job = controller("Job", audit.JOB, "default", 2, template | {"spec": pod_spec(200, restartPolicy="Never")})
    job["spec"]["completions"] = 100_000
    world.api.create(job)
    world.set_cloud_timeout(2)
    world.cloud.call_seconds, world.cloud.shutdown_seconds = 0.3, 1.0
    # Well past the taint delay, or a drain that did not wait for its successor would still find it Ready.
    world.cloud.boot_seconds = 5.0


def _build_steady(world):
    """Full nodes, so that each replacement needs a successor, in its own group or in another."""
    for name, size in zip(STEADY_GROUPS, (2, 1, 1), strict=True):
        world.group(name, size, taints=[_STEADY_TAINT], template=True)

    def spec(groups, cpu, **fields):
        return only_in(*groups, cpu=cpu, tolerations=[_STEADY_TAINT], **fields)

    world.app("halves", ["r-0", "r-0", "r-1", "r-1"], spec("rs", 1800), stop_seconds=1.5)
    # With such a grace period, a spot notice leaves its successor only a few seconds to come.
    world.app("patient", ["s-0"], spec("rs", 3600, terminationGracePeriodSeconds=100), stop_seconds=1.5)
    world.app(audit.OPTED_OUT, ["t-0"], spec("t", 3600), annotations={keys.SAFE_TO_EVICT: "false"})


def change_the_cluster(dice, world, faults, steps):
    """Demand comes in waves, and somebody keeps adding nodes, so that there is always work in flight."""
    if dice.random() < 0.15:
        world.scale(dice.choice(sorted(APPS)), dice.choice([2, 2, 4, 4, 6, 10, 20, 50]))
    wave = dice.choice(sorted(WAVES))
    steps[wave] += 1
    world.scale(wave, WAVE[steps[wave] % len(WAVE)])
    if sum(world.cloud.groups[name].target_size for name in GROUPS) < MOST_NODES and dice.random() < 0.4:
        (node,) = world.cloud.add_running(world.cloud.groups[dice.choice(GROUPS)], 1)
        if dice.random() < 0.15:
            world.patch_node(node, {"spec": {"unschedulable": True}})
            faults.cordoned_by_operator.add(node)
