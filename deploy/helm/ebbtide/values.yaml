# No image is published: build the Dockerfile, and push it where the cluster can pull it.
image:
  repository: ebbtide
  tag: "" # empty means the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# --- These values have the names of Cluster Autoscaler's chart. other-values.yaml has the rest of its values. ---

cloudProvider: aws # aws, azure, clusterapi, externalgrpc or gce
cloudConfigPath: ""
awsRegion: ""
azureSubscriptionID: ""
azureResourceGroup: ""
azureTenantID: ""
azureClientID: "" # its secret goes in envFromSecret, as ARM_CLIENT_SECRET
azureVMType: ""
azureUseManagedIdentityExtension: false
azureUserAssignedIdentityID: ""
azureUseWorkloadIdentityExtension: false
azureEnableForceDelete: false

autoDiscovery:
  clusterName: "" # aws, azure and clusterapi
  tags: # aws
    - k8s.io/cluster-autoscaler/enabled
    - k8s.io/cluster-autoscaler/{{ .Values.autoDiscovery.clusterName }}
  namespace: "" # clusterapi
  labels: [] # clusterapi, as in [{color: green}]
autoscalingGroups: [] # [{name: workers, minSize: 1, maxSize: 10}]
autoscalingGroupsnamePrefix: [] # gce; the same fields, with a name prefix as the name

# Any flag of docs/flags.md. To repeat one, add a suffix: balancing-ignore-label_1, balancing-ignore-label_2.
extraArgs: {}
customArgs: []
expanderPriorities: {}
priorityConfigMapAnnotations: {}

# For the loop and the workers, which are the pods that talk to the cluster and the cloud.
extraEnv: {}
extraEnvSecrets: {} # VARIABLE: {name: a-secret, key: its-key}
envFromSecret: ""
envFromConfigMap: ""
extraVolumes: []
extraVolumeMounts: []
initContainers: []
hostNetwork: false
# A Secret with the keys AwsAccessKeyId and AwsSecretAccessKey; or, for azure, SubscriptionID, ResourceGroup, VMType
# and, without a managed or workload identity, TenantID, ClientID and ClientSecret.
secretKeyRefNameOverride: ""

# For every pod that runs ebbtide, so not for the bundled servers.
securityContext: {} # merged over the chart's, which runs as user 10001; a null removes a field
containerSecurityContext: {} # merged over the chart's, which has a read-only root file system and no capabilities
dnsPolicy: ClusterFirst # with hostNetwork, ClusterFirst becomes ClusterFirstWithHostNet
dnsConfig: {}

# For the loop.
resources: {} # replaces the default of loop.resources
vpa:
  enabled: false
  updateMode: Auto
  recommender: default
  containerPolicy: {}

# For the workers.
updateStrategy: {}
topologySpreadConstraints: [] # the chart sets each labelSelector; if empty, the workers prefer different nodes
# podDisruptionBudget: {maxUnavailable: 1, annotations: {}} # or minAvailable; null creates none

capacityBuffers:
  installCRD: false # it stays on uninstall; the two flags in docs/headroom.md go in extraArgs

rbac:
  create: true
  surge: false # lets ebbtide patch pods, for the annotation ebbtide/surge; --surge-before-eviction implies it
  additionalRules: []
  annotations: {}
  serviceAccount:
    create: true
    name: ""
    annotations: {}
    automountServiceAccountToken: true

# For every pod.
priorityClassName: "" # if empty, the chart creates a class that can preempt all but system-critical pods
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}

# For every Deployment.
deployment:
  annotations: {}
revisionHistoryLimit: 10

additionalLabels: {} # for every object and pod; they never change a selector
extraObjects: [] # manifests, each rendered as a template

# The loop's metrics and health check.
service:
  create: true
  type: ClusterIP
  servicePort: 8085
  portName: http
  labels: {}
  annotations: {}
  loadBalancerSourceRanges: []
serviceMonitor:
  enabled: false
  namespace: "" # empty means the release's
  interval: 30s
  path: /metrics
  selector: {} # labels for the ServiceMonitor, by which your Prometheus selects it
  annotations: {}
  relabelings: # a list
  metricRelabelings: # a list
prometheusRule:
  enabled: false
  namespace: "" # empty means the release's
  additionalLabels: {}
  interval: ""
  rules: [] # rendered as a template

nameOverride: ""
fullnameOverride: ""

# --- These values are ebbtide's own. ---

# A descheduler v1alpha2 policy, as a map. Setting it turns rebalancing on.
deschedulerPolicy: {}

# The text of a price file, as from --set-file priceFile=prices.csv. A change reaches the loop without a restart.
priceFile: ""

loop:
  resources:
    requests: {cpu: 200m, memory: 400Mi}
    limits: {memory: 2Gi}
workers:
  replicas: 2
  concurrency: 32
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}
beat:
  resources:
    requests: {cpu: 10m, memory: 160Mi}
    limits: {memory: 512Mi}
migration:
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}
flower:
  enabled: false
  loginSecret: "" # a Secret whose key `login` is USER:PASSWORD
  resources:
    requests: {cpu: 20m, memory: 192Mi}
    limits: {memory: 512Mi}

# For both the database and Redis:
# - urlSecret names a Secret whose key `url` holds the URL of your own server. Without it, the chart runs the bundled
#   server, which is meant for a trial.
# - tlsSecret is mounted at /etc/ebbtide/database-tls or /etc/ebbtide/redis-tls, so that the URL can name its files.
database:
  urlSecret: ""
  tlsSecret: ""
  bundled:
    image: postgres:17-alpine
    # If empty, it is generated at install and kept on upgrades. Set it if you render with `helm template`, which
    # cannot read the existing Secret and would generate a new password each time.
    password: ""
    storage: 2Gi
    storageClassName: ""
    resources:
      requests: {cpu: 100m, memory: 256Mi}
      limits: {memory: 1Gi}
redis:
  urlSecret: ""
  tlsSecret: ""
  bundled:
    image: redis:8-alpine
    password: "" # as for the database
    resources:
      requests: {cpu: 50m, memory: 64Mi}
      limits: {memory: 512Mi}
