"""kube-scheduler's filters, each answering for all nodes at once.

Nodes are numbered, and a set of them is an integer with one bit a node. Combining two sets of 5,000 nodes then costs
about as much as one dictionary lookup.
"""
