"""Base classes and data structures shared by all components of an agent."""
