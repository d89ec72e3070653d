"""Components specific to agents in an external environment."""
