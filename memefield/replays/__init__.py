"""Reads a run's message log: verification, episode traces, rendering and table export."""
