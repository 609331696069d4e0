{{/* These two take the user's security context, if any, and give it merged over the chart's. */}}
{{- define "ebbtide.podSecurity" -}}
{{- $own := dict "runAsNonRoot" true "fsGroupChangePolicy" "OnRootMismatch" "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- range list "runAsUser" "runAsGroup" "fsGroup" }}{{ $_ := set $own . 10001 }}{{ end }}
{{- include "ebbtide.securityContext" (list $own .) }}
{{- end }}

{{- define "ebbtide.containerSecurity" -}}
{{- $own := dict "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
{{- /* The API server refuses a privileged container that may not escalate. */}}
{{- $_ := set $own "allowPrivilegeEscalation" (eq (toString (. | default dict).privileged) "true") }}
{{- include "ebbtide.securityContext" (list $own .) }}
{{- end }}

{{/* Takes (list OWN GIVEN). A null removes a field, as OpenShift needs for the user and the groups. */}}
{{- define "ebbtide.securityContext" -}}
{{- $merged := first . }}
{{- /* Else the kubelet would refuse to start the container. */}}
{{- if eq (toString (last . | default dict).runAsUser) "0" }}{{ $_ := set $merged "runAsNonRoot" false }}{{ end }}
{{- range $field, $value := last . }}
{{- if kindIs "invalid" $value }}
{{- $_ := unset $merged $field }}
{{- else if kindIs "map" $value }}
{{- $_ := set $merged $field (mergeOverwrite (get $merged $field | default dict) $value) }}
{{- else if and (kindIs "string" $value) (regexMatch "^([0-9]+|true|false)$" (toString $value)) }}
{{- $_ := set $merged $field (printf "[%s]" $value | fromJsonArray | first) }}
{{- else }}
{{- $_ := set $merged $field $value }}
{{- end }}
{{- end -}}
securityContext:
  {{- toYaml $merged | nindent 2 }}
{{- end }}
