"""Encodings that the world shares with actors and launchers."""
