"""A game that wraps an external Gymnasium or PettingZoo environment."""
