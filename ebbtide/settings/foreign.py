"""The flags of Cluster Autoscaler 1.31 to 1.36 that are not settings here.

Each either has no effect, or is refused because ignoring it would change what happens to machines.
A refused flag is accepted at its default, where it asks for nothing.
"""

from dataclasses import dataclass

from ebbtide.settings.declared import Kind


@dataclass(frozen=True)
class Foreign:
    kind: Kind
    why: str
    # Set only on a refused flag: the one value that is accepted.
    only: str | None = None


def _no_effect(why: str, kinds: dict[str, Kind]) -> dict[str, Foreign]:
    return {name: Foreign(kind, why) for name, kind in kinds.items()}


def _off(why: str) -> Foreign:
    return Foreign("bool", why, only="false")


_NO_REQUESTS = "ProvisioningRequests are not handled"
_NO_NEW_GROUPS = "node groups are never created or deleted"
_MINIMUM_HOLDS = "a group is never taken below its minimum"

NO_EFFECT: dict[str, Foreign] = {
    **_no_effect(
        "logs always go to standard error, a line at a time",
        {
            "logtostderr": "bool",
            "alsologtostderr": "bool",
            "alsologtostderrthreshold": "text",
            "legacy-stderr-threshold-behavior": "bool",
            "log-dir": "text",
            "log-file": "text",
            "log-file-max-size": "count",
            "log-flush-frequency": "duration",
            "log-json-info-buffer-size": "text",
            "log-json-split-stream": "bool",
            "log-text-info-buffer-size": "text",
            "log-text-split-stream": "bool",
            "one-output": "bool",
        },
    ),
    **_no_effect(
        "--logging-format alone decides how a line looks",
        {"add-dir-header": "bool", "skip-headers": "bool", "skip-log-headers": "bool"},
    ),
    **_no_effect("it names Go source files", {"log-backtrace-at": "text", "vmodule": "text"}),
    **_no_effect(
        "every node is considered in every loop",
        {
            "scale-down-non-empty-candidates-count": "int",
            "scale-down-candidates-pool-ratio": "float",
            "scale-down-candidates-pool-min-count": "int",
        },
    ),
    **_no_effect(
        "it tunes a part of Cluster Autoscaler's simulation that ebbtide does not share",
        {
            "cluster-snapshot-parallelism": "int",
            "predicate-parallelism": "int",
            "fastpath-binpacking-enabled": "bool",
            "max-nodegroup-binpacking-duration": "duration",
            "node-info-cache-expire-time": "duration",
            "scaleup-simulation-for-skipped-node-groups-enabled": "bool",
        },
    ),
    **_no_effect(
        "scale-ups are handed to the workers, and a loop that grew a group is followed at once by another",
        {"parallel-scale-up": "bool", "salvo-scale-up": "bool", "salvo-scale-up-budget": "duration"},
    ),
    **_no_effect(
        _NO_REQUESTS,
        {
            "provisioning-request-initial-backoff-time": "duration",
            "provisioning-request-max-backoff-time": "duration",
            "provisioning-request-max-backoff-cache-size": "int",
            "check-capacity-batch-processing": "bool",
            "check-capacity-provisioning-request-max-batch-size": "int",
            "check-capacity-provisioning-request-batch-timebox": "duration",
            "check-capacity-processor-instance": "text",
        },
    ),
    **_no_effect(
        "the gce provider paces its own reads",
        {
            "gce-concurrent-refreshes": "int",
            "gce-mig-instances-min-refresh-wait-time": "duration",
            "bulk-mig-instances-listing-enabled": "bool",
        },
    ),
    **_no_effect(
        "no load balancer is managed",
        {"cloud-provider-gce-l7lb-src-cidrs": "text", "cloud-provider-gce-lb-src-cidrs": "text"},
    ),
    **_no_effect("the grpc expander is not offered", {"grpc-expander-cert": "text", "grpc-expander-url": "text"}),
    **_no_effect(
        "the set of metrics is fixed",
        {
            "emit-per-nodegroup-metrics": "bool",
            "node-removal-latency-tracking-enabled": "bool",
            "max-node-skip-eval-time-tracker-enabled": "bool",
        },
    ),
    "aws-use-static-instance-list": Foreign("bool", "instance types are always read from EC2"),
    "capacity-buffer-pod-dry-run-enabled": Foreign("bool", "buffer pods never go through admission"),
    "cluster-name": Foreign("text", "none of the five providers reads it"),
    "debugging-snapshot-enabled": Foreign("bool", "`ebbtide plan` and `ebbtide explain` show what the planner sees"),
    "enable-csi-node-aware-scheduling": Foreign("bool", "a new node always has the volume limits of the one it copies"),
    "enable-dynamic-resource-allocation": Foreign("bool", "devices are simulated whenever they can be read"),
    "feature-gates": Foreign("text", "there are no feature gates"),
    "force-ds": Foreign("bool", "a new node is always simulated with the pods of every DaemonSet that suits it"),
    "gce-expander-ephemeral-storage-support": Foreign("bool", "Cluster Autoscaler ignores it too"),
    "kube-api-content-type": Foreign("text", "the API server is always spoken to in JSON"),
    "max-autoprovisioned-node-group-count": Foreign("int", _NO_NEW_GROUPS),
    "max-bulk-soft-taint-time": Foreign("duration", "workers write the soft taints, so they never hold up a loop"),
    "max-empty-bulk-delete": Foreign("count", "--max-scale-down-parallelism is given, and replaces it"),
    "node-deletion-candidate-ttl": Foreign("duration", "timers are kept in the database, and outlast a restart"),
    "pod-injection-limit": Foreign("int", "proactive scale-up is not offered"),
    "profiling": Foreign("bool", "there is no pprof endpoint"),
    "record-duplicated-events": Foreign("bool", "the rules for sending events are fixed"),
    "scale-from-unschedulable": Foreign("bool", "a cordon is always left out of a template"),
    "user-agent": Foreign("text", "the user agent is fixed"),
}

REFUSED: dict[str, Foreign] = {
    "allowed-scheduler-names": Foreign("text", "unschedulable pods of every scheduler may buy a node", only=""),
    "async-node-groups": _off(_NO_NEW_GROUPS),
    "bypassed-scheduler-names": Foreign("text", "a pod buys a node only once it is marked unschedulable", only=""),
    "capacity-quotas-enabled": _off(
        "CapacityQuotas are not read; use --max-nodes-total, --cores-total, --memory-total"
    ),
    "dynamic-node-delete-delay-after-taint-enabled": _off("the pause is always --node-delete-delay-after-taint"),
    "enable-proactive-scaleup": _off("only pods that exist buy nodes"),
    "enable-provisioning-requests": _off(_NO_REQUESTS),
    "estimator": Foreign("text", "pods are always bin-packed", only="binpacking"),
    "force-delete-failed-nodes": _off(_MINIMUM_HOLDS),
    "force-delete-unregistered-nodes": _off(_MINIMUM_HOLDS),
    "leader-elect-resource-lock": Foreign("text", "the lock is always a Lease", only="leases"),
    "node-autoprovisioning-enabled": _off(_NO_NEW_GROUPS),
    "parallel-drain": Foreign("bool", "use --max-drain-parallelism=1 to drain one node at a time", only="true"),
    "regional": _off("only zonal managed instance groups are supported"),
    "scale-up-from-zero": Foreign("bool", "a cluster without ready nodes may always grow", only="true"),
    "scheduler-config-file": Foreign("text", "only the default scheduler profile is simulated", only=""),
}

FOREIGN = NO_EFFECT | REFUSED
