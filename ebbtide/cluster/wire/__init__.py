"""Objects as the API server writes them, and how each becomes one of `ebbtide.cluster.objects`."""
