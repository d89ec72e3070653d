"""Serves a run to actor processes over sockets."""
