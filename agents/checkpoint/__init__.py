"""Storing the state of built-in components and of the user's objects, without pickle."""
