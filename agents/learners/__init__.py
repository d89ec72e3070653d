"""Learners. They are independent of the game and of the transfer method."""
