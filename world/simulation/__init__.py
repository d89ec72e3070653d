"""The clock, which plays a plan tick by tick and does no I/O."""
