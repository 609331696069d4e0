{{/* Short enough for a suffix, and for the hashes that Jobs and StatefulSets add to labels. */}}
{{- define "ebbtide.name" -}}
{{- $name := .Values.nameOverride | default .Chart.Name -}}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) -}}
{{- .Values.fullnameOverride | default $joined | trunc 42 | trimSuffix "-" -}}
{{- end }}

{{- define "ebbtide.serviceAccount" -}}
{{- $account := .Values.rbac.serviceAccount -}}
{{- $account.name | default (ternary (include "ebbtide.name" .) "default" $account.create) -}}
{{- end }}

{{/* These three take (list $ COMPONENT). */}}
{{- define "ebbtide.selector" -}}
app.kubernetes.io/name: ebbtide
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "ebbtide.labels" -}}
{{ include "ebbtide.selector" . }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "ebbtide.metadata" -}}
name: {{ include "ebbtide.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "ebbtide.labels" . | nindent 2 }}
{{- end }}
