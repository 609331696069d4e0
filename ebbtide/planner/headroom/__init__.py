"""Keeps the spare room that CapacityBuffers ask for."""
