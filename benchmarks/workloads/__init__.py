"""Benchmarks on a sandbox cluster, for ebbtide and for any binary that takes Cluster Autoscaler's flags."""
