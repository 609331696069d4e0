# What the first release (schema 0001) had stored when it was killed. test_mid_drain.py says how this was made.
killed_at: 1798547537.823
marks:
  unsure-0: {metadata: {annotations: {"ebbtide/marks": "cordon,hard-taint,load-balancer-label,soft-taint"},
    labels: {"node.kubernetes.io/exclude-from-external-load-balancers": "true"}}, spec: {unschedulable: true,
    taints: [{key: "DeletionCandidateOfClusterAutoscaler", value: "1798547526", effect: "PreferNoSchedule"},
    {key: "ToBeDeletedByClusterAutoscaler", value: "1798547528", effect: "NoSchedule"}]}}
  stopping-0: {metadata: {annotations: {"ebbtide/marks": "cordon,hard-taint,load-balancer-label,soft-taint"},
    labels: {"node.kubernetes.io/exclude-from-external-load-balancers": "true"}}, spec: {unschedulable: true,
    taints: [{key: "DeletionCandidateOfClusterAutoscaler", value: "1798547518", effect: "PreferNoSchedule"},
    {key: "ToBeDeletedByClusterAutoscaler", value: "1798547519", effect: "NoSchedule"}]}}
  refused-0: {metadata: {annotations: {"ebbtide/marks": "cordon,hard-taint,load-balancer-label,soft-taint"},
    labels: {"node.kubernetes.io/exclude-from-external-load-balancers": "true"}}, spec: {unschedulable: true,
    taints: [{key: "DeletionCandidateOfClusterAutoscaler", value: "1798547518", effect: "PreferNoSchedule"},
    {key: "ToBeDeletedByClusterAutoscaler", value: "1798547519", effect: "NoSchedule"}]}}
  cancelled-0: {metadata: {annotations: {"ebbtide/marks": "cordon,hard-taint,load-balancer-label,soft-taint"},
    labels: {"node.kubernetes.io/exclude-from-external-load-balancers": "true"}}, spec: {unschedulable: true,
    taints: [{key: "DeletionCandidateOfClusterAutoscaler", value: "1798547518", effect: "PreferNoSchedule"},
    {key: "ToBeDeletedByClusterAutoscaler", value: "1798547519", effect: "NoSchedule"}]}}
  drained-0: {metadata: {annotations: {"ebbtide/marks": "cordon,hard-taint,load-balancer-label,soft-taint"},
    labels: {"node.kubernetes.io/exclude-from-external-load-balancers": "true"}}, spec: {unschedulable: true,
    taints: [{key: "DeletionCandidateOfClusterAutoscaler", value: "1798547534", effect: "PreferNoSchedule"},
    {key: "ToBeDeletedByClusterAutoscaler", value: "1798547535", effect: "NoSchedule"}]}}
tables:
  counters:
    - {name: "ebbtide_deletion_step_duration_seconds", labels: "{\"le\": \"0.1\", \"step\": \"taint\"}", value: 6.0}
    - {name: "ebbtide_deletion_step_duration_seconds", labels: "{\"le\": \"sum\", \"step\": \"taint\"}",
      value: 0.14800047874450684}
    - {name: "ebbtide_deletion_step_duration_seconds", labels: "{\"le\": \"0.25\", \"step\": \"delay\"}", value: 3.0}
    - {name: "ebbtide_deletion_step_duration_seconds", labels: "{\"le\": \"sum\", \"step\": \"delay\"}",
      value: 1.55299973487854}
    - {name: "cluster_autoscaler_evicted_pods_total", labels: "{\"eviction_result\": \"succeeded\"}", value: 2.0}
    - {name: "ebbtide_deletion_step_duration_seconds", labels: "{\"le\": \"0.5\", \"step\": \"delay\"}", value: 3.0}
    - {name: "ebbtide_deletion_step_duration_seconds", labels: "{\"le\": \"10\", \"step\": \"window\"}", value: 2.0}
    - {name: "ebbtide_deletion_step_duration_seconds", labels: "{\"le\": \"sum\", \"step\": \"window\"}",
      value: 12.015000104904175}
    - {name: "ebbtide_deletion_step_duration_seconds", labels: "{\"le\": \"0.1\", \"step\": \"queued\"}", value: 2.0}
    - {name: "ebbtide_deletion_step_duration_seconds", labels: "{\"le\": \"sum\", \"step\": \"queued\"}",
      value: 0.04399991035461426}
    - {name: "ebbtide_deletion_batch_size", labels: "{\"le\": \"1\"}", value: 1.0}
    - {name: "ebbtide_deletion_batch_size", labels: "{\"le\": \"sum\"}", value: 1.0}
    - {name: "ebbtide_deletion_step_duration_seconds", labels: "{\"le\": \"0.1\", \"step\": \"unsure\"}", value: 1.0}
    - {name: "ebbtide_deletion_step_duration_seconds", labels: "{\"le\": \"sum\", \"step\": \"unsure\"}",
      value: 0.009000062942504883}
    - {name: "ebbtide_deletion_step_duration_seconds", labels: "{\"le\": \"2.5\", \"step\": \"accepted\"}", value: 1.0}
    - {name: "ebbtide_deletion_step_duration_seconds", labels: "{\"le\": \"sum\", \"step\": \"accepted\"}",
      value: 1.0150001049041748}
    - {name: "ebbtide_deletions_total", labels: "{\"outcome\": \"deleted\"}", value: 1.0}
    - {name: "cluster_autoscaler_scaled_down_nodes_total",
      labels: "{\"dra_drivers\": \"\", \"gpu_name\": \"\", \"gpu_resource_name\": \"\", \"reason\": \"empty\"}",
      value: 1.0}
    - {name: "ebbtide_deletion_duration_seconds", labels: "{\"le\": \"10\"}", value: 1.0}
    - {name: "ebbtide_deletion_duration_seconds", labels: "{\"le\": \"sum\"}", value: 7.337000131607056}
    - {name: "cluster_autoscaler_scaled_up_nodes_total",
      labels: "{\"dra_drivers\": \"\", \"gpu_name\": \"\", \"gpu_resource_name\": \"\"}", value: 1.0}
    - {name: "ebbtide_deletion_step_duration_seconds", labels: "{\"le\": \"30\", \"step\": \"evictions\"}", value: 1.0}
    - {name: "ebbtide_deletion_step_duration_seconds", labels: "{\"le\": \"sum\", \"step\": \"evictions\"}",
      value: 16.92899990081787}
    - {name: "ebbtide_failures_total", labels: "{\"step\": \"taint\"}", value: 1.0}
  deletion_batches:
    - {id: 1, node_group: "deleted", size: 1, outcome: "accepted", error: "", created_at: "2026-12-29T12:32:05.544000",
      send_by: "2026-12-29T12:32:15.544000", answered_at: "2026-12-29T12:32:05.553000",
      settles_at: "2026-12-29T12:32:05.553000"}
    - {id: 2, node_group: "unsure", size: 1, outcome: "unknown", error: "", created_at: "2026-12-29T12:32:14.282000",
      send_by: "2026-12-29T12:32:24.282000", settles_at: "2026-12-29T12:32:41.285000"}
  installation:
    - {id: 1, cluster_uid: "<namespace:kube-system>", paused: false, growth_paused: false}
  loop_documents:
    - {mode: "live", name: "memory", body: {planned_at: 1798547537.771,
      unneeded_since: {"<node:planned-0>": 1798547536.771}, recalled_until: {}, tight_fits: [], held_pods: [],
      unregistered_since: {"sandbox://growing-0": 1798547526.984}, templates: {cancelled: {node: {name: "cancelled-0",
      uid: "", resource_version: "", provider_id: "", created: 0.0, deleting: false,
      labels: {"kubernetes.io/os": "linux", "sandbox/group": "cancelled"}, annotations: {}, taints: [],
      unschedulable: false, capacity: {cpu: 4000, memory: 17179869184, pods: 110}, allocatable: {cpu: 4000,
      memory: 17179869184, pods: 110}, ready: true, ready_changed: 0.0, unreadable: ""}, daemons: [], source: 1},
      deleted: {node: {name: "deleted-0", uid: "", resource_version: "", provider_id: "", created: 0.0,
      deleting: false, labels: {"kubernetes.io/os": "linux", "sandbox/group": "deleted"}, annotations: {}, taints: [],
      unschedulable: false, capacity: {cpu: 4000, memory: 17179869184, pods: 110}, allocatable: {cpu: 4000,
      memory: 17179869184, pods: 110}, ready: true, ready_changed: 0.0, unreadable: ""}, daemons: [], source: 1},
      drained: {node: {name: "drained-0", uid: "", resource_version: "", provider_id: "", created: 0.0,
      deleting: false, labels: {"kubernetes.io/os": "linux", "sandbox/group": "drained"}, annotations: {}, taints: [],
      unschedulable: false, capacity: {cpu: 4000, memory: 17179869184, pods: 110}, allocatable: {cpu: 4000,
      memory: 17179869184, pods: 110}, ready: true, ready_changed: 0.0, unreadable: ""}, daemons: [], source: 1},
      planned: {node: {name: "planned-0", uid: "", resource_version: "", provider_id: "", created: 0.0,
      deleting: false, labels: {"kubernetes.io/os": "linux", "sandbox/group": "planned"}, annotations: {}, taints: [],
      unschedulable: false, capacity: {cpu: 4000, memory: 17179869184, pods: 110}, allocatable: {cpu: 4000,
      memory: 17179869184, pods: 110}, ready: true, ready_changed: 0.0, unreadable: ""}, daemons: [], source: 1},
      refused: {node: {name: "refused-0", uid: "", resource_version: "", provider_id: "", created: 0.0,
      deleting: false, labels: {"kubernetes.io/os": "linux", "sandbox/group": "refused"}, annotations: {}, taints: [],
      unschedulable: false, capacity: {cpu: 4000, memory: 17179869184, pods: 110}, allocatable: {cpu: 4000,
      memory: 17179869184, pods: 110}, ready: true, ready_changed: 0.0, unreadable: ""}, daemons: [], source: 1},
      spare: {node: {name: "spare-0", uid: "", resource_version: "", provider_id: "", created: 0.0, deleting: false,
      labels: {"kubernetes.io/os": "linux", "sandbox/group": "spare"}, annotations: {}, taints: [],
      unschedulable: false, capacity: {cpu: 64000, memory: 274877906944, pods: 110}, allocatable: {cpu: 64000,
      memory: 274877906944, pods: 110}, ready: true, ready_changed: 0.0, unreadable: ""}, daemons: [], source: 1},
      stopping: {node: {name: "stopping-0", uid: "", resource_version: "", provider_id: "", created: 0.0,
      deleting: false, labels: {"kubernetes.io/os": "linux", "sandbox/group": "stopping"}, annotations: {}, taints: [],
      unschedulable: false, capacity: {cpu: 4000, memory: 17179869184, pods: 110}, allocatable: {cpu: 4000,
      memory: 17179869184, pods: 110}, ready: true, ready_changed: 0.0, unreadable: ""}, daemons: [], source: 1},
      unsure: {node: {name: "unsure-0", uid: "", resource_version: "", provider_id: "", created: 0.0, deleting: false,
      labels: {"kubernetes.io/os": "linux", "sandbox/group": "unsure"}, annotations: {}, taints: [],
      unschedulable: false, capacity: {cpu: 4000, memory: 17179869184, pods: 110}, allocatable: {cpu: 4000,
      memory: 17179869184, pods: 110}, ready: true, ready_changed: 0.0, unreadable: ""}, daemons: [], source: 1}},
      unlisted_since: {}, seats: [["<pod:big>", "growing", 0]], fitting_since: {}, misfits: {}, rebalanced_at: 0.0,
      shed_watches: {}}}
    - {mode: "live", name: "served", body: []}
    - {mode: "live", name: "held", body: []}
    - {mode: "live", name: "report", body: {nodes: {"cancelled-0": {uid: "<node:cancelled-0>", group: "cancelled",
      utilization: 0.025, reasons: [["BeingGivenBack", "its deletion was called off, and it is being given back"]]},
      "drained-0": {uid: "<node:drained-0>", group: "drained", utilization: 0.0, reasons: [["CurrentlyBeingDeleted",
      "it is being drained"]]}, "planned-0": {uid: "<node:planned-0>", group: "planned", utilization: 0.0,
      unneeded_since: 1798547536.771}, "refused-0": {uid: "<node:refused-0>", group: "refused", utilization: 0.025,
      reasons: [["CurrentlyBeingDeleted", "it is being drained"]]}, "spare-0": {uid: "<node:spare-0>", group: "spare",
      utilization: 0.0031, reasons: [["ReceivesPods", "it holds room for pods that are leaving refused-0"]]},
      "stopping-0": {uid: "<node:stopping-0>", group: "stopping", utilization: 0.025,
      reasons: [["CurrentlyBeingDeleted", "it is being drained"]]}, "unsure-0": {uid: "<node:unsure-0>",
      group: "unsure", utilization: 0.0, reasons: [["CurrentlyBeingDeleted",
      "it is being deleted, or has the taint ToBeDeletedByClusterAutoscaler"]]}}, groups: [{id: "cancelled",
      min_size: 0, max_size: 5000, target_size: 1, health: {ready: 1, unready: 0, starting: 0, leaving: 0,
      unregistered: 0, long_unregistered: 0, healthy: true}, unneeded: 0, unreadable: ""}, {id: "deleted", min_size: 0,
      max_size: 5000, target_size: 0, health: {ready: 0, unready: 0, starting: 0, leaving: 0, unregistered: 0,
      long_unregistered: 0, healthy: true}, unneeded: 0, unreadable: ""}, {id: "drained", min_size: 0, max_size: 5000,
      target_size: 1, health: {ready: 0, unready: 0, starting: 0, leaving: 1, unregistered: 0, long_unregistered: 0,
      healthy: true}, unneeded: 0, unreadable: ""}, {id: "growing", min_size: 0, max_size: 5000, target_size: 1,
      health: {ready: 0, unready: 0, starting: 0, leaving: 0, unregistered: 1, long_unregistered: 0, healthy: true},
      unneeded: 0, unreadable: ""}, {id: "planned", min_size: 0, max_size: 5000, target_size: 1, health: {ready: 1,
      unready: 0, starting: 0, leaving: 0, unregistered: 0, long_unregistered: 0, healthy: true}, unneeded: 1,
      unreadable: ""}, {id: "refused", min_size: 0, max_size: 5000, target_size: 1, health: {ready: 0, unready: 0,
      starting: 0, leaving: 1, unregistered: 0, long_unregistered: 0, healthy: true}, unneeded: 0, unreadable: ""},
      {id: "spare", min_size: 1, max_size: 5000, target_size: 1, health: {ready: 1, unready: 0, starting: 0,
      leaving: 0, unregistered: 0, long_unregistered: 0, healthy: true}, unneeded: 0, unreadable: ""}, {id: "stopping",
      min_size: 0, max_size: 5000, target_size: 1, health: {ready: 0, unready: 0, starting: 0, leaving: 1,
      unregistered: 0, long_unregistered: 0, healthy: true}, unneeded: 0, unreadable: ""}, {id: "unsure", min_size: 0,
      max_size: 5000, target_size: 0, health: {ready: 0, unready: 0, starting: 0, leaving: 1, unregistered: 0,
      long_unregistered: 0, healthy: true}, unneeded: 0, unreadable: ""}], health: {ready: 3, unready: 0, starting: 0,
      leaving: 4, unregistered: 1, long_unregistered: 0, healthy: true}, cooldowns: {}, pending_pods: 1, unhelped: {}}}
    - {mode: "live", name: "event_places", body: {deletions: [0.0, 19], evictions: [1798547519.533, 4],
      scale_ups: [0.0, 3]}}
  loops:
    - {mode: "live", holder: "host:30393:a619c4fb", lease_expires_at: "2026-12-29T12:32:23.666000",
      policy: {kube_client_qps: 1000.0, kube_client_burst: 2000, cloud_provider: "externalgrpc",
      clusterapi_cloud_config_authoritative: false, nodes: [], node_group_auto_discovery: [], scan_interval: 1.0,
      frequent_loops_enabled: true, dry_run: false, leader_elect: false,
      leader_elect_resource_name: "cluster-autoscaler", leader_elect_resource_namespace: "",
      leader_elect_lease_duration: 15.0, leader_elect_renew_deadline: 10.0, leader_elect_retry_period: 2.0,
      namespace: "kube-system", max_total_unready_percentage: 45.0, ok_total_unready_count: 3,
      expendable_pods_priority_cutoff: -10, startup_taint: [], startup_taint_prefix: [], status_taint: [],
      scale_down_enabled: true, scale_down_unready_enabled: true, scale_down_utilization_threshold: 0.5,
      scale_down_gpu_utilization_threshold: 0.5, scale_down_unneeded_time: 1.0, scale_down_unready_time: 1.0,
      scale_down_delay_after_add: 0.0, scale_down_delay_after_delete: 0.0, scale_down_delay_after_failure: 1.0,
      scale_down_delay_type_local: false, ignore_daemonsets_utilization: false, ignore_mirror_pods_utilization: false,
      unremovable_node_recheck_timeout: 1.0, scale_down_simulation_timeout: 30.0, skip_nodes_with_system_pods: true,
      skip_nodes_with_local_storage: true, skip_nodes_with_custom_controller_pods: true,
      blocking_system_pod_distruption_timeout: 3600.0, min_replica_count: 0, max_scale_down_parallelism: 100,
      max_drain_parallelism: 10, max_bulk_soft_taint_count: 10, cordon_node_before_terminating: true,
      node_delete_delay_after_taint: 0.2, max_graceful_termination_sec: 600, drain_priority_config: [],
      max_pod_eviction_time: 120.0, daemonset_eviction_for_empty_nodes: false,
      daemonset_eviction_for_occupied_nodes: true, max_volume_detach_time: 120.0, node_deletion_delay_timeout: 120.0,
      node_deletion_batcher_interval: 6.0, max_node_deletion_time: 900.0, max_nodes_total: 0,
      max_nodes_per_scaleup: 1000, cores_total: [0, 320000], memory_total: [0, 6400000], new_pod_scale_up_delay: 0.0,
      enforce_node_group_min_size: false, expander: "least-waste", balance_similar_node_groups: false,
      balancing_ignore_label: [], balancing_label: [], memory_difference_ratio: 0.015,
      max_allocatable_difference_ratio: 0.05, max_free_difference_ratio: 0.05, max_node_provision_time: 900.0,
      max_node_startup_time: 900.0, initial_node_group_backoff_duration: 300.0,
      max_node_group_backoff_duration: 1800.0, node_group_backoff_reset_timeout: 10800.0, descheduling_interval: 300.0,
      write_status_configmap: true, status_config_map_name: "cluster-autoscaler-status", max_inactivity: 600.0,
      max_failing_time: 900.0, max_startup_time: 1200.0}, planned_at: "2026-12-29T12:32:17.773000", error: "",
      node_count: 7, pod_count: 6}
  node_deletions:
    - {id: 1, node_name: "deleted-0", node_uid: "<node:deleted-0>", node_group: "deleted",
      provider_id: "sandbox://deleted-0", state: "deleted", reason: "empty",
      detail: "empty, at 0% utilization, with 0 pods to move", utilization: 0.0, dry_run: false, needs_drain: false,
      moves: {}, outcome: "the instance is gone", batch_id: 1, calls: 1, created_at: "2026-12-29T12:31:59.231000",
      tainted_at: "2026-12-29T12:31:59.259000", drained_at: "2026-12-29T12:31:59.504000",
      finished_at: "2026-12-29T12:32:06.568000", state_since: "2026-12-29T12:32:06.568000",
      phase_since: "2026-12-29T12:32:06.568000", waiting_for: "", wait_until: "2026-12-29T12:32:06.568000", version: 9,
      claimed: false, errors: 0}
    - {id: 2, node_name: "cancelled-0", node_uid: "<node:cancelled-0>", node_group: "cancelled",
      provider_id: "sandbox://cancelled-0", state: "rolling_back", reason: "underutilized",
      detail: "underutilized, at 2% utilization, with 1 pods to move", utilization: 0.025, dry_run: false,
      needs_drain: true, moves: {"<pod:api-0>": "default/api-0 -> spare-0"}, outcome: "cancelled by ada: it is needed",
      calls: 0, created_at: "2026-12-29T12:31:59.231000", tainted_at: "2026-12-29T12:31:59.259000",
      state_since: "2026-12-29T12:32:16.478000", deadline_at: "2026-12-29T12:42:16.478000", phase: "reopen",
      phase_since: "2026-12-29T12:32:16.478000", waiting_for: "", wait_until: "2026-12-29T12:32:16.478000",
      ends_as: "aborted", version: 12, claimed: true, next_step_at: "2026-12-29T12:32:23.232000", errors: 0}
    - {id: 3, node_name: "stopping-0", node_uid: "<node:stopping-0>", node_group: "stopping",
      provider_id: "sandbox://stopping-0", state: "draining", reason: "underutilized",
      detail: "underutilized, at 2% utilization, with 1 pods to move", utilization: 0.025, dry_run: false,
      needs_drain: true, moves: {"<pod:slow-0>": "default/slow-0 -> spare-0"}, outcome: "", calls: 0,
      created_at: "2026-12-29T12:31:59.231000", tainted_at: "2026-12-29T12:31:59.259000",
      state_since: "2026-12-29T12:31:59.259000", deadline_at: "2026-12-29T13:11:41.459000", phase: "evictions",
      phase_since: "2026-12-29T12:31:59.549000", waiting_for: "1 pods to stop, such as default/slow-0",
      wait_until: "2026-12-29T12:32:19.623449", version: 10, claimed: false,
      next_step_at: "2026-12-29T12:32:19.623449", errors: 0}
    - {id: 4, node_name: "refused-0", node_uid: "<node:refused-0>", node_group: "refused",
      provider_id: "sandbox://refused-0", state: "draining", reason: "underutilized",
      detail: "underutilized, at 5% utilization, with 2 pods to move", utilization: 0.05, dry_run: false,
      needs_drain: true, moves: {"<pod:db-0>": "default/db-0 -> spare-0", "<pod:web-0>": "default/web-0 -> spare-0"},
      outcome: "", calls: 0, created_at: "2026-12-29T12:31:59.231000", tainted_at: "2026-12-29T12:31:59.259000",
      state_since: "2026-12-29T12:31:59.259000", deadline_at: "2026-12-29T13:11:41.459000", phase: "evictions",
      phase_since: "2026-12-29T12:31:59.549000",
      waiting_for: "the eviction of pod default/db-0: the API server answered 429 to POST /api/v1/namespaces/default/pods/db-0/eviction: Refused",
      wait_until: "2026-12-29T12:32:20.045246", version: 12, claimed: false,
      next_step_at: "2026-12-29T12:32:20.045246", errors: 0}
    - {id: 5, node_name: "unsure-0", node_uid: "<node:unsure-0>", node_group: "unsure",
      provider_id: "sandbox://unsure-0", state: "deleting", reason: "empty",
      detail: "empty, at 0% utilization, with 0 pods to move", utilization: 0.0, dry_run: false, needs_drain: false,
      moves: {}, outcome: "", batch_id: 2, calls: 1, created_at: "2026-12-29T12:32:08.025000",
      tainted_at: "2026-12-29T12:32:08.045000", drained_at: "2026-12-29T12:32:08.263000",
      state_since: "2026-12-29T12:32:14.282000", deadline_at: "2026-12-29T12:47:14.282000", phase: "unsure",
      phase_since: "2026-12-29T12:32:14.282000", waiting_for: "the cloud's answer",
      wait_until: "2026-12-29T12:32:14.282000", version: 6, claimed: true, next_step_at: "2026-12-29T12:32:23.240000",
      errors: 0}
    - {id: 6, node_name: "drained-0", node_uid: "<node:drained-0>", node_group: "drained",
      provider_id: "sandbox://drained-0", state: "drained", reason: "empty",
      detail: "empty, at 0% utilization, with 0 pods to move", utilization: 0.0, dry_run: false, needs_drain: false,
      moves: {}, outcome: "", calls: 0, created_at: "2026-12-29T12:32:15.771000",
      tainted_at: "2026-12-29T12:32:15.787000", drained_at: "2026-12-29T12:32:16.007000",
      state_since: "2026-12-29T12:32:16.007000", deadline_at: "2026-12-29T13:02:22.007000", phase: "window",
      phase_since: "2026-12-29T12:32:16.007000", waiting_for: "the batch window to close",
      wait_until: "2026-12-29T12:32:23.007000", version: 4, claimed: false, next_step_at: "2026-12-29T12:32:23.007000",
      errors: 0}
    - {id: 7, node_name: "planned-0", node_uid: "<node:planned-0>", node_group: "planned",
      provider_id: "sandbox://planned-0", state: "planned", reason: "empty",
      detail: "empty, at 0% utilization, with 0 pods to move", utilization: 0.0, dry_run: false, needs_drain: false,
      moves: {}, outcome: "", calls: 0, created_at: "2026-12-29T12:32:17.773000",
      state_since: "2026-12-29T12:32:17.773000", deadline_at: "2026-12-29T12:34:17.773000", phase: "taint",
      phase_since: "2026-12-29T12:32:17.773000",
      waiting_for: "a retry after: the API server answered 503 to PATCH /api/v1/nodes/planned-0: Refused",
      wait_until: "2026-12-29T12:32:17.773000", version: 2, claimed: false, next_step_at: "2026-12-29T12:32:18.287000",
      errors: 1}
  node_groups:
    - {id: "cancelled", min_size: 0, max_size: 5000, gpu_resource: "", gpu_name: "", lock_token: "",
      lock_expires_at: "1970-01-01T00:00:00.000000", settles_at: "1970-01-01T00:00:00.000000",
      changed_at: "1970-01-01T00:00:00.000000", backoff_count: 0}
    - {id: "deleted", min_size: 0, max_size: 5000, gpu_resource: "", gpu_name: "", lock_token: "",
      lock_expires_at: "2026-12-29T12:32:05.553000", settles_at: "2026-12-29T12:32:05.553000",
      changed_at: "2026-12-29T12:32:05.553000", shrunk_at: "2026-12-29T12:32:05.553000", backoff_count: 0}
    - {id: "growing", min_size: 0, max_size: 5000, gpu_resource: "", gpu_name: "", lock_token: "",
      lock_expires_at: "2026-12-29T12:32:06.785000", settles_at: "2026-12-29T12:32:06.785000",
      changed_at: "2026-12-29T12:32:06.785000", grown_at: "2026-12-29T12:32:06.785000", backoff_count: 0}
    - {id: "refused", min_size: 0, max_size: 5000, gpu_resource: "", gpu_name: "", lock_token: "",
      lock_expires_at: "1970-01-01T00:00:00.000000", settles_at: "1970-01-01T00:00:00.000000",
      changed_at: "1970-01-01T00:00:00.000000", backoff_count: 0}
    - {id: "spare", min_size: 1, max_size: 5000, gpu_resource: "", gpu_name: "", lock_token: "",
      lock_expires_at: "1970-01-01T00:00:00.000000", settles_at: "1970-01-01T00:00:00.000000",
      changed_at: "1970-01-01T00:00:00.000000", backoff_count: 0}
    - {id: "stopping", min_size: 0, max_size: 5000, gpu_resource: "", gpu_name: "", lock_token: "",
      lock_expires_at: "1970-01-01T00:00:00.000000", settles_at: "1970-01-01T00:00:00.000000",
      changed_at: "1970-01-01T00:00:00.000000", backoff_count: 0}
    - {id: "unsure", min_size: 0, max_size: 5000, gpu_resource: "", gpu_name: "",
      lock_token: "041665156e694c57a4a6ee698b29c5a8", lock_expires_at: "2026-12-29T12:32:23.240000",
      settles_at: "2026-12-29T12:32:41.285000", changed_at: "2026-12-29T12:32:14.285000", backoff_count: 0}
    - {id: "drained", min_size: 0, max_size: 5000, gpu_resource: "", gpu_name: "", lock_token: "",
      lock_expires_at: "1970-01-01T00:00:00.000000", settles_at: "1970-01-01T00:00:00.000000",
      changed_at: "1970-01-01T00:00:00.000000", backoff_count: 0}
    - {id: "planned", min_size: 0, max_size: 5000, gpu_resource: "", gpu_name: "", lock_token: "",
      lock_expires_at: "1970-01-01T00:00:00.000000", settles_at: "1970-01-01T00:00:00.000000",
      changed_at: "1970-01-01T00:00:00.000000", backoff_count: 0}
  node_setbacks:
    - {node_uid: "<node:cancelled-0>", count: 1, last_at: "2026-12-29T12:32:16.478000"}
  operator_actions:
    - {id: 1, at: "2026-12-29T12:32:16.478000", actor: "ada", action: "cancel", target: "cancelled-0",
      reason: "it is needed", settled_at: "2026-12-29T12:32:16.478000", result: "deletion 2 is rolling back",
      deletion_id: 2}
  scale_ups:
    - {id: 1, node_group: "growing", state: "provisioning", detail: "1 pending pod fits on no node (Pod default/big)",
      dry_run: false, delta: 1, size_before: 0, taken_back: 0, outcome: "", instances_before: [],
      instances: ["sandbox://growing-0"], registered: [], created_at: "2026-12-29T12:32:06.758000",
      called_at: "2026-12-29T12:32:06.777000", settles_at: "2026-12-29T12:32:06.785000",
      deadline_at: "2026-12-29T12:47:06.777000", version: 2, claimed: false, errors: 0}
  batch_members:
    - {batch_id: 1, deletion_id: 1, outcome: "accepted"}
    - {batch_id: 2, deletion_id: 5, outcome: "unknown"}
  deletion_events:
    - {id: 1, deletion_id: 1, at: "2026-12-29T12:31:59.231000", to_state: "planned",
      message: "empty, at 0% utilization, with 0 pods to move", actor: ""}
    - {id: 2, deletion_id: 2, at: "2026-12-29T12:31:59.231000", to_state: "planned",
      message: "underutilized, at 2% utilization, with 1 pods to move", actor: ""}
    - {id: 3, deletion_id: 3, at: "2026-12-29T12:31:59.231000", to_state: "planned",
      message: "underutilized, at 2% utilization, with 1 pods to move", actor: ""}
    - {id: 4, deletion_id: 4, at: "2026-12-29T12:31:59.231000", to_state: "planned",
      message: "underutilized, at 5% utilization, with 2 pods to move", actor: ""}
    - {id: 5, deletion_id: 1, at: "2026-12-29T12:31:59.259000", from_state: "planned", to_state: "draining",
      message: "tainted", actor: ""}
    - {id: 6, deletion_id: 2, at: "2026-12-29T12:31:59.259000", from_state: "planned", to_state: "draining",
      message: "tainted", actor: ""}
    - {id: 7, deletion_id: 3, at: "2026-12-29T12:31:59.259000", from_state: "planned", to_state: "draining",
      message: "tainted", actor: ""}
    - {id: 8, deletion_id: 4, at: "2026-12-29T12:31:59.259000", from_state: "planned", to_state: "draining",
      message: "tainted", actor: ""}
    - {id: 9, deletion_id: 1, at: "2026-12-29T12:31:59.504000", from_state: "draining", to_state: "drained",
      message: "no workload is left", actor: ""}
    - {id: 10, deletion_id: 1, at: "2026-12-29T12:32:05.544000", from_state: "drained", to_state: "deleting",
      message: "in batch 1", actor: ""}
    - {id: 11, deletion_id: 1, at: "2026-12-29T12:32:06.568000", from_state: "deleting", to_state: "deleted",
      message: "the instance is gone", actor: ""}
    - {id: 12, deletion_id: 5, at: "2026-12-29T12:32:08.025000", to_state: "planned",
      message: "empty, at 0% utilization, with 0 pods to move", actor: ""}
    - {id: 13, deletion_id: 5, at: "2026-12-29T12:32:08.045000", from_state: "planned", to_state: "draining",
      message: "tainted", actor: ""}
    - {id: 14, deletion_id: 5, at: "2026-12-29T12:32:08.263000", from_state: "draining", to_state: "drained",
      message: "no workload is left", actor: ""}
    - {id: 15, deletion_id: 5, at: "2026-12-29T12:32:14.282000", from_state: "drained", to_state: "deleting",
      message: "in batch 2", actor: ""}
    - {id: 16, deletion_id: 6, at: "2026-12-29T12:32:15.771000", to_state: "planned",
      message: "empty, at 0% utilization, with 0 pods to move", actor: ""}
    - {id: 17, deletion_id: 6, at: "2026-12-29T12:32:15.787000", from_state: "planned", to_state: "draining",
      message: "tainted", actor: ""}
    - {id: 18, deletion_id: 6, at: "2026-12-29T12:32:16.007000", from_state: "draining", to_state: "drained",
      message: "no workload is left", actor: ""}
    - {id: 19, deletion_id: 2, at: "2026-12-29T12:32:16.478000", from_state: "draining", to_state: "rolling_back",
      message: "cancelled by ada: it is needed", actor: "ada"}
    - {id: 20, deletion_id: 7, at: "2026-12-29T12:32:17.773000", to_state: "planned",
      message: "empty, at 0% utilization, with 0 pods to move", actor: ""}
  evictions:
    - {id: 1, deletion_id: 2, node_name: "cancelled-0", node_group: "cancelled", namespace: "default",
      pod_name: "api-0", pod_uid: "<pod:api-0>", state: "refused", reason: "drain", detail: "", dry_run: false,
      priority: 0, pod_grace_seconds: 600, grace_seconds: 600, attempts: 4,
      error: "the API server answered 429 to POST /api/v1/namespaces/default/pods/api-0/eviction: Refused", budget: "",
      created_at: "2026-12-29T12:31:59.505249", updated_at: "2026-12-29T12:32:14.603000", shape: {namespace: "default",
      labels: {app: "api"}, requests: {cpu: 100, memory: 67108864}, owner: {kind: "ReplicaSet", name: "api",
      uid: "<owner:api>"}, priority: 0, qos: 1, grace_seconds: 600, node_affinity: [{labels: [{key: "sandbox/group",
      operator: "In", values: ["spare", "cancelled"]}], fields: []}],
      tolerations: [{key: "node.kubernetes.io/not-ready", operator: "Exists", value: "", effect: "NoExecute"},
      {key: "node.kubernetes.io/unreachable", operator: "Exists", value: "", effect: "NoExecute"}]}, claims: "",
      version: 0, claimed: false, errors: 0}
    - {id: 2, deletion_id: 3, node_name: "stopping-0", node_group: "stopping", namespace: "default",
      pod_name: "slow-0", pod_uid: "<pod:slow-0>", state: "evicted", reason: "drain", detail: "", dry_run: false,
      priority: 0, pod_grace_seconds: 600, grace_seconds: 600, attempts: 1, error: "", budget: "",
      created_at: "2026-12-29T12:31:59.505483", evicted_at: "2026-12-29T12:31:59.533000",
      updated_at: "2026-12-29T12:31:59.533000", shape: {namespace: "default", labels: {app: "slow"},
      requests: {cpu: 100, memory: 67108864}, owner: {kind: "ReplicaSet", name: "slow", uid: "<owner:slow>"},
      priority: 0, qos: 1, grace_seconds: 600, node_affinity: [{labels: [{key: "sandbox/group", operator: "In",
      values: ["spare", "stopping"]}], fields: []}], tolerations: [{key: "node.kubernetes.io/not-ready",
      operator: "Exists", value: "", effect: "NoExecute"}, {key: "node.kubernetes.io/unreachable", operator: "Exists",
      value: "", effect: "NoExecute"}]}, claims: "", version: 0, claimed: false, errors: 0}
    - {id: 3, deletion_id: 4, node_name: "refused-0", node_group: "refused", namespace: "default", pod_name: "db-0",
      pod_uid: "<pod:db-0>", state: "refused", reason: "drain", detail: "", dry_run: false, priority: 0,
      pod_grace_seconds: 600, grace_seconds: 600, attempts: 5,
      error: "the API server answered 429 to POST /api/v1/namespaces/default/pods/db-0/eviction: Refused", budget: "",
      created_at: "2026-12-29T12:31:59.505556", updated_at: "2026-12-29T12:32:14.920000", shape: {namespace: "default",
      labels: {app: "db"}, requests: {cpu: 100, memory: 67108864}, owner: {kind: "ReplicaSet", name: "db",
      uid: "<owner:db>"}, priority: 0, qos: 1, grace_seconds: 600, node_affinity: [{labels: [{key: "sandbox/group",
      operator: "In", values: ["spare", "refused"]}], fields: []}], tolerations: [{key: "node.kubernetes.io/not-ready",
      operator: "Exists", value: "", effect: "NoExecute"}, {key: "node.kubernetes.io/unreachable", operator: "Exists",
      value: "", effect: "NoExecute"}]}, claims: "", version: 0, claimed: false, errors: 0}
    - {id: 4, deletion_id: 4, node_name: "refused-0", node_group: "refused", namespace: "default", pod_name: "web-0",
      pod_uid: "<pod:web-0>", state: "evicted", reason: "drain", detail: "", dry_run: false, priority: 0,
      pod_grace_seconds: 600, grace_seconds: 600, attempts: 1, error: "", budget: "",
      created_at: "2026-12-29T12:31:59.505611", evicted_at: "2026-12-29T12:31:59.533000",
      updated_at: "2026-12-29T12:31:59.533000", shape: {namespace: "default", labels: {app: "web"},
      requests: {cpu: 100, memory: 67108864}, owner: {kind: "ReplicaSet", name: "web", uid: "<owner:web>"},
      priority: 0, qos: 1, grace_seconds: 600, node_affinity: [{labels: [{key: "sandbox/group", operator: "In",
      values: ["spare", "refused"]}], fields: []}], tolerations: [{key: "node.kubernetes.io/not-ready",
      operator: "Exists", value: "", effect: "NoExecute"}, {key: "node.kubernetes.io/unreachable", operator: "Exists",
      value: "", effect: "NoExecute"}]}, claims: "", version: 0, claimed: false, errors: 0}
  failures:
    - {id: 1, deletion_id: 7, node_name: "planned-0", node_group: "planned", step: "taint", attempt: 1,
      error: "the API server answered 503 to PATCH /api/v1/nodes/planned-0: Refused", at: "2026-12-29T12:32:17.787000"}
  scale_up_events:
    - {id: 1, scale_up_id: 1, at: "2026-12-29T12:32:06.758000", to_state: "planned",
      message: "0 + 1: 1 pending pod fits on no node (Pod default/big)"}
    - {id: 2, scale_up_id: 1, at: "2026-12-29T12:32:06.777000", from_state: "planned", to_state: "calling",
      message: "from 0 to 1"}
    - {id: 3, scale_up_id: 1, at: "2026-12-29T12:32:06.785000", from_state: "calling", to_state: "provisioning",
      message: "the cloud accepted"}
  scale_up_pods:
    - {scale_up_id: 1, pod_uid: "<pod:big>", namespace: "default", pod_name: "big"}
