{{- $service := .Values.service | default dict }}
{{- $port := $service.portName | default "http" }}
{{- if ne (toString $service.create) "false" }}
apiVersion: v1
kind: Service
metadata:
  {{- include "ebbtide.metadataWith" (dict "root" . "component" "loop" "labels" $service.labels "annotations" $service.annotations) | nindent 2 }}
spec:
  type: {{ $service.type | default "ClusterIP" }}
  {{- with $service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  selector:
    {{- include "ebbtide.selector" (list . "loop") | nindent 4 }}
  ports:
    - {name: {{ $port }}, port: {{ $service.servicePort | default 8085 }}, targetPort: http}
{{- end }}
{{- $monitor := .Values.serviceMonitor | default dict }}
{{- if include "ebbtide.on" $monitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "ebbtide.metadataWith" (dict "root" . "component" "loop" "namespace" $monitor.namespace "selectedBy" $monitor.selector "annotations" $monitor.annotations) | nindent 2 }}
spec:
  namespaceSelector:
    matchNames: [{{ quote .Release.Namespace }}]
  selector:
    matchLabels:
      {{- include "ebbtide.selector" (list . "loop") | nindent 6 }}
  endpoints:
    - port: {{ $port }}
      path: {{ $monitor.path | default "/metrics" }}
      {{- with $monitor.interval }}
      interval: {{ . }}
      {{- end }}
      {{- range $field, $rules := pick $monitor "relabelings" "metricRelabelings" }}
      {{- with $rules }}
      {{ $field }}:
        {{- tpl (toYaml .) $ | nindent 8 }}
      {{- end }}
      {{- end }}
{{- end }}
{{- $alerts := .Values.prometheusRule | default dict }}
{{- if include "ebbtide.on" $alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "ebbtide.metadataWith" (dict "root" . "component" "loop" "namespace" $alerts.namespace "selectedBy" $alerts.additionalLabels) | nindent 2 }}
spec:
  groups:
    - name: {{ include "ebbtide.name" . }}
      {{- with $alerts.interval }}
      interval: {{ . }}
      {{- end }}
      rules:
        {{- tpl (toYaml ($alerts.rules | default list)) . | nindent 8 }}
{{- end }}
