apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "ebbtide.metadata" (list . "loop") | nindent 2 }}
spec:
  replicas: 1
  # Two loops would share one queue, and the one without the lease would swallow half of the ticks.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "ebbtide.selector" (list . "loop") | nindent 6 }}
  template:
    {{- $args := list "worker" "--role=loop" }}
    {{- include "ebbtide.process" (dict "root" . "component" "loop" "pinned" true "acts" true "args" $args "resources" .Values.loop.resources) | nindent 4 }}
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
---
apiVersion: v1
kind: Service
metadata:
  {{- include "ebbtide.metadata" (list . "loop") | nindent 2 }}
spec:
  selector:
    {{- include "ebbtide.selector" (list . "loop") | nindent 4 }}
  ports:
    - {name: http, port: 8085, targetPort: http}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "ebbtide.metadata" (list . "loop") | nindent 2 }}
    {{- with .Values.serviceMonitor.selector }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      {{- include "ebbtide.selector" (list . "loop") | nindent 6 }}
  endpoints:
    - {port: http, path: /metrics, interval: {{ .Values.serviceMonitor.interval }}}
{{- end }}
