{{/* Takes (list $ KIND NAME NAMESPACE). */}}
{{- define "ebbtide.binding" -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ index . 1 }}Binding
metadata:
  name: {{ index . 2 }}
  {{- with last . }}
  namespace: {{ quote . }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ index . 1 }}, name: {{ index . 2 }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "ebbtide.serviceAccount" (first .) }}
    namespace: {{ (first .).Release.Namespace | quote }}
{{- end }}

{{/* A Role's binding, then the Role up to its rules. Takes (list $ PURPOSE NAMESPACE). */}}
{{- define "ebbtide.role" -}}
{{- $name := printf "%s-%s" (include "ebbtide.name" (first .)) (index . 1) -}}
{{ include "ebbtide.binding" (list (first .) "Role" $name (last .)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ last . | quote }}
rules:
{{- end }}
