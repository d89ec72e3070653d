"""Actors, learners and transfer methods. `world/__init__.py` defines the terms."""
