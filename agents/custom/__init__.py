"""The base classes for the user's code, and the adapters that call and validate that code."""
