"""A real Kubernetes control plane with simulated kubelets and a simulated cloud, for the demo, tests and benchmarks."""
