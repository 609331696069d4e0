# Prometheus rules. They assume that this Prometheus scrapes one installation, and no dry run beside it.
groups:
  - name: ebbtide
    rules:
      - alert: EbbtideHasNoLeader
        expr: absent(ebbtide_leader) or max(ebbtide_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No loop is planning, so the cluster neither grows nor shrinks
          description: The loop is down, cannot reach its database, or another autoscaler holds the Lease. See its log.
      - alert: EbbtideLoopFails
        expr: >-
          max(ebbtide_leader) == 1
          unless time() - max(cluster_autoscaler_last_activity{activity="mainSuccessful"}) < 300
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The leading loop makes no plan
          description: Run `ebbtide status` for its last error.
      - alert: EbbtideCannotReachServer
        expr: min by (server) (ebbtide_up) == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The loop cannot reach its {{ $labels.server }}
          description: Without Redis nodes are added and none are removed. Without the other servers nothing is scaled.
      - alert: EbbtideWorkersBehind
        expr: max(min_over_time(ebbtide_queue_depth{queue="actions"}[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Tasks wait for a worker
          description: The action workers are down, or too few.
      - alert: EbbtideDeletionStuck
        expr: max(ebbtide_open_deletions{state="stuck"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes stay closed because the cloud has not removed their instances"
          description: "`ebbtide status` names them. Look at the instances in the cloud."
      - alert: EbbtideDeletionSlow
        expr: max(ebbtide_oldest_open_deletion_age_seconds) > 3600 unless max(ebbtide_open_deletions{state="stuck"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A deletion has been open for over an hour
          description: "`ebbtide status` says what it waits for."
      - alert: EbbtideDeletionsFail
        expr: sum(increase(ebbtide_deletions_total{outcome="failed"}[1h])) > 3
        labels: {severity: warning}
        annotations:
          summary: Deletions keep failing
          description: "`ebbtide history` gives the step and the error of each."
      - alert: EbbtideScaleUpsFail
        expr: sum by (reason) (increase(cluster_autoscaler_failed_scale_ups_total[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A scale-up failed with {{ $labels.reason }}
          description: The status ConfigMap names the group and gives the cloud's message.
      - alert: EbbtideReplacementsFail
        expr: sum by (reason) (increase(ebbtide_replacements_total{outcome="failed"}[1h])) > 2
        labels: {severity: warning}
        annotations:
          summary: Replacements of {{ $labels.reason }} nodes keep failing
          description: "`ebbtide history --state failed` says why."
      - alert: EbbtideReplacementBlocked
        expr: max by (reason) (ebbtide_blocked_due_nodes) > 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} {{ $labels.reason }} nodes can't be replaced"
          description: "`ebbtide status` says what holds them."
      - alert: EbbtideSuccessorsDrifted
        expr: max by (node_group) (ebbtide_drift_stopped) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The drifted nodes of {{ $labels.node_group }} are no longer replaced
          description: The group launched an instance that differs from its own template. Find out why.
      - alert: EbbtidePodsGetNoNode
        expr: max(ebbtide_unhelped_pods) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} pending pods get no node"
          description: The NotTriggerScaleUp Event of each says why.
      - alert: EbbtideClusterUnhealthy
        expr: min(cluster_autoscaler_cluster_safe_to_autoscale) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Too many nodes are unready, so scaling has stopped
          description: Repair the nodes, or raise --max-total-unready-percentage.
      - alert: EbbtideLeftPaused
        expr: max by (direction) (ebbtide_paused) == 1
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: Scaling {{ $labels.direction }} has been paused for six hours
          description: Run `ebbtide resume`.
