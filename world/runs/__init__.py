"""A run from its start to its end: checkpoints, the message log and spools."""
