"""Builds a run's tables and cost report from its results and its log."""
