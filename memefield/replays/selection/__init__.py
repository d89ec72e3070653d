"""Locates episodes in a log, and selects those that a replay shows."""
