{{- if not .Values.redis.urlSecret }}
{{- $name := printf "%s-redis" (include "ebbtide.name" .) }}
{{- $password := include "ebbtide.password" (list . "redis") }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "ebbtide.metadata" (list . "redis") | nindent 2 }}
stringData:
  password: {{ quote $password }}
  url: redis://:{{ $password }}@{{ $name }}:6379/0
  # No persistence: SQL is the truth, and Redis may come back empty.
  redis.conf: |
    requirepass {{ $password }}
    save ""
---
{{ include "ebbtide.deployment" (dict "root" . "component" "redis" "replicas" 1 "strategy" (dict "type" "Recreate")) }}
  template:
    {{- include "ebbtide.pod" (dict "root" . "component" "redis" "pinned" true) | nindent 4 }}
      volumes:
        - name: config
          secret: {secretName: {{ $name }}}
      containers:
        - name: redis
          image: {{ quote .Values.redis.bundled.image }}
          command: [redis-server, /etc/redis/redis.conf]
          {{- include "ebbtide.containerSecurity" dict | nindent 10 }}
          resources:
            {{- toYaml .Values.redis.bundled.resources | nindent 12 }}
          workingDir: /tmp
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: {{ $name }}, key: password}
          ports:
            - {name: redis, containerPort: 6379}
          volumeMounts:
            - {name: config, mountPath: /etc/redis, readOnly: true}
          readinessProbe:
            tcpSocket: {port: redis}
            periodSeconds: 2
          livenessProbe:
            exec: {command: [sh, -c, "redis-cli ping | grep -q PONG"]}
            timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata:
  {{- include "ebbtide.metadata" (list . "redis") | nindent 2 }}
spec:
  selector:
    {{- include "ebbtide.selector" (list . "redis") | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
{{- end }}
