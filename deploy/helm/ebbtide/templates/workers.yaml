apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "ebbtide.metadata" (list . "worker") | nindent 2 }}
spec:
  replicas: {{ .Values.workers.replicas }}
  selector:
    matchLabels:
      {{- include "ebbtide.selector" (list . "worker") | nindent 6 }}
  template:
    {{- $args := list "worker" "--role=actions" (printf "--concurrency=%v" .Values.workers.concurrency) "--heartbeat-file=/tmp/heartbeat" }}
    {{- include "ebbtide.process" (dict "root" . "component" "worker" "pinned" false "acts" true "args" $args "resources" .Values.workers.resources) | nindent 4 }}
          {{- include "ebbtide.heartbeatProbes" . | nindent 10 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "ebbtide.selector" (list . "worker") | nindent 14 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "ebbtide.metadata" (list . "worker") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "ebbtide.selector" (list . "worker") | nindent 6 }}
