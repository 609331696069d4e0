"""Reads a descheduler policy file into the planner's rebalancing policy."""
