"""Atomic writes, checksummed documents, file locks and user paths."""
