{{/*
The objects whose names the values dictate, as a JSON list. If another release has made one, ebbtide uses that one. A
cloud role trusts a service account by its name, so a renamed copy would not do.
*/}}
{{- define "ebbtide.shareable" -}}
{{- $objects := list }}
{{- if include "ebbtide.on" .Values.rbac.serviceAccount.create }}
{{- $objects = append $objects (include "ebbtide.serviceAccountObject" . | fromYaml) }}
{{- end }}
{{- if .Values.expanderPriorities }}
{{- $objects = append $objects (include "ebbtide.prioritiesObject" . | fromYaml) }}
{{- end }}
{{- range $index, $given := .Values.extraObjects }}
{{- $object := tpl (toYaml $given) $ | fromYaml }}
{{- if not (and $object.apiVersion $object.kind ($object.metadata).name) }}
{{- fail (printf "extraObjects[%d] needs an apiVersion, a kind and a metadata.name" $index) }}
{{- end }}
{{- $objects = append $objects $object }}
{{- end }}
{{- toJson $objects }}
{{- end }}

{{/* Takes (list $ OBJECT). */}}
{{- define "ebbtide.sharedWith" -}}
{{- $object := last . }}
{{- include "ebbtide.otherOwner" (list (first .) $object.apiVersion $object.kind $object.metadata.namespace $object.metadata.name) }}
{{- end }}

{{- define "ebbtide.serviceAccountObject" -}}
{{- $account := .Values.rbac.serviceAccount -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- $annotations := include "ebbtide.templatedMap" (list . $account.annotations) | fromYaml }}
  {{- include "ebbtide.metadataWith" (dict "root" . "component" "rbac" "name" (include "ebbtide.serviceAccount" .) "annotations" $annotations) | nindent 2 }}
automountServiceAccountToken: {{ ne (toString $account.automountServiceAccountToken) "false" }}
{{- end }}

{{- define "ebbtide.prioritiesObject" -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $home := include "ebbtide.flag" (list . "namespace") }}
  {{- include "ebbtide.metadataWith" (dict "root" . "component" "expander" "name" "cluster-autoscaler-priority-expander" "namespace" $home "annotations" .Values.priorityConfigMapAnnotations) | nindent 2 }}
data:
  priorities: |
    {{- if kindIs "string" .Values.expanderPriorities }}
    {{- .Values.expanderPriorities | nindent 4 }}
    {{- else }}
    {{- range $priority, $patterns := .Values.expanderPriorities }}
    {{ $priority }}: {{ toJson $patterns }}
    {{- end }}
    {{- end }}
{{ end }}
