{{ include "ebbtide.deployment" (dict "root" . "component" "worker" "replicas" .Values.workers.replicas "strategy" .Values.updateStrategy) }}
  template:
    {{- $args := list "worker" "--role=actions" (printf "--concurrency=%v" .Values.workers.concurrency) "--heartbeat-file=/tmp/heartbeat" }}
    {{- include "ebbtide.process" (dict "root" . "component" "worker" "pinned" false "acts" true "args" $args "resources" .Values.workers.resources) | nindent 4 }}
          {{- include "ebbtide.heartbeatProbes" . | nindent 10 }}
      topologySpreadConstraints:
        {{- $byNode := dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" }}
        {{- range .Values.topologySpreadConstraints | default (list $byNode) }}
        - {{- toYaml (omit . "labelSelector" "maxSkew") | nindent 10 }}
          maxSkew: {{ .maxSkew }}
          {{- /* A copied selector would count Cluster Autoscaler's pods. */}}
          labelSelector:
            matchLabels:
              {{- include "ebbtide.selector" (list $ "worker") | nindent 14 }}
        {{- end }}
{{- $budget := .Values.podDisruptionBudget }}
{{- if or (kindIs "map" $budget) (not (hasKey .Values "podDisruptionBudget")) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "ebbtide.metadataWith" (dict "root" . "component" "worker" "annotations" ($budget).annotations) | nindent 2 }}
spec:
  {{- $least := include "ebbtide.text" ($budget).minAvailable }}
  {{- if and $least (not ($budget).maxUnavailable) }}
  minAvailable: {{ $least }}
  {{- else }}
  maxUnavailable: {{ include "ebbtide.text" ($budget).maxUnavailable | default 1 }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "ebbtide.selector" (list . "worker") | nindent 6 }}
{{- end }}
