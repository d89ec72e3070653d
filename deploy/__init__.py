"""Launchers that start a run's world and actors: in this process, locally or on other hosts."""
