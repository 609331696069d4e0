apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "ebbtide.metadata" (list . "beat") | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- include "ebbtide.selector" (list . "beat") | nindent 6 }}
  template:
    {{- $args := list "beat" "--heartbeat-file=/tmp/heartbeat" }}
    {{- include "ebbtide.process" (dict "root" . "component" "beat" "pinned" true "args" $args "resources" .Values.beat.resources) | nindent 4 }}
          {{- include "ebbtide.heartbeatProbes" . | nindent 10 }}
