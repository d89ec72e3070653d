"""The agent loop, and the assembly of its components."""
