{{/* The settings, as a YAML list of flags. */}}
{{- define "ebbtide.flags" -}}
{{- include "ebbtide.refusals" . -}}
- --cloud-provider={{ .Values.cloudProvider }}
- --namespace={{ .Release.Namespace }}
{{- with .Values.cloudConfigPath }}
- {{ printf "--cloud-config=%s" . | quote }}
{{- end }}
{{- range .Values.autoscalingGroups }}
- {{ printf "--nodes=%v:%v:%v" .minSize .maxSize .name | quote }}
{{- end }}
{{- range include "ebbtide.discovery" . | fromYamlArray }}
- {{ printf "--node-group-auto-discovery=%s" . | quote }}
{{- end }}
{{- if .Values.deschedulerPolicy }}
- --policy-config-file=/etc/ebbtide/policy/policy.yaml
{{- end }}
{{- range $key, $value := .Values.extraArgs }}
{{- $flag := regexFind "^[^_]+" $key }}
{{- if kindIs "invalid" $value }}
- --{{ $flag }}
{{- else }}
{{- /* As JSON, because Helm holds every number as a float and would print a million as 1e+06. */}}
- {{ printf "--%s=%s" $flag (ternary $value (toJson $value) (kindIs "string" $value)) | quote }}
{{- end }}
{{- end }}
{{- range .Values.customArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{- define "ebbtide.discovery" -}}
{{- $discovery := .Values.autoDiscovery }}
{{- $cluster := tpl ($discovery.clusterName | default "") . }}
{{- if and (eq .Values.cloudProvider "aws") $cluster }}
- {{ printf "asg:tag=%s" (tpl (join "," $discovery.tags) .) | quote }}
{{- else if and (eq .Values.cloudProvider "azure") $cluster }}
- {{ printf "label:cluster-autoscaler-enabled=true,cluster-autoscaler-name=%s" $cluster | quote }}
{{- else if eq .Values.cloudProvider "gce" }}
{{- range .Values.autoscalingGroupsnamePrefix }}
- {{ printf "mig:namePrefix=%s,min=%v,max=%v" (tpl .name $) .minSize .maxSize | quote }}
{{- end }}
{{- else if eq .Values.cloudProvider "clusterapi" }}
{{- $terms := list }}
{{- with $cluster }}{{ $terms = append $terms (printf "clusterName=%s" .) }}{{ end }}
{{- with $discovery.namespace }}{{ $terms = append $terms (printf "namespace=%s" .) }}{{ end }}
{{- range $discovery.labels }}
{{- range $key, $value := . }}{{ $terms = append $terms (printf "%s=%v" $key $value) }}{{ end }}
{{- end }}
{{- with $terms }}
- {{ printf "clusterapi:%s" (join "," .) | quote }}
{{- end }}
{{- end }}
{{- end }}

{{/* The last value given to a flag, for the RBAC and the probes to follow. Takes (list $ FLAG). */}}
{{- define "ebbtide.flag" -}}
{{- $prefix := printf "--%s=" (last .) }}
{{- $value := "" }}
{{- range include "ebbtide.flags" (first .) | fromYamlArray }}
{{- if hasPrefix $prefix . }}{{ $value = trimPrefix $prefix . }}{{ end }}
{{- if eq (printf "%s=" .) $prefix }}{{ $value = "true" }}{{ end }}
{{- end }}
{{- $value }}
{{- end }}

{{/* Values that would do harm if they were passed on, or silently dropped. */}}
{{- define "ebbtide.refusals" -}}
{{- if not (has .Values.cloudProvider (list "aws" "azure" "clusterapi" "externalgrpc" "gce")) }}
{{- fail (printf "cloudProvider %v is not supported: choose aws, azure, clusterapi, externalgrpc or gce" .Values.cloudProvider) }}
{{- end }}
{{- if regexMatch "(database|redis)-url" (toJson (list .Values.extraArgs .Values.customArgs)) }}
{{- fail "a URL among the flags would show its password: use database.urlSecret and redis.urlSecret" }}
{{- end }}
{{- range list "awsAccessKeyID" "awsSecretAccessKey" "azureClientSecret" "extraEnvConfigMaps" }}
{{- if get $.Values . }}
{{- fail (printf "%s is not taken: give the cloud SDK its own variables through envFromSecret or envFromConfigMap" .) }}
{{- end }}
{{- end }}
{{- if or .Values.extraVolumeSecrets .Values.clusterAPIKubeconfigSecret (ne (.Values.clusterAPIMode | default "incluster-incluster") "incluster-incluster") }}
{{- fail "extraVolumeSecrets, clusterAPIKubeconfigSecret and clusterAPIMode are not taken: mount files with extraVolumes and extraVolumeMounts, and name them in cloudConfigPath or extraArgs.kubeconfig" }}
{{- end }}
{{- end }}
