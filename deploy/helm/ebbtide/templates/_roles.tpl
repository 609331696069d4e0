{{/* A role's binding, then the role up to its rules. Takes (list $ KIND NAME NAMESPACE). */}}
{{- define "ebbtide.boundRole" -}}
{{- $root := first . }}
{{- $annotations := include "ebbtide.templatedMap" (list $root $root.Values.rbac.annotations) | fromYaml }}
{{- $metadata := dict "root" $root "component" "rbac" "name" (index . 2) "namespace" (last .) "clusterWide" (not (last .)) "annotations" $annotations -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ index . 1 }}Binding
metadata:
  {{- include "ebbtide.metadataWith" $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 1 }}, name: {{ index . 2 }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "ebbtide.serviceAccount" $root }}
    namespace: {{ $root.Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ index . 1 }}
metadata:
  {{- include "ebbtide.metadataWith" $metadata | nindent 2 }}
rules:
{{- end }}

{{/* Takes (list $ PURPOSE NAMESPACE). */}}
{{- define "ebbtide.role" -}}
{{- include "ebbtide.boundRole" (list (first .) "Role" (printf "%s-%s" (include "ebbtide.name" (first .)) (index . 1)) (last .)) }}
{{- end }}

{{/* With a copied fullnameOverride, Cluster Autoscaler's ClusterRole has the same name, and other rules. */}}
{{- define "ebbtide.clusterRole" -}}
{{- $name := include "ebbtide.name" . }}
{{- if include "ebbtide.otherOwner" (list . "rbac.authorization.k8s.io/v1" "ClusterRole" "" $name) }}
{{- $name = printf "%s-%s" $name .Release.Name }}
{{- end }}
{{- include "ebbtide.boundRole" (list . "ClusterRole" $name "") }}
{{- end }}
