"""Launchers that run a world and its actors on this host."""
