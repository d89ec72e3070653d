"""Computes and writes the tables and the summary of a run."""
