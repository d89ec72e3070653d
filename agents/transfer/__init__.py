"""Transfer methods, one per module. They are independent of the game and of the learner."""
