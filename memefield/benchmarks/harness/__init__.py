"""Measures time and memory, and formats the results."""
