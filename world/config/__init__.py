"""The settings that every game shares, and the plan that lays scenarios out as lanes and seats."""
