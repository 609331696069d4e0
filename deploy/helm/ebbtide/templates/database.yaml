{{- if not .Values.database.urlSecret }}
{{- $name := printf "%s-database" (include "ebbtide.name" .) }}
{{- $bundled := .Values.database.bundled }}
{{- $password := include "ebbtide.password" (list . "database") }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "ebbtide.metadata" (list . "database") | nindent 2 }}
  annotations:
    # The volume outlives an uninstall, and is of no use without its password.
    helm.sh/resource-policy: keep
stringData:
  password: {{ quote $password }}
  url: postgresql://ebbtide:{{ $password }}@{{ $name }}:5432/ebbtide
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "ebbtide.metadata" (list . "database") | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- include "ebbtide.selector" (list . "database") | nindent 6 }}
  serviceName: {{ $name }}
  template:
    {{- /* The image's own user, who owns the data. The values' security contexts are for ebbtide's image. */}}
    {{- $user := dict "runAsUser" 70 "runAsGroup" 70 "fsGroup" 70 }}
    {{- include "ebbtide.pod" (dict "root" . "component" "database" "pinned" true "securityContext" $user) | nindent 4 }}
      volumes:
        - {name: run, emptyDir: {medium: Memory}}
        - {name: tmp, emptyDir: {medium: Memory}}
      containers:
        - name: postgres
          image: {{ quote $bundled.image }}
          {{- include "ebbtide.containerSecurity" dict | nindent 10 }}
          resources:
            {{- toYaml $bundled.resources | nindent 12 }}
          env:
            - {name: POSTGRES_USER, value: ebbtide}
            - {name: PGDATA, value: /var/lib/postgresql/data/pgdata}
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ $name }}, key: password}
          ports:
            - {name: postgres, containerPort: 5432}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: run, mountPath: /var/run/postgresql}
            - {name: tmp, mountPath: /tmp}
          readinessProbe:
            exec: {command: [pg_isready, --host=127.0.0.1, --username=ebbtide]}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: {port: postgres}
            periodSeconds: 30
            failureThreshold: 10
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $bundled.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ $bundled.storage }}}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "ebbtide.metadata" (list . "database") | nindent 2 }}
spec:
  selector:
    {{- include "ebbtide.selector" (list . "database") | nindent 4 }}
  ports:
    - {name: postgres, port: 5432, targetPort: postgres}
{{- end }}
