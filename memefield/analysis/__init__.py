"""Loads stored results, and computes scores and confidence intervals over seeds."""
