"""Which loop leads: a lease in SQL, which the workers obey, held within Cluster Autoscaler's Kubernetes Lease."""
