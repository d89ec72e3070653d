"""Running an actor: its session, its socket, and the factory that creates it."""
