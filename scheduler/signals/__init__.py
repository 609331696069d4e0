"""What operators watch: metrics, the health check, Events and the status ConfigMap. None of it holds up a loop."""
