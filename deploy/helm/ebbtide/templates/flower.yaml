{{- if include "ebbtide.on" .Values.flower.enabled }}
{{ include "ebbtide.deployment" (dict "root" . "component" "flower" "replicas" 1) }}
  template:
    {{- $secret := required "flower.loginSecret must name a Secret whose key `login` is USER:PASSWORD" .Values.flower.loginSecret }}
    {{- $env := list (dict "name" "EBBTIDE_FLOWER_LOGIN" "valueFrom" (dict "secretKeyRef" (dict "name" $secret "key" "login"))) }}
    {{- $args := list "flower" "--flower-address=:5555" }}
    {{- include "ebbtide.process" (dict "root" . "component" "flower" "pinned" false "args" $args "env" $env "resources" .Values.flower.resources) | nindent 4 }}
          ports:
            - {name: http, containerPort: 5555}
          readinessProbe:
            httpGet: {path: /healthcheck, port: http}
          livenessProbe:
            httpGet: {path: /healthcheck, port: http}
            timeoutSeconds: 5
            failureThreshold: 12
---
apiVersion: v1
kind: Service
metadata:
  {{- include "ebbtide.metadata" (list . "flower") | nindent 2 }}
spec:
  selector:
    {{- include "ebbtide.selector" (list . "flower") | nindent 4 }}
  ports:
    - {name: http, port: 5555, targetPort: http}
{{- end }}
