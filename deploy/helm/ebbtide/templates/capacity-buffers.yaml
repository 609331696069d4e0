{{- $name := "capacitybuffers.autoscaling.x-k8s.io" }}
{{- $wanted := include "ebbtide.on" (.Values.capacityBuffers | default dict).installCRD }}
{{- /* Cluster Autoscaler's own definition will do, and Helm would refuse to take it over. */}}
{{- if and $wanted (not (include "ebbtide.otherOwner" (list . "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $name))) }}
{{- /* Deleting a definition deletes all its objects. */}}
{{- $annotations := dict "helm.sh/resource-policy" "keep" }}
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  {{- include "ebbtide.metadataWith" (dict "root" . "component" "headroom" "name" $name "clusterWide" true "annotations" $annotations) | nindent 2 }}
spec:
  group: autoscaling.x-k8s.io
  scope: Namespaced
  names: {kind: CapacityBuffer, plural: capacitybuffers, singular: capacitybuffer, shortNames: [cb]}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Pods, type: integer, jsonPath: .status.replicas}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="ReadyForProvisioning")].status'}
        - {name: Room, type: string, jsonPath: '.status.conditions[?(@.type=="Provisioning")].message'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Spare room that the autoscaler keeps for pods that don't exist yet.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              x-kubernetes-validations:
                - rule: "!(has(self.podTemplateRef) && has(self.scalableRef))"
                  message: give podTemplateRef or scalableRef, and not both
                - rule: "!has(self.podTemplateRef) || has(self.replicas) || has(self.limits)"
                  message: podTemplateRef needs replicas or limits
              properties:
                provisioningStrategy:
                  description: ebbtide acts only on the default.
                  type: string
                  default: buffer.x-k8s.io/active-capacity
                podTemplateRef:
                  description: A PodTemplate in this namespace, which describes one buffer pod.
                  type: object
                  required: [name]
                  properties:
                    name: {type: string, minLength: 1}
                scalableRef:
                  description: A workload in this namespace, whose pods the buffer pods are like.
                  type: object
                  required: [kind, name]
                  properties:
                    apiGroup: {type: string}
                    kind: {type: string, minLength: 1}
                    name: {type: string, minLength: 1}
                replicas:
                  description: How many buffer pods. With a percentage too, the larger number counts.
                  type: integer
                  format: int32
                  minimum: 0
                percentage:
                  description: The buffer pods as a share of the workload's replicas, rounded up.
                  type: integer
                  format: int32
                  minimum: 0
                limits:
                  description: The most that the buffer pods may request together.
                  type: object
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                    pattern: '^\+?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$'
            status:
              type: object
              properties:
                podTemplateRef:
                  type: object
                  required: [name]
                  properties:
                    name: {type: string, minLength: 1}
                podTemplateGeneration: {type: integer, format: int64}
                provisioningStrategy: {type: string}
                replicas: {type: integer, format: int32}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ["True", "False", Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
{{- end }}
