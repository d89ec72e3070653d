"""Loads, validates and writes scenario files."""
