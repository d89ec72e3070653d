"""Spawns, forks and signals child processes."""
