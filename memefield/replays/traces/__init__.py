"""Game-independent types and annotations of an episode trace."""
