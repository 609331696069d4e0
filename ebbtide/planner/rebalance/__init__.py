"""Rebalancing: which pods leave over-used nodes, under a descheduler policy."""
