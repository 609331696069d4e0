{{- /*
Not a hook: one that ran first would find no bundled database, and one that ran last would deadlock `--wait`. Workers
refuse an old schema, and are restarted until this is done. A Job cannot be changed, so its name follows its content.
*/}}
{{- $pod := include "ebbtide.process" (dict "root" . "component" "migration" "pinned" false "restartPolicy" "OnFailure" "args" (list "db" "upgrade") "resources" .Values.migration.resources) }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- $name := printf "%s-migration-%s" (include "ebbtide.name" .) (sha256sum $pod | trunc 8) }}
  {{- include "ebbtide.metadataWith" (dict "root" . "component" "migration" "name" $name) | nindent 2 }}
spec:
  backoffLimit: 30
  template:
    {{- $pod | nindent 4 }}
