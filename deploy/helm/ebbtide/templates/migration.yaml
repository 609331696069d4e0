{{- /*
Not a hook: one that ran first would find no bundled database, and one that ran last would deadlock `--wait`. Workers
refuse an old schema, and are restarted until this is done. A Job cannot be changed, so its name follows its content.
*/}}
{{- $pod := include "ebbtide.process" (dict "root" . "component" "migration" "pinned" false "restartPolicy" "OnFailure" "args" (list "db" "upgrade") "resources" .Values.migration.resources) }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "ebbtide.name" . }}-migration-{{ sha256sum $pod | trunc 8 }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "ebbtide.labels" (list . "migration") | nindent 4 }}
spec:
  backoffLimit: 30
  template:
    {{- $pod | nindent 4 }}
