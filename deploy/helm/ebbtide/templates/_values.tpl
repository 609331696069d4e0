{{/*
Reading values. Any of them may be missing: a null removes a default, and `--reuse-values` brings the defaults of an
older chart. And `--set-string` gives numbers and booleans as text.
*/}}

{{/* A scalar as text. Through JSON, because Helm holds every number as a float and would print a million as 1e+06. */}}
{{- define "ebbtide.text" -}}
{{- if kindIs "string" . }}{{ . }}{{ else if not (kindIs "invalid" .) }}{{ toJson . }}{{ end }}
{{- end }}

{{/* Not empty if a boolean is true. */}}
{{- define "ebbtide.on" -}}
{{- if eq (toString .) "true" }}true{{ end }}
{{- end }}

{{/* Labels or annotations, as YAML with every value as text. Takes a list of maps, of which the first to set a key wins. */}}
{{- define "ebbtide.textMap" -}}
{{- $merged := dict }}
{{- range reverse . }}
{{- range $key, $value := . }}
{{- if not (kindIs "invalid" $value) }}{{ $_ := set $merged $key (include "ebbtide.text" $value) }}{{ end }}
{{- end }}
{{- end }}
{{- toYaml $merged }}
{{- end }}

{{/* The rows of one table in other-values.yaml that apply, as a YAML map from value to reason. Takes (list $ TABLE). */}}
{{- define "ebbtide.otherValues" -}}
{{- $values := (first .).Values }}
{{- range $row := get ((first .).Files.Get "other-values.yaml" | fromYaml) (last .) }}
{{- range $key, $default := $row.keys }}
{{- $value := $values }}
{{- range splitList "." $key }}{{ $value = get ($value | default dict) . }}{{ end }}
{{- $text := include "ebbtide.text" $value }}
{{- if not (or (has $text (list "" "{}" "[]" (include "ebbtide.text" $default))) (get $values ($row.unless | default ""))) }}
{{ $key }}: {{ quote $row.why }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* Stops the install, naming every value that would do harm if it were passed on or dropped. */}}
{{- define "ebbtide.refusals" -}}
{{- $refused := include "ebbtide.otherValues" (list . "refused") | fromYaml }}
{{- if not (include "ebbtide.on" .Values.rbac.create) }}{{ $_ := unset $refused "rbac.clusterScoped" }}{{ end }}
{{- if not (has .Values.cloudProvider (list "aws" "azure" "clusterapi" "externalgrpc" "gce")) }}
{{- $_ := set $refused "cloudProvider" (printf "%v is not supported; choose aws, azure, clusterapi, externalgrpc or gce" .Values.cloudProvider) }}
{{- end }}
{{- range $key, $flags := pick .Values "extraArgs" "customArgs" }}
{{- if regexMatch "(database|redis)-url" (toJson $flags) }}
{{- $_ := set $refused $key "a URL among the flags would show its password; use database.urlSecret and redis.urlSecret" }}
{{- end }}
{{- end }}
{{- if eq (toString .Values.replicaCount) "0" }}
{{- $_ := set $refused "replicaCount" "0 could leave nodes half drained; stop ebbtide with `ebbtide pause` or `ebbtide stand-down`" }}
{{- end }}
{{- with .Values.podDisruptionBudget }}
{{- if and .minAvailable .maxUnavailable }}
{{- $_ := set $refused "podDisruptionBudget" "set only one of minAvailable and maxUnavailable" }}
{{- end }}
{{- end }}
{{- with $refused }}
{{- fail (printf "these values are refused:%s" (include "ebbtide.reasons" .)) }}
{{- end }}
{{- end }}

{{/* The values that are set and have no effect, as a YAML map from value to reason. */}}
{{- define "ebbtide.withoutEffect" -}}
{{- $noted := include "ebbtide.otherValues" (list . "withoutEffect") | fromYaml }}
{{- $tables := .Files.Get "other-values.yaml" | fromYaml }}
{{- $known := $tables.known }}
{{- range concat $tables.refused $tables.withoutEffect }}{{ $known = concat $known (keys .keys) }}{{ end }}
{{- range $key, $value := .Values }}
{{- if not (has $key $known) }}{{ $_ := set $noted $key "the chart has no such value" }}{{ end }}
{{- end }}
{{- if include "ebbtide.isClusterAutoscalersImage" . }}
{{- $why := printf "it names Cluster Autoscaler's image, so the pods run %s" (include "ebbtide.image" .) }}
{{- $_ := merge $noted (dict "image.repository" $why "image.tag" $why) }}
{{- end }}
{{- if and .Values.resources (include "ebbtide.hasOwnLoopResources" .) }}
{{- $_ := set $noted "resources" "loop.resources is set too" }}
{{- end }}
{{- if and .Values.secretKeyRefNameOverride (not (has .Values.cloudProvider (list "aws" "azure"))) }}
{{- $_ := set $noted "secretKeyRefNameOverride" "it is for aws and azure" }}
{{- end }}
{{- toYaml $noted }}
{{- end }}

{{- define "ebbtide.reasons" -}}
{{- range $key, $why := . }}
  {{ $key }}: {{ $why }}
{{- end }}
{{- end }}

{{- define "ebbtide.isClusterAutoscalersImage" -}}
{{- if hasSuffix "/autoscaling/cluster-autoscaler" (toString .Values.image.repository) }}true{{ end }}
{{- end }}

{{- define "ebbtide.image" -}}
{{- $image := ternary dict .Values.image (not (empty (include "ebbtide.isClusterAutoscalersImage" .))) }}
{{- $image.repository | default "ebbtide" }}:{{ include "ebbtide.text" $image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* A template cannot tell a given value from a default, except by repeating the one in values.yaml. */}}
{{- define "ebbtide.hasOwnLoopResources" -}}
{{- $default := dict "requests" (dict "cpu" "200m" "memory" "400Mi") "limits" (dict "memory" "2Gi") }}
{{- with .Values.loop.resources }}{{ if ne (toJson .) (toJson $default) }}true{{ end }}{{ end }}
{{- end }}

{{/* A map whose keys and values are templates, rendered as YAML. Takes (list $ MAP). */}}
{{- define "ebbtide.templatedMap" -}}
{{- range $key, $value := include "ebbtide.textMap" (rest .) | fromYaml }}
{{ tpl $key (first $) | quote }}: {{ tpl $value (first $) | quote }}
{{- end }}
{{- end }}
