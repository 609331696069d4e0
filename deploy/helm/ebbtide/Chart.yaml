apiVersion: v2
name: ebbtide
description: A Kubernetes node autoscaler that survives crashes and says why every node stays or goes
type: application
version: 0.2.0
appVersion: 0.2.0
