# The values of Cluster Autoscaler's chart that this chart does not honour. A row applies if its value is neither
# empty nor the default of that chart. templates/_values.tpl reads this file.

# These stop the install, because ebbtide would not work as meant without them.
refused:
  - keys: {awsAccessKeyID: "", awsSecretAccessKey: "", azureClientSecret: ""}
    unless: secretKeyRefNameOverride
    why: put it in a Secret, and name that in secretKeyRefNameOverride or envFromSecret
  - keys: {extraEnvConfigMaps: {}}
    why: use envFromConfigMap
  - keys: {extraVolumeSecrets: {}, clusterAPIKubeconfigSecret: "", clusterAPIMode: incluster-incluster}
    why: mount files with extraVolumes and extraVolumeMounts, and name them in cloudConfigPath or extraArgs.kubeconfig
  - keys: {rbac.clusterScoped: true}
    why: ebbtide reads nodes and pods in the whole cluster. To write its roles yourself, set rbac.create to false

# These are listed in the notes of the release.
withoutEffect:
  - keys: {awsAccessKeyID: "", awsSecretAccessKey: "", azureClientSecret: ""}
    why: it is read from the Secret in secretKeyRefNameOverride
  - keys: {rbac.clusterScoped: true}
    why: with rbac.create false the chart writes no roles. Yours must cover the whole cluster
  - keys: {replicaCount: 1}
    why: one loop runs, and its successor continues its work. workers.replicas sets the number of workers
  - keys: {deployment.selector: {}, podDisruptionBudget.selector: {}, service.selector: {}}
    why: each kind of pod has a selector of its own, which an upgrade could not change
  - keys: {service.clusterIP: "", service.externalIPs: [], service.loadBalancerIP: ""}
    why: a fixed address belongs to one Service, and Cluster Autoscaler's may still hold it
  - keys: {azureEnableVMSSEtag: false}
    why: ebbtide always sends a scale set's ETag
  - keys: {rbac.pspEnabled: false}
    why: Kubernetes 1.25 removed PodSecurityPolicy
  - keys: {kubeTargetVersionOverride: "", vpa.apiVersion: v1}
    why: the chart writes only current API versions
  - keys:
      clusterAPICloudConfigPath: /etc/kubernetes/mgmt-kubeconfig
      clusterAPIConfigMapsNamespace: ""
      clusterAPIWorkloadKubeconfigPath: /etc/kubernetes/value
    why: it is for another clusterAPIMode than incluster-incluster
  - keys:
      autoDiscovery.roles: [worker]
      azureClusterName: ""
      azureNodeResourceGroup: ""
      civoApiKey: ""
      civoApiUrl: https://api.civo.com
      civoClusterID: ""
      civoRegion: ""
      kwokConfigMapName: kwok-provider-config
      magnumCABundlePath: /etc/kubernetes/ca-bundle.crt
      magnumClusterName: ""
    why: it is for a provider that ebbtide does not have

# A top-level key that is neither here nor above is listed in the notes too. The schema cannot refuse it, since people
# keep YAML anchors at the top level. These are the schema's keys, which Helm does not show to a template.
known: [
  additionalLabels, affinity, autoDiscovery, autoscalingGroups, autoscalingGroupsnamePrefix, awsRegion, azureClientID,
  azureEnableForceDelete, azureResourceGroup, azureSubscriptionID, azureTenantID, azureUseManagedIdentityExtension,
  azureUserAssignedIdentityID, azureUseWorkloadIdentityExtension, azureVMType, beat, capacityBuffers,
  cloudConfigPath, cloudProvider,
  COMPUTED VALUES, containerSecurityContext, customArgs, database, deployment, deschedulerPolicy, dnsConfig,
  dnsPolicy, enabled, envFromConfigMap, envFromSecret, expanderPriorities, extraArgs, extraEnv, extraEnvSecrets,
  extraObjects, extraVolumeMounts, extraVolumes, flower, fullnameOverride, global, hostNetwork, image, initContainers,
  loop, migration, nameOverride, nodeSelector, podAnnotations, podDisruptionBudget, podLabels, priceFile,
  priorityClassName, priorityConfigMapAnnotations, prometheusRule, rbac, redis, resources, revisionHistoryLimit,
  secretKeyRefNameOverride, securityContext, service, serviceMonitor, tolerations, topologySpreadConstraints,
  updateStrategy, USER-SUPPLIED VALUES, vpa, workers
]
