{{/*
The start of every pod template, up to its containers. Takes a dict of root, component, and optionally:
pinned (never drain its node), acts (talks to the cluster and the cloud) and user.
*/}}
{{- define "ebbtide.pod" -}}
{{- $values := .root.Values -}}
{{- $marks := dict "cluster-autoscaler.kubernetes.io/safe-to-evict" (ternary "false" "true" (eq .pinned true)) -}}
{{- if and .acts $values.deschedulerPolicy }}
{{- $_ := set $marks "checksum/policy" (toJson $values.deschedulerPolicy | sha256sum) }}
{{- end -}}
metadata:
  labels:
    {{- toYaml (merge (include "ebbtide.labels" (list .root .component) | fromYaml) $values.podLabels) | nindent 4 }}
  annotations:
    {{- toYaml (merge $marks $values.podAnnotations) | nindent 4 }}
spec:
  priorityClassName: {{ $values.priorityClassName | default (include "ebbtide.name" .root) }}
  enableServiceLinks: false
  {{- if .acts }}
  serviceAccountName: {{ include "ebbtide.serviceAccount" .root }}
  {{- else }}
  automountServiceAccountToken: false
  {{- end }}
  securityContext:
    runAsNonRoot: true
    {{- range list "runAsUser" "runAsGroup" "fsGroup" }}
    {{ . }}: {{ $.user | default 10001 }}
    {{- end }}
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  {{- range $key, $value := pick $values "nodeSelector" "tolerations" "affinity" }}
  {{- with $value }}
  {{ $key }}:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- end }}
  {{- with $values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ . }}
    {{- end }}
  {{- end }}
{{- end }}

{{- define "ebbtide.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* A pod template that runs ebbtide, ending inside its container. Takes the same dict, with args, resources and env. */}}
{{- define "ebbtide.process" -}}
{{- $root := .root -}}
{{- $values := $root.Values -}}
{{- $policy := and .acts $values.deschedulerPolicy -}}
{{- $servers := pick $values "database" "redis" -}}
{{ include "ebbtide.pod" . }}
  restartPolicy: {{ .restartPolicy | default "Always" }}
  volumes:
    - name: tmp
      emptyDir: {medium: Memory, sizeLimit: 16Mi}
    {{- range $server, $config := $servers }}
    {{- with $config.tlsSecret }}
    - name: {{ $server }}-tls
      # libpq refuses a key that everybody may read.
      secret: {secretName: {{ quote . }}, defaultMode: 288}
    {{- end }}
    {{- end }}
    {{- if $policy }}
    - name: policy
      configMap: {name: {{ include "ebbtide.name" $root }}-policy}
    {{- end }}
    {{- if and .acts $values.extraVolumes }}
    {{- toYaml $values.extraVolumes | nindent 4 }}
    {{- end }}
  containers:
    - name: {{ .component }}
      image: "{{ $values.image.repository }}:{{ $values.image.tag | default $root.Chart.AppVersion }}"
      imagePullPolicy: {{ $values.image.pullPolicy }}
      command: [ebbtide]
      args:
        {{- toYaml (concat .args (include "ebbtide.flags" $root | fromYamlArray)) | nindent 8 }}
      {{- include "ebbtide.confined" . | nindent 6 }}
      resources:
        {{- toYaml .resources | nindent 8 }}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        {{- range $server, $config := $servers }}
        {{- if $config.tlsSecret }}
        - {name: {{ $server }}-tls, mountPath: /etc/ebbtide/{{ $server }}-tls, readOnly: true}
        {{- end }}
        {{- end }}
        {{- if $policy }}
        - {name: policy, mountPath: /etc/ebbtide/policy, readOnly: true}
        {{- end }}
        {{- if and .acts $values.extraVolumeMounts }}
        {{- toYaml $values.extraVolumeMounts | nindent 8 }}
        {{- end }}
      env:
        {{- range $server, $config := $servers }}
        - name: EBBTIDE_{{ upper $server }}_URL
          valueFrom:
            secretKeyRef:
              name: {{ $config.urlSecret | default (printf "%s-%s" (include "ebbtide.name" $root) $server) | quote }}
              key: url
        {{- end }}
        {{- with .env }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- if .acts }}
        {{- include "ebbtide.cloudEnv" $root | indent 8 }}
      envFrom:
        {{- with $values.envFromSecret }}
        - secretRef: {name: {{ quote . }}}
        {{- end }}
        {{- with $values.envFromConfigMap }}
        - configMapRef: {name: {{ quote . }}}
        {{- end }}
      {{- end }}
{{- end }}

{{- define "ebbtide.cloudEnv" -}}
{{- $region := tpl .Values.awsRegion . }}
{{- $cloud := dict "AWS_REGION" $region "AWS_DEFAULT_REGION" $region }}
{{- range $key, $name := dict
  "azureSubscriptionID" "ARM_SUBSCRIPTION_ID"
  "azureResourceGroup" "ARM_RESOURCE_GROUP"
  "azureTenantID" "ARM_TENANT_ID"
  "azureClientID" "ARM_CLIENT_ID"
  "azureVMType" "ARM_VM_TYPE"
  "azureUseManagedIdentityExtension" "ARM_USE_MANAGED_IDENTITY_EXTENSION"
  "azureUserAssignedIdentityID" "ARM_USER_ASSIGNED_IDENTITY_ID"
  "azureUseWorkloadIdentityExtension" "ARM_USE_WORKLOAD_IDENTITY_EXTENSION"
  "azureEnableForceDelete" "AZURE_ENABLE_FORCE_DELETE" }}
{{- $_ := set $cloud $name (get $.Values $key) }}
{{- end }}
{{- /* A command run by `kubectl exec` gets no flags, and these are not in the policy that the loop stores. */}}
{{- range list "cloud-config" "kubeconfig" "kubernetes" "policy-config-file" }}
{{- $_ := set $cloud (printf "EBBTIDE_%s" (snakecase . | upper)) (include "ebbtide.flag" (list $ .)) }}
{{- end }}
{{- range $name, $value := $cloud }}
{{- if and $value (not (hasKey $.Values.extraEnv $name)) }}
- {name: {{ $name }}, value: {{ quote $value }}}
{{- end }}
{{- end }}
{{- range $name, $value := .Values.extraEnv }}
- {name: {{ $name }}, value: {{ quote $value }}}
{{- end }}
{{- range $name, $from := .Values.extraEnvSecrets }}
- name: {{ $name }}
  valueFrom:
    secretKeyRef: {name: {{ required "extraEnvSecrets needs a name" $from.name | quote }}, key: {{ required "extraEnvSecrets needs a key" $from.key | quote }}}
{{- end }}
{{- end }}

{{/* Ready once the process has reached Redis in the last minute; restarted after five minutes without. */}}
{{- define "ebbtide.heartbeatProbes" -}}
readinessProbe:
  exec: {command: [sh, -c, "find /tmp/heartbeat -mmin -1 | grep -q ."]}
  timeoutSeconds: 5
livenessProbe:
  exec: {command: [sh, -c, "find /tmp/heartbeat -mmin -1 | grep -q ."]}
  timeoutSeconds: 5
  periodSeconds: 30
  failureThreshold: 8
{{- end }}

{{/* A bundled server's password: the given one, else the one it has, else a new one. Takes (list $ SERVER). */}}
{{- define "ebbtide.password" -}}
{{- $root := first . -}}
{{- $secret := lookup "v1" "Secret" $root.Release.Namespace (printf "%s-%s" (include "ebbtide.name" $root) (last .)) -}}
{{- $password := (get $root.Values (last .)).bundled.password | default (dig "data" "password" "" $secret | b64dec) | default (randAlphaNum 32) | toString -}}
{{- if not (regexMatch "^[A-Za-z0-9._~-]+$" $password) }}
{{- fail (printf "%s.bundled.password goes into a URL: use only letters, digits and ._~-" (last .)) }}
{{- end }}
{{- $password }}
{{- end }}
