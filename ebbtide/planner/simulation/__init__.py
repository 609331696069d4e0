"""Where a pod can be scheduled, as kube-scheduler would decide it.

Nodes are numbered, and a set of them is an integer with one bit a node. Combining two sets of 5,000 nodes then costs
about as much as one dictionary lookup.
"""
