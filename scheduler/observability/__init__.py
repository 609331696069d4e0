"""What the loop tells the outside: metrics, the health check, Events and the status ConfigMap."""
