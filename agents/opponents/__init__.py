"""Predicting opponents (Hou et al.). A game supplies the forward model."""
