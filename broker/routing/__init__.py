"""Message queues, the simulated link and the cost ledger."""
