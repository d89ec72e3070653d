"""Deep Q-learning on dense networks. `training.py` has the algorithm."""
