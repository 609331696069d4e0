"""The commands with which operators look into an installation, steer it and stop it."""
