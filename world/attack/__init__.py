"""Attack avoidance: one learner runs for a goal past up to three attackers."""
