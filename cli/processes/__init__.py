"""What the long-running commands share: the supervisor, the embedded Redis, ports and heartbeats."""
