{{- if not .Values.priorityClassName }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  {{- include "ebbtide.metadataWith" (dict "root" . "component" "priority" "name" (include "ebbtide.name" .) "clusterWide" true) | nindent 2 }}
value: 1000000000
preemptionPolicy: PreemptLowerPriority
description: On a full cluster the autoscaler must take another pod's place, since nothing else would add a node for it.
{{- end }}
