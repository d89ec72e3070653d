"""The per-game replay and renderer interfaces, and their built-in implementations."""
