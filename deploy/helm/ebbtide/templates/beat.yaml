{{ include "ebbtide.deployment" (dict "root" . "component" "beat" "replicas" 1) }}
  template:
    {{- $args := list "beat" "--heartbeat-file=/tmp/heartbeat" }}
    {{- include "ebbtide.process" (dict "root" . "component" "beat" "pinned" true "args" $args "resources" .Values.beat.resources) | nindent 4 }}
          {{- include "ebbtide.heartbeatProbes" . | nindent 10 }}
