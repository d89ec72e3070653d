"""Simulates a logged run again, and compares it with the log."""
