{{- include "ebbtide.refusals" . }}
{{- /* The notes again, for `helm template` and a parent chart, which print none. */}}
{{- $annotations := dict }}
{{- with include "ebbtide.withoutEffect" . | fromYaml }}
{{- $_ := set $annotations "ebbtide/values-without-effect" (keys . | sortAlpha | join ", ") }}
{{- end }}
{{- /* Two loops would share one queue, and the one without the lease would swallow half of the ticks. */}}
{{ include "ebbtide.deployment" (dict "root" . "component" "loop" "replicas" 1 "strategy" (dict "type" "Recreate") "annotations" $annotations) }}
  template:
    {{- $args := list "worker" "--role=loop" }}
    {{- /* Not merged, or a limit of Cluster Autoscaler's could fall below a request of ours. */}}
    {{- $resources := .Values.resources | default .Values.loop.resources }}
    {{- if include "ebbtide.hasOwnLoopResources" . }}{{ $resources = .Values.loop.resources }}{{ end }}
    {{- include "ebbtide.process" (dict "root" . "component" "loop" "pinned" true "acts" true "args" $args "resources" $resources) | nindent 4 }}
          ports:
            - name: http
              containerPort: {{ include "ebbtide.flag" (list . "address") | default ":8085" | splitList ":" | last }}
          startupProbe:
            tcpSocket: {port: http}
            periodSeconds: 5
            failureThreshold: 60
          # Not /health-check: a failing loop must stay in the Service, so that its metrics are still scraped.
          readinessProbe:
            tcpSocket: {port: http}
          livenessProbe:
            httpGet: {path: /health-check, port: http}
            timeoutSeconds: 10
            periodSeconds: 20
{{- $vpa := .Values.vpa | default dict }}
{{- if include "ebbtide.on" $vpa.enabled }}
---
apiVersion: autoscaling.k8s.io/v1
kind: VerticalPodAutoscaler
metadata:
  {{- include "ebbtide.metadata" (list . "loop") | nindent 2 }}
spec:
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "ebbtide.name" . }}-loop}
  updatePolicy: {updateMode: {{ $vpa.updateMode | default "Auto" | quote }}}
  recommenders: {{ $vpa.recommenders | default (list (dict "name" ($vpa.recommender | default "default"))) | toJson }}
  resourcePolicy:
    containerPolicies:
      - {{ merge (dict "containerName" "loop") ($vpa.containerPolicy | default dict) | toJson }}
{{- end }}
