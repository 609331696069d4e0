{{- if include "ebbtide.on" .Values.rbac.create }}
{{- /* The same as ebbtide/cluster/permissions.py, which says what each is for. */}}
{{- $home := include "ebbtide.flag" (list . "namespace") }}
{{- $off := list "false" "False" "FALSE" "f" "F" "0" }}
{{ include "ebbtide.clusterRole" . }}
  - apiGroups: [""]
    resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods, replicationcontrollers]
    verbs: [list, watch]
  - {apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims, resourceclaimtemplates, resourceslices]
    verbs: [list, watch]
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  - apiGroups: [storage.k8s.io]
    resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
    verbs: [list, watch]
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
  {{- $surge := include "ebbtide.flag" (list . "surge-before-eviction") }}
  {{- if or (include "ebbtide.on" .Values.rbac.surge) (and $surge (not (has $surge $off))) }}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  {{- end }}
  {{- $controller := include "ebbtide.flag" (list . "capacity-buffer-controller-enabled") | default "false" }}
  {{- $injection := include "ebbtide.flag" (list . "capacity-buffer-pod-injection-enabled") | default "false" }}
  {{- if not (and (has $controller $off) (has $injection $off)) }}
  - {apiGroups: [""], resources: [podtemplates, resourcequotas], verbs: [list, watch]}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [capacitybuffers], verbs: [list, watch]}
  - {apiGroups: [autoscaling.x-k8s.io], resources: [capacitybuffers/status], verbs: [patch]}
  {{- end }}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- if and (eq .Values.cloudProvider "clusterapi") (not (include "ebbtide.flag" (list . "cloud-config"))) }}
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments, machinesets, machinepools, machines]
    verbs: [get, list]
  - {apiGroups: [cluster.x-k8s.io], resources: [clusters], verbs: [list]}
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments/scale, machinesets/scale, machinepools/scale, machines]
    verbs: [patch]
  - {apiGroups: [infrastructure.cluster.x-k8s.io], resources: ["*"], verbs: [get]}
  {{- end }}
  {{- with .Values.rbac.additionalRules }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- if has "priority" (include "ebbtide.flag" (list . "expander") | splitList ",") }}
{{ include "ebbtide.role" (list . "expander" $home) }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-autoscaler-priority-expander]
    verbs: [list, watch]
{{- end }}
{{- if not (has (include "ebbtide.flag" (list . "write-status-configmap")) $off) }}
{{ include "ebbtide.role" (list . "status" $home) }}
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ include "ebbtide.flag" (list . "status-config-map-name") | default "cluster-autoscaler-status" | quote }}]
    verbs: [patch]
{{- end }}
{{- if not (has (include "ebbtide.flag" (list . "leader-elect")) $off) }}
{{ include "ebbtide.role" (list . "lease" (include "ebbtide.flag" (list . "leader-elect-resource-namespace") | default $home)) }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ include "ebbtide.flag" (list . "leader-elect-resource-name") | default "cluster-autoscaler" | quote }}]
    verbs: [get, update]
{{- end }}
{{- end }}
