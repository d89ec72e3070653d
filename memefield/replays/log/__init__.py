"""Opens a message log with its run's plan, and decodes its messages."""
