"""Components specific to the minefield: perception, forward model and predators."""
