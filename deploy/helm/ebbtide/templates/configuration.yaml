{{- with .Values.deschedulerPolicy }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "ebbtide.metadata" (list $ "policy") | nindent 2 }}
data:
  policy.yaml: |
    {{- toYaml (merge (dict) . (dict "apiVersion" "descheduler/v1alpha2" "kind" "DeschedulerPolicy")) | nindent 4 }}
{{- end }}
{{- with .Values.expanderPriorities }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: cluster-autoscaler-priority-expander
  namespace: {{ include "ebbtide.flag" (list $ "namespace") | quote }}
data:
  priorities: |
    {{- if kindIs "string" . }}
    {{- . | nindent 4 }}
    {{- else }}
    {{- range $priority, $patterns := . }}
    {{ $priority }}: {{ toJson $patterns }}
    {{- end }}
    {{- end }}
{{- end }}
