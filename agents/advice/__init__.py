"""Questions, answers, budgets, stale advice and their counters, for every agent and method."""
