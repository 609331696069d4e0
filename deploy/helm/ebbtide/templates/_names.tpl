{{/* Short enough for a suffix, and for the hashes that Jobs and StatefulSets add to labels. */}}
{{- define "ebbtide.name" -}}
{{- $name := .Values.nameOverride | default .Chart.Name -}}
{{- $joined := ternary .Release.Name (printf "%s-%s" .Release.Name $name) (contains $name .Release.Name) -}}
{{- .Values.fullnameOverride | default $joined | trunc 42 | trimSuffix "-" -}}
{{- end }}

{{- define "ebbtide.serviceAccount" -}}
{{- $account := .Values.rbac.serviceAccount -}}
{{- $account.name | default (ternary (include "ebbtide.name" .) "default" (eq (toString $account.create) "true")) -}}
{{- end }}

{{/* These two take (list $ COMPONENT). */}}
{{- define "ebbtide.selector" -}}
app.kubernetes.io/name: ebbtide
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "ebbtide.metadata" -}}
{{- include "ebbtide.metadataWith" (dict "root" (first .) "component" (last .)) }}
{{- end }}

{{/*
Takes a dict of root, component, and optionally labels and selectedBy. Only selectedBy, the labels by which another
program finds the object, can replace a label that the chart's selectors use.
*/}}
{{- define "ebbtide.labels" -}}
{{- $own := include "ebbtide.selector" (list .root .component) | fromYaml }}
{{- $_ := set $own "app.kubernetes.io/managed-by" .root.Release.Service }}
{{- include "ebbtide.textMap" (list .selectedBy $own .labels .root.Values.additionalLabels) }}
{{- end }}

{{/* Takes the same dict, and optionally name, namespace, clusterWide and annotations. */}}
{{- define "ebbtide.metadataWith" -}}
name: {{ .name | default (printf "%s-%s" (include "ebbtide.name" .root) .component) }}
{{- if not .clusterWide }}
namespace: {{ .namespace | default .root.Release.Namespace | quote }}
{{- end }}
labels:
  {{- include "ebbtide.labels" . | nindent 2 }}
{{- with .annotations }}
annotations:
  {{- include "ebbtide.textMap" (list .) | nindent 2 }}
{{- end }}
{{- end }}

{{/*
The other Helm release that owns an object, if one does. Values copied from Cluster Autoscaler's release name some of
its objects, and Helm would refuse to install them a second time. Takes (list $ API_VERSION KIND NAMESPACE NAME).
*/}}
{{- define "ebbtide.otherOwner" -}}
{{- $release := (first .).Release }}
{{- $found := lookup (index . 1) (index . 2) (index . 3 | default $release.Namespace) (last .) }}
{{- $name := dig "metadata" "annotations" "meta.helm.sh/release-name" "" $found }}
{{- $namespace := dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" $found }}
{{- if and $name (or (ne $name $release.Name) (ne $namespace $release.Namespace)) }}{{ $name }}{{ end }}
{{- end }}
