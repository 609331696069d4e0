"""The settings, with Cluster Autoscaler's names and defaults. Durations are seconds.

A field's flag is its name with dashes; its variable is ``EBBTIDE_`` and its name in capitals.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

T = TypeVar("T")
MINUTE, HOUR = 60.0, 3600.0

# The spelling of a value. "list" repeats; "range" is MIN:MAX; "tiers" is PRIORITY:SECONDS,...
# "age" is a duration that may also be in days, or Never.
Kind = Literal["bool", "int", "count", "float", "ratio", "duration", "age", "text", "list", "range", "tiers"]


@dataclass(frozen=True)
class Flag:
    kind: Kind
    help: str
    # A local setting belongs to one process. The loop stores all others in the leader config, which workers obey.
    local: bool = False
    secret: bool = False
    aliases: tuple[str, ...] = ()


def flag(default: T, kind: Kind, help: str, **options: Any) -> T:
    return dataclasses.field(default=default, metadata={"flag": Flag(kind, help, **options)})


@dataclass(frozen=True)
class Settings:
    """The value of every setting, from flags, variables and defaults."""

    # Connections
    kubeconfig: str = flag("", "text", "Kubeconfig file; else KUBECONFIG, the pod's own account, ~/.kube", local=True)
    kubernetes: str = flag("", "text", "API server address, in place of the kubeconfig's", local=True)
    kube_client_qps: float = flag(50.0, "float", "API requests a second, for each process; 0 is no limit")
    kube_client_burst: int = flag(100, "count", "API requests in a burst, for each process")
    state_dir: str = flag("", "text", "Folder of the embedded database and Redis", local=True)
    database_url: str = flag("", "text", "PostgreSQL URL, in place of the embedded SQLite", local=True, secret=True)
    redis_url: str = flag("", "text", "Redis URL, in place of the embedded server", local=True, secret=True)
    cloud_provider: str = flag("gce", "text", "aws, azure, clusterapi, externalgrpc or gce")
    cloud_config: str = flag("", "text", "The provider's configuration file", local=True)
    clusterapi_cloud_config_authoritative: bool = flag(False, "bool", "Never seek Cluster API through --kubeconfig")
    nodes: tuple[str, ...] = flag((), "list", "A group and its bounds, as MIN:MAX:ID")
    node_group_auto_discovery: tuple[str, ...] = flag((), "list", "Find groups by tag, label or name prefix")

    # The loop
    scan_interval: float = flag(10.0, "duration", "Time between loops")
    frequent_loops_enabled: bool = flag(True, "bool", "Start a loop at once on a change or an unschedulable pod")
    dry_run: bool = flag(False, "bool", "Record what would be done, and change nothing")
    leader_elect: bool = flag(True, "bool", "Act only while holding Cluster Autoscaler's Lease")
    leader_elect_resource_name: str = flag("cluster-autoscaler", "text", "Name of the Lease")
    leader_elect_resource_namespace: str = flag("", "text", "Namespace of the Lease; else --namespace")
    leader_elect_lease_duration: float = flag(15.0, "duration", "Wait before taking a Lease that is not renewed")
    leader_elect_renew_deadline: float = flag(10.0, "duration", "Time without a renewal after which a leader stops")
    leader_elect_retry_period: float = flag(2.0, "duration", "Time between attempts to take or renew the Lease")
    namespace: str = flag("kube-system", "text", "Namespace of the Lease and the ConfigMaps")
    max_total_unready_percentage: float = flag(45.0, "float", "Share of unready nodes above which scaling stops")
    ok_total_unready_count: int = flag(3, "count", "Unready nodes that never stop scaling")
    expendable_pods_priority_cutoff: int = flag(-10, "int", "Pods of lower priority neither add nor keep a node")
    startup_taint: tuple[str, ...] = flag((), "list", "Taint of a node that is starting", aliases=("ignore-taint",))
    startup_taint_prefix: tuple[str, ...] = flag((), "list", "Key prefix of such taints")
    status_taint: tuple[str, ...] = flag((), "list", "Taint that is left out of templates")

    # Choosing nodes to remove
    scale_down_enabled: bool = flag(True, "bool", "Remove unneeded nodes")
    scale_down_unready_enabled: bool = flag(True, "bool", "Remove unready nodes too")
    scale_down_utilization_threshold: float = flag(0.5, "ratio", "Utilization at or below which a node may go")
    scale_down_gpu_utilization_threshold: float = flag(0.5, "ratio", "The same for a GPU node, by its GPUs")
    scale_down_unneeded_time: float = flag(10 * MINUTE, "duration", "How long a node is unneeded before it goes")
    scale_down_unready_time: float = flag(20 * MINUTE, "duration", "The same for an unready node")
    scale_down_delay_after_add: float = flag(10 * MINUTE, "duration", "Cooldown after a scale-up")
    scale_down_delay_after_delete: float = flag(0.0, "duration", "Cooldown after a deletion")
    scale_down_delay_after_failure: float = flag(3 * MINUTE, "duration", "Cooldown after a failed deletion")
    scale_down_delay_type_local: bool = flag(False, "bool", "Keep the cooldowns for each group")
    ignore_daemonsets_utilization: bool = flag(False, "bool", "Leave DaemonSet pods out of utilization")
    ignore_mirror_pods_utilization: bool = flag(False, "bool", "Leave mirror pods out of utilization")
    unremovable_node_recheck_timeout: float = flag(
        5 * MINUTE, "duration", "First backoff of a node whose deletion was rolled back"
    )
    scale_down_simulation_timeout: float = flag(30.0, "duration", "Most time that a loop simulates removals")
    skip_nodes_with_system_pods: bool = flag(True, "bool", "Keep nodes with kube-system pods that have no PDB")
    skip_nodes_with_local_storage: bool = flag(True, "bool", "Keep nodes whose pods use hostPath or emptyDir")
    skip_nodes_with_custom_controller_pods: bool = flag(True, "bool", "Keep nodes with pods of unknown controllers")
    evictable_controller: tuple[str, ...] = flag((), "list", "A custom controller whose pods may move, as KIND[.GROUP]")
    blocking_system_pod_distruption_timeout: float = flag(HOUR, "duration", "Age at which a kube-system pod may move")
    min_replica_count: int = flag(0, "count", "Fewest replicas that a ReplicaSet needs for its pods to move")

    # Removing them
    max_scale_down_parallelism: int = flag(10, "count", "Most deletions in flight")
    max_drain_parallelism: int = flag(10, "count", "Most drains in flight")
    max_bulk_soft_taint_count: int = flag(10, "count", "Soft taints changed a loop; 0 turns them off")
    cordon_node_before_terminating: bool = flag(True, "bool", "Cordon a node as well as tainting it")
    node_delete_delay_after_taint: float = flag(5.0, "duration", "Wait between the taint and the first eviction")
    max_graceful_termination_sec: int = flag(600, "count", "Cap on a pod's grace period")
    drain_priority_config: tuple[tuple[int, int], ...] = flag((), "tiers", "Drain in tiers, each with its own cap")
    max_pod_eviction_time: float = flag(2 * MINUTE, "duration", "How long a refused eviction is retried")
    daemonset_eviction_for_empty_nodes: bool = flag(False, "bool", "Evict DaemonSet pods from empty nodes")
    daemonset_eviction_for_occupied_nodes: bool = flag(True, "bool", "Evict DaemonSet pods from drained nodes")
    max_volume_detach_time: float = flag(2 * MINUTE, "duration", "Longest wait for volumes to detach")
    node_deletion_delay_timeout: float = flag(2 * MINUTE, "duration", "Longest wait on a delay-deletion annotation")
    node_deletion_batcher_interval: float = flag(
        0.0, "duration", "Window in which a group's deletions gather", aliases=("node-deletion-in-batch-interval",)
    )
    max_node_deletion_time: float = flag(15 * MINUTE, "duration", "Wait for an instance to go before it is stuck")

    # Protecting workloads
    default_max_unavailable: str = flag("25%", "text", "Budget of a workload with no PDB; 100% switches it off")
    max_pod_startup_time: float = flag(15 * MINUTE, "duration", "How long a drain waits for a replacement pod")
    surge_before_eviction: bool = flag(False, "bool", "Start a Deployment's new pod before its last one is evicted")
    max_surge_time: float = flag(10 * MINUTE, "duration", "Wait for that pod, after which the surge is undone")
    wait_for_jobs: float = flag(0.0, "duration", "How long a tainted node waits for its Jobs; 0 evicts them")
    disruption_window: tuple[str, ...] = flag((), "list", "When pods may be evicted, as Mon-Fri 22:00-06:00 Asia/Tokyo")
    repeat_eviction_delay: float = flag(0.0, "duration", "How long a replacement pod is spared from eviction")

    # Replacing nodes
    max_node_age: float = flag(0.0, "age", "Age at which a node is replaced, as 720h or 30d; 0 or Never is never")
    replace_drifted_nodes: bool = flag(False, "bool", "Replace nodes that come from an outdated template")
    replace_interrupted_nodes: bool = flag(False, "bool", "Replace nodes that have a spot or maintenance notice")
    interruption_taint: tuple[str, ...] = flag(
        (), "list", "A further taint that is such a notice: KEY[=VALUE][:EFFECT]"
    )
    max_replacement_parallelism: int = flag(3, "count", "Most nodes under replacement at once")

    # Prices and cheaper nodes
    price_file: str = flag("", "text", "CSV of hourly prices, which overrides the provider's", local=True)
    replace_expensive_nodes: bool = flag(False, "bool", "Replace nodes by cheaper ones, whatever their utilization")
    min_replacement_saving: float = flag(0.1, "ratio", "Share of the old nodes' price that cheaper nodes must save")
    allow_spot_replacement: bool = flag(False, "bool", "Let spot nodes replace expensive on-demand nodes")

    # Scale-up
    max_nodes_total: int = flag(0, "count", "Most nodes in the cluster; 0 is no limit")
    max_nodes_per_scaleup: int = flag(1000, "count", "Most nodes in one scale-up")
    cores_total: tuple[int, int] = flag((0, 320000), "range", "Fewest and most cores in the cluster")
    memory_total: tuple[int, int] = flag((0, 6400000), "range", "Least and most GiB of memory in the cluster")
    gpu_total: tuple[str, ...] = flag((), "list", "Fewest and most GPUs of a type in the cluster, as TYPE:MIN:MAX")
    new_pod_scale_up_delay: float = flag(0.0, "duration", "Age at which a pending pod may cause a scale-up")
    max_binpacking_time: float = flag(5 * MINUTE, "duration", "Time after which a loop adds the nodes chosen so far")
    enforce_node_group_min_size: bool = flag(False, "bool", "Grow groups that are below their minimum")
    expander: str = flag(
        "least-waste", "text", "Comma-separated, of least-waste, most-pods, least-nodes, price, priority and random"
    )
    balance_similar_node_groups: bool = flag(False, "bool", "Spread a scale-up over similar groups")
    balancing_ignore_label: tuple[str, ...] = flag((), "list", "Label that may differ between similar groups")
    balancing_label: tuple[str, ...] = flag((), "list", "Label that alone decides whether groups are similar")
    memory_difference_ratio: float = flag(0.015, "ratio", "Most that similar groups differ in memory capacity")
    max_allocatable_difference_ratio: float = flag(0.05, "ratio", "Most that they differ in what is allocatable")
    max_free_difference_ratio: float = flag(0.05, "ratio", "Most that they differ in what is free")
    max_node_provision_time: float = flag(15 * MINUTE, "duration", "Wait for a new instance to register")
    max_node_startup_time: float = flag(15 * MINUTE, "duration", "Wait for a new node to get ready")
    initial_node_group_backoff_duration: float = flag(5 * MINUTE, "duration", "First backoff after a failed scale-up")
    max_node_group_backoff_duration: float = flag(30 * MINUTE, "duration", "Longest backoff")
    node_group_backoff_reset_timeout: float = flag(3 * HOUR, "duration", "Quiet time after which backoff starts over")

    # Headroom
    capacity_buffer_controller_enabled: bool = flag(False, "bool", "Resolve CapacityBuffers, and write their status")
    capacity_buffer_pod_injection_enabled: bool = flag(False, "bool", "Keep the room that CapacityBuffers ask for")

    # Rebalancing
    policy_config_file: str = flag("", "text", "A descheduler v1alpha2 policy; turns rebalancing on", local=True)
    descheduling_interval: float = flag(5 * MINUTE, "duration", "Time between rounds of rebalancing")

    # Observability
    address: str = flag(":8085", "text", "Where the loop serves /metrics and /health-check", local=True)
    write_status_configmap: bool = flag(True, "bool", "Write the status ConfigMap")
    status_config_map_name: str = flag("cluster-autoscaler-status", "text", "Name of the status ConfigMap")
    max_inactivity: float = flag(10 * MINUTE, "duration", "Time without a loop that fails the health check")
    max_failing_time: float = flag(15 * MINUTE, "duration", "Time without a good loop that fails the health check")
    max_startup_time: float = flag(20 * MINUTE, "duration", "Time to the first good loop that fails the health check")
    logging_format: str = flag("text", "text", "text or json", local=True)
    stderrthreshold: str = flag("info", "text", "Least severity logged: info, warning, error or fatal", local=True)
    v: int = flag(1, "count", "Log verbosity; 5 and above logs every step", local=True)

    @property
    def has_buffers(self) -> bool:
        return self.capacity_buffer_controller_enabled or self.capacity_buffer_pod_injection_enabled

    def policy(self) -> dict[str, Any]:
        """The settings that the loop stores for its workers."""
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if not f.metadata["flag"].local}

    def with_policy(self, stored: Mapping[str, Any]) -> "Settings":
        """These local settings with the others from the leader config, where a newer loop may store unknown keys."""
        return dataclasses.replace(self, **{name: _tuples(stored[name]) for name in self.policy() if name in stored})


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list | tuple) else value
